"""`RobustSynthesizer`, through real query engines."""

from typing import Literal

import pytest
from llama_index.core import Settings, SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.query_engine.citation_query_engine import CITATION_QA_TEMPLATE
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.robust_rag import RobustLLM, RobustSynthesizer
from pydantic import BaseModel

from robust_rag.errors import InputError

pytestmark = pytest.mark.usefixtures("fresh_settings")

QUESTION = "What is the capital of Oz?"
ONE, OTHER = "Emerald is the capital of Oz.", "Ruby is the capital of Oz."
IRRELEVANT = "The canteen opens at noon."


@pytest.fixture
def llm(scripted_llm):
    Settings.llm = RobustLLM(core=scripted_llm(window=1500, max_tokens=100))
    return Settings.llm


def nodes(*texts):
    return [TextNode(text=text, id_=f"id{place}") for place, text in enumerate(texts)]


def engine(found, **options):
    return SummaryIndex(found).as_query_engine(response_synthesizer=RobustSynthesizer(**options))


def stances(response):
    return {p["node_id"]: p["stance"] for p in response.metadata["robust_rag"]["passages"]}


async def test_every_way_of_asking_gives_one_verdict_and_each_nodes_stance(llm):
    found = nodes(IRRELEVANT, ONE, " ", f"A first paragraph.\n\n{OTHER}", ONE + " Truly.")
    found[3].metadata["file_name"] = "ruby.md"
    whole, streaming = engine(found), engine(found, streaming=True)
    with llm.capture() as answers:
        responses = [whole.query(QUESTION), await whole.aquery(QUESTION)]
        responses.append(streaming.query(QUESTION).get_response())
        responses.append(await (await streaming.aquery(QUESTION)).get_response())

    assert len(answers) == 4
    for response in responses:
        assert response.metadata["robust_rag"]["verdict"] == "disputed"
        assert str(response) == answers[0].text and '"Ruby" (ruby.md)' in str(response)
        assert '"Emerald" (passage 2, passage 5)' in str(response)
        assert list(stances(response)) == [source.node_id for source in response.source_nodes]
        assert [*stances(response).values()] == [
            *("irrelevant", "supports", None, "contradicts", "supports")
        ]


def test_nodes_that_overflow_the_window_are_still_compared(llm):
    filler = f"{IRRELEVANT} " * 15
    found = nodes(ONE, *[filler] * 6, f"{filler * 4}{OTHER}")
    response = engine(found).query(QUESTION)
    assert response.metadata["robust_rag"]["verdict"] == "disputed"
    assert '"Ruby" (passage 8)' in str(response)
    assert [*stances(response).values()] == ["supports", *["irrelevant"] * 6, "contradicts"]


def test_a_lone_dissent_is_heard_among_more_agreement_than_fits(llm):
    response = engine(nodes(*(f"{ONE} {'So it is. ' * 20}{n}" for n in range(12)), OTHER)).query(
        QUESTION
    )
    assert response.metadata["robust_rag"]["verdict"] == "disputed"
    assert stances(response)["id12"] == "contradicts" and None in stances(response).values()


@pytest.mark.parametrize("task", ["Summarise the text.", "Translate the text."])
def test_a_task_over_too_many_nodes_reads_them_all(llm, task):
    found = nodes(*(f"Part {n}. {IRRELEVANT * 15}" for n in range(8)))
    response = engine(found).query(task)
    assert all(f"Part {n}." in "".join(llm.core.prompts) for n in range(8))
    assert (response.metadata["robust_rag"]["verdict"] == "unchecked") == ("Translate" in task)
    assert set(stances(response).values()) == {None}


def test_a_citation_names_its_node_though_an_empty_one_was_not_asked(llm):
    report = engine(nodes("", ONE)).query(QUESTION).metadata["robust_rag"]
    [citation] = report["claims"][0]["citations"]
    assert report["passages"][citation["passage"]]["text"][: citation["end"]] == ONE


def test_a_fact_in_a_nodes_metadata_counts_and_its_path_does_not(llm):
    node = TextNode(text="A map.", metadata={"caption": ONE, "file_path": f"/{OTHER}"})
    report = engine([node]).query(QUESTION).metadata["robust_rag"]
    assert report["passages"][0]["text"] == f"caption: {ONE}\nA map."
    assert report["context_answer"] == "Emerald"


@pytest.mark.parametrize("metadata", [{"file_path": "/faq.json"}, {"source": "Summarize the text"}])
def test_a_nodes_metadata_is_no_instruction(llm, metadata):
    response = engine([TextNode(text=IRRELEVANT, metadata=metadata)]).query(QUESTION)
    assert str(response).startswith("I cannot answer this")


@pytest.mark.parametrize("ours", [False, True])
def test_a_citation_points_at_its_node(scripted_llm, ours):
    llm = RobustLLM(core=scripted_llm())
    own = RobustSynthesizer(llm, text_qa_template=CITATION_QA_TEMPLATE) if ours else None
    index = SummaryIndex(nodes(IRRELEVANT, OTHER, ONE))
    response = CitationQueryEngine.from_args(index, llm, own).query(QUESTION)
    for answer, number in (("Ruby", 2), ("Emerald", 3)):
        assert f'"{answer}" (Source {number})' in str(response)
        assert answer in response.source_nodes[number - 1].text


def test_an_output_class_keeps_the_verdict(tiny_llm):
    class Place(BaseModel):
        city: Literal["Emerald", "Ruby"]

    synthesizer = RobustSynthesizer(RobustLLM(core=tiny_llm(max_tokens=40)), output_cls=Place)
    response = synthesizer.synthesize(QUESTION, [NodeWithScore(node=nodes(ONE)[0])])
    assert isinstance(response.response, Place) and list(stances(response)) == ["id0"]


def test_no_nodes_bare_texts_and_another_llm(llm):
    synthesizer = RobustSynthesizer()
    assert synthesizer.synthesize(QUESTION, []).metadata["robust_rag"]["verdict"] == "unanswerable"
    assert synthesizer.get_response(QUESTION, [ONE]) == "It is Emerald."
    with pytest.raises(InputError, match="MockLLM"):
        RobustSynthesizer(MockLLM())
