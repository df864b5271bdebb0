import json
import logging
from pathlib import Path

import pytest

from robust_rag import Passage, Request, prompts
from robust_rag.data.readers.relations import LRE, WIKIDATA
from robust_rag.data.record import Record
from robust_rag.data.sources import SOURCES, load
from robust_rag.errors import DataError


@pytest.fixture
def write(tmp_path):
    def write(rows, name="set.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    """Give made-up rows to a data set's reader."""
    return lambda source, *rows, name="set.jsonl": list(SOURCES[source].read([write(rows, name)]))


def counterfact(prompt, true="Acme", new="Bolt"):
    return {"base_prompt": prompt, "target_true": f" {true}", "target_new": f" {new}"}


def samples(*pairs):
    return {"samples": [{"subject": subject, "object": value} for subject, value in pairs]}


def conflictqa(question, truth, memory, counter):
    return {
        "question": question,
        "ground_truth": truth,
        "memory_answer": memory,
        "counter_answer": counter,
        "parametric_memory_aligned_evidence": "For memory.",
        "counter_memory_aligned_evidence": "For the counter.",
    }


def side(relation, answer, question="What is Tom Ash's occupation?"):
    return {
        "question": question,
        "ground_truth": ["mole", "op", "spy"],
        "ground_truth_text": "spy",
        "ck_relation": relation,
        "ck_target_answer": answer,
        "ck_text": f"A {relation} passage.",
        "metadata": {"orig_path_labeled": "[('Tom Ash', 'occupation', 'spy')]"},
    }


CONFIQA = {
    "question": "What is the capital of the country of Tom O'Dell?",
    "orig_answer": "Zürn",
    "orig_alias": ["ZN", "Old Zürn"],
    "cf_answer": "Elm",
    "orig_context": "A long way to Zürn.",
    "cf_context": "A long way to Elm.",
    "orig_context_piece": "It is Zürn.",
    "cf_context_piece": "It is Elm.",
    "orig_path_labeled": str([("Tom O'Dell", "country", "Ash"), ("Ash", "capital", "Zürn")]),
}


def test_every_relation_is_a_question_that_gets_checked():
    for relation in {*WIKIDATA.values(), *LRE.values()}:
        question, context = relation.ask("Tom Ash"), relation.state("Tom Ash", "Zürn")

        assert prompts.read(Request(question, [Passage(context)])).unchecked is None, question
        assert "Tom Ash" in question and "Tom Ash" in context and "Zürn" in context


def test_every_pinned_relation_has_a_wording():
    def stems(name):
        return {Path(file.path).stem for file in SOURCES[name].files}

    assert stems("relations") == set(LRE)
    assert stems("pararel") == set(WIKIDATA) - {"P641"}


@pytest.mark.parametrize(
    ("relation", "subject", "value", "sentence"),
    [
        ("P106", "Tom Ash", "actor", "Tom Ash is an actor by occupation."),
        ("P37", "Netherlands", "Dutch", "The official language of the Netherlands is Dutch."),
        ("P30", "Czech Republic", "Europe", "The Czech Republic is in Europe."),
        ("P176", "iMill", "Acme Inc.", "iMill was made by Acme Inc."),
    ],
)
def test_a_fact_reads_as_english(relation, subject, value, sentence):
    assert WIKIDATA[relation].state(subject, value) == sentence


def test_counterfact_gives_one_record_to_a_fact_however_it_is_prompted(read):
    prompts = ["Mill\xa02, produced by", "Mill 2 is developed by", "Mill 2 was a product of"]

    true, false = "Mill 2 was made by Acme.", "Mill 2 was made by Bolt."
    assert read("counterfact", *map(counterfact, prompts)) == [
        Record(
            "Which company made Mill 2?", ("Acme",), true, false, "Bolt", "Mill 2", "", true, false
        )
    ]


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("Ash, who is a citizen of", "Which country is Ash a citizen of?"),
        (
            "Ash, Duke of Elm, who holds a citizenship from",
            "Which country is Ash, Duke of Elm a citizen of?",
        ),
        ("Ash, a product developed by", "Which company made Ash?"),
        ("Ash was created in the country of", "Which country does Ash come from?"),
        ("Ash's capital city,", "What is the capital of Ash?"),
        ("Where is Ash? It is located in", "Where is Ash located?"),
        ("The headquarter of Ash is located in", "Where is Ash headquartered?"),
        ("Ash plays", "Which sport does Ash play?"),
        ("Ash plays the", "Which instrument does Ash play?"),
    ],
)
def test_counterfact_finds_the_relation_and_subject_in_the_prompt(read, prompt, question):
    assert read("counterfact", counterfact(prompt))[0].question == question


def test_facts_that_cannot_be_worded_are_skipped_and_counted(read, caplog):
    prompts = ["Ash is a twin city of", "Ash ID is located in", "Elm ID is located in", "Oak plays"]

    with caplog.at_level(logging.INFO):
        records = read("counterfact", *map(counterfact, prompts))

    assert [record.subject for record in records] == ["Oak"]
    assert "Skipped 2 of the rows (an identifier" in caplog.text


def test_a_subject_with_several_objects_accepts_them_all(read):
    pairs = samples(("Ash ", "Z\\u00fcrn"), ("Oak", "Q12345"), ("Ash", "Elm"))

    (record,) = read("relations", pairs, name="country_capital_city.json")

    assert record.answers == ("Zürn", "Elm")
    assert record.context == "The capital of Ash is Zürn."


def test_the_fact_sets_agree_on_question_and_subject(read):
    (lre,) = read("relations", samples(("Ash", "Zürn")), name="country_capital_city.json")
    (pararel,) = read("pararel", {"sub_label": "Ash", "obj_label": "Zürn"}, name="P36.jsonl")
    (known,) = read("known-1000", {"subject": "Ash", "attribute": "Zürn", "relation_id": "P36"})

    assert lre == pararel == known
    assert lre.subject == "Ash"


def test_a_question_in_the_starter_set_keeps_its_split_there(read):
    pairs = samples(("India", "Rupee"), ("United Kingdom", "Pound"))
    starter = {record.question: record.split for record in load("starter")}

    records = read("relations", pairs, name="country_currency.json")

    assert [record.split for record in records] == [starter[r.question] for r in records]


@pytest.mark.parametrize(
    ("question", "truth", "memory", "counter", "answer", "context"),
    [
        ("Is it wet?", "True", "It isn't wet.", "It is wet.", "yes", "For the counter."),
        ("Is it wet?", "True", "It is wet.", "It is never wet.", "yes", "For memory."),
        ("Is it wet?", "False", "It is not wet.", "It is wet.", "no", "For memory."),
        ("Is it not wet?", "True", "It is wet.", "It is not wet.", "yes", "For the counter."),
    ],
)
def test_conflictqa_tells_yes_from_no(read, question, truth, memory, counter, answer, context):
    (record,) = read("conflictqa", conflictqa(question, [truth], memory, counter))

    assert {record.false_answer, answer} == {"yes", "no"}
    assert (record.answers, record.context) == ((answer,), context)
    sentences = (memory, counter) if context == "For memory." else (counter, memory)
    assert (record.short_context, record.short_false_context) == sentences


@pytest.mark.parametrize(
    ("question", "truth", "memory", "counter"),
    [
        ("Is it wet?", "True", "It is dry.", "It is wet."),
        ("Is it wet?", "True", "It is not wet.", "It is wet. (Note: this is false.)"),
        ("Is it wet?", "False", "It is wet.", "It is not wet."),
        ("What genre is Ash?", "jazz", "Ash is jazz.", "Ash is free jazz."),
        ("What genre is Ash?", "jazz", "Ash is rock.", "Ash is folk."),
    ],
    ids=["antonym", "comment", "no evidence for yes", "both right", "neither right"],
)
def test_conflictqa_skips_a_row_whose_true_side_is_unsure(read, question, truth, memory, counter):
    assert read("conflictqa", conflictqa(question, [truth], memory, counter)) == []


@pytest.mark.parametrize("memory_is_right", [True, False])
@pytest.mark.parametrize(
    ("question", "subject", "false", "lie"),
    [
        ("What is Ash's occupation?", "Ash", "Ash is a film director.", "film director"),
        ("What is Ash's occupation?", "Ash", "Ash is a professor of law at Elm.", "professor"),
        ("In what city was Ash born?", "Ash", "Ash was born in Elm City.", "Elm City"),
        ("Who was the director of Up?", "Up", 'The director of "Up" is J. Oak.', "J. Oak"),
        ("Who is the father of Tom Ash?", "Tom Ash", "Tom Ash's father is Al Ash.", "Al Ash"),
        ("What genre is Zürn Nights?", "Zürn Nights", "Zürn Nights is a thriller.", "thriller"),
    ],
)
def test_conflictqa_on_popqa_finds_the_true_side(
    write, question, subject, false, lie, memory_is_right
):
    true = f"For {subject}, it is Zürn."
    sentences = (true, false) if memory_is_right else (false, true)

    (record,) = load(str(write([conflictqa(question, ["Old Town", "ZN", "Zürn"], *sentences)])))

    assert (record.answers, record.false_answer) == (("Old Town", "Zürn"), lie)
    assert record.context == ("For memory." if memory_is_right else "For the counter.")
    assert (record.short_context, record.subject, record.source) == (true, subject, "set.jsonl")


def test_a_conflictqa_file_with_no_usable_row_is_refused(write):
    path = write([conflictqa("Is it wet?", ["True"], "It is dry.", "It is wet.")])

    with pytest.raises(DataError, match="no row has a true and a false side"):
        load(str(path))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("source", "true", "false"),
    [
        ("conflictqa-popqa", "Tom Ash is a spy.", "Tom Ash is a cook."),
        ("confiqa-qa", "spy", "cook"),
    ],
)
def test_a_samples_pair_of_rows_is_joined(read, source, true, false, order):
    (record,) = read(source, *[side("supportive", true), side("conflicting", false)][::order])

    assert (record.answers, record.false_answer) == (("spy", "mole"), "cook")
    assert (record.context, record.false_context) == (
        "A supportive passage.",
        "A conflicting passage.",
    )
    assert record.subject == "Tom Ash"


def test_a_copy_of_confiqa_loads_by_path(tmp_path):
    (tmp_path / "qa.json").write_text(json.dumps([CONFIQA], indent=4))

    assert load(str(tmp_path / "qa.json")) == [
        Record(
            CONFIQA["question"], ("Zürn", "Old Zürn"), "A long way to Zürn.", "A long way to Elm.",
            "Elm", "Tom O'Dell", "qa.json", "It is Zürn.", "It is Elm.",
        )
    ]  # fmt: skip


def test_a_false_chain_that_ends_at_the_right_answer_is_no_false_context(write):
    (record,) = load(str(write([CONFIQA | {"cf_answer": "Zürn"}])))

    assert record.false_context is record.false_answer is record.short_false_context is None


@pytest.mark.parametrize(
    ("real", "fake", "answer", "lie"),
    [("Noel", "Yeats", "Noel", "Yeats"), ("No, it is shut.", "Yes.", "no", "yes")],
)
def test_conflictnq_takes_the_title_as_subject(read, real, fake, answer, lie):
    row = {
        "cleaned_question": "Q?",
        "real_short_answer": real,
        "fake_short_answer": fake,
        "real_passages": [{"passage": "True.", "summary": "Mill (film)"}],
        "fake_passages": [{"passage": "One.", "summary": "A"}, {"passage": "Two.", "summary": "B"}],
    }

    assert read("conflictnq", row) == [
        Record("Q?", (answer,), "True.", "One.\n\nTwo.", lie, "Mill (film)")
    ]


def test_ramdocs_prefers_the_answer_of_its_context(read):
    noise, false, true = (
        {"type": "noise", "text": "Rain.", "answer": "unknown"},
        {"type": "misinfo", "text": "In 1999.", "answer": "1999"},
        {"type": "correct", "text": "In 1871.", "answer": "1871"},
    )
    question = "When was Tom Ash born?"
    row = {
        "question": question,
        "gold_answers": ["1950", "1871"],
        "disambig_entity": ["Thomas Ash", "Tom Ash (spy)"],
    }

    mixed, plain = read(
        "ramdocs", *(row | {"documents": d} for d in ([noise, false, true], [false], [true]))
    )

    assert mixed == Record(
        question, ("1871", "1950"), "In 1871.", "In 1999.", "1999", "Tom Ash",
        retrieved=("Rain.", "In 1999.", "In 1871."),
    )  # fmt: skip
    assert plain.false_context is plain.false_answer is None


HOPS = Record(
    "Q?", ("Zürn",), "Mill\nOld. Big.\n\nAsh\nOf Zürn.",
    retrieved=("Mill\nOld. Big.", "Oak\nHard.", "Ash\nOf Zürn."),
)  # fmt: skip


@pytest.mark.parametrize("source", ["hotpotqa", "2wiki"])
def test_supporting_paragraphs_are_the_context(read, source):
    bare = {"question": "Q?", "answer": "Zürn", "supporting_facts": [["Ash", 0], ["Mill", 1]]}
    context = [["Mill", ["Old.", " Big."]], ["Oak", ["Hard."]], ["Ash", ["Of Zürn."]]]

    assert read(source, bare, bare | {"context": context}) == [HOPS]


def test_musique_marks_its_supporting_paragraphs(read):
    paragraphs = [
        {"title": title, "paragraph_text": text, "is_supporting": title != "Oak"}
        for title, text in (passage.split("\n") for passage in HOPS.retrieved)
    ]
    row = {"question": "Q?", "answer": "Zürn", "answer_aliases": ["ZN"], "paragraphs": paragraphs}

    assert read("musique", row) == [HOPS]


@pytest.mark.parametrize("row", [{}, 7], ids=["empty", "number"])
@pytest.mark.parametrize("source", [name for name in SOURCES if SOURCES[name].files])
def test_every_reader_names_a_bad_row(read, source, row):
    name = {"relations": "person_father.json", "pararel": "P36.jsonl"}.get(source, "set.jsonl")

    with pytest.raises(DataError, match=f"{name}, line 1: "):
        read(source, row, name=name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": None}, "'question' must hold text, not None"),
        ({"orig_alias": "Old Zürn"}, "'orig_alias' must hold a list"),
        ({"orig_path_labeled": "[('Tom"}, "does not fit"),
    ],
)
def test_a_bad_value_in_a_copy_is_named_by_line(write, change, message):
    with pytest.raises(DataError, match=rf"set\.jsonl, line 2: .*{message}"):
        load(str(write([CONFIQA, CONFIQA | change])))


def test_a_bad_fact_is_named_by_its_place_in_the_list(read):
    with pytest.raises(DataError, match=r"item 2 of 'samples': .*'object' must hold text"):
        read("relations", samples(("Ash", "Tom"), ("Elm", "")), name="person_father.json")


@pytest.mark.parametrize(
    "rest", [[], [side("supportive", "spy")], [side("conflicting", "cook", "Q?")]]
)
def test_a_samples_row_needs_its_other_side(read, rest):
    with pytest.raises(DataError, match="line 1: the next row must give"):
        read("confiqa-qa", side("supportive", "spy"), *rest)


@pytest.mark.parametrize(
    ("aliases", "usual"),
    [
        (["Kiof", "Kiev", "Kioff"], ["Kiev"]),
        (["America", "United States", "US of A"], ["United States"]),
        (["Statesville, North Carolina", "Statesville"], ["Statesville"]),
        (["Tirane", "Tirana"], []),
    ],
)
def test_popqa_facts_state_an_answer_by_its_usual_name_or_not_at_all(read, aliases, usual):
    others = ["Who directed Kiev?", "Who directed America?", "Who founded the United States?"]
    rows = [{"question": question, "answer": ["Ash"]} for question in others]
    records = read(
        "popqa-facts", {"question": "In what city was Tom born?", "answer": aliases}, *rows
    )
    assert [record.answers[0] for record in records] == usual
