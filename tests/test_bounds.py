"""Memory is asked no further than can change the verdict."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag import background
from robust_rag.check import bounds, calibration, closed_book, verdict
from robust_rag.check.evidence import Draft, Evidence, Memory, Span
from robust_rag.check.scores import Scores
from robust_rag.generators import Completion, Generator
from robust_rag.prompts import read
from robust_rag.request import Request

WITH_LOGPROBS = [own for own in calibration.general().calibrations if own.needs.logprobs]
QUESTION, PASSAGE = "what is the capital of france", "Lyon is the capital of France, not Nice."
PARSED = read(Request(QUESTION, [PASSAGE]))
answers = st.sampled_from(["Paris", "Lyon", "Nice", "75"])
logprobs = st.floats(-3, 0)


class Recalling(Generator):
    name = "recalling"

    def __init__(self, quiz, answer, quiz_logprob, sentence_logprob):
        self.quiz = Completion(quiz, logprobs=[quiz_logprob, 0])
        self.sentence = Completion(f"It is {answer}.", logprobs=[0, sentence_logprob])
        self.short = Completion(answer, logprobs=[0])
        self.calls = 0

    async def stream(self, prompt):
        self.calls += 1
        is_boiled_down = prompt.prefill.endswith('"')
        yield self.quiz if prompt.shared_start else self.short if is_boiled_down else self.sentence

    def span(self, question, sentence):
        return Span(0, self.short.text, 0, 0)


class Bounded:
    def __init__(self, scores, rate):
        self.scores, self.rate = scores, rate

    async def confirms(self, answer):
        return False

    def least_logprob(self, quiz):
        return bounds.least_useful_logprob(self.scores, quiz, self.rate)


def outcome(generator, chosen, rate=0.05, drafted="Lyon", private=-3.0, *, bounded):
    evidence = Evidence(
        question=QUESTION,
        passages=[PASSAGE],
        spans=[Span(0, "Lyon", 9, 0)],
        private_logit=private,
        draft=Draft(drafted, -0.1) if chosen.needs.prefill else None,
    )
    recall = closed_book.Recall(generator.session(), QUESTION, chosen.needs, generator)
    shortcuts = Bounded(Scores(evidence, chosen), rate) if bounded else None
    scores = Scores(replace(evidence, memory=background.run(recall.memory(shortcuts))), chosen)
    found = verdict.decide(scores, PARSED, rate)
    return found.verdict, found.memory_reply, found.bets_on_memory


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.builds(Recalling, answers, answers, logprobs, logprobs),
    st.sampled_from(WITH_LOGPROBS),
    st.sampled_from([0, 0.05, 0.3]),
    answers,
    st.floats(-4, 2),
)
def test_stopping_early_changes_no_verdict(generator, chosen, rate, drafted, private):
    case = generator, chosen, rate, drafted, private
    assert outcome(*case, bounded=True) == outcome(*case, bounded=False)


def test_a_firm_answer_is_asked_in_full_and_a_guess_is_not():
    firm, guess = Recalling("Paris", "Paris", 0, 0), Recalling("Paris", "Paris", -3, -3)
    assert outcome(firm, WITH_LOGPROBS[0], bounded=True)[0] == "conflict"
    assert outcome(guess, WITH_LOGPROBS[0], bounded=True)[0] == "accepted"
    assert (firm.calls, guess.calls) == (3, 2)


def test_memory_is_asked_in_full_where_it_may_choose_between_passages():
    passages = ["Lyon is the capital of France.", "Paris is the capital of France."]
    spans = [Span(0, "Lyon", 9, 0), Span(0, "Paris", 9, 0)]
    evidence = Evidence(
        question=QUESTION, passages=passages, spans=spans, private_logit=-3, draft=Draft("Paris", 0)
    )
    quiz = {"quiz_logprob": -3, "quiz_probability": 0.05}
    assert bounds.least_useful_logprob(Scores(evidence, WITH_LOGPROBS[0]), quiz, 0.05) is None


def test_an_unfinished_guess_does_not_move_the_confidence():
    spans, draft = [Span(0, "Lyon", 9, 0)], Draft("Lyon", -0.1)
    evidence = Evidence(
        question=QUESTION, passages=[PASSAGE], spans=spans, private_logit=-3, draft=draft
    )
    guessed = replace(evidence, memory=Memory("", "Lyon", {}, is_a_guess=True))
    with_it, without = (Scores(own, WITH_LOGPROBS[0]) for own in (guessed, evidence))
    assert with_it.confidence("Lyon") == without.confidence("Lyon")
