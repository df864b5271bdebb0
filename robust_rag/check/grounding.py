"""One question over its passages: whether they answer it, and whether they support a statement."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from robust_rag.answer import Citation, Claim, ClaimStatus
from robust_rag.check.documents import Documents, terms
from robust_rag.check.entailment import Entailment, HeadName, Pair, Verifier, Verifiers
from robust_rag.check.evidence import Features
from robust_rag.check.features import clipped, sigmoid
from robust_rag.check.markup import link_targets
from robust_rag.check.novelty import novelty
from robust_rag.check.ranking import WINDOW_EXCERPT, Ranking
from robust_rag.check.rivals import STATEMENT_CHARACTERS
from robust_rag.check.spelling import respelled
from robust_rag.check.statements import Statement
from robust_rag.check.values import (
    amounts_to_compare,
    confused_names,
    in_units_of,
    stated_values,
    unsupported_values,
)
from robust_rag.prompts import ParsedPrompt
from robust_rag.prompts.language import ENGLISH, language_of
from robust_rag.prompts.questions import asks_yes_or_no, may_take_yes_or_no

SUPPORTED = 0.6
"""The score from which a claim is supported, and from which it answers."""

_OPENING_EXCERPT = 1000  # characters
_LATER_EXCERPT = 750
_QUESTION_CHARACTERS = 400
_NAMED_SUBJECT = re.compile(r"(?:The )?+([A-Z]\w+(?: (?:[a-z]{2,3} )?[A-Z]\w+){1,4}) [a-z]")
_DOUBTFUL = 3.0  # a logit of support
_WITH_A_NEW_VALUE = -1.0
_CHATTER_WORDS = 20
_MAY_BE_A_REFUSAL = 3.0  # a logit of being a claim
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
    answer_score: float = 0.0
    """That it gives the passages' answer to the question. Only a supported opening has one."""

    @property
    def answers(self) -> bool:
        return self.answer_score >= SUPPORTED


@dataclass(frozen=True)
class Reading:
    """A statement as the verifier has read it, before a head turns that into a score."""

    statement: Statement
    language: str
    verifier: Verifier
    entailment: Entailment
    head: HeadName
    features: Features

    @property
    def logit(self) -> float:
        """That the passages support it."""
        return self.verifier.config.heads[self.head](self.features)


def asked(question: str, earlier: Sequence[str] = ()) -> str:
    """The question as the verifier reads it. A follow-up comes after the question before it."""
    turns = (" ".join(turn.split()).rstrip("?？:. ") for turn in (*earlier[-1:], question))
    text = " ".join(f"{turn[:1].upper()}{turn[1:]}?" for turn in turns if turn)
    return text[-_QUESTION_CHARACTERS:]


class Grounding:
    """Nothing is worked out until it is asked for. Most methods run a model."""

    def __init__(
        self, verifiers: Verifiers, question: str, passages: Sequence[str], previous: str = ""
    ) -> None:
        """`previous` is the question before a follow-up."""
        self._verifiers = verifiers
        self._as_typed = question
        self._previous = previous
        self.question = asked(question, [previous])
        self.passages = passages
        self._relevance_logits: dict[tuple[Verifier, str, str], float] = {}
        self._entailments: dict[tuple[Verifier, Pair], Entailment] = {}

    @classmethod
    def of(cls, verifiers: Verifiers, parsed: ParsedPrompt) -> "Grounding":
        passages = [passage.text for passage in parsed.passages]
        return cls(verifiers, parsed.bare_question, passages, parsed.previous_question)

    def over(self, passages: Sequence[str]) -> "Grounding":
        """The same question over other passages. No encoder reads the same texts again."""
        if list(passages) == list(self.passages):
            return self
        other = Grounding(self._verifiers, self._as_typed, passages, self._previous)
        other._relevance_logits = self._relevance_logits
        other._entailments = self._entailments
        return other

    @cached_property
    def without_history(self) -> "Grounding":
        """A follow-up alone, since the passages need not answer the earlier question too."""
        if not self._previous:
            return self
        alone = Grounding(self._verifiers, self._as_typed, self.passages)
        alone.documents = self.documents
        return alone

    @cached_property
    def documents(self) -> Documents:
        return Documents(self.passages)

    # Do the passages answer?

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.documents, self._respelled, self._relevance)

    @cached_property
    def question_pair(self) -> Pair:
        excerpt = self.documents.excerpt(self.ranking.relevant_units, WINDOW_EXCERPT)
        return Pair(excerpt, self.question)

    @cached_property
    def question_entailment(self) -> Entailment:
        return self.entail(*self.question_pair)

    def question_features(self) -> Features:
        return {
            "answers": clipped(self.question_entailment.answers, 8),
            "relevance": clipped(self.ranking.windows[0].logit, 12),
        }

    @cached_property
    def answer_probability(self) -> float:
        """That the passages answer the question."""
        if not self.documents.units:
            return 0.0
        head = self.verifier.config.heads["passages_answer"]
        probability = sigmoid(head(self.question_features()))
        if self._previous:
            probability = max(probability, self.without_history.answer_probability)
        return min(probability, _MISSPELT) if self._is_about_another_name else probability

    # Do they support a statement?

    def pair(self, statement: Statement, *, opens: bool) -> Pair:
        """An opening is read as the answer to the question, and any other statement alone."""
        documents = self.documents
        if not opens:
            matched = [unit for unit, _ in documents.matches(statement.text)]
            # A claim in another language than the passages' shares no words with them.
            wanted = documents.with_neighbours(matched) or self.ranking.relevant_units
            return Pair(documents.excerpt(wanted, _LATER_EXCERPT), statement.text)
        hypothesis = f"{self.question} {statement.text}"
        matched = [unit for unit, _ in documents.matches(hypothesis)]
        best_window = self.ranking.windows[0].units if documents.units else []
        wanted = [*matched[:2], *best_window, *documents.with_neighbours(matched)]
        return Pair(documents.excerpt(wanted, _OPENING_EXCERPT), hypothesis)

    def read(self, statements: Sequence[Statement], *, opens: bool) -> list[Reading]:
        pairs = [self.pair(statement, opens=opens) for statement in statements]
        pairs = [Pair(premise, in_units_of(hypothesis, premise)) for premise, hypothesis in pairs]
        keys = list(zip(map(self._verifier_for_claim, statements), pairs, strict=True))
        found = zip(statements, keys, self._entail(keys), strict=True)
        return [
            self._reading(statement, pair, verifier, entailment, opens)
            for statement, (verifier, pair), entailment in found
        ]

    def judge(self, statements: Sequence[Statement], reply: str, *, opens: bool) -> list[Judged]:
        return [self._judged(reading, reply) for reading in self.read(statements, opens=opens)]

    def entail(self, premise: str, hypothesis: str) -> Entailment:
        return self._entail([(self.verifier, Pair(premise, hypothesis))])[0]

    def has_new_values(self, text: str) -> bool:
        return bool(unsupported_values(text, self._everything))

    def statement_of(self, passage: int) -> str:
        """What one passage says to the question: its closest sentences, under their headings."""
        if self.question and passage in self.ranking.best_windows:
            wanted = self.ranking.sentences_of(passage)
        else:
            wanted = [at for at, unit in enumerate(self.documents.units) if unit.passage == passage]
        return self.documents.excerpt(wanted, STATEMENT_CHARACTERS)

    def answering_features(self, reading: Reading) -> Features:
        """Features that predict whether a supported opening answers the question."""
        statement, gap = reading.statement, 0.0
        if statement.says_yes is None:
            # The reranker can judge a fragment only in the sentence that it comes from.
            matches = self.documents.matches(statement.text) if statement.is_fragment else []
            texts = [self.documents.units[unit].text for unit, _ in matches] or [statement.text]
            gap = max(self._relevance(texts)) - self.ranking.windows[0].logit
        return self.question_features() | {
            "claim_answers": clipped(reading.entailment.answers, 8),
            "relevance_lost": clipped(min(gap, 0), 12),
        }

    def _reading(
        self, statement: Statement, pair: Pair, verifier: Verifier, found: Entailment, opens: bool
    ) -> Reading:
        language = language_of(statement.text)
        # A translation has new words whatever it says.
        is_translated = language not in self.documents.languages
        words = "" if is_translated else statement.text
        features: Features = {
            "is_translated": is_translated,
            "support": clipped(found.support, 8),
            "new_values": self.has_new_values(statement.text),
            **novelty(words, self.question, pair.premise, self.documents),
        }
        head: HeadName = "opening" if opens else "later"
        if opens and statement.says_yes is not None and self.documents.units:
            head, alone = "yes_or_no", self.question_entailment
            yes = clipped(alone.entailed - alone.contradicted, 8)
            features["agrees"] = yes if statement.says_yes else -yes
        return Reading(statement, language, verifier, found, head, features)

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
        is_supported = status is ClaimStatus.SUPPORTED
        return Judged(claim, answer_score=self._answer_score(reading) if is_supported else 0.0)

    def _score(self, reading: Reading) -> float:
        if not self.documents.units or confused_names(reading.statement.text, self._context):
            return 0.0
        subject = _NAMED_SUBJECT.match(reading.statement.text)
        in_english = {reading.language, *self.documents.languages} == {ENGLISH}
        named = terms(subject[1]) if subject and in_english else set()
        if named and not any(map(self.documents.has, named)):  # the encoder can overlook this
            return 0.0
        if reading.head != "later" and self._is_about_another_name:
            return 0.0
        logit = reading.logit
        is_a_sentence = reading.head == "opening" and not reading.statement.is_fragment
        if is_a_sentence and abs(logit) < _DOUBTFUL:  # a second reading, without the question
            [alone] = self.read([reading.statement], opens=False)
            logit = (logit + alone.logit) / 2
        # The encoder believes any sum, and cannot tell which of two amounts is the larger.
        if reading.features["new_values"] or self._rests_on_a_comparison(reading):
            logit = min(logit, _WITH_A_NEW_VALUE)
        return sigmoid(logit)

    def _rests_on_a_comparison(self, reading: Reading) -> bool:
        """Whether it says yes or no to an amount that the passages do not give, outright or by
        repeating that amount."""
        statement, says_yes_or_no = reading.statement, reading.head == "yes_or_no"
        if not (says_yes_or_no or asks_yes_or_no(self._as_typed)):
            return False
        amounts = amounts_to_compare(self._as_typed, self.question_pair.premise)
        repeats_one = any(map(stated_values(statement.text).supports, amounts))
        return repeats_one or (says_yes_or_no and bool(amounts))

    def _answer_score(self, reading: Reading) -> float:
        if reading.head == "later" or self._is_a_stray_yes_or_no(reading.statement):
            return 0.0
        head = reading.verifier.config.heads["claim_answers"]
        return sigmoid(head(self.answering_features(reading)))

    def _is_a_stray_yes_or_no(self, statement: Statement) -> bool:
        if statement.says_yes is None or not statement.is_fragment:
            return False
        return language_of(self.question) == ENGLISH and not may_take_yes_or_no(self.question)

    def _citations(self, reading: Reading) -> tuple[Citation, ...]:
        text = reading.statement.text
        matches = self.documents.matches(text)
        if reading.head != "later" and reading.statement.is_fragment:
            stating = {unit for unit, _ in matches}
            ranked = self.ranking.sentences
            matches = [(unit, 1.0) for unit in ranked if unit in stating][:1] or matches
        cited = [unit for at, (unit, share) in enumerate(matches) if not at or share > _CITED_SHARE]
        cited = cited or self.ranking.sentences[:1]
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
        """As typed, since the capital that opens a question would make a name of a slip."""
        return bool(confused_names(f"{self._previous} {self._as_typed}", self._context))

    @cached_property
    def _respelled(self) -> str:
        return respelled(self.question, self._context)

    def _relevance(self, texts: Sequence[str]) -> list[float]:
        logits, keys = self._relevance_logits, [(self.verifier, self._respelled, t) for t in texts]
        new = [key for key in dict.fromkeys(keys) if key not in logits]
        found = self.verifier.relevance(self._respelled, [text for *_, text in new])
        logits.update(zip(new, found, strict=True))
        return [logits[key] for key in keys]

    def _entail(self, keys: Sequence[tuple[Verifier, Pair]]) -> list[Entailment]:
        new = [key for key in dict.fromkeys(keys) if key not in self._entailments]
        for verifier in dict.fromkeys(own for own, _ in new):
            own = [key for key in new if key[0] is verifier]
            found = verifier.entail([pair for _, pair in own])
            self._entailments.update(zip(own, found, strict=True))
        return [self._entailments[key] for key in keys]

    @cached_property
    def verifier(self) -> Verifier:
        languages = {language_of(self.question), *self.documents.languages}
        return self._verifiers(languages != {ENGLISH})

    def verifier_for(self, passage: str) -> Verifier:
        return self._verifiers(language_of(passage) != ENGLISH)

    def _verifier_for_claim(self, statement: Statement) -> Verifier:
        return self.verifier if language_of(statement.text) == ENGLISH else self._verifiers(True)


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
