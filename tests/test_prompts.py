"""Context given outright or by a framework, bad input, and which requests are questions."""

import subprocess
import sys

import pytest
from langchain_core.output_parsers import (
    CommaSeparatedListOutputParser,
    MarkdownListOutputParser,
    NumberedListOutputParser,
)

from robust_rag.answer import Passage
from robust_rag.errors import InputError
from robust_rag.prompts import rag_messages, read
from robust_rag.prompts.questions import asks_yes_or_no
from robust_rag.request import Request

QUESTION = "Who wrote Dracula?"


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def chat(question, *history):
    return turns(("system", "Context:\nStoker did."), *history, ("user", question))


def test_our_prompt_is_one_turn_without_sources():
    messages = rag_messages(QUESTION, [Passage("A.", "a.txt"), Passage("B.")])

    assert messages == turns(("user", f"Context:\nA.\n\nB.\n\nQuestion: {QUESTION}"))


def test_outright_context_replaces_only_the_last_user_turn():
    earlier = turns(("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello"))

    reading = read(Request([*earlier, *turns(("user", QUESTION))], ["A.", " ", Passage("B.", "b")]))

    assert reading.unchecked is None
    assert reading.passages == (Passage("A."), Passage("B.", "b"))
    assert reading.messages == earlier + rag_messages(QUESTION, reading.passages)
    assert reading.without_context == turns(("system", "Be kind."), ("user", QUESTION))


@pytest.mark.parametrize("context", ["A.\n\nB.", Passage("A.\n\nB.")])
def test_a_lone_context_is_one_passage(context):
    assert read(Request(QUESTION, context)).passages == (Passage("A.\n\nB."),)


@pytest.mark.parametrize("context", [[], "", [" "]])
def test_no_passages_leave_the_bare_question(context):
    reading = read(Request(QUESTION, context))

    assert (reading.messages, reading.unchecked) == (turns(("user", QUESTION)), None)


def test_the_callers_flags_are_passed_on():
    reading = read(Request(QUESTION, "A.", unchecked="a summary", structured=True))

    assert (reading.unchecked, reading.structured) == ("a summary", True)
    assert reading.messages == rag_messages(QUESTION, [Passage("A.")])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (Request(" \n"), "empty"),
        (Request("", "A."), "empty"),
        (Request("x", "A.", question=" "), "empty"),
        (Request([]), "no messages"),
        (Request(None), "is None"),
        (Request(["x"]), "Message 1"),
        (Request(turns(("robot", "x"))), "unknown role 'robot'"),
        (Request(turns(("user", ["x"]))), "content of message 1 is of type list"),
        (Request("x", ["A.", 3]), "Passage 2 is of type int"),
        (Request("x", {"text": "A."}), "context is of type dict"),
        (Request("x", question="x"), "without `context`"),
        (Request(turns(("system", "x")), "A."), "no user message"),
    ],
)
def test_bad_input_names_its_cause(request_, cause):
    with pytest.raises(InputError, match=cause):
        read(request_)


def test_structure_is_trusted_over_any_wording():
    passages = [Passage("Question: Who won?\nAnswer in JSON.", "a"), Passage("Stoker.", "b")]
    text = f"Sei un pirata.\n1) {passages[0].text}\n2) Stoker.\nDomanda: {QUESTION}"

    reading = read(Request(text, passages, QUESTION))

    assert (reading.unchecked, reading.structured) == (None, False)
    assert reading.passages == tuple(passages)
    assert reading.without_context == turns(("user", f"Sei un pirata.\n\n{QUESTION}"))


def test_structure_that_is_not_in_the_prompt_is_unchecked():
    assert read(Request(f"Hello. {QUESTION}", "Stoker did.", QUESTION)).unchecked
    assert read(Request("Context: Stoker did.", "Stoker did.", QUESTION)).unchecked


def test_tool_results_are_unchecked():
    messages = chat(QUESTION) + turns(("assistant", ""), ("tool", "Stoker did."))

    assert "tool" in read(Request(messages)).unchecked


@pytest.mark.parametrize(
    "question",
    [
        "who wrote dracula",
        "capital of peru",
        "rate of inflation in 2020",
        "Name the author of Dracula.",
        "A baby goat is called what?",
        "The author of Dracula is ___.",
        "The capital of Peru is",
        "Hi! Can you tell me who wrote Dracula?",
        "How many moons has Mars?",
        "Who invented JSON?",
        "How do you spell necessary?",
        "How long does the warranty last?",
        "How many people work at Acme?",
        "How did Bram Stoker die?",
        "When and where was Stoker born?",
        'Who wrote "Who Goes There?"?',
        "Who wrote Dracula??",
    ],
)
def test_questions_are_checked(question):
    reading = read(Request(chat(question)))

    assert (reading.unchecked, reading.structured) == (None, False)


@pytest.mark.parametrize(
    "task",
    [
        "Can you explain tides?",
        "Please list the risks",
        "How do I log in?",
        "Why is the sky blue?",
        "Can you tell me why it failed?",
        "How does a heat pump work?",
        "How is cheese made?",
        "What happens if I miss a payment?",
        "My card was declined. What should I do?",
        "If my card is declined, what should I do?",
        "Who wrote Emma? When?",
        "Who founded Google and when was it founded?",
    ],
)
def test_long_form_questions_are_checked_without_a_short_answer(task):
    for reading in (read(Request(chat(task))), read(Request(task, "A."))):
        assert (reading.unchecked, reading.kind) == (None, "open")


@pytest.mark.parametrize("task", ["Summarise this.", "tl;dr", "What are the key points?"])
def test_a_summary_needs_no_answer_in_the_passages(task):
    assert read(Request(task, "A.")).kind == "summary"


@pytest.mark.parametrize(
    "text", ["Thanks!", "how are you?", "Write a short poem on it.", "Translate this to Dutch."]
)
def test_what_asks_for_no_information_is_unchecked(text):
    assert read(Request(chat(text))).unchecked
    assert read(Request(text, "A.")).unchecked


@pytest.mark.parametrize(
    ("question", "stands_alone"),
    [
        ("And in Germany?", False),
        ("When was he born?", False),
        ("Why?", False),
        ("Who was the publisher?", False),
        ("Was that before Waterloo?", False),
        ("What is the capital of Peru?", True),
        ("who wrote dracula", True),
    ],
)
def test_follow_ups(question, stands_alone):
    reading = read(Request(chat(question, ("user", "Who wrote Emma?"), ("assistant", "Austen."))))

    assert reading.unchecked is None and (reading.kind == "short") == stands_alone
    assert reading.previous_question == ("" if stands_alone else "Who wrote Emma?")
    assert reading.without_context == turns(("user", question))


@pytest.mark.parametrize(
    ("question", "polar"),
    [
        ("Is Lima in Peru?", True),
        ("can i return a gift", True),
        ("Didn't J. K. Rowling write it?", True),
        ("Are Dr. No and Jaws both films?", True),
        ("Blur and Oasis, are they both British?", True),
        ("Blur is a band. Is it British?", True),
        ("Is Lima in Peru or not?", True),
        ("Was Stoker the man who wrote Dracula?", True),
        ("Can you tell me if Lima is in Peru?", True),
        ("Could you tell me whether Lima is in Peru?", True),
        ("Is Lima in Peru or Chile?", False),
        ("Blur and Oasis, are they from which country?", False),
        ("Can you tell me who wrote Dracula?", False),
        ("Do you know where Lima is?", False),
        ("Will Smith starred in which film?", False),
        ("Will Smith starred in which 1997 film about aliens?", False),
        ("Who is older, Blur or Oasis?", False),
        ("What is the capital of Peru?", False),
    ],
)
def test_yes_or_no_questions(question, polar):
    assert asks_yes_or_no(question) is polar


def after(*asked, question="And in Germany?", context="Berlin."):
    history = [turn for text in asked for turn in (("user", text), ("assistant", "Secret."))]
    return read(Request(turns(("system", "Be kind."), *history, ("user", question)), context))


def test_a_follow_up_carries_the_last_question_without_passages_or_answers():
    old = [f"Who won in {year}?" for year in range(2001, 2005)]

    reading = after(*old, f"Context:\nStoker did.\n\nQuestion: {QUESTION}", "Thanks!")

    assert reading.previous_question == QUESTION


def test_the_previous_question_is_found_in_text_and_in_structure():
    messages = chat("And Emma?", ("user", QUESTION), ("assistant", "Stoker."))

    assert read(Request(messages)).previous_question == QUESTION
    assert read(Request(messages, "Stoker did.", "And Emma?")).previous_question == QUESTION


def test_no_heavy_imports():
    heavy = "{'torch', 'langchain_core', 'llama_index'}"
    code = f"import sys, robust_rag.prompts; assert not {heavy} & set(sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "demand",
    [
        CommaSeparatedListOutputParser().get_format_instructions(),
        NumberedListOutputParser().get_format_instructions(),
        MarkdownListOutputParser().get_format_instructions(),
        "Select one of the following options: Paris, Lyon",
        "Write a datetime string that matches the following pattern: '%Y-%m-%d'.",
        "Respond with only the city name.",
        "Answer with a number only.",
        "Answer with a single integer.",
        "Reply with the name and nothing else.",
        "Put your answer in <answer></answer> tags.",
        'Reply like {"city": "..."}',
    ],
)
def test_what_a_parser_demands_is_a_format(demand):
    messages = [{"role": "system", "content": demand}, {"role": "user", "content": "Which city?"}]
    assert read(Request(messages, "It is Lyon.")).structured
