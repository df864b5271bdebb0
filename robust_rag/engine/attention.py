"""Causal attention of a sequence's newest tokens over everything that it has read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from robust_rag.runtime.processor import onednn_has_bfloat16

_BLOCK = 64  # queries
_LEAST_FOR_BLOCKS = 32  # queries; with fewer, torch's own kernel is faster
_LEAST_KEY_STEP = 128


@dataclass(frozen=True)
class Layout:
    """Of one sequence's new tokens. All layers share it, and so each mask is made once."""

    branches: Sequence[int]
    masks: dict[object, Tensor] = field(default_factory=dict)

    def mask(self, queries: Tensor, total: int, window: int | None, groups: int) -> Tensor:
        """(groups * new, total), to add to the scores."""
        if (key := (total, window, groups, queries.device, queries.dtype)) not in self.masks:
            visible = _visible(queries.shape[2], total, window, self.branches, queries.device)
            self.masks[key] = visible.to(queries.dtype).log().repeat(groups, 1)
        return self.masks[key]


def attend(
    queries: Tensor,  # (1, heads, new, width)
    keys: Tensor,  # (1, key heads, all, width)
    values: Tensor,
    *,
    layout: Layout,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:  # (1, heads, new, width)
    _, heads, new, width = queries.shape
    if window is not None:
        keys, values = keys[:, :, -(window + new - 1) :], values[:, :, -(window + new - 1) :]
    key_heads, total = keys.shape[1:3]
    groups, fused = heads // key_heads, softcap is None and sinks is None
    if fused and new >= _LEAST_FOR_BLOCKS and _is_faster_in_blocks(queries):
        mask = layout.mask(queries, total, window, groups=1)
        return _attend_in_blocks(queries[0], keys[0], values[0], mask, scale or width**-0.5)[None]
    if fused and new == total and window is None and not layout.branches:
        return scaled_dot_product_attention(
            queries, keys, values, scale=scale, is_causal=True, enable_gqa=True
        )
    # Heads that share keys become rows of one query, so that no keys are copied.
    grouped = queries.reshape(1, key_heads, -1, width)
    shared_mask = layout.mask(queries, total, window, groups) if new > 1 else None
    if fused:
        mixed = scaled_dot_product_attention(grouped, keys, values, shared_mask, scale=scale)
        return mixed.reshape(1, heads, new, -1)

    scores = (grouped @ keys.mT).float() * (scale or width**-0.5)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores if shared_mask is None else scores + shared_mask
    if sinks is not None:
        sunk = sinks.float().repeat_interleave(new).view(1, key_heads, -1, 1)
        scores = torch.cat([scores, sunk], dim=-1)
    return (scores.softmax(-1)[..., :total].to(values.dtype) @ values).reshape(1, heads, new, -1)


def _is_faster_in_blocks(queries: Tensor) -> bool:
    """On a CPU, torch's fused kernel multiplies bfloat16 no faster than float32."""
    in_bfloat16 = queries.is_cpu and queries.dtype == torch.bfloat16
    return in_bfloat16 and not torch.is_grad_enabled() and onednn_has_bfloat16()


def _attend_in_blocks(
    queries: Tensor,  # (heads, new, width)
    keys: Tensor,  # (key heads, all, width)
    values: Tensor,
    mask: Tensor,  # (new, all)
    scale: float,
) -> Tensor:  # (heads, new, width)
    """With oneDNN's products. Each block of queries skips the keys that come after it."""
    (heads, new, width), (key_heads, total, _) = queries.shape, keys.shape
    more_queries, more_keys = -new % _BLOCK, _usual_length(total) - total
    # Softmax ignores what all keys share. Scores without it are smaller, so they round less.
    keys = keys.float()
    keys = ((keys - keys.mean(1, keepdim=True)) * scale).to(queries.dtype)
    keys, values = (pad(own, (0, 0, 0, more_keys)) for own in (keys, values))
    queries = pad(queries, (0, 0, 0, more_queries))
    mask = pad(pad(mask, (0, more_keys), value=-torch.inf), (0, 0, 0, more_queries))
    mixed = []
    for start in range(0, new, _BLOCK):
        rows = slice(start, start + _BLOCK)
        seen = _usual_length(min(total - new + rows.stop, total))
        scores = queries[:, rows].reshape(key_heads, -1, width) @ keys[:, :seen].mT
        scores.view(heads, _BLOCK, seen).add_(mask[rows, :seen])
        mixed.append((scores.softmax(-1) @ values[:, :seen]).view(heads, _BLOCK, -1))
    return torch.cat(mixed, dim=1)[:, :new]


def _usual_length(keys: int) -> int:
    """Rounded up to one of a few lengths, since oneDNN keeps a kernel for each shape."""
    step = max(_LEAST_KEY_STEP, 2 ** (keys.bit_length() - 4))
    return keys + -keys % step


def _visible(
    new: int, total: int, window: int | None, branches: Sequence[int], device: torch.device
) -> Tensor:
    """(new, total): which keys each query may see."""
    if not any(branches):
        visible = torch.ones(new, total, dtype=torch.bool, device=device).tril(total - new)
        return visible if window is None else visible.triu(total - new - window + 1)
    trunk = total - sum(branches)
    places = torch.cat([torch.arange(trunk), *(trunk + torch.arange(n) for n in branches)])
    owners = torch.repeat_interleave(torch.tensor([trunk, *branches]))  # the trunk's is 0
    places, owners = places.to(device), owners.to(device)
    behind = places[-new:, None] - places
    related = (owners == 0) | (owners[-new:, None] == owners)
    return related & (behind >= 0) & (behind < (window or total))
