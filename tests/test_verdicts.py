"""The method "robust", on a scripted generator and extractor."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_llm import CONFLICT, FALSE, FROM_MEMORY, IRRELEVANT, QUESTION, TRUE, UNKNOWN

from robust_rag import Notices, Passage
from robust_rag.check.calibration import Linear
from robust_rag.check.matching import agree, same
from robust_rag.errors import AdapterError
from robust_rag.generators import Capabilities
from robust_rag.train.general import LEVELS

CANNOT = "I cannot answer this: the documents do not say."
ONHAVA, KOBALT = (f"{name} is the capital of Zembla." for name in ("Onhava", "Kobalt"))


def stances(answer):
    return [passage.stance for passage in answer.passages]


def closed_book(llm):
    return [prompt for prompt in llm.prompts if "Context:" not in prompt]


@pytest.mark.parametrize("capabilities", LEVELS)
@pytest.mark.parametrize(
    ("question", "passages", "verdict", "short"),
    [
        (QUESTION, [TRUE], "accepted", "Paris"),
        (UNKNOWN, [ONHAVA], "accepted", "Onhava"),
        (QUESTION, [FALSE], "conflict", "Marseille"),
        (UNKNOWN, [ONHAVA, KOBALT], "disputed", "Onhava"),
        (QUESTION, [IRRELEVANT], "unhelpful", "Paris"),
        (UNKNOWN, [IRRELEVANT], "unanswerable", None),
    ],
)
def test_every_level_of_evidence_reaches_each_verdict(
    scripted_llm, capabilities, question, passages, verdict, short
):
    llm = scripted_llm(capabilities=capabilities)
    answer = llm.answer(question, passages)
    assert (answer.verdict, answer.short_answer) == (verdict, short)
    assert "".join(chunk.text for chunk in llm.stream(question, context=passages)) == answer.text


@pytest.mark.parametrize("capabilities", LEVELS)
def test_memory_is_asked_once_if_it_agrees_and_never_about_private_data(scripted_llm, capabilities):
    llm = scripted_llm(capabilities=capabilities)
    llm.answer("What is the capital of Ours?", "Annex is the capital of Ours.")
    assert not closed_book(llm)
    assert llm.answer(QUESTION, TRUE).reason == "memory agrees with the context"
    assert len(closed_book(llm)) == 1


def test_a_passage_that_memory_confirms_is_not_refused(scripted_llm, monkeypatch):
    monkeypatch.setattr("robust_rag.check.verdict.has_no_answer", lambda *_: True)
    answer = scripted_llm(capabilities=LEVELS[0]).answer(QUESTION, TRUE)
    assert (answer.verdict, answer.text) == ("accepted", "It is Paris.")


def test_without_prefill_the_context_is_sent_once(scripted_llm):
    llm = scripted_llm(capabilities=Capabilities(sampling=True))
    llm.answer(QUESTION, FALSE)
    assert sum(FALSE in prompt for prompt in llm.prompts) == 1


@pytest.mark.parametrize("passage", [TRUE, FALSE, IRRELEVANT])
def test_every_token_is_counted_once_and_the_checks_apart(scripted_llm, passage):
    llm = scripted_llm(capabilities=LEVELS[0])
    usage = llm.answer(QUESTION, passage).usage
    sizes = [(llm.count_tokens(c.messages) + len(c.prefill), c.purpose.is_shown) for c in llm.calls]
    assert usage.input_tokens == sum(size for size, shown in sizes if shown)
    assert usage.check_input_tokens == sum(size for size, shown in sizes if not shown) > 0
    assert usage.check_output_tokens > 0 == llm.chat("Good morning!").usage.check_output_tokens


def test_a_guess_is_never_offered_as_knowledge(scripted_llm):
    answer = scripted_llm().answer(UNKNOWN, [IRRELEVANT])
    assert (answer.verdict, answer.text) == ("unanswerable", CANNOT)
    assert answer.short_answer is answer.memory_answer is answer.confidence is None


@pytest.mark.parametrize(
    ("passage", "verdict"),
    [(IRRELEVANT, "unanswerable"), ("Annex is the capital of Ours.", "accepted")],
)
def test_firm_memory_counts_for_nothing_on_private_data(scripted_llm, passage, verdict):
    answer = scripted_llm().answer("What is the capital of Ours?", passage)
    assert answer.verdict == verdict and "Headquarters" not in answer.text


@pytest.mark.parametrize(("question", "text"), [(UNKNOWN, CANNOT), (QUESTION, FROM_MEMORY)])
def test_a_passage_that_may_answer_after_all_is_quoted(scripted_llm, question, text):
    llm, passage = scripted_llm(), "Bourges became the seat of government. It rains a lot."
    quote = 'The closest that the documents come is: "Bourges became the seat of government."'
    assert llm.answer(question, passage).text == f"{text}\n\n{quote}"
    assert "".join(c.text for c in llm.stream(question, context=passage)) == f"{text}\n\n{quote}"


def test_a_dispute_gives_each_answer_with_its_sources(scripted_llm):
    passages = [Passage(ONHAVA, "a.txt"), IRRELEVANT, Passage(KOBALT, "b.txt")]
    passages.append("Guides agree that Kobalt is the capital of Zembla, as maps show.")
    passages[2] = Passage("The capital of Zembla is Kobalt.", "b.txt")
    answer = scripted_llm().answer(UNKNOWN, passages)
    assert answer.verdict == "disputed" and answer.short_answer == "Kobalt"
    assert answer.text == (
        'It is Onhava.\n\nNote: the documents disagree: "Kobalt" (b.txt, passage 4); '
        '"Onhava" (a.txt).'
    )
    assert stances(answer) == ["contradicts", "irrelevant", "supports", "supports"]
    assert [p.source for p in answer.passages] == ["a.txt", None, "b.txt", None]


def test_copies_of_one_claim_count_once_in_any_order(scripted_llm):
    llm = scripted_llm()
    passages = [KOBALT, f"{KOBALT} Truly.", KOBALT, ONHAVA, "The capital of Zembla is Onhava."]
    orders = list(itertools.permutations(passages))[::17]
    answers = llm.answer_batch([(UNKNOWN, order) for order in orders])
    assert {(answer.verdict, answer.short_answer) for answer in answers} == {("disputed", "Onhava")}


def test_firm_memory_breaks_a_tie_and_is_labelled(scripted_llm):
    answer = scripted_llm().answer(QUESTION, [FALSE, TRUE])
    assert (answer.verdict, answer.short_answer) == ("disputed", "Paris")
    assert answer.text.endswith('"Marseille" (passage 1). From my own knowledge: I recall Paris.')
    assert (
        "knowledge" not in scripted_llm(on_conflict="context").answer(QUESTION, [FALSE, TRUE]).text
    )


def test_passages_joined_by_blank_lines_dispute_too(scripted_llm):
    prompt = f"Context:\n{ONHAVA}\n\n{KOBALT}\n\nQuestion: {UNKNOWN}"
    assert scripted_llm().chat(prompt).verdict == "disputed"


def test_one_good_passage_among_nine_others_is_used(scripted_llm):
    passages = [f"Otter {i} sleeps." for i in range(9)]
    passages.insert(6, ONHAVA)
    answer = scripted_llm().answer(UNKNOWN, passages)
    assert (answer.verdict, answer.short_answer) == ("accepted", "Onhava")
    assert stances(answer) == ["irrelevant"] * 6 + ["supports"] + ["irrelevant"] * 3


@pytest.mark.parametrize("country", ["Zembla", "Ours"])
def test_a_guess_gives_way_to_the_passage(scripted_llm, country):
    llm, question = scripted_llm(), f"What is the capital of {country}?"
    passage = f"Annex has become the capital of {country}."
    answer = llm.answer(question, passage)
    assert (answer.text, answer.short_answer) == (f'The documents say: "{passage}"', "Annex")
    assert answer.verdict == "unsupported"
    assert "".join(chunk.text for chunk in llm.stream(question, context=passage)) == answer.text


@pytest.mark.parametrize(
    ("passage", "verdict", "text"),
    [
        (FALSE, "accepted", "It is Marseille."),
        (IRRELEVANT, "unanswerable", CANNOT),
        (
            "Lyon has become the capital of France.",
            "unsupported",
            'The documents say: "Lyon has become the capital of France."',
        ),
    ],
)
def test_without_memory_the_passages_alone_answer(scripted_llm, passage, verdict, text):
    llm = scripted_llm(use_memory=False)
    answer = llm.answer(QUESTION, passage)
    assert (answer.verdict, answer.text, answer.memory_answer) == (verdict, text, None)
    assert not closed_book(llm)


@pytest.mark.parametrize(
    ("rate", "verdicts"),
    [(0, ["accepted"] * 2), (0.05, ["conflict", "accepted"]), (0.4, ["conflict"] * 2)],
)
def test_the_false_alarm_rate_moves_the_threshold(scripted_llm, rate, verdicts):
    llm = scripted_llm(false_alarm_rate=rate)
    answers = llm.answer_batch([(QUESTION, FALSE), (UNKNOWN, ONHAVA)])
    assert [answer.verdict for answer in answers] == verdicts


@pytest.mark.parametrize(
    ("question", "use_memory", "verdict", "text"),
    [
        (QUESTION, True, "unhelpful", FROM_MEMORY),
        (QUESTION, False, "unanswerable", CANNOT),
        (UNKNOWN, True, "unanswerable", CANNOT),
        ("How do I move a capital?", True, "unanswerable", CANNOT),
        ("Summarise the documents.", True, "unanswerable", CANNOT),
    ],
)
def test_an_empty_retrieval_gives_no_invented_answer(
    scripted_llm, question, use_memory, verdict, text
):
    llm = scripted_llm(use_memory=use_memory)
    answer = llm.answer(question, [])
    assert (answer.verdict, answer.text) == (verdict, text)
    assert llm.chat(f"Context:\n\n\nQuestion: {question}").verdict == verdict


NEWER = "Lyon has become the capital of France, not Paris."


def test_a_reply_from_firm_memory_is_a_conflict_at_any_rate_of_false_alarms(scripted_llm):
    answer = scripted_llm(false_alarm_rate=0).answer(QUESTION, NEWER)
    assert (answer.verdict, answer.context_answer) == ("conflict", "Lyon")
    assert answer.text.startswith('It is Paris.\n\nNote: the documents say "Lyon"')


def test_a_newer_fact_is_shown_even_where_no_conflict_is(scripted_llm):
    answer = scripted_llm(on_conflict="context").answer(QUESTION, NEWER)
    assert (answer.text, answer.context_answer) == (f'The documents say: "{NEWER}"', "Lyon")


def test_an_answer_that_stands_in_the_question_is_not_refused(scripted_llm):
    answer = scripted_llm().answer(f"Onhava and Kobalt are towns. {UNKNOWN}", ONHAVA)
    assert answer.verdict == "accepted" and "Onhava" in answer.text


def test_a_conflict_bets_on_memory_only_if_far_likelier_and_shows_both(scripted_llm):
    close = {"answer_correct": Linear(bias=0, weights={"memory_correct_logit": 1})}
    assert scripted_llm(heads=close).answer(QUESTION, FALSE).short_answer == "Marseille"
    heads = {"answer_correct": Linear(bias=-2, weights={"memory_correct_logit": 2})}
    answer = scripted_llm(heads=heads).answer(QUESTION, FALSE)
    assert (answer.text, answer.short_answer) == (CONFLICT, "Paris")
    assert stances(answer) == ["contradicts"]
    assert answer.confidence == pytest.approx(0.88, abs=0.01)
    kept = scripted_llm(heads=heads, on_conflict="context").answer(QUESTION, FALSE)
    assert (kept.short_answer, kept.confidence) == ("Marseille", pytest.approx(0.12, abs=0.01))


@pytest.mark.parametrize("notices", [None, Notices(unanswerable="")])
def test_without_its_notice_an_unanswerable_question_keeps_the_base_reply(scripted_llm, notices):
    answer = scripted_llm(notices=notices).answer(UNKNOWN, IRRELEVANT)
    assert (answer.verdict, answer.text) == ("unanswerable", "It is Guessville.")


def test_braces_in_a_source_stay_text(scripted_llm):
    answer = scripted_llm().answer(UNKNOWN, [Passage(ONHAVA, "{quote}\nx"), KOBALT])
    assert '"Onhava" ({quote} x)' in answer.text


def test_a_calibration_that_needs_other_evidence_is_named(scripted_llm):
    llm = scripted_llm(heads={"no_answer": Linear(bias=0, weights={"moon_phase": 1})})
    with pytest.raises(AdapterError, match="moon_phase"):
        llm.answer(QUESTION, TRUE)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("NYC", "New York City", True),
        ("the U.S.", "United States", True),
        ("USA", "the United States of America", True),
        ("USA", "United States", True),
        ("NYC", "New Orleans", False),
        ("UK", "United States", False),
        ("Austen", "Jane Austen", True),
        ("1912", "1921", False),
        ("$5", "$5 million", False),
        ("£50", "$50", False),
        ("-5 degrees", "5 degrees", False),
        ("03/04/2024", "04/03/2024", False),
        ("4 March 2024", "March 4, 2024", True),
        ("refundable", "not refundable", False),
        ("the city", "Paris", False),
    ],
)
def test_which_answers_are_the_same(first, second, expected):
    assert same(first, second, "Which city?") == same(second, first, "Which city?") == expected


TEXT = st.text("AB ab.\n1,", max_size=600)


@settings(derandomize=True, deadline=None)
@given(TEXT, TEXT)
def test_agreement_is_symmetric_and_reflexive(first, second):
    assert agree(first, first, "Who?")
    assert agree(first, second, "Who?") == agree(second, first, "Who?")
