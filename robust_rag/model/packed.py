"""Float32 arithmetic on weights that are kept in 16 bits, for a CPU without bfloat16.

Decoding waits on memory, and most models are published in 16 bits, so their float32 form is half
padding. FBGEMM widens packed float16 weights as it multiplies. The results are float32's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

_FLOAT16_STEP = 2.0**-24  # its finest: only weights under 1e-5 are rounded, and by half of this

Packs = Mapping[int, Any]
"""Packed copies of weights, by the address of the weights themselves."""


class PackedLinear(nn.Module):
    """Stands in for a frozen `nn.Linear`, with or without its float32 weight."""

    def __init__(self, packed: Any, bias: Tensor | None, weight: Tensor | None = None) -> None:
        super().__init__()
        self._packed, self.bias, self._weight = packed, bias, weight

    @property
    def weight(self) -> Tensor:
        if self._weight is None:
            return torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return self._weight

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad or not inputs.numel():  # the packed product has no gradient
            return nn.functional.linear(inputs, self.weight, self.bias)
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


def pack(model: nn.Module) -> Packs:
    """Of each linear layer that loses nothing by it. Its weights must not change afterwards."""
    return {m.weight.data_ptr(): _packed(m) for _, _, m in _linears(model) if _fits(m.weight)}


def use(model: nn.Module, packs: Packs) -> None:
    for parent, name, linear in _linears(model) if packs else ():
        if (packed := packs.get(linear.weight.data_ptr())) is not None:
            setattr(parent, name, PackedLinear(packed, linear.bias, linear.weight))


def shrink(model: nn.Module) -> None:
    """Pack in place of the weights, one by one, so that both are never held for all."""
    for parent, name, linear in _linears(model):
        if _fits(linear.weight):
            setattr(parent, name, PackedLinear(_packed(linear), linear.bias))


def _linears(model: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        parent, _, own = name.rpartition(".")
        yield model.get_submodule(parent), own, model.get_submodule(name)  # type: ignore[misc]


def _packed(linear: nn.Linear) -> Any:
    bias = None if linear.bias is None else linear.bias.detach()
    return torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), bias)


@torch.no_grad()
def _fits(weight: Tensor) -> bool:
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    if type(weight) is not nn.Parameter or not weight.is_cpu or weight.dtype != torch.float32:
        return False
    return all((rows.half() - rows).abs().max() <= _FLOAT16_STEP for rows in weight.split(256))
