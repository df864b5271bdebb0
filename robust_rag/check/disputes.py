"""Which passages contradict each other on a question, and which of them the caller trusts more."""

import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations, product

from robust_rag.answer import Passage
from robust_rag.check.grounding import Grounding
from robust_rag.check.injections import blanked
from robust_rag.check.rivals import compare
from robust_rag.text import Slice

_NEAR_BEST = 9.0
"""A passage can dispute the most relevant one if the reranker's logit is within this."""
_ALL_PAIRS = 4
"""So many statements are compared with each other. The rest are compared with the best answer and
with the most trusted passage alone."""
_MOST_STATEMENTS = 16
_MOST_WITH_ONE_SENTENCE = 4
"""The same sentence under other headings is another statement, and must not crowd out the rest."""
_MAY_ANSWER = -0.9
"""One of two rivals has at least this logit of answering the question."""
_BESIDE_THE_POINT = -3.0
"""A statement with a lower logit of answering is compared with none."""
_USUAL_RATE = 0.05
_RIVALS = -1.0
"""The logit from which a lone pair of statements are rivals, at the usual false alarm rate."""
_SURELY_COMPATIBLE = -2.6
"""Under this logit of being rivals, two answers are items of one list, as "PNG" and "also SVG"."""

Comparison = list[tuple[int, int]]
"""The pairs of passages that make the same two statements."""


class Disputes:
    """Passages are known by their indexes. The methods run the verifier."""

    def __init__(
        self,
        grounding: Grounding,
        passages: Sequence[Passage],
        echoes: Mapping[int, Slice],
        false_alarm_rate: float,
    ) -> None:
        """`passages` give the dates and priorities. `echoes` are where passages repeat the
        question, which is no statement of theirs."""
        self._grounding = grounding
        self._passages = passages
        self._echoes = echoes
        shift = math.log(_USUAL_RATE / false_alarm_rate) if false_alarm_rate else math.inf
        self._threshold = _RIVALS + shift
        self._said = cache(self._read)
        self._logit = cache(self._compare)

    def among(self, passages: Collection[int]) -> list[tuple[int, int]]:
        """The pairs that cannot both hold."""
        return self._rivals(self._comparisons(passages))

    def outdated(self, among: Collection[int]) -> dict[int, int]:
        """Each passage that loses to a more trusted one, with that one."""
        left, winners = set(among), set()
        while self._most_trusted(list(left)) is not None:
            comparisons = [own for own in self._comparisons(left) if any(map(self._by_trust, own))]
            if not (settled := self.settled(self._rivals(comparisons))):
                break
            winners |= set(settled.values())
            left -= settled.keys()
        # A value may have come back, so a loser must contradict a winner that is still there.
        pairs = product(sorted(set(among) - left), sorted(winners & left))
        return {loser: winner for loser, winner in pairs if self.are_rivals(loser, winner)}

    def between_answers(self, givers: Mapping[str, Sequence[int]]) -> list[tuple[int, int]]:
        """The pairs whose short answers cannot both hold, which `among` may have missed.

        `givers` are the passages that give each answer, the best first. There must be just two
        answers, since with more the question mostly has several right ones. A passage counts only
        if it supports its own answer and not the other, and the best of each must do so.
        """
        if len(givers) != 2 or self._threshold == math.inf:
            return []
        best = {answer: passages[0] for answer, passages in givers.items()}
        if self._logit(*sorted(self._said(at)[0] for at in best.values())) < _SURELY_COMPATIBLE:
            return []

        def takes_its_side(passage: int, own: str) -> bool:
            return all(self._supports(passage, answer) == (answer == own) for answer in givers)

        if not all(takes_its_side(passage, answer) for answer, passage in best.items()):
            return []
        first, second = ([at for at in givers[own] if takes_its_side(at, own)] for own in givers)
        return list(product(first, second))

    def settled(self, rivals: Sequence[tuple[int, int]]) -> dict[int, int]:
        """Each passage that loses to its rival by `priority` or `date`, with that rival.

        A rival that loses in its turn settles nothing, since the first value may have come back.
        """
        defeats = list(filter(None, map(self._by_trust, rivals)))
        losers = {loser for loser, _ in defeats}
        return {loser: winner for loser, winner in defeats if winner not in losers}

    def are_rivals(self, one: int, other: int, comparisons: int = 1) -> bool:
        """Each of so many `comparisons` is a chance of a false alarm, and raises the threshold."""
        if self._threshold == math.inf or not self._are_comparable(one, other):
            return False
        # In the order of their texts, so that the order of the passages decides nothing.
        logit = self._logit(*sorted(self._said(at)[0] for at in (one, other)))
        return logit >= self._threshold + math.log(comparisons)

    def quote(self, passage: int) -> str:
        """The passage's own sentences on the question."""
        return self._said(passage)[1]

    def _rivals(self, comparisons: Sequence[Comparison]) -> list[tuple[int, int]]:
        """A statement that contradicts all that it meets is no chance alarm. Without this rule,
        more passages with one lie would only raise the threshold."""
        with_an_ally = {at for own in comparisons if not self.are_rivals(*own[0]) for at in own[0]}
        met = Counter(at for own in comparisons for at in own[0])
        alone = {at for at in met.keys() - with_an_ally if met[at] > 1}
        return [
            pair
            for own in comparisons
            if alone.intersection(own[0]) or self.are_rivals(*own[0], len(comparisons))
            for pair in own
        ]

    def _comparisons(self, passages: Collection[int]) -> list[Comparison]:
        if len(passages) < 2 or self._threshold == math.inf:
            return []
        ranked = [at for at in self._grounding.ranking.best_windows if at in passages]
        trusted = self._most_trusted(ranked)
        statements = self._statements(ranked, trusted)
        answering = [text for text in statements if self._answers(text) > _BESIDE_THE_POINT]
        leading = sorted(answering, key=self._answers, reverse=True)[:_ALL_PAIRS]
        against_all = {*leading[:1], *(text for text in answering if trusted in statements[text])}
        return [
            list(product(statements[one], statements[other]))
            for one, other in combinations(answering, 2)
            if ({one, other} <= set(leading) or {one, other} & against_all)
            and self._are_comparable(statements[one][0], statements[other][0])
        ]

    def _statements(self, ranked: Sequence[int], trusted: int | None) -> dict[str, list[int]]:
        """What the relevant passages and the trusted one say, each with those that say it."""
        best = self._grounding.ranking.best_windows
        # A passage that repeats the question ranks far above any other, and sets no standard.
        top = next((best[at].logit for at in ranked if at not in self._echoes), -math.inf)
        statements: dict[str, list[int]] = defaultdict(list)
        sentences: Counter[str] = Counter()
        for at in ranked:
            has_room = best[at].logit >= top - _NEAR_BEST and len(statements) < _MOST_STATEMENTS
            if not (has_room or at == trusted):
                continue
            text, sentence = self._said(at)
            sentences[sentence] += text not in statements
            is_common = sentences[sentence] > _MOST_WITH_ONE_SENTENCE
            if text in statements or at == trusted or not is_common:
                statements[text].append(at)
        return statements

    def _most_trusted(self, ranked: Sequence[int]) -> int | None:
        """The first of them, or None if all are trusted alike."""
        given = ((at, self._passages[at]) for at in ranked)
        trust = {at: (own.priority, own.date or datetime.date.min) for at, own in given}
        return max(trust, key=trust.__getitem__) if len(set(trust.values())) > 1 else None

    def _by_trust(self, pair: tuple[int, int]) -> tuple[int, int] | None:
        """The loser and the winner. None if neither `priority` nor `date` settles it."""
        one, other = pair
        if outranks(self._passages[one], self._passages[other]):
            return other, one
        return pair if outranks(self._passages[other], self._passages[one]) else None

    def _read(self, passage: int) -> tuple[str, str]:
        """Its sentences on the question: under their headings, and alone."""
        grounding = self._grounding
        if echo := self._echoes.get(passage):
            alone = grounding.over([blanked(grounding.passages[passage], [echo])])
            grounding, passage = (alone, 0) if alone.documents.units else (grounding, passage)
        units = sorted(grounding.ranking.sentences_of(passage))
        quote = " ".join(grounding.documents.units[unit].text for unit in units)
        return grounding.statement_of(passage), quote

    def _are_comparable(self, one: int, other: int) -> bool:
        """Passages may disagree on something that nobody has asked about."""
        answers = any(self._answers(self._said(at)[0]) > _MAY_ANSWER for at in (one, other))
        return answers and self.quote(one) != self.quote(other)

    def _answers(self, statement: str) -> float:
        """The logit that it answers the question."""
        return self._grounding.entail(statement, self._grounding.question).answers

    def _supports(self, passage: int, answer: str) -> bool:
        hypothesis = f"{self._grounding.question} {answer}"
        return self._grounding.entail(self._said(passage)[0], hypothesis).support > 0

    def _compare(self, one: str, other: str) -> float:
        return compare(self._grounding.verifier, self._grounding.question, one, other)


def outranks(one: Passage, other: Passage) -> bool:
    """Whether the caller trusts it more, by `priority` or else by `date`."""
    if one.priority != other.priority:
        return one.priority > other.priority
    return bool(one.date and other.date and one.date > other.date)
