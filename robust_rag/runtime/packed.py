"""Linear layers on an x86 CPU, with weights laid out once for the library that multiplies them.

In bfloat16, oneDNN would otherwise lay them out anew in every product, which is half of a decoding
step. In float32, decoding waits on memory, and most models are published in 16 bits, so their
float32 form is half padding: FBGEMM widens float16 weights as it multiplies, losing nothing.

The operators are private to torch. Where they fail a trial, layers stay as they are.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from robust_rag.runtime import linux
from robust_rag.runtime.int8 import Int8Linear, Int8Matrix, is_worth_int8, needs_float32
from robust_rag.runtime.processor import USUAL_ROWS, has_fbgemm, onednn_has_bfloat16

log = logging.getLogger(__name__)

_FLOAT16_STEP = 2.0**-24  # its finest: only weights under 1e-5 are rounded, and by half of this

Packs = Mapping[int, Any]
"""Packed copies of weights, by the address of the weights themselves."""


class PackedLinear(nn.Module):
    """Stands in for a frozen `nn.Linear`, with or without its plain weight."""

    def __init__(self, packed: Any, bias: Tensor | None, weight: Tensor | None = None) -> None:
        super().__init__()
        self._packed, self.bias, self._weight = packed, bias, weight
        self._onednn = isinstance(packed, Tensor)

    @property
    def weight(self) -> Tensor:
        if self._weight is not None:
            return self._weight
        if self._onednn:
            return self._packed.to_dense()
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0]

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad or not inputs.numel():  # the packed product has no gradient
            return nn.functional.linear(inputs, self.weight, self.bias)
        if self._onednn:
            product = torch.ops.mkldnn._linear_pointwise.default
            return product(inputs, self._packed, self.bias, "none", [], "")
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


def filler(rows: int, like: Tensor) -> int:
    """How many rows to add to a product. oneDNN compiles a kernel for each shape and keeps it, at
    half a megabyte, so there should be few."""
    if not (like.is_cpu and like.dtype == torch.bfloat16):
        return 0
    return -rows % (4 if rows <= 24 else 16 if rows <= 64 else 32)


def pack(model: nn.Module, *, int8: bool = False) -> Packs:
    """Of each linear layer that gains by it. The weights are left, and must not change afterwards.

    Only with `int8` do the copies lose anything.
    """
    copies = {own.weight.data_ptr(): _copy(own, int8) for _, _, own in _linears(model)}
    linux.trim_heap()
    return {address: packed for address, packed in copies.items() if packed is not None}


def use(model: nn.Module, packs: Packs) -> None:
    for parent, name, linear in _linears(model) if packs else ():
        if (packed := packs.get(linear.weight.data_ptr())) is not None:
            setattr(parent, name, _layer(packed, linear.bias, linear.weight))
    _cast_around_int8(model)


def shrink(model: nn.Module, *, int8: bool = False) -> None:
    """Pack in place of the weights, one by one, so that both are never held for all.

    They are destroyed, in any model that shares them too. One that two modules of this model
    share is left, and is packed only if its copy is smaller.
    """
    users = Counter(p.data_ptr() for _, p in model.named_parameters(remove_duplicate=False))
    for parent, name, linear in _linears(model):
        weight = linear.weight
        alone = users[weight.data_ptr()] == 1
        is_smaller = int8 or weight.dtype == torch.float32
        if (alone or is_smaller) and (packed := _copy(linear, int8)) is not None:
            setattr(parent, name, _layer(packed, linear.bias))
            if alone:
                linux.discard(weight)
    _cast_around_int8(model)
    linux.trim_heap()


def _copy(linear: nn.Linear, int8: bool) -> Any:
    """None for a layer that is best left as it is."""
    if int8:
        return Int8Matrix(linear.weight) if is_worth_int8(linear.weight) else None
    return _packed(linear.weight, linear.bias) if _fits(linear.weight) else None


def _layer(packed: Any, bias: Tensor | None, weight: Tensor | None = None) -> nn.Module:
    if isinstance(packed, Int8Matrix):
        return Int8Linear(packed, bias)
    return PackedLinear(packed, bias, weight)


def _cast_around_int8(model: nn.Module) -> None:
    """A processor without bfloat16 runs the rest of such a model in float32."""
    in_int8 = any(isinstance(module, Int8Linear) for module in model.modules())
    if in_int8 and needs_float32():
        model.float()


def _linears(model: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    """All but a LoRA's, whose weights PEFT looks at in every pass."""
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]
    for name in (name for name in names if ".lora_" not in name):
        parent, _, own = name.rpartition(".")
        yield model.get_submodule(parent), own, model.get_submodule(name)  # type: ignore[misc]


def _packed(weight: Tensor, bias: Tensor | None) -> Any:
    weight = weight.detach()
    if weight.dtype == torch.bfloat16:
        return torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    bias = None if bias is None else bias.detach()
    return torch.ops.quantized.linear_prepack_fp16(weight, bias)


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    try:
        if not has_fbgemm():
            return False
        if dtype == torch.bfloat16 and not onednn_has_bfloat16():
            return False
        _try_packing(dtype)
    except Exception as error:  # an operator may be gone, or take other arguments
        log.warning(f"This torch cannot pack {dtype} weights, so decoding is slower: {error}")
        return False
    return True


def _try_packing(dtype: torch.dtype) -> None:
    """Small whole numbers make every product exact. No random number is drawn."""
    weight = (torch.arange(32 * 16, device="cpu") % 3).view(32, 16).to(dtype)
    bias, inputs = weight[:, 0].clone(), weight[:4]
    layer = PackedLinear(_packed(weight, bias), bias)
    torch.testing.assert_close(layer(inputs), nn.functional.linear(inputs, weight, bias))
    torch.testing.assert_close(layer.weight, weight)


@torch.no_grad()
def _fits(weight: Tensor) -> bool:
    if type(weight) is not nn.Parameter or not weight.is_cpu:
        return False
    if weight.dtype not in (torch.bfloat16, torch.float32) or not _can_pack(weight.dtype):
        return False
    return weight.dtype == torch.bfloat16 or all(
        (rows.half() - rows).abs().max() <= _FLOAT16_STEP for rows in weight.split(256)
    )
