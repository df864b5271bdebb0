"""The base model's replies: to the user's prompt, and to the same without its context."""

from collections.abc import Callable
from dataclasses import dataclass

from robust_rag.adapters.loreft import Loreft
from robust_rag.engine.cache import KVCache
from robust_rag.engine.grammar import Guide
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.prefixes import Prefix
from robust_rag.engine.programs import Program
from robust_rag.engine.sequence import TokenSequence
from robust_rag.errors import ModelError
from robust_rag.judge import memory
from robust_rag.judge.protocol import tidy
from robust_rag.judge.shared import Reply, Shared
from robust_rag.prompts import ParsedPrompt
from robust_rag.settings import Settings

Emit = Callable[[str], None]


def discard(_: str) -> None:
    pass


@dataclass(frozen=True)
class Writer:
    model: LanguageModel
    shared: Shared
    loreft: Loreft | None

    def from_memory(self, reading: ParsedPrompt, settings: Settings, emit: Emit) -> Program[Reply]:
        *persona, last = reading.without_context
        lead = last["content"].removesuffix(question := reading.bare_question)
        prompt = memory.closed_book(self.model, question, lead, persona)
        return self.reply(prompt, settings, emit, recalling=True)

    def shortened(self, reply: TokenSequence) -> Program[str | None]:
        row = memory.shorten(self.model, reply)
        self.shared.pass_to(row)
        yield [row]
        return tidy(row.text, cut=row.finish_reason == "length")

    def reply(
        self,
        prompt: list[int],
        settings: Settings,
        emit: Emit,
        *,
        recalling: bool = False,
        guide: Guide | None = None,
    ) -> Program[Reply]:
        if not guide and (reply := self.shared.replies.get(tuple(prompt))):
            emit(reply.text)
            return reply
        pieces: list[str] = []

        def on_text(piece: str) -> None:
            if piece := piece.lstrip() if recalling and not pieces else piece:
                pieces.append(piece)
                emit(piece)

        untuned = recalling and self.model.recalls_untuned
        row = self.model.sequence(
            prompt,
            settings.max_tokens,
            after=KVCache(untuned=True) if untuned else self.shared.longest(prompt),
            hooks=self.loreft.hooks(len(prompt)) if self.loreft else None,
            temperature=settings.temperature,
            stop=() if guide else settings.stops,
            guide=guide,
            on_text=on_text,
        )
        self.shared.pass_to(row)
        yield [row]
        if guide and not guide.whole:  # the frameworks' parsers would close it and say nothing
            raise ModelError(
                f"The JSON was not whole after {len(row.reply)} tokens. Raise max_tokens, or give "
                "the schema's texts and lists a greatest length."
            )
        reply = Reply("".join(pieces), row.finish_reason or "stop", len(row.reply), row)
        if untuned:  # nothing else may go on from what it has read
            return reply
        if self.shared.prefixes and not self.shared.caches:  # or else it has seen this prompt
            self.shared.prefixes.offer(prompt, Prefix(row.cache))
        self.shared.caches.append(row.cache)
        return reply if guide else self.shared.replies.setdefault(tuple(prompt), reply)
