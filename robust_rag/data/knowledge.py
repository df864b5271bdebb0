"""Which questions a model knows: right in 3 tries of 3 is known, in 0 of 3 unknown.

Each try has its own wording, and none is a wording that requery uses. Otherwise requery would
answer every known question rightly by construction.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pooch

from robust_rag.data.record import Record
from robust_rag.journal import Journal, digest
from robust_rag.judge.matching import mentions
from robust_rag.model.cache import KVCache
from robust_rag.model.fingerprint import Fingerprint
from robust_rag.model.language_model import LanguageModel
from robust_rag.model.loop import Program
from robust_rag.progress import track


@dataclass(frozen=True)
class _Try:
    template: str
    opening: str
    """How the reply is made to begin."""
    stop: str
    max_tokens: int


_QUIZ = (
    "Finish this quiz. Keep each answer short.\n\n"
    "Question: What is the longest bone in the leg?\nAnswer: The femur\n\n"
    "Question: who composed the four seasons\nAnswer: Antonio Vivaldi\n\n"
    "Question: In what year was the Magna Carta sealed?\nAnswer: 1215\n\n"
    "Question: {question}"
)
_TRIES = (  # cheapest first, since most questions need no more than one
    _Try(_QUIZ, "Answer:", "\n", 10),
    _Try("{question}", 'The answer is "', '"', 10),
    _Try("Answer in one sentence: {question}", "", "\n", 32),
)
_CHUNK = 128  # questions probed before asking whether there are enough


def sort_by_knowledge(
    model: LanguageModel, records: Sequence[Record], *, max_known: int, max_unknown: int
) -> tuple[list[Record], list[Record]]:
    """The first known records and the first unknown ones. It probes little more than it must."""
    first, *others = _TRIES
    known: list[Record] = []
    unknown: list[Record] = []
    with Journal(pooch.os_cache("robust-rag") / "probes.sqlite") as journal:
        prober = _Prober(model, journal)
        for start in range(0, len(records), _CHUNK):
            if len(known) >= max_known and len(unknown) >= max_unknown:
                break
            right, wrong = prober.split(records[start : start + _CHUNK], first)
            if len(known) < max_known:
                for attempt in others:
                    right, _ = prober.split(right, attempt)
                known += right
            while wrong and (missing := max_unknown - len(unknown)) > 0:
                size = max(missing, 16)
                batch, wrong = wrong[:size], wrong[size:]
                for attempt in others:
                    _, batch = prober.split(batch, attempt)
                unknown += batch
    return known[:max_known], unknown[:max_unknown]


class _Prober:
    """Asks questions closed-book. The cache holds hashes and outcomes, never text."""

    def __init__(self, model: LanguageModel, journal: Journal) -> None:
        self._model = model
        self._journal = journal
        self._fingerprint = digest(asdict(Fingerprint.of(model.model)))

    def split(self, records: Sequence[Record], attempt: _Try) -> tuple[list[Record], list[Record]]:
        """Those answered rightly, and those answered wrongly."""
        prompts = [self._prompt(attempt, record.question) for record in records]
        keys = [
            digest(self._fingerprint, asdict(attempt), prompt, record.answers)
            for prompt, record in zip(prompts, records, strict=True)
        ]
        todo = [i for i, key in enumerate(keys) if self._journal.get(key) is None]
        if todo:
            shared = self._model.read(self._prompt(attempt, ""))
            replies = self._model.run(self._ask(prompts[i], attempt, shared) for i in todo)
            for i, reply in zip(
                todo, track(replies, "Probing", len(todo), keep=False), strict=True
            ):
                self._journal.put(keys[i], mentions(reply, records[i].answers))
        right: list[Record] = []
        wrong: list[Record] = []
        for key, record in zip(keys, records, strict=True):
            (right if self._journal.get(key) else wrong).append(record)
        return right, wrong

    def _prompt(self, attempt: _Try, question: str) -> list[int]:
        return self._model.tokenizer.prompt(
            [{"role": "user", "content": attempt.template.format(question=question)}],
            thinking=False,
        ) + self._model.tokenizer.encode(attempt.opening)

    def _ask(self, prompt: list[int], attempt: _Try, shared: KVCache) -> Program[str]:
        row = self._model.row(prompt, attempt.max_tokens, after=shared, stop=[attempt.stop])
        yield [row]
        return row.text
