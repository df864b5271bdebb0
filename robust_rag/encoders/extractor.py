"""What each passage, taken alone, gives as the answer, by a small extractive reader.

A language model that has read five passages cannot say what the third one claims. The reader can,
at about an eighth of the cost of the 360M model, and it was trained to say when a text has no
answer.
"""

import os
from collections.abc import Iterator

import torch
from torch import Tensor
from transformers import AutoModelForQuestionAnswering

from robust_rag.check.evidence import Span, Vector
from robust_rag.encoders.base import load_with_tokenizer, pack
from robust_rag.errors import ModelError
from robust_rag.forks import BriefLock
from robust_rag.runtime import packed
from robust_rag.text import encodable

_WINDOW = 384
_OVERLAP = 64
_QUESTION_TOKENS = 96
_ANSWER_TOKENS = 16
_MOST_BLANKS = 4  # tokens of white space in a row
_NOTHING = -20.0


class AnswerExtractor:
    def __init__(
        self,
        name: str | os.PathLike[str],
        device: torch.device,
        dtype: torch.dtype,
        revision: str | None = None,
    ) -> None:
        auto = AutoModelForQuestionAnswering
        self._model, self._tokenizer = load_with_tokenizer(auto, name, revision, device, dtype)
        pack(self._model)
        self._lock = BriefLock()  # the tokenizer and the model's kernels both keep shared state
        self.width: int = self._model.config.hidden_size
        self._lead, self._between, self._end = self._frame(name)

    @torch.no_grad()
    def span(self, question: str, passage: str) -> Span:
        """A long passage is read in overlapping windows."""
        found = self._windows(self._lead + self._question(question) + self._between, passage)
        return max(found, key=lambda span: span.margin, default=Span(0, "", _NOTHING, _NOTHING))

    @torch.no_grad()
    def encode(self, question: str) -> Vector:  # (width)
        """The question alone, as the mean of its states half-way up the reader."""
        tokens = self._lead + self._question(question) + self._end
        with self._lock:
            output = self._model.base_model(**self._inputs(tokens), output_hidden_states=True)
        states = output.hidden_states[len(output.hidden_states) // 2]
        return states[0, : len(tokens)].float().mean(0).cpu().numpy()

    def _question(self, question: str) -> list[int]:
        """Written as the reader's training questions were, since users type them any way."""
        text = " ".join(question.split()).rstrip("?:. ")
        return self._tokens(f"{text[:1].upper()}{text[1:]}?")[0][-_QUESTION_TOKENS:]

    def _windows(self, asked: list[int], passage: str) -> Iterator[Span]:
        tokens, offsets = self._tokens(passage)
        size = _WINDOW - len(asked) - len(self._end)
        for at in range(0, max(len(tokens) - _OVERLAP, bool(tokens)), size - _OVERLAP):
            part = tokens[at : at + size]
            with self._lock:
                output = self._model(**self._inputs(asked + part + self._end))
            starts, ends = (t[0].float().cpu() for t in (output.start_logits, output.end_logits))
            inside = slice(len(asked), len(asked) + len(part))
            allowed = torch.ones(len(part), len(part)).triu().tril(_ANSWER_TOKENS - 1)
            logits = starts[inside, None] + ends[None, inside] + allowed.log()  # (first, last)
            first, last = divmod(int(logits.argmax()), len(part))
            start, end = _whole_words(passage, offsets[at + first][0], offsets[at + last][1])
            best = logits.max()
            margin, logprob = best - starts[0] - ends[0], best - logits.logsumexp((0, 1))
            yield Span(start, " ".join(passage[start:end].split()), float(margin), float(logprob))

    def _tokens(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        with self._lock:
            encoded = self._tokenizer(
                encodable(text),
                add_special_tokens=False,
                split_special_tokens=True,
                return_offsets_mapping=True,
                verbose=False,
            )
        # Each space of a padded table is a token here, though not for the language model.
        tokens, offsets, blanks = [], [], 0
        for token, (start, end) in zip(
            encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            blanks = 0 if text[start:end].strip() else blanks + 1
            if blanks <= _MOST_BLANKS:
                tokens.append(token)
                offsets.append((start, end))
        return tokens, offsets

    def _frame(self, name: str | os.PathLike[str]) -> tuple[list[int], list[int], list[int]]:
        """The special tokens before the question, between it and the passage, and after that."""
        pair = self._tokenizer("a", "b")
        tokens, sides = pair["input_ids"], pair.sequence_ids()
        if sides.count(0) != 1 or sides.count(1) != 1:
            raise ModelError(f"The tokenizer of {os.fspath(name)!r} does not suit a reader.")
        question, passage = sides.index(0), sides.index(1)
        return tokens[:question], tokens[question + 1 : passage], tokens[passage + 1 :]

    def _inputs(self, tokens: list[int]) -> dict[str, Tensor]:
        """With filler, and the mask that hides it."""
        weight = self._model.get_input_embeddings().weight
        filler = packed.filler(len(tokens), weight)
        ids = torch.tensor([tokens + tokens[-1:] * filler], device=weight.device)
        seen = torch.arange(ids.shape[1], device=weight.device) < len(tokens)
        return {"input_ids": ids, "attention_mask": seen[None]}


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Tokens split words and numbers, and half of "1,250" is a wrong answer."""

    def joined(at: int) -> bool:
        around = text[max(at - 1, 0) : at + 1]
        numbers = (text[max(at - 2, 0) : at + 1], text[max(at - 1, 0) : at + 2])
        return 0 < at < len(text) and (
            around.isalnum() or any(n[::2].isdigit() and n[1:2] in ".," for n in numbers if n[2:])
        )

    first, last = max(start - _ANSWER_TOKENS, 0), end + _ANSWER_TOKENS
    while start > first and joined(start):
        start -= 1
    while end < last and joined(end):
        end += 1
    return start, end
