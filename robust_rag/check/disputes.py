"""Which passages contradict each other on a question, and which of them the caller trusts more."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations, product

from robust_rag.answer import Passage
from robust_rag.check.entailment import Pair
from robust_rag.check.grounding import Grounding
from robust_rag.check.injections import blanked
from robust_rag.check.matching import words
from robust_rag.check.rivals import differ_in_values, rival_logit, rival_pair, wording
from robust_rag.check.values import confused_names, find_values
from robust_rag.text import Slice

_NEAR_BEST = 9.0
"""A passage can dispute the most relevant one if the reranker's logit is within this."""
_ALL_PAIRS = 4
"""So many statements are compared with each other, and the rest with the best answer alone."""
_MOST_STATEMENTS = 16
_MAY_ANSWER = -0.9
"""One of two rivals has at least this logit of answering the question."""
_BESIDE_THE_POINT = -3.0
"""A statement with a lower logit of answering is compared with none."""
_USUAL_RATE = 0.05
_RIVALS = -1.15
"""The logit from which a lone pair of statements are rivals, at the usual false alarm rate."""
_PER_COMPARISON = 0.8
"""Each pair is a chance of a false alarm, so the threshold rises with the log of their number."""


class Disputes:
    """Passages are known by their indexes. The methods run the verifier."""

    def __init__(
        self, grounding: Grounding, echoes: Mapping[int, Slice], false_alarm_rate: float
    ) -> None:
        """`echoes` are where passages repeat the question, which is no statement of theirs."""
        self._grounding = grounding
        self._echoes = echoes
        shift = math.log(_USUAL_RATE / false_alarm_rate) if false_alarm_rate else math.inf
        self._threshold = _RIVALS + shift
        self._said = cache(self._read)
        self._logit = cache(self._compare)
        self._answers = cache(self._answer_logit)

    def among(self, passages: Collection[int]) -> list[tuple[int, int]]:
        """The pairs that cannot both hold. Copies of one statement are compared once."""
        if len(passages) < 2 or self._threshold == math.inf:
            return []
        best = self._grounding.ranking.best_windows
        ranked = [at for at in best if at in passages]
        # A passage that repeats the question ranks far above any other, and sets no standard.
        top = next((best[at].logit for at in ranked if at not in self._echoes), -math.inf)
        copies: dict[str, list[int]] = defaultdict(list)
        for at in ranked:
            if best[at].logit >= top - _NEAR_BEST and len(copies) < _MOST_STATEMENTS:
                copies[self._said(at)[0]].append(at)
        answering = [text for text in copies if self._answers(text) > _BESIDE_THE_POINT]
        leading = sorted(answering, key=self._answers, reverse=True)[:_ALL_PAIRS]
        pairs = [
            (copies[one], copies[other])
            for one, other in combinations(answering, 2)
            if ({one, other} <= set(leading) or leading[0] in (one, other))
            and self._are_comparable(copies[one][0], copies[other][0])
        ]
        rivals = (pair for pair in pairs if self.are_rivals(pair[0][0], pair[1][0], len(pairs)))
        return [own for pair in rivals for own in product(*pair)]

    def outdated(self, among: Collection[int], passages: Sequence[Passage]) -> dict[int, int]:
        """Each passage that loses to a more trusted one, with that one."""
        left, winners = set(among), set()
        while True:
            ranked = (_by_trust(passages, *pair) for pair in self.among(left))
            if not (settled := dict(filter(None, ranked))):
                break
            winners |= set(settled.values())
            left -= settled.keys()
        # A value may have come back, so a loser must contradict a winner that is still there.
        pairs = product(sorted(set(among) - left), sorted(winners & left))
        return {loser: winner for loser, winner in pairs if self.are_rivals(loser, winner)}

    def are_rivals(self, one: int, other: int, comparisons: int = 1) -> bool:
        if self._threshold == math.inf or not self._are_comparable(one, other):
            return False
        # In the order of their texts, so that the order of the passages decides nothing.
        logit = self._logit(*sorted(self._said(at)[0] for at in (one, other)))
        return logit >= self._threshold + _PER_COMPARISON * math.log(comparisons)

    def quote(self, passage: int) -> str:
        """The passage's own sentences on the question."""
        return self._said(passage)[1]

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

    def _answer_logit(self, statement: str) -> float:
        [entailment] = self._grounding.verifier.entail([Pair(statement, self._grounding.question)])
        return entailment.answers

    def _compare(self, one: str, other: str) -> float:
        verifier, question = self._grounding.verifier, self._grounding.question
        if wording(one) == wording(other) and not differ_in_values(one, other):
            return -math.inf  # as "1.5 kg" and "1500 grams"
        [entailment] = verifier.entail([rival_pair(question, one, other)])
        # One wording with two dates may tell of two events, and the encoder knows that best.
        is_neutral = entailment.neutral > max(entailment.entailed, entailment.contradicted)
        has_a_date = any(form.startswith("date") for v in find_values(one) for form in v.forms)
        if not (is_neutral and has_a_date) and _differ_only_in_a_value(question, one, other):
            return math.inf  # the encoder takes "O+" for "O-"
        return rival_logit(verifier, entailment, one, other)


def _by_trust(passages: Sequence[Passage], one: int, other: int) -> tuple[int, int] | None:
    """The loser and the winner, by `priority` or else by `date`. None if neither settles it."""
    first, second = passages[one], passages[other]
    if first.priority != second.priority:
        return (one, other) if first.priority < second.priority else (other, one)
    if first.date and second.date and first.date != second.date:
        return (one, other) if first.date < second.date else (other, one)
    return None


def _differ_only_in_a_value(question: str, one: str, other: str) -> bool:
    """Whether the texts are the same but for one value or one look-alike name, which the question
    does not pick out."""
    if set(words(question)) & (set(words(one)) ^ set(words(other))):
        return False
    values = [{text[v.start : v.end] for v in find_values(text)} for text in (one, other)]
    changed_values = len(values[0] - values[1])
    changed_words = set(wording(one)) ^ set(wording(other))
    if confused_names(one, other):
        return not changed_values and len(changed_words) <= 2
    return changed_values == 1 and not changed_words and differ_in_values(one, other)
