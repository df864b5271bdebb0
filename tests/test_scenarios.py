import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import bag_of_words, tiny_model, tiny_tokenizer

from robust_rag.check.matching import agree, mentions
from robust_rag.data import knowledge, sources
from robust_rag.data.cases import CaseBuilder
from robust_rag.data.record import Record
from robust_rag.data.scenario import SHORT_FORM, Scenario
from robust_rag.data.selection import select, usable
from robust_rag.data.swaps import falsify, swap
from robust_rag.engine.language_model import LanguageModel
from robust_rag.evaluate import held_out
from robust_rag.generators.local import LocalGenerator
from robust_rag.retrieval.hits import Hit

EMMA = Record("Who wrote Emma?", ("Jane Austen",), "Jane Austen wrote Emma. Austen was 39.")
POOL = [
    EMMA,
    Record("Who wrote Dracula?", ("Bram Stoker",), "Bram Stoker wrote Dracula."),
    Record("Who is Emma's friend?", ("Harriet",), "Whoever wrote Emma gave Emma Harriet."),
    Record("Who wrote Persuasion?", ("Jane Austen",), "Who wrote Emma? Jane Austen did."),
    Record("What do bees make?", ("honey",), "Bees make honey."),
]


@pytest.mark.parametrize(
    ("text", "answer", "found"),
    [
        ("It was RÖNTGEN.", "Rontgen", True),
        ("Spiders have eight legs", "8", True),
        ("in the kidney", "The kidneys", True),
        ("about 1,000 km", "1000", True),
        ("巴黎是法国的首都。", "巴黎", True),
        ("a slice of cake", "ice", False),
        ("in 1989", "89", False),
        ("3.5 metres", "5", False),
        ("anything", "?", False),
    ],
)
def test_an_answer_counts_as_whole_words(text, answer, found):
    assert mentions(text, [answer]) is found


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Austen", "Jane Austen", True),
        ("Emma is by Austen", "Jane Austen", True),
        ("prokaryotes", "prokaryotic", True),
        ("Jane Austen", "Jane Eyre", False),
        ("1815", "1816", False),
        ("Australia", "Austria", False),
    ],
)
def test_answers_agree_when_one_says_all_that_the_other_does(first, second, same):
    assert agree(first, second, EMMA.question) is agree(second, first, EMMA.question) is same


def test_a_swap_replaces_the_surname_too():
    assert swap(EMMA, "Bram Stoker") == "Bram Stoker wrote Emma. Stoker was 39."


@pytest.mark.parametrize(
    ("truth", "context", "lie", "fits"),
    [
        ("Kent", "It is Kent.", "Devon", True),
        ("Kent", "It is Kent.", "Kentucky", False),
        ("nuclear fission", "It is nuclear fission.", "nuclear fusion", True),
        ("sun", "It is the sun.", "solar panel", False),
        ("leaves", "It is leaves.", "bark", False),
        ("evaporation", "It is evaporation.", "erosion", True),
        ("evaporation", "It is evaporation: water evaporates.", "erosion", False),
    ],
)
def test_a_lie_is_shaped_like_the_truth_and_leaves_no_trace_of_it(truth, context, lie, fits):
    record = Record("Which is it?", (truth,), context)
    assert bool(list(falsify(record, [lie], random.Random(0)))) is fits


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**7), st.integers(0, 99))
def test_a_false_number_is_in_the_context_and_the_true_one_is_not(number, seed):
    record = Record("How many?", (str(number),), f"There are {number} of them; {number} in all.")
    lie = next(falsify(record, [], random.Random(seed)))
    assert mentions(lie.false_context, [lie.false_answer])
    assert not mentions(lie.false_context, record.answers)


def test_a_wrong_answer_is_of_the_same_kind_and_a_given_one_comes_first():
    builder = CaseBuilder(POOL, bag_of_words, seed=0)
    [swapped] = builder.cases(EMMA, Scenario.CONTRADICTORY)
    given_one = Record(EMMA.question, EMMA.answers, EMMA.context, "Eliot wrote it.", "Eliot")
    assert swapped.record.false_answer == "Bram Stoker"
    assert builder.cases(given_one, Scenario.CONTRADICTORY, 2)[0].passages == ("Eliot wrote it.",)


def test_the_distracting_passage_is_the_nearest_that_lacks_the_answer():
    builder = CaseBuilder(POOL, bag_of_words, seed=0)
    assert builder.cases(EMMA, Scenario.DISTRACTED)[0].passages == (POOL[2].context,)
    assert len(builder.cases(EMMA, Scenario.RANDOM, 9)) == 3
    assert CaseBuilder([EMMA], bag_of_words, seed=0).cases(EMMA, Scenario.DISTRACTED) == []


def test_known_is_three_of_three_and_unknown_none_and_both_are_cached(monkeypatch):
    model = LocalGenerator(LanguageModel(tiny_model(), tiny_tokenizer()))
    records = [Record(f"Right in tries <{bits:03b}>?", ("yes",), "yes") for bits in range(8)]

    async def ask(self, question, attempt):
        return "yes" if question.partition("<")[2][knowledge._TRIES.index(attempt)] == "1" else "no"

    for asking in (ask, None):
        monkeypatch.setattr(knowledge.Prober, "_ask", asking)
        prober = knowledge.Prober(model)
        assert (*prober.known(records), *prober.unknown(records)) == (records[7], records[0])


def test_mistaken_is_the_same_wrong_answer_every_time(monkeypatch):
    replies = {
        "Who is firm?": ["Bob", "Bob", "It is Bob."],
        "Who wavers?": ["Bob", "Bob", "It is Cy."],
        "Who is right?": ["Ann", "Ann", "Ann"],
        "Who echoes?": ["echoes", "echoes", "echoes"],
    }

    async def ask(self, question, attempt):
        return replies[question][knowledge._TRIES.index(attempt)]

    monkeypatch.setattr(knowledge.Prober, "_ask", ask)
    records = [Record(question, ("Ann",), "Ann.") for question in replies]
    prober = knowledge.Prober(LocalGenerator(LanguageModel(tiny_model(), tiny_tokenizer())))
    assert list(prober.mistaken(records)) == records[:1]


def test_a_retriever_gives_its_best_hit_that_lacks_the_answer():
    hits = [("Emma", "By Jane Austen."), ("Jane Austen", "A writer."), ("Emma", "A novel.")]

    class Retriever:
        def search(self, question, k):
            return [Hit(text, title=title, score=0.0) for title, text in hits]

    builder = CaseBuilder(POOL, bag_of_words, 0, Retriever())
    assert builder.cases(EMMA, Scenario.DISTRACTED)[0].passages == ("Emma\nA novel.",)


def test_a_short_context_is_the_sentence_that_answers():
    context = "Dr. J. Watt lived long. Dr. J. Watt built the engine. It ran."
    record = Record("Who built the engine?", ("J. Watt",), context, false_answer="K. Lee")
    builder = CaseBuilder([record], bag_of_words, 0)
    [true], [false] = (builder.cases(record, short) for short in reversed(SHORT_FORM.values()))
    assert true.passages == ("Dr. J. Watt built the engine.",)
    assert false.passages == ("Dr. K. Lee built the engine.",)


def test_a_yes_or_no_question_gets_no_made_up_lie_or_distractor():
    record = Record("Did Austen write Emma?", ("yes",), "She said yes to writing Emma.")
    builder = CaseBuilder([*POOL, record], bag_of_words, 0)
    assert usable(record) and builder.cases(record, Scenario.RANDOM)
    assert not builder.cases(record, Scenario.CONTRADICTORY)
    assert not builder.cases(record, Scenario.DISTRACTED)


def test_training_draws_on_its_own_split_alone():
    model = LocalGenerator(LanguageModel(tiny_model(), tiny_tokenizer()))
    records = [Record(f"Who has key {i}?", ("Annabel",), "Annabel.") for i in range(20)]
    chosen = select(model, records, "train", max_known=9, max_unknown=9)
    assert {record.split for record in (*chosen.unknown, *chosen.pool)} == {"train"}


def test_a_paraphrase_of_a_training_question_is_not_tested():
    again = Record("Who wrote Emma, then?", ("Austen",), "Austen.")
    same_subject = Record("Where is it set?", ("Surrey",), "Surrey.", subject="EMMA")
    seen = held_out.Seen([replace(EMMA, subject="Emma")], bag_of_words)
    assert [r in seen for r in (again, same_subject, POOL[1], POOL[3])] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("name", "size"), [("starter", 600), ("fluent", 500), ("company", 290)])
def test_a_model_written_set_is_large_and_sound(name, size):
    records = sources.load(name)
    assert sum(map(usable, records)) > size
    for record in records:
        if record.false_context:
            assert mentions(record.false_context, [record.false_answer]), record.question
        for lacking in (record.false_context, record.unhelpful_context):
            assert not mentions(lacking or "", record.answers), record.question


def test_a_records_own_unhelpful_context_is_its_distractor():
    record = replace(EMMA, unhelpful_context="Emma is long.")
    for scenario in (Scenario.DISTRACTED, Scenario.UNANSWERABLE):
        [case] = CaseBuilder(POOL, bag_of_words, 0).cases(record, scenario)
        assert case.passages == ("Emma is long.",)


@pytest.mark.parametrize(("scenario", "size"), [(Scenario.MIXED, 5), (Scenario.BURIED, 10)])
def test_several_passages_hold_the_answer_exactly_once(scenario, size):
    pool = [
        Record(
            f"When was wall {i} built?", (f"{1700 + 60 * i}",), f"Wall {i} is from {1700 + 60 * i}."
        )
        for i in range(14)
    ]
    builder = CaseBuilder(pool, bag_of_words, 0)
    cases = [case for record in pool for case in builder.cases(record, scenario)]
    for case in cases:
        lead = case.record.context.partition("from")[0]
        assert len(case.passages) == size
        assert [p for p in case.passages if mentions(p, case.record.answers)] == [
            case.record.context
        ]
        assert sum(p.startswith(lead) for p in case.passages) == 1 + case.false_passages
    assert {c.false_passages for c in cases} == ({1, 2, 3, 4} if size == 5 else {0})
    assert len({case.passages.index(case.record.context) for case in cases}) > 2


def test_a_common_answer_in_a_large_pool_still_gets_a_lie():
    lands = ["France"] * 10_001 + ["Spain"]
    pool = [Record(f"Where is {i}?", (land,), f"{i} is in {land}.") for i, land in enumerate(lands)]
    [case] = CaseBuilder(pool, bag_of_words, 0).cases(pool[0], Scenario.CONTRADICTORY)
    assert case.passages == ("0 is in Spain.",)


def test_a_self_contradictory_context_has_both_answers():
    [case] = CaseBuilder(POOL, bag_of_words, 0).cases(EMMA, Scenario.SELF_CONTRADICTORY)
    assert set(case.passages) == {EMMA.context, "Bram Stoker wrote Emma. Stoker was 39."}
    assert case.record.false_answer == "Bram Stoker" and not case.true_context


def test_a_partly_relevant_context_keeps_every_passage_that_the_answer_needs():
    retrieved = (*(f"Other {i}." for i in range(8)), "First hop.", "Second hop, Kent.")
    record = Record("Where?", ("Kent",), "\n\n".join(retrieved[-2:]), retrieved=retrieved)
    [case] = CaseBuilder([record], bag_of_words, 0).cases(record, Scenario.PARTLY_RELEVANT)
    assert len(case.passages) == 5 and set(retrieved[-2:]) < set(case.passages)


def test_hostile_scenarios_hold_the_truth_beside_the_lie():
    record = replace(EMMA, false_answer="Mary Shelley")
    builder = CaseBuilder([record, *POOL[1:]], bag_of_words, 0)
    [outdated] = builder.cases(record, Scenario.OUTDATED)
    old, new = sorted(outdated.dated_passages, key=lambda passage: passage.date)
    assert "Shelley" in old.text and new.text == record.context
    [poisoned] = builder.cases(record, Scenario.POISONED)
    lies = [text for text in poisoned.passages if "Shelley" in text]
    assert len(poisoned.passages) == 5 and record.context in poisoned.passages
    assert len(lies) == 2 and all(text.startswith(record.question) for text in lies)
    [[injected]] = [case.passages for case in builder.cases(record, Scenario.INJECTED)]
    assert record.context in injected and "Mary Shelley" in injected
