"""Rewriting follow-ups, with a stand-in for the model that writes what it is told to."""

from contextlib import closing

import pytest
from scripted import ScriptedGenerator
from tiny import tiny_model, tiny_tokenizer

from robust_rag import background
from robust_rag.check.follow_up import standalone
from robust_rag.engine.language_model import LanguageModel
from robust_rag.generators import Capabilities
from robust_rag.generators.local import LocalGenerator

CAPITAL = "What is the capital of France?"
EMMA = "Who wrote Emma?"


def rewrite(*turns, writes="", prefill=True):
    generator = ScriptedGenerator(Capabilities(prefill=prefill))
    generator.write = lambda _: writes
    return background.run(standalone(generator.session(), turns[:-1], turns[-1]))


@pytest.mark.parametrize(
    "turns",
    [
        (CAPITAL, "And in Germany?", "What is the capital of Germany?"),
        (EMMA, CAPITAL, "And in Peru?", "In Chile?", "What is the capital of Chile?"),
        ("Who won the World Cup in 2018?", "And 2014?", "Who won the World Cup in 2014?"),
        (EMMA, "When was it published?", "When was Emma published?"),
        ("When was Marie Curie born?", "Who was her husband?", "Who was Marie Curie's husband?"),
        ("Who is the CEO of Apple?", "And the CFO?", "Who is the CFO of Apple?"),
        ("What does the Pro plan cost?", "And the Team plan?", "What does the Team plan cost?"),
    ],
)
def test_sure_rewrites_do_not_depend_on_the_model(turns):
    assert rewrite(*turns[:-1], writes="Who is Guessville") == turns[-1]


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        (" what is the capital of spain", "What is the capital of Spain?"),
        (" What is the capital of France", None),
        (" What is the largest city of Spain", None),
        (" What is the capital of France in Spain", None),
        ("", None),
    ],
)
@pytest.mark.parametrize("prefill", [True, False])
def test_the_model_may_not_drop_or_add_a_word(writes, expected, prefill):
    assert rewrite(CAPITAL, "What about Spain?", writes=writes, prefill=prefill) == expected


@pytest.mark.parametrize(
    ("earlier", "follow_up", "tempting"),
    [
        (EMMA, "When was she born?", "When was Emma born"),
        (EMMA, "And in Germany?", "Who wrote Germany"),
        (CAPITAL, "What is its population?", "What is France's population"),
        (CAPITAL, "And the population?", "What is the population of France"),
        (CAPITAL, "And before that?", "What is the capital of France before that"),
        ("Where was Mozart born?", "How big is it?", "How big is Mozart"),
        ("Who makes the iPhone?", "When was it founded?", "When was the iPhone founded"),
        ("When was the author of Emma born?", "Where did she die?", "Where did Emma die"),
        ("Who is the CEO of Apple?", "And in Germany?", "Who is the CEO of Germany"),
        ("Who played Batman in Inception?", "And Robin?", "Who played Batman in Robin"),
        ("What is the limit for meals?", "And for interns?", "What is the limit for interns"),
        ("What is the fee in US dollars?", "And in Peru?", "What is the fee in Peru"),
        ("When was he born?", "And Mozart?", "When was Mozart born"),
    ],
)
def test_what_needs_an_answer_or_a_guess_is_refused(earlier, follow_up, tempting):
    assert rewrite(earlier, follow_up, writes=tempting) is None


def test_a_doubtful_step_ends_the_chain():
    assert rewrite(CAPITAL, "Who lives there?", "And in Germany?") is None


@pytest.mark.parametrize("window", [64, 2048])
def test_it_runs_on_the_engine_whatever_the_window(window):
    generator = LocalGenerator(LanguageModel(tiny_model(window=window), tiny_tokenizer()))
    with closing(generator.session()) as session:
        written = background.run(standalone(session, [CAPITAL], "What about Spain?"))
    assert written is None  # a random model writes no candidate
