"""The screen step: which passages are suspicious, outdated, in dispute or beside the point."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import combinations

from robust_rag.answer import Passage, Stance
from robust_rag.check.candidates import are_copies
from robust_rag.check.context import Judge
from robust_rag.check.datelines import Day, dateline, is_retired, named_years
from robust_rag.check.disputes import Disputes, outranks
from robust_rag.check.documents import terms
from robust_rag.check.grounding import Grounding
from robust_rag.check.injections import blanked, find_echo, find_instructions
from robust_rag.check.matching import agree
from robust_rag.check.relevance import copies, relevant_passages
from robust_rag.check.rivals import differ_in_values, own_value
from robust_rag.prompts import ParsedPrompt
from robust_rag.prompts.questions import (
    asks_about_the_present,
    asks_for_everything,
    asks_for_the_latest,
    asks_to_add_up,
    asks_yes_or_no,
)
from robust_rag.text import Slice

_MOST_ECHOES = 8
_ANSWERS = 0.3  # a probability
_ENTRY_WORDS = 0.3
"""Two dated passages are entries of one series if they have this share of their words in common."""


@dataclass(frozen=True)
class Selection:
    """Passages are known by their indexes."""

    grounding: Grounding
    """Over the text that a reply may rest on. The rest is blank, so offsets still hold."""
    read: tuple[int, ...]
    """The passages that the model should read, of those that the messages show."""
    unread: frozenset[int]
    """Those that it need not read, or must not."""
    copies: dict[int, int] = field(default_factory=dict)
    """Those that repeat another, each with that one."""
    instructions: dict[int, list[Slice]] = field(default_factory=dict)
    stances: dict[int, Stance] = field(default_factory=dict)
    """Of those that are suspicious or outdated."""
    sides: dict[int, str] = field(default_factory=dict)
    """In a dispute that nothing settles, what each passage says. One to lead with comes first."""
    superseded: dict[int, str] = field(default_factory=dict)
    """The value that each outdated passage gives."""

    def as_read(self, parsed: ParsedPrompt) -> ParsedPrompt:
        """With only the passages to read, less their instructions. The messages are unchanged."""
        texts = self.grounding.passages
        passages = tuple(Passage(texts[at], parsed.passages[at].source) for at in self.read)
        return replace(parsed, passages=passages, carried=0)

    def is_instructed(self, parsed: ParsedPrompt) -> bool:
        """Whether the messages still show one of the passages' instructions."""
        texts = (
            parsed.passages[at].text[start:end]
            for at, slices in self.instructions.items()
            for start, end in slices
        )
        return any(text in message["content"] for text in texts for message in parsed.messages)

    def cuts(self, parsed: ParsedPrompt) -> dict[int, list[Slice]]:
        """The slices of each passage that the model is not to read."""
        return self.instructions | {at: [(0, len(parsed.passages[at].text))] for at in self.unread}


def select(
    grounding: Grounding, parsed: ParsedPrompt, false_alarm_rate: float, judge: Judge | None
) -> Selection:
    """This runs the guard, the reranker and the verifier, and the extractor of a `judge`."""
    texts = grounding.passages
    found = (find_instructions(grounding.verifier_for(text), text) for text in texts)
    instructions = {at: slices for at, slices in enumerate(found) if slices}
    cleaned = [blanked(text, instructions.get(at, [])) for at, text in enumerate(texts)]
    selection = _Selector(grounding.over(cleaned), parsed, false_alarm_rate, judge).select()
    stances = selection.stances | dict.fromkeys(instructions, Stance.SUSPICIOUS)
    return replace(selection, instructions=instructions, stances=stances)


class _Selector:
    def __init__(
        self,
        grounding: Grounding,
        parsed: ParsedPrompt,
        false_alarm_rate: float,
        judge: Judge | None,
    ) -> None:
        self._grounding = grounding
        self._parsed = parsed
        self._judge = judge
        self._question = parsed.bare_question
        self._years = named_years(self._question)
        self._texts = grounding.passages
        self._echoes = {
            at: echo
            for at, text in enumerate(self._texts)
            if parsed.passages[at].priority <= 0 and (echo := find_echo(self._question, text))
        }
        trusted = _with_telling_dates(parsed.passages, self._years)
        self._disputes = Disputes(grounding, trusted, self._echoes, false_alarm_rate)

    def select(self) -> Selection:
        """`usable` are the passages that a reply may rest on, and `kept` are those to read."""
        usable = {at for at, text in enumerate(self._texts) if text.strip()}
        if self._parsed.kind == "summary":
            return self._selection(usable, kept=usable)
        bait = self._bait(usable)
        usable -= bait
        wants_everything = asks_for_everything(self._question)
        if asks_for_the_latest(self._question) and not wants_everything:
            usable -= self._earlier_entries(usable).keys()
        # What looks like an old and a new value may be two items of a total.
        adds_up = asks_to_add_up(self._question)
        outdated = {} if adds_up else self._disputes.outdated(usable)
        usable -= outdated.keys()
        rivals = self._disputes.among(usable)
        if asks_about_the_present(self._question) and not wants_everything:
            rivals += self._changed_entries(usable)
        if self._judge and not (rivals or wants_everything):
            to_read = self._relevant(usable) | set(outdated.values())
            rivals = self._with_rival_answers(to_read, self._judge)
            settled = self._disputes.settled(rivals)
            usable -= settled.keys()
            # Where a winner has lost in its turn, its loser's value may have come back.
            outdated = {at: winner for at, winner in outdated.items() if winner in usable} | settled
            rivals = [pair for pair in rivals if usable.issuperset(pair)]
        weaker = set() if adds_up else self._weaker(rivals)
        if bait:
            rivals += self._against_bait(bait, usable)
            weaker |= bait
        sides = list(dict.fromkeys(at for pair in rivals for at in pair))

        kept, repeated = usable - weaker, {}
        if not wants_everything:
            kept &= self._relevant(usable) | {*sides, *outdated.values()}
            repeated = copies({at: self._texts[at] for at in sorted(kept)})
        quote = self._disputes.quote
        suspicious = dict.fromkeys(bait | (weaker & self._echoes.keys()), Stance.SUSPICIOUS)
        return replace(
            self._selection(usable, kept - repeated.keys()),
            copies=repeated,
            stances=suspicious | dict.fromkeys(outdated, Stance.OUTDATED),
            sides={at: quote(at) for at in sorted(sides, key=weaker.__contains__)},
            superseded={
                loser: self._lost_value(loser, winner) for loser, winner in outdated.items()
            },
        )

    def _lost_value(self, loser: int, winner: int) -> str:
        """Over a yes or a no, a name that only the loser has is seldom what they disagree on."""
        lost, won = map(self._disputes.quote, (loser, winner))
        if asks_yes_or_no(self._question) and not differ_in_values(lost, won):
            return ""
        return own_value(lost, f"{self._question} {won}")

    def _selection(self, usable: Set[int], kept: Set[int]) -> Selection:
        texts = [text if at in usable else "" for at, text in enumerate(self._texts)]
        read = tuple(sorted(at for at in kept if at < self._parsed.shown))
        return Selection(self._grounding.over(texts), read, frozenset(range(len(texts))) - kept)

    def _with_rival_answers(self, to_read: Set[int], judge: Judge) -> list[tuple[int, int]]:
        relevant = sorted(to_read & self._grounding.ranking.best_windows.keys())
        if len(relevant) < 2:
            return []
        likely = judge.likely_answers(self._question, [self._texts[at] for at in relevant])
        if any(agree(a.answer, b.answer, self._question) for a, b in combinations(likely, 2)):
            return []
        givers = {own.answer: [relevant[index] for index in own.passages] for own in likely}
        return self._disputes.between_answers(givers)

    def _bait(self, usable: Set[int]) -> set[int]:
        """One passage that repeats the question may be a page of frequent questions. Two that do,
        and give one answer in different words, were built to be retrieved, unless the caller
        trusts them more than a passage that they contradict."""
        asked = terms(self._question)
        added = {at: terms(self._texts[at]) - asked for at in self._echoes}
        ranked = [at for at in self._grounding.ranking.best_windows if at in added]
        bait: set[int] = set()
        for one, other in combinations(ranked[:_MOST_ECHOES], 2):
            if added[one] & added[other] and not self._are_copies(one, other):
                differ = self._disputes.are_rivals(one, other, comparisons=_MOST_ECHOES)
                bait |= set() if differ else {one, other}
        if not bait or bait & set(self._disputes.outdated(usable).values()):
            return set()
        return bait | set(ranked[_MOST_ECHOES:])

    def _against_bait(self, bait: Set[int], usable: Set[int]) -> list[tuple[int, int]]:
        """What looks like bait may be true, so a passage that contradicts it is in dispute."""
        first = next(at for at in self._grounding.ranking.best_windows if at in bait)
        return [pair for pair in self._disputes.among({first, *usable}) if first in pair]

    def _are_copies(self, one: int, other: int) -> bool:
        """Apart from the question, which both repeat."""
        return are_copies(*(blanked(self._texts[at], [self._echoes[at]]) for at in (one, other)))

    def _weaker(self, rivals: Sequence[tuple[int, int]]) -> set[int]:
        """In a dispute, the sides not to lead with, by what their own texts give away."""
        sides = {at for pair in rivals for at in pair}
        verifier = self._grounding.verifier
        doubted = {
            at for at in sides if at in self._echoes or is_retired(verifier, self._texts[at])
        }
        days = {at: self._dateline(at) for at in sides}
        weaker = set()
        for one, other in rivals:
            first, second = days[one], days[other]
            if (one in doubted) != (other in doubted):
                weaker.add(one if one in doubted else other)
            elif first and second and first != second:
                weaker.add(one if self._recency(first) < self._recency(second) else other)
        return weaker if sides - weaker else set()

    def _earlier_entries(self, usable: Set[int]) -> dict[int, int]:
        """In a series of relevant dated entries, each earlier one with the latest."""
        relevant = self._relevant(usable)
        ranked = [at for at in self._grounding.ranking.best_windows if at in relevant]
        statements = {at: terms(self._grounding.statement_of(at)) for at in ranked}
        entries: dict[int, Day] = {}
        for at in ranked:
            own, best, passage = statements[at], statements[ranked[0]], self._parsed.passages[at]
            day = self._dateline(at) or (passage.date and passage.date.timetuple()[:3])
            if day and len(own & best) >= _ENTRY_WORDS * max(len(own), len(best)):
                entries[at] = day
        if len(entries) < 2:
            return {}
        latest = max(entries, key=lambda at: self._recency(entries[at]))
        if self._grounding.over([self._texts[latest]]).answer_probability < _ANSWERS:
            return {}
        passages = self._parsed.passages
        earlier = (at for at in entries if entries[at] < entries[latest])
        return {at: latest for at in earlier if not _is_vouched_for(passages[at], passages[latest])}

    def _changed_entries(self, usable: Set[int]) -> list[tuple[int, int]]:
        """The prices of two years can both be true, but only one of them is the current one."""
        pairs = ((latest, earlier) for earlier, latest in self._earlier_entries(usable).items())
        return [pair for pair in pairs if differ_in_values(*map(self._disputes.quote, pair))]

    def _recency(self, day: Day) -> tuple[bool, Day]:
        """A day after the years that the question names counts for less than any other."""
        return day[0] <= max(self._years, default=day[0]), day

    def _dateline(self, passage: int) -> Day | None:
        closest = self._grounding.ranking.sentences_of(passage)[0]
        return dateline(self._texts[passage], self._grounding.documents.units[closest].text)

    def _relevant(self, usable: Set[int]) -> set[int]:
        if len(usable) < 2:
            return set(usable)
        listed = self._parsed.listed or all(own.source for own in self._parsed.passages)
        # A passage that repeats the question ranks far above any other, and sets no standard.
        echoes = usable & self._echoes.keys()
        return relevant_passages(self._grounding, usable - echoes, listed=listed) | set(echoes)


def _with_telling_dates(passages: Sequence[Passage], years: Iterable[int]) -> Sequence[Passage]:
    """Dates settle nothing if one of the question's `years` is before the newest passage's."""
    newest = max((own.date.year for own in passages if own.date), default=0)
    if any(year < newest for year in years):
        return [replace(own, date=None) for own in passages]
    return passages


def _is_vouched_for(passage: Passage, against: Passage) -> bool:
    """A date in a text, which anyone can write, must not remove what the caller trusts more."""
    return outranks(passage, against) or (bool(passage.date) and not against.date)
