"""The LangChain class, through real chains."""

import asyncio
import operator
import runpy
import sys
from functools import reduce

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore

import langchain_robust_rag
import robust_rag.llm
from langchain_robust_rag import RobustLLM
from robust_rag import Passage
from robust_rag.errors import InputError, PromptTooLongError

QUESTION = "What is the capital of France?"
TRUE = "Paris is the capital of France."
FALSE = "Marseille is the capital of France."
IRRELEVANT = "The canteen opens at noon."

STUFF = ChatPromptTemplate.from_template(
    "Use the context to answer the question in one sentence.\n\n"
    "Context: {context}\n\nQuestion: {question}\n\nAnswer:"
)
SYSTEM = ChatPromptTemplate(
    [("system", "Answer from this:\n<context>\n{context}\n</context>"), ("human", "{question}")]
)
HUB = ChatPromptTemplate.from_template(
    "You answer questions.\nQuestion: {question} \nContext: {context} \nAnswer:"
)


@pytest.fixture
def llm(scripted_llm):
    return RobustLLM(core=scripted_llm())


def join(documents):
    return "\n\n".join(document.page_content for document in documents)


def rag_chain(llm, text, prompt=STUFF, render=join):
    store = InMemoryVectorStore.from_texts([text], DeterministicFakeEmbedding(size=8))
    inputs = {"context": store.as_retriever() | render, "question": RunnablePassthrough()}
    return inputs | prompt | llm


def verdict(message):
    return message.response_metadata["robust_rag"]["verdict"]


async def drain(stream):
    return [item async for item in stream]


def test_exports():
    assert langchain_robust_rag.__all__ == [
        "IndexRetriever",
        "RobustLLM",
        "WikipediaRetriever",
        "create_reply_checker",
    ]


def test_missing_framework_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_core", None)
    with pytest.raises(ImportError, match=r"robust-rag\[langchain\]"):
        runpy.run_path(langchain_robust_rag.__file__)


def test_arguments_go_to_the_core_or_to_langchain_and_nothing_loads():
    llm = RobustLLM("no/such-model", max_tokens=7, tags=["rag"])
    assert llm.core.settings == robust_rag.RobustLLM("no/such-model", max_tokens=7).settings
    assert llm.tags == ["rag"]
    assert RobustLLM(core=llm.core, tags=["other"]).core is llm.core


def test_bad_arguments_are_refused():
    core = robust_rag.RobustLLM()
    with pytest.raises(InputError, match="core= and max_tokens"):
        RobustLLM(core=core, max_tokens=7)
    with pytest.raises(InputError, match="core= and model"):
        RobustLLM("some/model", core=core)
    with pytest.raises(TypeError, match="max_new_tokens"):
        RobustLLM(max_new_tokens=7)
    with pytest.raises(InputError, match="method"):
        RobustLLM(method="magic")


@pytest.mark.parametrize("prompt", [STUFF, SYSTEM, HUB], ids=["stuff", "system", "hub"])
@pytest.mark.parametrize("render", [join, lambda documents: documents], ids=["joined", "repr"])
def test_an_unchanged_chain_is_checked(llm, readings, prompt, render):
    reply = rag_chain(llm, FALSE, prompt, render).invoke(QUESTION)
    [reading] = readings
    assert (reading.question, [p.text for p in reading.passages]) == (QUESTION, [FALSE])
    assert verdict(reply) == "conflict"
    assert "Marseille" in reply.text and "Paris" in reply.text


@pytest.mark.parametrize(
    ("text", "expected"), [(TRUE, "accepted"), (FALSE, "conflict"), (IRRELEVANT, "unhelpful")]
)
def test_invoke_stream_and_their_async_twins_agree(llm, text, expected):
    chain = rag_chain(llm, text)
    reply = chain.invoke(QUESTION)
    streams = [list(chain.stream(QUESTION)), asyncio.run(drain(chain.astream(QUESTION)))]

    assert verdict(reply) == expected
    assert reply.text == reply.response_metadata["robust_rag"]["text"]
    for chunks in streams:
        assert [c for c in chunks if c.response_metadata or c.usage_metadata] == chunks[-1:]
    summed = [reduce(operator.add, chunks) for chunks in streams]
    for other in [
        *summed,
        asyncio.run(chain.ainvoke(QUESTION)),
        llm.invoke(STUFF.invoke({"context": text, "question": QUESTION}), stream=True),
    ]:
        assert other.text == reply.text
        assert other.usage_metadata == reply.usage_metadata
        assert verdict(other) == expected


def test_batches_keep_their_order_and_reach_capture(llm):
    chain = STUFF | llm
    inputs = [{"context": text, "question": QUESTION} for text in (TRUE, FALSE, IRRELEVANT)]
    expected = ["accepted", "conflict", "unhelpful"]
    with llm.capture() as answers:
        assert [verdict(reply) for reply in chain.batch(inputs)] == expected
        assert [verdict(reply) for reply in asyncio.run(chain.abatch(inputs))] == expected
    assert sorted(answer.verdict for answer in answers) == sorted(expected * 2)


def test_capture_sees_through_a_parser(llm):
    chain = rag_chain(llm, FALSE) | StrOutputParser()
    with llm.capture() as answers:
        texts = [
            chain.invoke(QUESTION),
            "".join(chain.stream(QUESTION)),
            "".join(asyncio.run(drain(chain.astream(QUESTION)))),
        ]
    chain.invoke(QUESTION)
    assert [answer.text for answer in answers] == texts


def test_context_given_outright(llm, readings):
    document = Document(FALSE, metadata={"source": "france.md"})
    reply = llm.invoke(QUESTION, context=[document, IRRELEVANT, Passage("Tea is hot.", "tea")])
    llm.invoke(QUESTION, context=document)

    assert [reading.passages for reading in readings] == [
        (Passage(FALSE, "france.md"), Passage(IRRELEVANT), Passage("Tea is hot.", "tea")),
        (Passage(FALSE, "france.md"),),
    ]
    assert verdict(reply) == "conflict"


def test_any_other_prompt_passes_through(llm, readings):
    assert verdict(llm.invoke("Write a poem.")) == "unchecked"
    assert readings[0].messages == [{"role": "user", "content": "Write a poem."}]


def test_roles_and_content_blocks_become_text(llm, readings):
    llm.invoke(
        [
            SystemMessage("Be brief."),
            ChatMessage("Hello.", role="human"),
            AIMessage([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Hi."}]),
            AIMessage("", tool_calls=[{"name": "clock", "args": {}, "id": "1"}]),
            ToolMessage("Noon.", tool_call_id="1"),
            HumanMessage(["One.", {"type": "text", "text": "Two."}]),
        ]
    )
    assert [(m["role"], m["content"]) for m in readings[0].messages] == [
        ("system", "Be brief."),
        ("user", "Hello."),
        ("assistant", "Hi."),
        ("user", "Result of clock: Noon."),
        ("user", "One.\nTwo."),
    ]


def test_bad_input_names_its_cause(llm):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(InputError, match="'image' block"):
        llm.invoke([HumanMessage([image])])
    with pytest.raises(InputError, match="Passage 2"):
        llm.invoke(QUESTION, context=[TRUE, 7])
    with pytest.raises(PromptTooLongError):
        list(llm.stream(QUESTION, context="1 " * llm.core.context_window))


def test_stop_and_max_tokens_hold_for_one_call(llm):
    whole = llm.invoke(QUESTION, context=TRUE).text
    stop = whole[3:5]
    assert llm.invoke(QUESTION, context=TRUE, stop=[stop]).text == whole.split(stop)[0]
    short = llm.bind(max_tokens=1).invoke(QUESTION, context=TRUE)
    assert short.text == whole[0]
    assert short.response_metadata["finish_reason"] == "length"


def test_token_counts_are_the_models_own(tiny_llm):
    llm = RobustLLM(core=tiny_llm(method="plain", max_tokens=4))
    messages = [SystemMessage("Be brief."), HumanMessage("Write a poem.")]
    handler = UsageMetadataCallbackHandler()
    usage = llm.invoke(messages, {"callbacks": [handler]}).usage_metadata

    assert usage["input_tokens"] == llm.get_num_tokens_from_messages(messages)
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    assert handler.usage_metadata == {llm.core.model_name: usage}
    assert llm.get_token_ids(TRUE) == llm.core.token_ids(TRUE)


def test_callbacks_get_each_token_once(llm):
    tokens, started = [], []

    class Handler(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, metadata, **kwargs):
            started.append((metadata["ls_provider"], metadata["ls_max_tokens"]))

        def on_llm_new_token(self, token, **kwargs):
            tokens.append(token)

    chain = rag_chain(llm.bind(max_tokens=30), FALSE) | StrOutputParser()
    text = "".join(chain.stream(QUESTION, {"callbacks": [Handler()]}))
    assert "".join(tokens) == text
    assert started == [("robust_rag", 30)]

    events = asyncio.run(drain(chain.astream_events(QUESTION)))
    [end] = [event for event in events if event["event"] == "on_chat_model_end"]
    assert (end["data"]["output"].text, verdict(end["data"]["output"])) == (text, "conflict")


def test_cache_key_covers_settings_and_context(llm, scripted_llm, readings):
    cache = InMemoryCache()
    cached = RobustLLM(core=llm.core, cache=cache)
    plain = RobustLLM(core=scripted_llm(method="plain"), cache=cache)
    calls = [(cached, FALSE), (cached, FALSE), (cached, TRUE), (plain, FALSE)]

    verdicts = [verdict(model.invoke(QUESTION, context=[Document(text)])) for model, text in calls]
    assert verdicts == ["conflict", "conflict", "accepted", "unchecked"]
    assert len(readings) == 3


def test_leaving_a_stream_closes_the_cores(llm, monkeypatch):
    inner = llm.core.stream(QUESTION, context=FALSE)
    monkeypatch.setattr(llm.core, "stream", lambda **_: inner)
    stream = llm.stream(QUESTION)
    next(stream)
    stream.close()
    assert list(inner) == []


@pytest.mark.parametrize(
    "block",
    [
        {"type": "json", "json": {"found": "Lyon is the capital of France."}},
        {
            "type": "search_result",
            "title": "Atlas",
            "source": "atlas.md",
            "content": [{"type": "text", "text": "Lyon is the capital of France."}],
        },
    ],
)
def test_a_providers_own_block_reaches_the_model(scripted_llm, block):
    llm = RobustLLM(core=scripted_llm())
    question = {"type": "text", "text": "What is the capital of France?"}
    assert llm.invoke([HumanMessage([block, question])]).text.startswith("It is Lyon.")
    with pytest.raises(InputError, match="'hologram' block"):
        llm.invoke([HumanMessage([{"type": "hologram"}, question])])
