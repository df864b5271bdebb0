"""Run Grft in pyreft's model: its config, and each question's tokens, position and gate."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from robust_rag import background
from robust_rag.adapters import store
from robust_rag.adapters.pyreft import ReftConfig, reft_config
from robust_rag.adapters.stack import Stack
from robust_rag.check.context import CHECK_TOKENS
from robust_rag.errors import InputError
from robust_rag.generators.local import LocalGenerator, load_model_for
from robust_rag.grft.drafting import first_edited
from robust_rag.grft.model import GrftModel
from robust_rag.llm import Passages
from robust_rag.prompts import read
from robust_rag.request import Request
from robust_rag.settings import Settings


@dataclass(frozen=True)
class GrftInput:
    """One question, ready for the edit."""

    tokens: list[int]
    """The prompt and the drafted answer; the prompt alone if it cannot be checked."""
    first_position: int
    """An open gate edits this token and all that follow."""
    gate: bool


@dataclass(frozen=True)
class GrftBatch:
    """Rows, and the keyword arguments that pass them to a `pyreft.ReftModel`."""

    rows: list[GrftInput]
    device: torch.device

    def for_forward(self) -> dict[str, Any]:
        """Padded on the left, so every row ends at the last position."""
        tokens = [torch.tensor(row.tokens, device=self.device) for row in self.rows]
        pad = partial(pad_sequence, batch_first=True, padding_side="left")
        mask = pad([torch.ones_like(row) for row in tokens])
        base: dict[str, Tensor] = {
            "input_ids": pad(tokens),
            "attention_mask": mask,
            "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
        }
        time = mask.shape[1]
        gates = [[int(r.gate), r.first_position + time - len(r.tokens)] for r in self.rows]
        return {"base": base, "subspaces": [gates]}

    def for_generate(self) -> dict[str, Any]:
        # With no unit_locations, this makes pyreft call the edit on the prompt and at every step.
        return self.for_forward() | {"intervene_on_prompt": True}


class GrftBridge:
    """A loaded model's Grft weights, for `pyreft.get_reft_model`.

    Args:
        model: The transformers model that pyreft will wrap.
        adapter: Grft weights: "auto" for those bundled for this model, a folder or a Hub id.
        tokenizer: A Hub id, folder or loaded tokenizer, if not the model's own.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        adapter: str | os.PathLike[str] = "auto",
        *,
        tokenizer: Any = None,
    ) -> None:
        if not isinstance(model, PreTrainedModel):
            raise InputError(f"model is a {type(model).__name__}; give a transformers model.")
        settings = Settings(model, adapter=adapter, method="grft", tokenizer=tokenizer)
        stack = Stack(settings.adapters)
        stack.require_judging(asks_memory=False)
        self._model = load_model_for(settings)
        weights = stack.judging(self._model, settings.method)
        self._grft = GrftModel(store.require_grft(self._model, weights))
        self._generator = LocalGenerator(self._model)

    def config(self) -> ReftConfig:
        """A new config with one `GrftIntervention`."""
        adapter = self._grft.adapter
        return reft_config(adapter.grft, adapter.config.layer, self._model.model)

    def prepare(self, pairs: Iterable[tuple[str, Passages]]) -> GrftBatch:
        """Draft an answer to each (question, passages) pair, and compute its gate."""
        work = [partial(self._prepare, question, passages) for question, passages in pairs]
        if not work:
            raise InputError("There are no (question, passages) pairs to prepare.")
        rows = list(background.in_order(work, self._generator.batch_size))
        return GrftBatch(rows, self._model.network.device)

    async def _prepare(self, question: str, passages: Passages) -> GrftInput:
        parsed = read(Request(question, passages))
        prompt = self._model.tokenizer.prompt(parsed.messages)
        self._model.require_room(prompt)
        if not parsed.suits_grft or len(prompt) + CHECK_TOKENS > self._model.window:
            return GrftInput(prompt, len(prompt) - 1, gate=False)
        with closing(self._generator.session()) as session:
            draft = await self._grft.gated_draft(session, parsed.messages, parsed)
        first = first_edited(draft.tokens, self._grft.adapter.config.positions)
        return GrftInput(draft.tokens, first, gate=draft.gate_is_open)
