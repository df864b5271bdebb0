"""Causal attention of a sequence's newest tokens over everything that it has read."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(
    queries: Tensor,  # (1, heads, new, width)
    keys: Tensor,  # (1, key heads, all, width)
    values: Tensor,
    *,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
    branches: Sequence[int] = (),
) -> Tensor:  # (1, heads, new, width)
    _, heads, new, width = queries.shape
    if window is not None:
        keys, values = keys[:, :, -(window + new - 1) :], values[:, :, -(window + new - 1) :]
    key_heads, total = keys.shape[1:3]
    fused = softcap is None and sinks is None
    if fused and new == 1:  # heads that share keys become rows of one query, so nothing is copied
        grouped = queries.reshape(1, key_heads, -1, width)
        mixed = scaled_dot_product_attention(grouped, keys, values, scale=scale)
        return mixed.reshape(1, heads, 1, -1)

    keys = keys.repeat_interleave(heads // key_heads, dim=1)
    values = values.repeat_interleave(heads // key_heads, dim=1)
    if fused and new == total and window is None and not branches:
        return scaled_dot_product_attention(queries, keys, values, scale=scale, is_causal=True)
    visible = _visible(new, total, window, branches, keys.device)
    if fused:
        return scaled_dot_product_attention(queries, keys, values, visible, scale=scale)

    scores = (queries @ keys.mT).float() * (scale or width**-0.5)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores.masked_fill(~visible, -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.float().view(1, -1, 1, 1).expand(1, -1, new, 1)], dim=-1)
    return scores.softmax(-1)[..., :total].to(values.dtype) @ values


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
