"""Matrix products in 8-bit integers on an x86 CPU, by FBGEMM.

A language model's states have a few channels that are far larger than the rest, and one scale for
them all would round the rest away. So both sides of a product are first turned by a Hadamard
matrix, which spreads each channel over its neighbours and leaves the product as it was (QuaRot,
Ashkboos et al.). Each token and each row of weights then gets a scale of its own, so a token's
result does not depend on the others in its batch.
"""

import math
import warnings
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

_BLOCK = 64  # channels that are turned together
_LARGEST_INPUT = 127
_INPUT_ZERO_POINT = 128
_NARROWEST = 128
_LARGEST_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, and larger weights would overflow


class Int8Matrix:
    """The weight of a linear layer, of the shape (outputs, inputs)."""

    def __init__(self, weight: Tensor) -> None:
        turned = _turned(weight.detach())
        scales = _scales(turned, _LARGEST_WEIGHT).flatten()
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # torch deprecates this type of tensor, and FBGEMM's packing takes no other.
            rounded = torch.quantize_per_channel(turned, scales, zero_points, 0, torch.qint8)
        self._packed = torch.ops.quantized.linear_prepack(rounded, None)

    def linear(self, inputs: Tensor) -> Tensor:
        """As `torch.nn.functional.linear` with no bias, gradient included."""
        return _Product.apply(inputs, self) if inputs.requires_grad else self._multiply(inputs)

    def to_dense(self) -> Tensor:
        """The weight as it was rounded."""
        rounded, _ = torch.ops.quantized.linear_unpack(self._packed)
        return _turned(rounded.dequantize())

    def _multiply(self, inputs: Tensor) -> Tensor:
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        turned = _turned(inputs)
        scales = _scales(turned, _LARGEST_INPUT)
        outputs = product(turned.div_(scales), 1.0, _INPUT_ZERO_POINT, self._packed)
        return outputs.mul_(scales)

    @cached_property
    def _transposed(self) -> "Int8Matrix":
        return Int8Matrix(self.to_dense().T)


class Int8Linear(nn.Module):
    """Stands in for a frozen `nn.Linear`."""

    def __init__(self, matrix: Int8Matrix, bias: Tensor | None) -> None:
        super().__init__()
        self._matrix, self.bias = matrix, bias

    @property
    def weight(self) -> Tensor:
        return self._matrix.to_dense()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._matrix.linear(inputs)
        return outputs if self.bias is None else outputs + self.bias


class _Product(torch.autograd.Function):
    """Gradients pass through the rounding as if it were not there."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, matrix: Int8Matrix) -> Tensor:
        context.matrix = matrix
        return matrix._multiply(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix._transposed._multiply(gradient), None


def has_fbgemm() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


@cache
def is_available() -> bool:
    """By a trial, since the operators are private to torch."""
    if not has_fbgemm():
        return False
    ones = torch.ones(_NARROWEST, _NARROWEST, dtype=torch.float32, device="cpu")
    try:
        return torch.allclose(Int8Matrix(ones).linear(ones), ones @ ones, rtol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False


def is_worth_int8(weight: Tensor) -> bool:
    """A narrow matrix, such as a router's, would gain nothing for its error."""
    return type(weight) is nn.Parameter and weight.is_cpu and min(weight.shape) >= _NARROWEST


def _turned(rows: Tensor) -> Tensor:
    """A float32 copy. Turning it again gives the rows back."""
    block = math.gcd(rows.shape[-1], _BLOCK)
    return (rows.float().reshape(-1, block) @ _hadamard(block)).view(rows.shape)


def _scales(rows: Tensor, largest: int) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).div_(largest).clamp_(min=1e-30)


@cache
def _hadamard(size: int) -> Tensor:
    """Orthonormal and symmetric. The size is a power of two."""
    if size == 1:
        return torch.ones(1, 1, dtype=torch.float32)
    signs = torch.tensor([[1, 1], [1, -1]], dtype=torch.float32)
    return torch.kron(signs, _hadamard(size // 2)) / math.sqrt(2)
