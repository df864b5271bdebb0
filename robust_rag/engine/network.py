"""One forward pass over pieces of many sequences, laid end to end.

The pass runs on a private copy of the model's modules that shares every weight. The copy has
our attention function and layer hooks; the caller's model is left exactly as it was.
"""

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from robust_rag.engine.attention import Layout, attend
from robust_rag.engine.cache import KVCache
from robust_rag.errors import ModelError
from robust_rag.forks import BriefLock
from robust_rag.runtime import packed

Hook = Callable[[Tensor, int], Tensor]
"""Maps a layer's output (time, width), and the position of its first token, to a new output."""


@dataclass(frozen=True)
class Segment:
    """The next tokens of one sequence."""

    tokens: Sequence[int]
    cache: KVCache
    logits: int = 0
    """How many of the last tokens need logits."""
    hooks: dict[int, Hook] | None = None
    """By layer."""
    branches: Sequence[int] = ()
    """The lengths of rival continuations that end the tokens. Each sees only itself and what comes
    before them all. The cache is of no further use."""

    def positions(self) -> list[int]:
        fork = len(self.cache) + len(self.tokens) - sum(self.branches)
        return [*range(len(self.cache), fork), *(fork + i for n in self.branches for i in range(n))]


@dataclass(frozen=True)
class _Pass:
    segments: Sequence[Segment]
    sizes: list[int]
    """The segments', and last that of the filler, which attends to nothing."""
    layouts: list[Layout]
    layers: range
    untuned: Tensor | None  # (tokens, 1), if any are
    attended: set[int] = field(default_factory=set)


_current: ContextVar[_Pass] = ContextVar("robust_rag_pass")


class Network:
    """A causal language model that takes `Segment`s."""

    def __init__(
        self,
        model: PreTrainedModel,
        packs: packed.Packs | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`dtype` is that of the hidden states, where packing changes it."""
        self.config = model.config.get_text_config()
        _require_plain_attention(model)
        self.module = twin(model).eval()
        packed.use(self.module, packs or {})
        self.module.config._attn_implementation = _ATTENTION
        self._stepping = BriefLock()  # a pass holds locks of the libraries that multiply
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        embeddings = next(model.get_input_embeddings().parameters())
        self.device = torch.device("cpu") if embeddings.is_meta else embeddings.device  # offloaded
        self._like = torch.empty(0, dtype=dtype or embeddings.dtype, device=self.device)
        self.bytes_per_token = _cached_values(self.config) * self._like.element_size()
        self.skippable_layers = _skippable_layers(self.config)
        """How many of the first layers a pass can leave out, given the last one's output."""
        stream = getattr(self.config, "altup_active_idx", None)
        for index, layer in enumerate(decoder_layers(self.module, self.depth)):
            layer.forward = partial(_run_layer, layer.forward, index, stream)
        for module in self.module.modules():
            for way_in in getattr(module, "lora_dropout", {}).values():
                way_in.register_forward_hook(_shut_out_untuned)

    def __call__(self, segments: Sequence[Segment], layers: range | None = None) -> Tensor:
        """Read the segments into their caches, and return the logits asked for, in order.

        Layers outside `layers` hand their input on unchanged, though their hooks still run.
        """
        positions: list[int] = []
        wanted: list[int] = []
        for segment in segments:
            positions += segment.positions()
            wanted += range(len(positions) - segment.logits, len(positions))
        tensor = partial(torch.tensor, dtype=torch.long, device=self.device)
        layouts = [Layout(segment.branches) for segment in segments]
        filler, spare = ([0] * packed.filler(len(own), self._like) for own in (positions, wanted))
        sizes = [*(len(s.tokens) for s in segments), len(filler)]
        layers = range(self.depth) if layers is None else layers
        self.require_skippable(layers.start)
        untuned = None
        if any(flags := [*(s.cache.untuned for s in segments), False]):
            untuned = tensor(flags).repeat_interleave(tensor(sizes)).bool()[:, None]
        token = _current.set(_Pass(segments, sizes, layouts, layers, untuned))
        try:
            with self._stepping:
                logits = self.module(
                    input_ids=tensor([list(chain(*(s.tokens for s in segments), filler))]),
                    position_ids=tensor([positions + filler]),
                    # A list, since a tensor would go to the first device, not the last layer's.
                    logits_to_keep=wanted + spare,
                    use_cache=False,
                ).logits
        finally:
            _current.reset(token)
        for segment in segments:
            segment.cache.tokens += segment.tokens
        return logits[0, : len(wanted)].float()

    def require_skippable(self, layers: int) -> None:
        """Training leaves out the layers below those that it changes."""
        if layers > self.skippable_layers:
            raise ModelError(
                f"{type(self.module).__name__} cannot be trained from layer {layers} up: its later "
                "layers need more from the earlier ones than one hidden state. At most "
                f"{self.skippable_layers} layers can be left out. Train more of its layers with "
                "LoRA, or use it untrained, in process or through base_url=."
            )


def twin(model: PreTrainedModel) -> PreTrainedModel:
    """A copy of the modules that shares the memory of every weight, and trains none."""
    weights = {id(p): nn.Parameter(p.detach(), False) if type(p) is nn.Parameter else p
               for p in model.parameters()}  # fmt: skip
    return copy.deepcopy(model, weights | {id(b): b for b in model.buffers()})


def _run_layer(
    forward: Callable[..., Any], index: int, stream: int | None, hidden: Tensor, *a: Any, **k: Any
) -> Any:
    """Gemma 3n stacks several residual streams. Hooks get `stream`, the one that attends."""
    now = _current.get()
    if index in now.layers:
        hidden = forward(hidden, *a, **k)
    hooks = [s.hooks.get(index) if s.hooks else None for s in now.segments]
    if not any(hooks):
        return hidden
    states = hidden if stream is None else hidden[stream]  # (1, time, width)
    *own, filler = states[0].split(now.sizes)
    pieces = zip(hooks, own, now.segments, strict=True)
    edited = [hook(h, len(s.cache)) if hook else h for hook, h, s in pieces]
    states = torch.cat([*edited, filler])[None]
    return states if stream is None else hidden.select_scatter(states, 0, stream)


def _shut_out_untuned(_: nn.Module, __: object, inputs: Tensor) -> Tensor:
    """LoRA adds nothing to a token whose input it is given as zeros."""
    untuned = _current.get().untuned
    return inputs if untuned is None else inputs.masked_fill(untuned.to(inputs.device), 0)


def _attention(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    now = _current.get()
    layer = module.layer_idx
    if mask is not None or layer in now.attended:
        raise ModelError(
            f"{type(module).__name__} is not plain attention, so it cannot be run. Serve the model "
            "instead, and pass base_url=."
        )
    now.attended.add(layer)
    attend_here = partial(
        attend,
        scale=options.get("scaling"),
        window=options.get("sliding_window", _configured_window(module.config, layer)),
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
    )
    split = (t.split(now.sizes, dim=2)[:-1] for t in (queries, keys, values))  # less the filler
    mixed = [
        attend_here(q, *segment.cache.extend(layer, k, v), layout=layout)
        for segment, layout, q, k, v in zip(now.segments, now.layouts, *split, strict=True)
    ]
    mixed.append(queries.new_zeros(*queries.shape[:2], now.sizes[-1], values.shape[3]))
    return torch.cat([part.transpose(1, 2) for part in mixed], dim=1), None


_ATTENTION = "robust_rag"
AttentionInterface.register(_ATTENTION, _attention)


def _cached_values(config: Any) -> int:
    """For one token, in all layers. In Gemma 4, the heads differ from layer to layer."""
    values = 0
    for layer in config.per_layer_config:
        heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
        width = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
        values += 2 * heads * width
    return values


def _skippable_layers(config: Any) -> int:
    if getattr(config, "altup_num_inputs", 1) > 1:  # a hook restores only one residual stream
        return 0
    sharing = getattr(config, "kv_sharing_modes", ())
    if "reuse" in sharing:  # later layers take their keys and values from those that store them
        return sharing.index("store")
    return config.num_hidden_layers


def _configured_window(config: Any, layer: int) -> int | None:
    settings = vars(config)
    kinds = settings.get("layer_types")
    slides = kinds is None or kinds[layer] == "sliding_attention"
    return (settings.get("sliding_window") or None) if slides else None


def _require_plain_attention(model: PreTrainedModel) -> None:
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if (
        model.config.is_encoder_decoder
        or not model.can_generate()
        or not model._supports_attention_backend
        or getattr(model, "_is_stateful", False)
        or kinds - {"full_attention", "sliding_attention"}
    ):
        raise ModelError(
            f"{type(model).__name__} cannot be run: robust-rag needs a decoder-only language model "
            "with full or sliding-window attention in every layer. Serve it instead, and pass "
            "base_url=."
        )


def decoder_layers(model: PreTrainedModel, depth: int) -> nn.ModuleList:
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise ModelError(f"{type(model).__name__} has no list of its {depth} decoder layers.")
