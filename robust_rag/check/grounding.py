"""One question over its passages: whether they answer it, and whether they support a statement."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log1p

from robust_rag.answer import Citation, Claim, ClaimStatus
from robust_rag.check.documents import Documents, terms
from robust_rag.check.entailment import Entailment, HeadName, Pair, Verifier, Verifiers
from robust_rag.check.evidence import Features
from robust_rag.check.features import clipped, sigmoid
from robust_rag.check.markup import link_targets
from robust_rag.check.statements import Statement
from robust_rag.check.values import confused_names, unsupported_values
from robust_rag.prompts import ParsedPrompt
from robust_rag.prompts.language import ENGLISH, language_of
from robust_rag.prompts.questions import may_take_yes_or_no

SUPPORTED = 0.6
"""The score from which a claim is supported, and from which it answers."""

_QUESTION_EXCERPT = 1200  # characters
_OPENING_EXCERPT = 1000
_LATER_EXCERPT = 750
_QUESTION_CHARACTERS = 400
_MOST_WINDOWS = 24
_NAMED_SUBJECT = re.compile(r"(?:The )?+([A-Z]\w+(?: (?:[a-z]{2,3} )?[A-Z]\w+){1,4}) [a-z]")
_CHATTER_WORDS = 20
_MAY_BE_A_REFUSAL = 3.0  # a logit of being a claim
_NEAR_BEST = 3.0
"""A window is about as relevant as the best one if the reranker's logit is within this."""
_MISSPELT = 0.1
"""The chance that a question which names "Halden Labs" means the passages' "Holden Labs"."""
_CITED_SHARE = 0.2
"""A further sentence is cited if it adds this share of the claim's words."""


@dataclass(frozen=True)
class Judged:
    """What the verifier makes of a statement."""

    claim: Claim | None
    """None for a greeting, a lead-in or a refusal."""
    is_refusal: bool = False
    answers: bool = False
    """Whether it gives the passages' answer to the question. Only an opening is asked this."""


@dataclass(frozen=True)
class Reading:
    """A statement as the verifier has read it, before a head turns that into a score."""

    statement: Statement
    verifier: Verifier
    entailment: Entailment
    head: HeadName
    features: Features


def asked(question: str, earlier: Sequence[str] = ()) -> str:
    """The question as the verifier reads it. A follow-up comes after the question before it."""
    turns = (" ".join(turn.split()).rstrip("?？:. ") for turn in (*earlier[-1:], question))
    text = " ".join(f"{turn[:1].upper()}{turn[1:]}?" for turn in turns if turn)
    return text[-_QUESTION_CHARACTERS:]


class Grounding:
    """Nothing is worked out until it is asked for. Most methods run a model."""

    def __init__(self, verifiers: Verifiers, question: str, passages: Sequence[str]) -> None:
        self._verifiers = verifiers
        self.question = asked(question)
        self.passages = passages
        self._follow_up_alone: Grounding | None = None
        self._within: dict[int, Grounding] = {}

    @classmethod
    def of(cls, verifiers: Verifiers, parsed: ParsedPrompt) -> "Grounding":
        passages = [passage.text for passage in parsed.passages]
        grounding = cls(
            verifiers, asked(parsed.bare_question, [parsed.previous_question]), passages
        )
        if parsed.previous_question:
            grounding._follow_up_alone = cls(verifiers, parsed.bare_question, passages)
        return grounding

    def with_passages(self, more: Sequence[str]) -> "Grounding":
        return Grounding(self._verifiers, self.question, [*self.passages, *more])

    def within(self, passage: int) -> "Grounding":
        """The same question over one of the passages alone."""
        alone = Grounding(self._verifiers, self.question, [self.passages[passage]])
        return self._within.setdefault(passage, alone)

    @cached_property
    def documents(self) -> Documents:
        return Documents(self.passages)

    # Do the passages answer?

    @cached_property
    def windows(self) -> list[tuple[float, list[int]]]:
        """The units of each window with its relevance, the most relevant first."""
        documents, wanted = self.documents, terms(self.question)
        texts = [(documents.excerpt(own, _QUESTION_EXCERPT), own) for own in documents.windows()]
        texts.sort(key=lambda pair: -len(wanted & terms(pair[0])))
        texts = texts[:_MOST_WINDOWS]
        logits = self._relevance([text for text, _ in texts])
        ranked = zip(logits, (own for _, own in texts), strict=True)
        return sorted(ranked, key=lambda pair: -pair[0])

    @cached_property
    def relevant_units(self) -> list[int]:
        near = [own for logit, own in self.windows if logit >= self.windows[0][0] - _NEAR_BEST]
        return [unit for window in near for unit in window]

    @cached_property
    def question_pair(self) -> Pair:
        return Pair(self.documents.excerpt(self.relevant_units, _QUESTION_EXCERPT), self.question)

    @cached_property
    def question_entailment(self) -> Entailment:
        return self._verifier.entail([self.question_pair])[0]

    def question_features(self) -> Features:
        return {
            "answers": clipped(self.question_entailment.answers, 8),
            "relevance": clipped(self.windows[0][0], 12),
        }

    @cached_property
    def answer_probability(self) -> float:
        """That the passages answer the question."""
        if not self.documents.units:
            return 0.0
        head = self._verifier.config.heads["passages_answer"]
        probability = sigmoid(head(self.question_features()))
        if self._follow_up_alone:  # the passages need not answer the earlier question too
            probability = max(probability, self._follow_up_alone.answer_probability)
        return min(probability, _MISSPELT) if self._is_about_another_name else probability

    @cached_property
    def ranked_sentences(self) -> list[tuple[float, int]]:
        """The relevant units with their own relevance, the likeliest answer first."""
        documents = self.documents
        units = self.relevant_units[:_MOST_WINDOWS]
        headings = {heading for unit in units for heading in documents.units[unit].headings}
        units = [unit for unit in units if unit not in headings] or units
        logits = self._relevance([documents.excerpt([unit], 0) for unit in units])
        return sorted(zip(logits, units, strict=True), key=lambda pair: -pair[0])

    # Do they support a statement?

    def pair(self, statement: Statement, *, opens: bool) -> Pair:
        """An opening is read as the answer to the question, and any other statement alone."""
        documents = self.documents
        if not opens:
            matched = [unit for unit, _ in documents.matches(statement.text)]
            # A claim in another language than the passages' shares no words with them.
            wanted = documents.with_neighbours(matched) or self.relevant_units
            return Pair(documents.excerpt(wanted, _LATER_EXCERPT), statement.text)
        hypothesis = f"{self.question} {statement.text}"
        matched = [unit for unit, _ in documents.matches(hypothesis)]
        best_window = self.windows[0][1] if self.windows else []
        wanted = [*matched[:2], *best_window, *documents.with_neighbours(matched)]
        return Pair(documents.excerpt(wanted, _OPENING_EXCERPT), hypothesis)

    def read(self, statements: Sequence[Statement], *, opens: bool) -> list[Reading]:
        pairs = [self.pair(statement, opens=opens) for statement in statements]
        verifiers = {pair: self._verifier_for(pair) for pair in pairs}
        found: dict[Pair, Entailment] = {}
        for verifier in dict.fromkeys(verifiers.values()):
            own = [pair for pair in verifiers if verifiers[pair] is verifier]
            found.update(zip(own, verifier.entail(own), strict=True))
        return [
            self._reading(statement, verifiers[pair], found[pair], opens)
            for statement, pair in zip(statements, pairs, strict=True)
        ]

    def judge(self, statements: Sequence[Statement], reply: str, *, opens: bool) -> list[Judged]:
        return [self._judged(reading, reply) for reading in self.read(statements, opens=opens)]

    def has_new_values(self, text: str) -> bool:
        return bool(unsupported_values(text, self._everything))

    def contradiction(self, one: str, other: str) -> float:
        """The logit that two sentences contradict each other, whichever is read first."""
        both_ways = self._verifier.entail([Pair(one, other), Pair(other, one)])
        return min(entailment.contradiction for entailment in both_ways)

    def answering_features(self, reading: Reading) -> Features:
        """Features that predict whether a supported opening answers the question."""
        statement, gap = reading.statement, 0.0
        if statement.says_yes is None:
            # The reranker can judge a fragment only in the sentence that it comes from.
            matches = self.documents.matches(statement.text) if statement.is_fragment else []
            texts = [self.documents.units[unit].text for unit, _ in matches] or [statement.text]
            gap = max(self._relevance(texts)) - self.windows[0][0]
        return self.question_features() | {
            "claim_answers": clipped(reading.entailment.answers, 8),
            "relevance_lost": clipped(min(gap, 0), 12),
        }

    def _reading(
        self, statement: Statement, verifier: Verifier, entailment: Entailment, opens: bool
    ) -> Reading:
        own = terms(statement.text)
        new = {term for term in own - terms(self.question) if not self.documents.has(term)}
        # A translation has new words whatever it says.
        is_translated = language_of(statement.text) not in self.documents.languages
        new = set() if is_translated else new
        features: Features = {
            "is_translated": is_translated,
            "support": clipped(entailment.support, 8),
            "new_values": self.has_new_values(statement.text),
            "new_words": log1p(len(new)),
            "new_word_share": len(new) / max(len(own), 1),
        }
        head: HeadName = "opening" if opens else "later"
        if opens and statement.says_yes is not None and self.documents.units:
            head, found = "yes_or_no", self.question_entailment
            yes = clipped(found.entailed - found.contradicted, 8)
            features["agrees"] = yes if statement.says_yes else -yes
        return Reading(statement, verifier, entailment, head, features)

    def _judged(self, reading: Reading, reply: str) -> Judged:
        statement, score = reading.statement, self._score(reading)
        links = link_targets(reply[statement.start : statement.end])
        if any(target not in self._context for target in links):
            score = 0.0
        elif no_claim := _without_a_claim(reading, score):
            return no_claim
        if score >= SUPPORTED:
            status = ClaimStatus.SUPPORTED
        elif reading.entailment.contradiction > 0 and self.documents.units:
            status = ClaimStatus.CONTRADICTED
        else:
            status = ClaimStatus.UNSUPPORTED
        citations = () if status is ClaimStatus.UNSUPPORTED else self._citations(reading)
        start, end = statement.start, statement.end
        claim = Claim(reply[start:end], start, end, status, score, citations)
        return Judged(claim, answers=status is ClaimStatus.SUPPORTED and self._answers(reading))

    def _score(self, reading: Reading) -> float:
        if not self.documents.units or confused_names(reading.statement.text, self._context):
            return 0.0
        subject = _NAMED_SUBJECT.match(reading.statement.text)
        in_english = {language_of(reading.statement.text), *self.documents.languages} == {ENGLISH}
        named = terms(subject[1]) if subject and in_english else set()
        if named and not any(map(self.documents.has, named)):  # the encoder can overlook this
            return 0.0
        if reading.head != "later" and self._is_about_another_name:
            return 0.0
        return sigmoid(reading.verifier.config.heads[reading.head](reading.features))

    def _answers(self, reading: Reading) -> bool:
        if reading.head == "later" or self._is_a_stray_yes_or_no(reading.statement):
            return False
        head = reading.verifier.config.heads["claim_answers"]
        return sigmoid(head(self.answering_features(reading))) >= SUPPORTED

    def _is_a_stray_yes_or_no(self, statement: Statement) -> bool:
        if statement.says_yes is None or not statement.is_fragment:
            return False
        return language_of(self.question) == ENGLISH and not may_take_yes_or_no(self.question)

    def _citations(self, reading: Reading) -> tuple[Citation, ...]:
        text = reading.statement.text
        matches = self.documents.matches(text)
        if reading.head != "later" and reading.statement.is_fragment:
            stating = {unit for unit, _ in matches}
            ranked = [unit for _, unit in self.ranked_sentences]
            matches = [(unit, 1.0) for unit in ranked if unit in stating][:1] or matches
        cited = [unit for at, (unit, share) in enumerate(matches) if not at or share > _CITED_SHARE]
        cited = cited or [unit for _, unit in self.ranked_sentences[:1]]
        units = (self.documents.units[unit] for unit in cited)
        return tuple(Citation(unit.passage, unit.start, unit.end) for unit in units)

    @cached_property
    def _context(self) -> str:
        return "\n".join(self.passages)

    @cached_property
    def _everything(self) -> str:
        return f"{self._context}\n{self.question}"

    @cached_property
    def _is_about_another_name(self) -> bool:
        return bool(confused_names(self.question, self._context))

    def _relevance(self, texts: Sequence[str]) -> list[float]:
        return self._verifier.relevance(self.question, texts)

    @cached_property
    def _verifier(self) -> Verifier:
        languages = {language_of(self.question), *self.documents.languages}
        return self._verifiers(languages != {ENGLISH})

    def _verifier_for(self, pair: Pair) -> Verifier:
        claim = pair.hypothesis.removeprefix(self.question)
        return self._verifier if language_of(claim) == ENGLISH else self._verifiers(True)


def _without_a_claim(reading: Reading, score: float) -> Judged | None:
    """For a greeting or a refusal. These go unchecked, so a doubtful one counts as a claim."""
    statement, entailment = reading.statement, reading.entailment
    reads_as_refusal = reading.verifier.config.refusal(statement.text) > 0
    if reads_as_refusal and entailment.claim < _MAY_BE_A_REFUSAL:
        is_refusal = entailment.claim < 0 or score < SUPPORTED
        return Judged(None, is_refusal=True) if is_refusal else None
    is_long = len(statement.text.split()) > _CHATTER_WORDS
    is_doubtful = reading.features["new_values"] or (is_long and entailment.support < 0)
    if entailment.claim > 0 or is_doubtful or statement.says_yes is not None:
        return None
    return Judged(None, is_refusal=entailment.refusal > entailment.chatter)
