"""The LlamaIndex class, through real query and chat engines with their default prompts."""

import asyncio
import pickle
import runpy
import sys
from typing import Literal

import llama_index.llms.robust_rag as package
import pytest
from llama_index.core import (
    Document,
    DocumentSummaryIndex,
    PromptTemplate,
    Settings,
    SummaryIndex,
    VectorStoreIndex,
)
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.evaluation import FaithfulnessEvaluator, RelevancyEvaluator
from llama_index.core.extractors import KeywordExtractor, SummaryExtractor
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.core.postprocessor import LLMRerank
from llama_index.core.prompts import RichPromptTemplate
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.types import BaseOutputParser
from llama_index.llms.robust_rag import RobustLLM
from pydantic import BaseModel
from scripted import ScriptedGenerator

import robust_rag.llm
from robust_rag import Passage
from robust_rag.errors import InputError, PromptTooLongError

QUESTION = "What is the capital of France?"
TRUE = "Paris is the capital of France."
FALSE = "Marseille is the capital of France."
IRRELEVANT = "The canteen opens at noon."
CHAT_MODES = ["context", "condense_plus_context", "condense_question"]


pytestmark = pytest.mark.usefixtures("fresh_settings")


@pytest.fixture
def llm(scripted_llm):
    return RobustLLM(core=scripted_llm())


def index(*texts):
    """An index that retrieves every text, in order."""
    return SummaryIndex([TextNode(text=text) for text in texts])


def parts(reading):
    return reading.question, [passage.text for passage in reading.passages]


def verdicts(answers):
    return [answer.verdict for answer in answers]


async def drain(opening):
    return [item async for item in await opening]


def test_exports():
    assert package.__all__ == [
        "IndexRetriever",
        "RobustEvaluator",
        "RobustLLM",
        "RobustSynthesizer",
        "WikipediaRetriever",
    ]


def test_missing_framework_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_index.core", None)
    with pytest.raises(ImportError, match=r"robust-rag\[llamaindex\]"):
        runpy.run_path(package.__file__)


def test_arguments_go_to_the_core_or_to_llamaindex_and_nothing_loads():
    llm = RobustLLM("no/such-model", max_tokens=7, system_prompt="Be brief.")
    assert llm.core.settings == robust_rag.RobustLLM("no/such-model", max_tokens=7).settings
    assert llm.system_prompt == "Be brief."
    assert llm.to_payload()["model_name"] == "no/such-model"
    assert RobustLLM(core=llm.core).core is llm.core


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="core= and max_tokens"):
        RobustLLM(core=robust_rag.RobustLLM(), max_tokens=7)
    with pytest.raises(TypeError, match="max_new_tokens"):
        RobustLLM(max_new_tokens=7)


def test_serialized_form_tells_settings_apart():
    robust, again, plain = (
        KeywordExtractor(llm=RobustLLM(method=method)).to_json()
        for method in ("robust", "robust", "plain")
    )
    assert robust == again != plain


def test_pickling_never_strips_the_core():
    llm = RobustLLM()
    assert pickle.loads(pickle.dumps(llm)).core.settings == llm.core.settings


@pytest.mark.parametrize(
    ("text", "expected"), [(TRUE, "accepted"), (FALSE, "conflict"), (IRRELEVANT, "unhelpful")]
)
def test_chat_and_complete_agree_with_their_streams_and_async_twins(llm, text, expected):
    answer = llm.core.answer(QUESTION, text)
    messages = [ChatMessage(QUESTION)]
    streams = [
        list(llm.stream_chat(messages, context=text)),
        list(llm.stream_complete(QUESTION, context=text)),
        asyncio.run(drain(llm.astream_chat(messages, context=text))),
        asyncio.run(drain(llm.astream_complete(QUESTION, context=text))),
    ]
    responses = [
        llm.chat(messages, context=text),
        llm.complete(QUESTION, context=text),
        asyncio.run(llm.achat(messages, context=text)),
        asyncio.run(llm.acomplete(QUESTION, context=text)),
    ]

    for stream in streams:
        assert "".join(response.delta for response in stream) == answer.text
        assert not any(response.additional_kwargs for response in stream[:-1])
    for response in responses + [stream[-1] for stream in streams]:
        assert str(response).removeprefix("assistant: ") == answer.text
        assert response.additional_kwargs["robust_rag"]["verdict"] == expected


def test_nodes_given_outright(llm, readings):
    node = TextNode(text=FALSE, metadata={"file_name": "france.md"})
    llm.complete(QUESTION, context=[NodeWithScore(node=node), Document(text=IRRELEVANT), TRUE])
    llm.complete(QUESTION, context=node)
    assert [reading.passages for reading in readings] == [
        (Passage(FALSE, "france.md"), Passage(IRRELEVANT), Passage(TRUE)),
        (Passage(FALSE, "france.md"),),
    ]


@pytest.mark.parametrize(
    "mode",
    ["compact", "refine", "tree_summarize", "simple_summarize", "accumulate", "compact_accumulate"],
)
def test_every_response_mode_is_checked(llm, readings, mode):
    engine = index(FALSE).as_query_engine(llm=llm, response_mode=mode)
    with llm.capture() as answers:
        responses = [engine.query(QUESTION), asyncio.run(engine.aquery(QUESTION))]

    assert [parts(reading) for reading in readings] == [(QUESTION, [FALSE])] * 2
    assert verdicts(answers) == ["conflict"] * 2
    assert all(str(response).endswith(answers[0].text) for response in responses)


@pytest.mark.parametrize("mode", ["compact", "tree_summarize", "simple_summarize"])
def test_streaming_query_engines_reach_capture(llm, mode):
    engine = index(FALSE).as_query_engine(llm=llm, response_mode=mode, streaming=True)

    async def aquery():
        response = await engine.aquery(QUESTION)
        return "".join([token async for token in response.async_response_gen()])

    with llm.capture() as answers:
        texts = ["".join(engine.query(QUESTION).response_gen), asyncio.run(aquery())]
    assert [(answer.verdict, answer.text) for answer in answers] == [("conflict", t) for t in texts]


def test_settings_llm_over_a_vector_index_with_metadata(llm, readings):
    Settings.llm = llm
    documents = [
        Document(text=t, metadata={"file_name": f"{t[:3]}.md"}) for t in (FALSE, IRRELEVANT)
    ]
    response = VectorStoreIndex.from_documents(documents).as_query_engine().query(QUESTION)

    [reading] = readings
    assert {passage.source for passage in reading.passages} == {"Mar.md", "The.md"}
    assert "Marseille" in str(response) and "Paris" in str(response)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("texts", [(FALSE, IRRELEVANT), (IRRELEVANT, FALSE)])
def test_a_conflict_survives_refining_in_either_order(llm, readings, texts, streaming):
    engine = index(*texts).as_query_engine(llm=llm, response_mode="refine", streaming=streaming)
    with llm.capture() as answers:
        text = str(engine.query(QUESTION))

    assert [parts(reading) for reading in readings] == [(QUESTION, [t]) for t in texts]
    assert [reading.existing_answer for reading in readings] == [None, answers[0].text]
    assert text == llm.core.answer(QUESTION, FALSE).text


def test_citation_engine_is_checked_and_its_example_is_no_passage(llm, readings):
    with llm.capture() as answers:
        CitationQueryEngine.from_args(index(FALSE, IRRELEVANT), llm=llm).query(QUESTION)
    question, passages = parts(readings[0])
    assert question == QUESTION
    assert [text.splitlines()[-1] for text in passages] == [FALSE, IRRELEVANT]
    assert verdicts(answers) == ["conflict"]


@pytest.mark.parametrize(
    "options",
    [
        {"text_qa_template": PromptTemplate("{context_str}\n\nSo, {query_str}")},
        {"text_qa_template": RichPromptTemplate("{{ context_str }}\n\nSo, {{ query_str }}")},
        {
            "text_qa_template": PromptTemplate(
                "{notes}\n\nSo, {ask}",
                template_var_mappings={"context_str": "notes", "query_str": "ask"},
            )
        },
        {"multimodal": True},
    ],
    ids=["unlabelled", "jinja", "renamed", "multimodal"],
)
def test_other_templates_are_checked(llm, readings, options):
    with llm.capture() as answers:
        index(FALSE).as_query_engine(llm=llm, **options).query(QUESTION)
    assert parts(readings[0]) == (QUESTION, [FALSE])
    assert verdicts(answers) == ["conflict"]


def test_context_that_the_template_rewrites_is_read_as_sent(llm, readings):
    template = PromptTemplate(
        "Context: {context_str}\nQuestion: {query_str}",
        function_mappings={"context_str": lambda **_: TRUE},
    )
    llm.predict(template, context_str=FALSE, query_str=QUESTION)
    assert parts(readings[0]) == (QUESTION, [TRUE])


@pytest.mark.parametrize("mode", CHAT_MODES)
def test_chat_engines_are_checked_however_they_are_called(llm, readings, mode):
    def engine():
        return index(FALSE).as_chat_engine(chat_mode=mode, llm=llm)

    async def astream():
        response = await engine().astream_chat(QUESTION)
        return "".join([token async for token in response.async_response_gen()])

    with llm.capture() as answers:
        texts = [
            str(engine().chat(QUESTION)),
            "".join(engine().stream_chat(QUESTION).response_gen),
            str(asyncio.run(engine().achat(QUESTION))),
            asyncio.run(astream()),
        ]
    assert [parts(reading) for reading in readings] == [(QUESTION, [FALSE])] * 4
    assert [(answer.verdict, answer.text) for answer in answers] == [("conflict", t) for t in texts]


@pytest.mark.parametrize("mode", CHAT_MODES)
def test_a_later_turn_keeps_history_and_condensing_is_unchecked(llm, readings, mode):
    history = [ChatMessage("Hello."), ChatMessage("Good morning.", role="assistant")]
    with llm.capture() as answers:
        index(FALSE).as_chat_engine(chat_mode=mode, llm=llm).chat(QUESTION, history)

    if mode != "context":
        assert answers[0].verdict == "unchecked"
    if mode == "condense_question":
        assert answers[0].text in readings[-1].messages[-1]["content"]
    else:
        assert {"role": "assistant", "content": "Good morning."} in readings[-1].messages
        assert answers[-1].verdict == "conflict"


def rerank(llm):
    nodes = [NodeWithScore(node=TextNode(text=FALSE))]
    LLMRerank(llm=llm).postprocess_nodes(nodes, query_str=QUESTION)


@pytest.mark.parametrize(
    "task",
    [
        lambda llm: DocumentSummaryIndex.from_documents([Document(text=FALSE)], llm=llm),
        lambda llm: SummaryExtractor(llm=llm, show_progress=False)([TextNode(text=FALSE)]),
        lambda llm: KeywordExtractor(llm=llm, show_progress=False)([TextNode(text=FALSE)]),
        lambda llm: FaithfulnessEvaluator(llm).evaluate(response=QUESTION, contexts=[FALSE]),
        lambda llm: RelevancyEvaluator(llm).evaluate(QUESTION, "Paris.", [FALSE]),
        rerank,
    ],
    ids=["document summary", "summary", "keywords", "faithfulness", "relevancy", "rerank"],
)
def test_other_tasks_pass_through(llm, task):
    with llm.capture() as answers:
        task(llm)
    assert verdicts(answers) == ["unchecked"]
    assert answers[0].reason.startswith("the prompt is")


class Echo(BaseOutputParser):
    def parse(self, output):
        return output


def test_a_parsed_reply_has_no_notice(llm):
    parsed = RobustLLM(core=llm.core, output_parser=Echo())
    with parsed.capture() as answers:
        response = index(FALSE).as_query_engine(llm=parsed).query(QUESTION)
    assert verdicts(answers) == ["conflict"]
    assert "Marseille" in str(response) and "Paris" not in str(response)


class Rating(BaseModel):
    stars: Literal[1, 2, 3]
    again: bool


async def test_structured_prediction_is_held_to_its_class_however_it_is_called(tiny_llm):
    llm, prompt = RobustLLM(core=tiny_llm(max_tokens=60)), PromptTemplate("Rate {it}.")
    whole = llm.structured_predict(Rating, prompt, it="Lyon")
    *partial, last = llm.stream_structured_predict(Rating, prompt, it="Lyon")
    streamed = await drain(llm.astream_structured_predict(Rating, prompt, it="Lyon"))

    assert isinstance(whole, Rating) and whole == last == streamed[-1]
    assert whole == await llm.astructured_predict(Rating, prompt, it="Lyon")
    assert whole == llm.as_structured_llm(Rating).chat([ChatMessage("Rate Lyon.")]).raw
    assert (whole.stars, None) in [(so_far.stars, so_far.again) for so_far in partial]


def test_an_engine_with_an_output_class_is_checked(tiny_llm):
    llm = RobustLLM(core=tiny_llm(max_tokens=60))
    with llm.capture() as answers:
        response = index(TRUE).as_query_engine(llm=llm, output_cls=Rating).query(QUESTION)
    assert isinstance(response.response, Rating)
    assert verdicts(answers) == ["unsupported"]  # no passage gives the number of stars


@pytest.mark.parametrize("streaming", [False, True])
def test_engines_do_not_swallow_errors(llm, streaming):
    with pytest.raises(InputError, match="empty"):
        str(index(TRUE).as_query_engine(llm=llm, streaming=streaming).query(" "))

    wordy = RobustLLM(core=llm.core, system_prompt="1 " * llm.core.context_window)
    Settings.context_window = 100 * llm.core.context_window
    with pytest.raises(PromptTooLongError):
        str(index(TRUE).as_query_engine(llm=wordy, streaming=streaming).query(QUESTION))


def test_media_is_refused(llm):
    with pytest.raises(InputError, match="'image' block"):
        llm.chat([ChatMessage(blocks=[ImageBlock(image=b"AAAA")])])


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize", "simple_summarize"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_no_prompt_overflows_the_window_however_llamaindex_counts(scripted_llm, mode, asynchronous):
    llm = RobustLLM(core=scripted_llm(window=2500, max_tokens=100))
    filler = f"{IRRELEVANT} " * 60  # five times as many tokens for this model as for tiktoken
    engine = index(f"{filler}{FALSE} {filler}").as_query_engine(llm=llm, response_mode=mode)
    with llm.capture() as answers:
        response = asyncio.run(engine.aquery(QUESTION)) if asynchronous else engine.query(QUESTION)
    assert len(answers) > 2 and max(answer.usage.input_tokens for answer in answers) <= 2400
    assert answers[-1].verdict == "conflict"
    assert "Marseille" in str(response) and "Paris" in str(response)


def test_no_reply_stands_in_for_a_document_where_it_is_not_one(scripted_llm):
    llm = RobustLLM(core=scripted_llm(window=2500, max_tokens=100, notices=None))
    filler, qa = f"{IRRELEVANT} " * 120, PromptTemplate("Context:\n{context_str}\nQ: {query_str}")
    with llm.capture() as answers:
        llm.predict(qa, context_str=filler, query_str=QUESTION)
    assert len(answers) > 2 and set(verdicts(answers)) == {"unhelpful"}
    with pytest.raises(PromptTooLongError):
        asyncio.run(FaithfulnessEvaluator(llm).aevaluate(response=TRUE, contexts=[filler]))


def test_a_conflict_survives_refining_into_an_output_class(scripted_llm, monkeypatch):
    class Place(BaseModel):
        city: Literal["Marseille"]

    by_rule = ScriptedGenerator.write
    monkeypatch.setattr(
        ScriptedGenerator,
        "write",
        lambda self, prompt: '{"city": "Marseille"}' if prompt.schema else by_rule(self, prompt),
    )
    llm = RobustLLM(core=scripted_llm())
    engine = index(FALSE, IRRELEVANT).as_query_engine(llm, response_mode="refine", output_cls=Place)
    with llm.capture() as answers:
        assert engine.query(QUESTION).response == Place(city="Marseille")
    assert verdicts(answers) == ["conflict", "conflict"]


def test_callbacks_count_the_models_own_tokens_once(tiny_llm):
    counter = TokenCountingHandler()
    core = tiny_llm(method="plain", max_tokens=4)
    llm = RobustLLM(core=core, callback_manager=CallbackManager([counter]))
    with llm.capture() as answers:
        llm.complete("Write a poem.")
        list(llm.stream_chat([ChatMessage("Write a song.")]))
    assert counter.prompt_llm_token_count == sum(answer.usage.input_tokens for answer in answers)


def test_leaving_a_stream_closes_the_cores(llm, monkeypatch):
    inner = llm.core.stream(QUESTION, context=FALSE)
    monkeypatch.setattr(llm.core, "stream", lambda **_: inner)
    stream = llm.stream_complete(QUESTION)
    next(stream)
    stream.close()
    assert list(inner) == []
