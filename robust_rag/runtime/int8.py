"""Matrix products in 8-bit integers on an x86 CPU.

A language model's states have a few channels that are far larger than the rest, and one scale for
them all would round the rest away. So both sides of a product are first turned by a Hadamard
matrix, which spreads each channel over its neighbours and leaves the product as it was (QuaRot,
Ashkboos et al.). Each token and each row of weights then gets a scale of its own, so a token's
result does not depend on the others in its batch.

With AVX-512's bfloat16 instructions, oneDNN multiplies, and the rest of the model is in bfloat16.
With AVX2, FBGEMM is up to five times as fast as oneDNN, and it takes and gives float32 alone.
"""

import math
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from robust_rag.runtime.processor import USUAL_ROWS, has_fbgemm, onednn_has_bfloat16

_BLOCK = 64  # channels that are turned together
# A quotient in bfloat16 can be 0.5 over, and must still round to a signed byte.
_LARGEST_INPUT = 126
_INPUT_ZERO_POINT = 128
_NARROWEST = 128
_ROWS = 256  # of a weight are rounded at a time, so that their float32 copy stays small


class _OneDnnKernel:
    dtype = torch.bfloat16
    largest_weight = 127

    def __init__(self, rounded: Tensor, scales: Tensor) -> None:
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [USUAL_ROWS, rounded.shape[1]])
        self._scales = scales
        self._zero_points = torch.zeros(len(scales), dtype=torch.long)

    @staticmethod
    def operand(inputs: Tensor) -> Tensor:
        """The fast kernel takes unsigned bytes, and flipping the top bit adds the zero point."""
        return inputs.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_INPUT_ZERO_POINT)

    def multiply(self, operand: Tensor) -> Tensor:
        left = operand, 1.0, _INPUT_ZERO_POINT
        right = self._packed, self._scales, self._zero_points
        product = torch.ops.onednn.qlinear_pointwise.default
        return product(*left, *right, None, 1.0, 0, self.dtype, "none", [], "")

    def weight(self) -> Tensor:
        return self._packed.to_dense().T * self._scales[:, None]


class _FbgemmKernel:
    dtype = torch.float32
    largest_weight = 63  # AVX2 adds pairs of products in 16 bits, and larger weights would overflow

    def __init__(self, rounded: Tensor, scales: Tensor) -> None:
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # torch deprecates this type of tensor, and FBGEMM's packing takes no other.
            weight = torch._make_per_channel_quantized_tensor(rounded, scales, zero_points, 0)
        self._packed = torch.ops.quantized.linear_prepack(weight, None)

    @staticmethod
    def operand(inputs: Tensor) -> Tensor:
        return inputs  # FBGEMM rounds as it multiplies

    def multiply(self, operand: Tensor) -> Tensor:
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        return product(operand, 1.0, _INPUT_ZERO_POINT, self._packed)

    def weight(self) -> Tensor:
        rounded, _ = torch.ops.quantized.linear_unpack(self._packed)
        return rounded.dequantize()


_Kernel = type[_OneDnnKernel] | type[_FbgemmKernel]


def _best_kernel() -> _Kernel:
    is_usable = onednn_has_bfloat16() and _passes_trial(_OneDnnKernel)
    return _OneDnnKernel if is_usable else _FbgemmKernel


@cache
def _passes_trial(kernel: _Kernel) -> bool:
    """The operators are private to torch. The largest values also show if sums overflow."""
    width = _NARROWEST
    weight = torch.full((width, width), kernel.largest_weight, dtype=torch.int8, device="cpu")
    inputs = weight.new_full((4, width), _LARGEST_INPUT, dtype=kernel.dtype)
    try:
        scales = weight.new_ones(width, dtype=torch.float32)
        outputs = kernel(weight, scales).multiply(kernel.operand(inputs))
    except (AttributeError, RuntimeError, TypeError):
        return False
    exact = width * kernel.largest_weight * _LARGEST_INPUT
    return math.isclose(float(outputs[0, 0]), exact, rel_tol=0.01)


def is_available() -> bool:
    return has_fbgemm() and (_best_kernel() is _OneDnnKernel or _passes_trial(_FbgemmKernel))


def needs_float32() -> bool:
    """Whether products on this processor take and give float32, and not bfloat16."""
    return _best_kernel().dtype == torch.float32


class Int8Matrix:
    """The weight of a linear layer, of the shape (outputs, inputs)."""

    def __init__(self, weight: Tensor) -> None:
        kernel = _best_kernel()
        rounded = weight.new_empty(weight.shape, dtype=torch.int8)
        scales = []
        pieces = zip(weight.detach().split(_ROWS), rounded.split(_ROWS), strict=True)
        for rows, rounded_rows in pieces:
            turned = _turned(rows.float())
            scales.append(_scales(turned, kernel.largest_weight))
            rounded_rows.copy_(turned.div_(scales[-1]).round_())
        self._kernel = kernel(rounded, torch.cat(scales).flatten())

    def linear(self, inputs: Tensor) -> Tensor:
        """As `torch.nn.functional.linear` with no bias, gradient included."""
        return _Product.apply(inputs, self) if inputs.requires_grad else self._multiply(inputs)

    def to_dense(self) -> Tensor:
        """The weight as it was rounded."""
        return _turned(self._kernel.weight())

    def _multiply(self, inputs: Tensor) -> Tensor:
        operand, scales = _rounded_once(inputs, type(self._kernel))
        outputs = self._kernel.multiply(operand).mul_(scales)
        return outputs.to(inputs.dtype).unflatten(0, inputs.shape[:-1])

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


def is_worth_int8(weight: Tensor) -> bool:
    """A narrow matrix, such as a router's, would gain nothing for its error."""
    return type(weight) is nn.Parameter and weight.is_cpu and min(weight.shape) >= _NARROWEST


class _LastInputs(threading.local):
    """A layer's queries, keys and values come from one tensor, which need be rounded only once."""

    tensor: Callable[[], Tensor | None] = staticmethod(lambda: None)
    version = 0
    rounded: tuple[Tensor, Tensor]


_last = _LastInputs()


def _rounded_once(inputs: Tensor, kernel: _Kernel) -> tuple[Tensor, Tensor]:
    if inputs.is_inference():  # such a tensor does not count its changes
        return _rounded(inputs, kernel)
    if _last.tensor() is not inputs or _last.version != inputs._version:
        _last.rounded = _rounded(inputs, kernel)
        _last.tensor, _last.version = weakref.ref(inputs), inputs._version
    return _last.rounded


def _rounded(inputs: Tensor, kernel: _Kernel) -> tuple[Tensor, Tensor]:
    """The kernel's operand, and each token's scale."""
    turned = _turned(inputs.flatten(0, -2).to(kernel.dtype))
    scales = _scales(turned, _LARGEST_INPUT)
    return kernel.operand(turned.div_(scales)), scales


def _turned(rows: Tensor) -> Tensor:
    """A copy. Turning it again gives the rows back."""
    block = math.gcd(rows.shape[-1], _BLOCK)
    return (rows.reshape(-1, block) @ _hadamard(block, rows.dtype)).view(rows.shape)


def _scales(rows: Tensor, largest: int) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).div_(largest).clamp_(min=1e-30)


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    """Orthonormal and symmetric. The size is a power of two."""
    return torch.tensor(hadamard(size) / math.sqrt(size), dtype=dtype, device="cpu")
