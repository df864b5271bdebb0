"""The verify step, in `RobustLLM` and in `Checker`, on a scripted generator and verifier."""

import asyncio
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import ScriptedGenerator, ScriptedVerifier
from test_llm import FALSE, IRRELEVANT, QUESTION, TRUE, UNKNOWN

from robust_rag import Checker, Notices, Passage, RobustLLM
from robust_rag.check.grounding import Grounding
from robust_rag.check.quotes import best_quote
from robust_rag.errors import InputError
from robust_rag.generators import Purpose

HOW = "How do I renew my badge?"
STEPS = "Badges\nVisit the front desk to renew a badge. Bring a photo. The desk opens at nine."
GOOD = "Visit the front desk. Bring a photo with you."
PADDED = "Visit the front desk. Pay an invented fee. Bring a photo with you."


def writing(reply, **options):
    generator = ScriptedGenerator()
    write = generator.write
    generator.write = lambda prompt: reply if prompt.purpose is Purpose.REPLY else write(prompt)
    return RobustLLM(generator, **options)


def cited(answer, claim):
    return [answer.passages[own.passage].text[own.start : own.end] for own in claim.citations]


def test_each_claim_cites_the_sentence_that_supports_it():
    answer = writing(f"Hello there! {GOOD}").answer(HOW, ["Lunch is at noon.", STEPS])
    assert answer.verdict == "accepted"
    assert [(claim.text, cited(answer, claim)) for claim in answer.claims] == [
        ("Visit the front desk.", ["Visit the front desk to renew a badge."]),
        ("Bring a photo with you.", ["Bring a photo."]),
    ]
    assert [passage.stance for passage in answer.passages] == ["irrelevant", "supports"]


def test_a_later_claim_without_support_is_named_at_the_end():
    answer = writing(PADDED).answer(HOW, STEPS)
    assert answer.verdict == "unsupported"
    assert answer.text == f'{PADDED}\n\nNote: the documents do not support: "Pay an invented fee."'
    assert [claim.status for claim in answer.claims] == ["supported", "unsupported", "supported"]


def test_a_first_claim_without_support_is_never_shown():
    llm = writing(f"Send an invented form. {GOOD}")
    text = "".join(chunk.text for chunk in llm.stream(HOW, context=STEPS))
    answer = llm.answer(HOW, STEPS)
    assert text == answer.text == 'The documents say: "Visit the front desk to renew a badge."'
    assert answer.verdict == "unsupported"
    assert cited(answer, answer.claims[0]) == ["Visit the front desk to renew a badge."]


def test_the_rest_streams_once_the_first_claim_is_verified():
    reply = "Visit the front desk. " + "Bring a photo with you. " * 20
    generator = writing(reply).settings.model
    stream = generator.stream

    async def slowly(prompt):
        async for piece in stream(prompt):
            await asyncio.sleep(0.001)
            yield piece

    generator.stream = slowly
    first, *rest = (chunk.text for chunk in RobustLLM(generator).stream(HOW, context=STEPS))
    assert first.startswith("Visit the front desk.") and first + "".join(rest) == reply
    assert len(rest) > 1


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (PADDED, GOOD),
        (
            "1. Visit the front desk.\n2. Pay an invented fee.\n3. Go.",
            "1. Visit the front desk.\n3. Go.",
        ),
        ("Visit the front desk.\n\nAn invented fee is due. Go.", "Visit the front desk.\n\n Go."),
    ],
)
def test_without_memory_claims_without_support_are_left_out(reply, kept):
    llm = writing(reply, use_memory=False)
    answer = llm.answer(HOW, STEPS)
    assert (answer.verdict, answer.text) == ("unsupported", kept)
    assert "".join(chunk.text for chunk in llm.stream(HOW, context=STEPS)) == kept
    assert all(kept[claim.start : claim.end] == claim.text for claim in answer.claims)


@pytest.mark.parametrize(
    "more",
    [
        "**Pay $500:**\nBring a photo with you.",
        "## The fee is $500",
        "Did you know that $500 is due?",
        "| Fee | $500 |\n|---|---|",
        "Bring [a photo](https://made-up.example/pay).",
    ],
)
def test_a_value_or_a_link_outside_the_claims_is_not_accepted(more):
    assert Checker().check(HOW, STEPS, f"Visit the front desk.\n{more}").verdict == "unsupported"


def test_a_full_stop_inside_brackets_does_not_split_a_streamed_claim():
    reply = "Visit the front desk (it is open. Bring a photo with you too) today. Go there now."
    *_, last = writing(reply, use_memory=False).stream(HOW, context=STEPS)
    assert last.answer.text == reply
    assert last.answer.claims == writing(reply).answer(HOW, STEPS).claims


def test_with_no_notices_the_text_is_the_models_even_without_memory():
    answer = writing(PADDED, use_memory=False, notices=None).answer(HOW, STEPS)
    assert (answer.verdict, answer.text) == ("unsupported", PADDED)


def test_an_existing_answer_that_nobody_checked_is_no_evidence():
    existing = "Pay the zebra fee in cash."
    prompt = f"Query: {HOW}\nNew context:\n{STEPS}\nExisting answer: {existing}\nRefine it."
    llm = writing(f"Visit the front desk. {existing}")
    answer = llm.chat(prompt, question=HOW, context=STEPS, existing_answer=existing)
    assert answer.verdict == "unchecked"


def test_a_supported_reply_is_never_replaced_by_a_refusal():
    passage = "Bourges was the seat of a duke."
    answer = writing("As an aside, a duke lived there.").answer(f"Why? {UNKNOWN}", passage)
    assert answer.verdict == "unanswerable"
    assert answer.text.startswith("As an aside, a duke lived there.\n\nNote: the documents do not")


def test_a_yes_is_not_shown_over_passages_that_do_not_answer():
    answer = writing("Yes, it is.").answer(f"Why? {UNKNOWN}", "Bourges was the seat of a duke.")
    assert answer.verdict == "unanswerable" and "Yes" not in answer.text


@pytest.mark.parametrize("reply", ["Hello there!", "What do you mean?", "I do not know.", ""])
def test_a_reply_that_claims_nothing_gives_way_to_the_passage(reply):
    answer = writing(reply).answer(HOW, STEPS)
    assert answer.verdict == "unsupported" and "front desk" in answer.text


@pytest.mark.parametrize(
    ("second", "text"),
    [
        (" visit the front desk. And more.", "Visit the front desk."),
        (" bring a photo with you.", 'The documents say: "Visit the front desk to renew a badge."'),
    ],
)
def test_a_second_reply_counts_only_if_it_rests_on_the_best_sentence(second, text):
    generator = ScriptedGenerator()
    generator.write = lambda prompt: second if prompt.prefill else "What do you mean?"
    assert "".join(own.text for own in RobustLLM(generator).stream(HOW, context=STEPS)) == text


def test_a_reply_beside_the_point_is_kept_and_not_accepted():
    answer = writing("As an aside, the desk opens at nine.").answer(HOW, STEPS)
    assert answer.verdict == "unsupported"
    assert answer.text.endswith('the documents say: "Visit the front desk to renew a badge."')


@pytest.mark.parametrize(("reply", "status"), [("Yes.", "supported"), ("No.", "unsupported")])
def test_a_bare_yes_or_no_is_the_claim_that_the_question_makes(reply, status):
    [claim] = Checker().check("Is Paris the capital of France?", TRUE, reply).claims
    assert (claim.text, claim.status) == (reply, status)


LIMIT = "Up to 5 days of leave carry over."


@pytest.mark.parametrize("reply", ["Yes.", "Yes, you can.", "You can carry over ten days."])
def test_an_amount_that_must_be_compared_with_a_limit_gives_way_to_the_limit(reply):
    answer = writing(reply).answer("can i carry over 10 days of leave?", LIMIT)
    assert (answer.verdict, answer.text) == ("unsupported", f'The documents say: "{LIMIT}"')


@pytest.mark.parametrize(
    ("question", "passage"),
    [
        ("Do I need a receipt for a $40 taxi?", "A receipt is needed for a taxi of $75 or more."),
        ("Can I take 600 mg a day?", "Take at most 400 mg a day."),
        ("I am 19, can I rent a car?", "To rent a car you must be 21 years old."),
    ],
)
def test_no_yes_is_accepted_for_an_amount_beside_another_of_its_kind(question, passage):
    assert Checker().check(question, passage, "Yes.").verdict == "unsupported"


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Can I carry over five days of leave?", "Yes, you can carry over five days."),
        ("Can I carry over 10 days of leave?", "You can carry over up to 5 days."),
        ("Does leave carry over if I earn $900?", "Yes, leave carries over if you earn $900."),
        ("I have 8 days. How many carry over?", "Of your 8 days, 5 days carry over."),
    ],
)
def test_an_amount_in_the_question_is_no_fault_in_itself(question, reply):
    assert Checker().check(question, LIMIT, reply).claims[0].status == "supported"


def test_a_follow_up_is_verified_with_the_question_before_it():
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "Secret."}]
    turns.append({"role": "user", "content": "Are you sure?"})
    checker = Checker()
    assert checker.check(turns, TRUE, "It is Paris.").verdict == "accepted"
    assert checker.check(turns, TRUE, "It is Lyon.").verdict == "unsupported"


def test_notices_come_in_the_replys_language_unless_the_user_wrote_them():
    question, passage = (
        "Wie verlängere ich meinen Ausweis?",
        "Der Ausweis wird am Empfang verlängert.",
    )
    reply = "Gehen Sie bitte zum Empfang. Dort zahlen Sie eine invented Gebühr."
    assert "\n\nHinweis: Die Dokumente belegen" in writing(reply).answer(question, passage).text
    assert writing(reply).answer(question, []).text.startswith("Das kann ich nicht beantworten")
    own = writing(reply, notices=Notices(unsupported="[{claims}]")).answer(question, passage)
    assert own.text.endswith('["Dort zahlen Sie eine invented Gebühr."]')


def test_an_unsupported_claim_does_not_become_a_document_in_the_next_refine_step():
    llm = writing(PADDED)
    first = llm.answer(HOW, STEPS)
    prompt = f"Query: {HOW}\nNew context:\n{STEPS}\nExisting answer: {first.text}\nRefine it."
    second = llm.chat(prompt, question=HOW, context=STEPS, existing_answer=first.text)
    assert second.verdict == "unsupported"
    refining = [own for own in llm.settings.model.prompts if "Refine it." in own]
    assert refining and all(f"Existing answer: {GOOD}\n" in own for own in refining)


@pytest.mark.parametrize(
    ("passages", "reply", "alone", "with_memory"),
    [
        ([TRUE], "It is Paris.", "accepted", "accepted"),
        ([TRUE], "It is Lyon.", "unsupported", "unsupported"),
        ([TRUE], '{"city": "Lyon"}', "unsupported", "unsupported"),
        ([TRUE], '{"city": "Paris", "note": null}', "accepted", "accepted"),
        ([TRUE], '{"city": "Paris", "invented": 500}', "unsupported", "unsupported"),
        ([TRUE], "{}", "unsupported", "unsupported"),
        ([FALSE], "It is Marseille.", "accepted", "conflict"),
        ([TRUE, FALSE], "It is Paris.", "disputed", "disputed"),
        ([IRRELEVANT], "It is Paris.", "unsupported", "unhelpful"),
        ([IRRELEVANT], "I do not know.", "unanswerable", "unhelpful"),
        ([], "It is Paris.", "unsupported", "unhelpful"),
    ],
)
def test_the_checker_judges_a_reply_and_leaves_its_text(
    scripted_llm, passages, reply, alone, with_memory
):
    for checker, verdict in ((Checker(), alone), (Checker(scripted_llm()), with_memory)):
        answer = checker.check(QUESTION, passages, reply)
        assert (answer.verdict, answer.text) == (verdict, reply)
        assert checker.check_batch([(QUESTION, passages, reply)]) == [answer]
        assert asyncio.run(checker.acheck(QUESTION, passages, reply)) == answer


def test_a_value_that_opens_a_heading_is_checked():
    reply = "Onhava is the capital of Zembla.\n\n## $500 fee\n\n1. Onhava is the capital of Zembla."
    answer = Checker().check(UNKNOWN, ["Onhava is the capital of Zembla."], reply)
    assert [claim.text for claim in answer.claims if claim.status != "supported"] == ["$500 fee"]


def test_a_sum_that_no_passage_gives_is_not_supported():
    answer = Checker().check(
        "What was sold?", ["We sold 4 and 9."], "We sold 4 and 9. That is 105."
    )
    assert [claim.status for claim in answer.claims] == ["supported", "unsupported"]


def test_answers_that_can_both_hold_are_no_dispute(scripted_llm):
    passages = ["Onhava is the capital of Zembla.", "Kobalt is also the capital of Zembla."]
    assert scripted_llm().answer(UNKNOWN, passages).verdict == "accepted"


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Who founded Halden Labs?", "Greta Simms founded it."),
        ("Who founded the company?", "Marta Quill founded it."),
        ("Who founded the company?", "Greta Simms founded Halden Labs."),
    ],
)
def test_a_look_alike_or_absent_name_is_not_accepted(question, reply):
    passage = Passage("Holden Labs was founded by Greta Simms.")
    assert Checker().check(question, passage, reply).verdict != "accepted"


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ((QUESTION, TRUE, None), "The reply is None"),
        ((QUESTION, None, "Paris."), "passages are None"),
        (("", TRUE, "Paris."), "empty"),
        ((QUESTION, [1], "Paris."), "Passage 1"),
        ((QUESTION, TRUE, "x" * 100_001), "limit"),
        ((QUESTION, TRUE), "triple"),
    ],
)
def test_bad_input_is_named_with_its_place_in_the_batch(case, cause):
    with pytest.raises(InputError, match=f"Item 2 of the batch.*{cause}"):
        Checker().check_batch([(QUESTION, TRUE, "Paris."), case])


def test_a_checker_pickles_without_its_models():
    copy = pickle.loads(pickle.dumps(Checker(dtype="float32").load()))
    assert copy.check(QUESTION, TRUE, "It is Paris.").verdict == "accepted"


PIECES = ["Go to the desk.", "An invented fee.", "Hello!", "Yes, ", "- ", "1. ", "| a | b |", "```"]
TEXTS = st.lists(st.sampled_from([*PIECES, "\n", " ", "Dr. X", "?", "é\ud800"]), max_size=14)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TEXTS.map("".join), TEXTS.map("".join), st.booleans())
def test_for_any_reply_a_stream_joins_and_only_supported_text_is_accepted(reply, more, use_memory):
    llm = writing(reply, use_memory=use_memory)
    *pieces, last = llm.stream(HOW, context=[STEPS, more])
    answer = last.answer
    assert "".join(chunk.text for chunk in pieces) == answer.text
    assert all(answer.text[claim.start : claim.end] == claim.text for claim in answer.claims)
    assert all(text.strip() for claim in answer.claims for text in cited(answer, claim))
    if answer.verdict == "accepted":
        assert {claim.status for claim in answer.claims} == {"supported"}
        assert "invented" not in answer.text


def test_a_lead_in_is_quoted_with_what_it_leads_to():
    passage = "- The licence for desktops:\n  `Suite 9`"
    grounding = Grounding(lambda _: ScriptedVerifier(), "Which licence for desktops?", [passage])
    assert "Suite 9" in best_quote(grounding).text


@pytest.mark.parametrize("window", [150, 8192])
@pytest.mark.parametrize("passage", ["Paris is", "Lyon has become"])
def test_a_checker_with_memory_gives_the_models_own_verdict(scripted_llm, window, passage):
    llm = scripted_llm(window=window, false_alarm_rate=0, notices=None)
    case = "What is the capital of France?", [f"{passage} the capital of France, not Nice."]
    answer = llm.answer(*case)
    assert Checker(llm).check(*case, answer.text).verdict == answer.verdict
