"""Float32 arithmetic on weights that are kept in 16 bits, for a CPU without bfloat16.

Decoding waits on memory, and most models are published in 16 bits, so their float32 form is half
padding. FBGEMM widens packed float16 weights as it multiplies. The results are float32's.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_FLOAT16_STEP = 2.0**-24  # its finest: only weights under 1e-5 are rounded, and by half of this

Packs = Mapping[int, Any]
"""Packed copies of weights, by the address of the weights themselves."""


class PackedLinear(nn.Module):
    """Stands in for a frozen `nn.Linear`."""

    def __init__(self, linear: nn.Linear, packed: Any) -> None:
        super().__init__()
        self.weight, self.bias, self._packed = linear.weight, linear.bias, packed

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad or not inputs.numel():  # the packed product has no gradient
            return nn.functional.linear(inputs, self.weight, self.bias)
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


@torch.no_grad()
def pack(model: nn.Module) -> Packs:
    """Of each linear layer that loses nothing by it. Its weights must not change afterwards."""
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return {}
    layers = [m for m in model.modules() if type(m) is nn.Linear and _fits(m.weight)]
    prepack = torch.ops.quantized.linear_prepack_fp16
    return {
        m.weight.data_ptr(): prepack(m.weight, None if m.bias is None else m.bias.detach())
        for m in layers
    }


def use(model: nn.Module, packs: Packs) -> None:
    for parent in list(model.modules()) if packs else ():
        for name, child in parent.named_children():
            if type(child) is nn.Linear and child.weight.data_ptr() in packs:
                setattr(parent, name, PackedLinear(child, packs[child.weight.data_ptr()]))


def _fits(weight: Tensor) -> bool:
    if type(weight) is not nn.Parameter or not weight.is_cpu or weight.dtype != torch.float32:
        return False
    return all((rows.half() - rows).abs().max() <= _FLOAT16_STEP for rows in weight.split(256))
