"""DeBERTa's self-attention, with its position terms worked out once.

transformers projects every relative position anew in each pass, and then gathers from the result.
Neither is needed while the position embeddings stay frozen, and together they take half the time
of a short pass on a CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

MAX_TOKENS = 512


class RelativeAttention(nn.Module):
    """score(i, j) = q_i . k_j + q_i . K(i - j) + k_j . Q(i - j), for position tables K and Q."""

    position_keys: Tensor
    position_queries: Tensor

    @torch.no_grad()
    def __init__(self, original: Any, position_embeddings: Tensor) -> None:
        super().__init__()
        self.query_proj = original.query_proj
        self.key_proj = original.key_proj
        self.value_proj = original.value_proj
        self._heads: int = original.num_attention_heads
        self._scale = (3 * original.attention_head_size) ** -0.5

        distances = torch.arange(1 - MAX_TOKENS, MAX_TOKENS + 1)
        span = original.pos_ebd_size

        def table(projection: nn.Module, distances: Tensor) -> Tensor:  # (heads, distances, size)
            buckets = make_log_bucket_position(distances, span, original.max_relative_positions)
            rows = (buckets.long() + span).clamp(0, 2 * span - 1).to(position_embeddings.device)
            return self._split(projection(position_embeddings)[None, rows])[0] * self._scale

        self.register_buffer("position_keys", table(self.key_proj, -distances), persistent=False)
        self.register_buffer(
            "position_queries", table(self.query_proj, distances), persistent=False
        )

    def forward(self, states: Tensor, mask: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        """`states` is (batch, tokens, width), and `mask` is (batch, 1, tokens, tokens)."""
        projections = (self.query_proj, self.key_proj, self.value_proj)
        queries, keys, values = (self._split(projection(states)) for projection in projections)
        scores = (queries * self._scale) @ keys.mT
        scores += _by_distance(queries, self.position_keys)
        scores += _by_distance(keys, self.position_queries).mT
        # The first token is never padding, so its row of the mask serves every row.
        scores += torch.where(mask[:, :, :1].bool(), 0, -torch.inf).to(scores.dtype)
        mixed = scores.softmax(-1) @ values
        return mixed.transpose(1, 2).flatten(2), None

    def _split(self, states: Tensor) -> Tensor:  # (batch, heads, tokens, size)
        return states.unflatten(-1, (self._heads, -1)).transpose(1, 2).contiguous()


def speed_up(model: Any) -> None:
    """Give a DeBERTa-v3 classifier this attention. Later changes to its weights, such as LoRA's,
    leave the position terms as they were."""
    encoder = model.deberta.encoder
    for layer in encoder.layer:
        layer.attention.self = RelativeAttention(layer.attention.self, encoder.get_rel_embedding())
    encoder.layer[-1].attention.output.register_forward_pre_hook(_first_token)


def _first_token(_: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The classifier reads the first token alone, so the last layer need not finish the others."""
    return tuple(own[:, :1] for own in states)


def _by_distance(states: Tensor, table: Tensor) -> Tensor:  # (batch, heads, tokens, tokens)
    """Entry (i, j) is state i times the table's row for the offset j - i."""
    tokens = states.shape[2]
    products = states @ table[:, MAX_TOKENS - tokens : MAX_TOKENS + tokens].mT
    # Read with rows one shorter, each row starts one column further to the left.
    skewed = products.flatten(2)[..., tokens - 1 : -1]
    return skewed.unflatten(-1, (tokens, 2 * tokens - 1))[..., :tokens]
