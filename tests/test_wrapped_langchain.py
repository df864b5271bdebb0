"""`RobustLLM(chat_model)`, around a fake chat model that replies by the rules of scripted.py."""

import asyncio
import itertools
import operator
import threading
from collections import deque
from functools import reduce
from types import SimpleNamespace
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import (
    agenerate_from_stream,
    generate_from_stream,
)
from langchain_core.messages import AIMessageChunk, HumanMessage, SystemMessage, trim_messages
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tools import tool
from pydantic import BaseModel, Field
from test_wrapped_core import FALSE, QUESTION, TRUE, by_rule

from langchain_robust_rag import RobustLLM
from robust_rag.errors import InputError, ModelError, PromptTooLongError, ReplyTimeoutError

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


class Bare(BaseChatModel):
    """It has no settings, no tools and no async methods."""

    write: Any = by_rule
    """Gives the chunks of a reply, or their texts."""
    calls: Any = Field(default_factory=deque)
    _llm_type = property(lambda _: "fake")

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text = "\n".join(message.text for message in messages)
        call = SimpleNamespace(model=self, messages=messages, text=text, options=options)
        call.thread = threading.current_thread()
        self.calls.append(call)
        for piece in self.write(call):
            chunk = piece if isinstance(piece, AIMessageChunk) else AIMessageChunk(piece)
            yield ChatGenerationChunk(message=chunk)
        ending = {"model_name": "fake-1", "request": "r1"}
        yield ChatGenerationChunk(
            message=AIMessageChunk("", usage_metadata=USAGE, response_metadata=ending)
        )

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages, **options))


class Full(Bare):
    temperature: float | None = 0.7
    max_tokens: int | None = 300
    seed: int | None = None
    thinking: dict | None = None
    api_key: str = ""

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for chunk in self._stream(messages, **options):
            yield chunk

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return await agenerate_from_stream(self._astream(messages, **options))

    def bind_tools(self, tools, *, tool_choice=None, **options):
        return self.bind(tools=tools, tool_choice=tool_choice, **options)


class Tokens(BaseCallbackHandler):
    def __init__(self):
        self.runs, self.text = 0, ""

    def on_chat_model_start(self, *_, **__):
        self.runs += 1

    def on_llm_new_token(self, token, **_):
        self.text += token


class City(BaseModel):
    name: str


@tool
def search(query: str) -> str:
    """Search the documents."""
    return FALSE


def calling(*calls, content=""):
    made = [{"name": name, "args": args, "id": f"id{n}"} for n, (name, args) in enumerate(calls)]
    return AIMessageChunk(content, tool_calls=made)


THINKING = [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}]


def searching(call):
    if call.options.get("tools") and call.messages[-1].type == "human":
        return [calling(("search", {"query": "a"}), ("search", {"query": "b"}), content=THINKING)]
    return by_rule(call)


def verdict(message):
    return message.response_metadata["robust_rag"]["verdict"]


def split(model):
    """The calls that wrote a reply from the context, and the check's."""
    replies = [call for call in model.calls if "Context:" in call.text]
    return replies, [call for call in model.calls if "Context:" not in call.text]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.bind(user="me").with_config(tags=["a"]),
        lambda model: model.with_retry(),
        lambda model: Full(write=lambda _: 1 / 0).with_fallbacks([model]),
        lambda model: model.configurable_fields(write=ConfigurableField("write")),
    ],
    ids=["plain", "bound", "retry", "fallback", "configurable"],
)
@pytest.mark.parametrize("kind", [Bare, Full])
async def test_every_way_of_calling_finds_the_conflict(kind, wrap):
    llm = RobustLLM(wrap(kind()))
    replies = [
        llm.invoke(QUESTION, context=FALSE),
        await llm.ainvoke(QUESTION, context=FALSE),
        reduce(operator.add, llm.stream(QUESTION, context=FALSE)),
        reduce(operator.add, [chunk async for chunk in llm.astream(QUESTION, context=FALSE)]),
    ]
    for reply in replies:
        assert verdict(reply) == "conflict"
        assert reply.text.startswith("It is Marseille.") and "Paris" in reply.text
        assert reply.response_metadata["request"] == "r1"


def test_the_reply_has_the_users_settings_and_the_check_its_own():
    model = Full(thinking={"budget": 9})
    RobustLLM(model.bind(temperature=0.3, format="x")).invoke(QUESTION, context=FALSE, user="me")
    [reply], checks = split(model)

    assert reply.options == {"temperature": 0.3, "format": "x", "user": "me"}
    assert (reply.model.max_tokens, reply.model.thinking) == (300, {"budget": 9})
    assert {call.options["temperature"] for call in checks} == {0, 1}
    assert len({call.model.seed for call in checks if call.options["temperature"]}) > 1
    for call in checks:
        assert call.options.keys() == {"temperature", "user"}
        assert call.model.max_tokens < 100 and call.model.thinking is None
    assert (model.temperature, model.max_tokens, model.seed) == (0.7, 300, None)


def test_our_settings_win_where_they_are_given():
    model = Full()
    reply = RobustLLM(model, max_tokens=40).invoke("Hi.", temperature=0.1, stop=[" there"])
    assert (model.calls[0].model.max_tokens, model.calls[0].model.temperature) == (40, 0.1)
    assert reply.text == "Hello"


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="temperature of Bare"):
        RobustLLM(Bare()).invoke("Hi.", temperature=0.5)
    with pytest.raises(InputError, match="api_key with a wrapped model"):
        RobustLLM(Full(), api_key="k")
    with pytest.raises(InputError, match="RunnableSequence"):
        RobustLLM(Full() | RunnableLambda(str))


def test_a_retry_is_made():
    failures = [ConnectionError()]

    def flaky(call):
        if failures:
            raise failures.pop()
        return by_rule(call)

    llm = RobustLLM(Full(write=flaky).with_retry(wait_exponential_jitter=False))
    assert llm.invoke("Hi.").text == "Hello there."


@pytest.mark.parametrize("kind", [Bare, Full], ids=["has none", "ignores it"])
def test_a_model_with_no_limit_is_stopped_in_the_checks_calls(kind):
    def rambling(call):
        return by_rule(call) if "Context:" in call.text else itertools.repeat("and on ")

    model = kind(write=rambling)
    assert RobustLLM(model).invoke(QUESTION, context=FALSE).text.startswith("It is Marseille.")
    for call in model.calls:
        call.thread.join(30)
        assert not call.thread.is_alive()


def test_a_reasoning_model_gets_room_and_no_temperature():
    def reasoning(call):
        if call.model.temperature != 0.7:
            raise RuntimeError("Unsupported value: 'temperature'")
        pieces = ["<think>", *["Hm. "] * 100, "</think>\n", *by_rule(call)]
        return pieces[: call.model.max_tokens]

    reply = RobustLLM(Full(write=reasoning)).invoke(QUESTION, context=FALSE)
    assert verdict(reply) == "conflict" and reply.text.startswith("It is Marseille.")
    assert reply.additional_kwargs["reasoning_content"].startswith("Hm. Hm.")


async def test_an_async_caller_is_served_on_its_own_loop_and_a_sync_one_is_not():
    model = Full()
    await RobustLLM(model).ainvoke("Hi.")
    RobustLLM(model).invoke("Hi.")
    assert [call.thread is threading.current_thread() for call in model.calls] == [True, False]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_many_callers_reach_a_blocking_model_at_once(asynchronous):
    together = threading.Barrier(50, timeout=60)
    llm = RobustLLM(Bare(write=lambda _: [str(together.wait())]), method="plain")
    inputs, config = ["Hi."] * 50, {"max_concurrency": 50}
    replies = asyncio.run(llm.abatch(inputs)) if asynchronous else llm.batch(inputs, config)
    assert len({reply.text for reply in replies}) == 50


@pytest.mark.parametrize("leaving", ["close", "timeout", "async timeout", "cancel"])
async def test_leaving_stops_the_wrapped_call(leaving):
    begun, stopped = threading.Event(), threading.Event()

    def endless(_):
        try:
            begun.set()
            while not stopped.wait(0.001):
                yield "more "
        finally:
            stopped.set()

    llm = RobustLLM(Full(write=endless), method="plain").load()
    if leaving == "close":
        stream = llm.stream("Hi.")
        next(stream)
        stream.close()
    elif leaving == "cancel":
        task = asyncio.create_task(llm.ainvoke("Hi."))
        await asyncio.to_thread(begun.wait)
        task.cancel()
    else:
        with pytest.raises(ReplyTimeoutError):
            if leaving == "timeout":
                llm.invoke("Hi.", timeout=1)
            await llm.ainvoke("Hi.", timeout=1)
    assert await asyncio.to_thread(stopped.wait, 30)


async def test_the_callers_handlers_see_one_run_and_the_models_own_see_all():
    own, callers = Tokens(), Tokens()
    model = Full(callbacks=[own])
    llm = RobustLLM(model.with_config(tags=["a"]))
    chain = RunnableLambda(lambda question: llm.invoke(question, context=FALSE))
    with get_usage_metadata_callback() as counter:
        events = [e async for e in chain.astream_events(QUESTION, {"callbacks": [callers]})]

    streamed = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(streamed) == callers.text == events[-1]["data"]["output"].text
    assert (callers.runs, own.runs) == (1, len(model.calls))
    assert counter.usage_metadata["fake-1"]["total_tokens"] == 110 * len(model.calls) > 110


@pytest.mark.parametrize("streams", [False, True])
async def test_an_agent_is_checked_and_gets_its_thinking_back(streams):
    model = Full(write=searching)
    agent = create_agent(RobustLLM(model, retriever_tools=["search"]), [search])
    modes = ["values", "messages"] if streams else ["values"]
    events = [event async for event in agent.astream({"messages": [QUESTION]}, stream_mode=modes)]
    _, step, *results, last = events[-1][1]["messages"]

    assert [call["id"] for call in step.tool_calls] == ["id0", "id1"] and len(results) == 2
    assert verdict(last) == "conflict"
    [handed_back] = [call.messages[1] for call in model.calls if call.messages[-1].type == "tool"]
    assert THINKING[0] in handed_back.content and handed_back.tool_calls == step.tool_calls
    chunks = [data[0] for mode, data in events if mode == "messages" and data[0].type != "tool"]
    assert "".join(chunk.text for chunk in chunks) == (last.text if streams else "")


def test_tool_options_and_tools_that_were_bound_before():
    model = Full(write=searching)
    forced = RobustLLM(model).bind_tools([search], tool_choice="search", parallel_tool_calls=False)
    assert len(forced.invoke(QUESTION).tool_calls) == 1
    assert model.calls[0].options["tool_choice"] == "any"
    assert len(RobustLLM(model.bind_tools([search])).invoke(QUESTION).tool_calls) == 2


def test_a_model_without_tools_calls_one_by_prompt():
    model = Bare(write=lambda _: ['Sure: {"name": "search", "arguments": {"query": "a"}}'])
    reply = RobustLLM(model).bind_tools([search], tool_choice="any").invoke(QUESTION)
    assert reply.tool_calls[0]["args"] == {"query": "a"}


@pytest.mark.parametrize(
    "model",
    [
        Full(write=lambda call: [calling(("City", {"name": "Lyon"}))] * ("tools" in call.options)),
        Bare(write=lambda _: ["```json\n", '{"name": "Lyon"}', "\n```"]),
    ],
    ids=["native", "by prompt"],
)
def test_structured_output(model):
    structured = RobustLLM(model).with_structured_output(City)
    assert structured.invoke("Name a city.") == list(structured.stream("Name a city."))[-1]
    assert structured.invoke("Name a city.") == City(name="Lyon")


def test_a_reply_that_is_not_json_is_an_error():
    with pytest.raises(ModelError, match="not the JSON"):
        RobustLLM(Bare()).with_structured_output(City).invoke("Name a city.")


def test_a_later_system_turn_reaches_the_model_as_user_text():
    model = Full()
    RobustLLM(model).invoke([HumanMessage("Hi."), SystemMessage(TRUE), HumanMessage("Go on.")])
    assert [message.type for message in model.calls[0].messages] == ["human"]
    assert TRUE in model.calls[0].text


def test_ollama_is_asked_for_room_with_its_own_settings(monkeypatch):
    class ChatOllama(Full):
        _client = SimpleNamespace(
            _client=SimpleNamespace(base_url="http://host.invalid/", headers={"x-key": "k"})
        )

        def _chat_params(self, messages, **_):
            return {"model": "m", "options": {"num_ctx": 512}, "think": None}

    async def refuse(host, model, messages, *, options, headers, fields):
        raise PromptTooLongError(f"{host} {model} {options} {headers} {messages}")

    monkeypatch.setattr("robust_rag.generators.ollama.require_room", refuse)
    expected = r"http://host.invalid m {'num_ctx': 512} {'x-key': 'k'} .*Marseille"
    with pytest.raises(PromptTooLongError, match=expected):
        RobustLLM(ChatOllama()).invoke(QUESTION, context=FALSE)
    spare = RobustLLM(ChatOllama().with_fallbacks([Full()]))
    assert verdict(spare.invoke(QUESTION, context=FALSE)) == "conflict"


def test_an_openai_client_that_reaches_ollama_is_not_judged_on_a_cut_prompt(monkeypatch):
    class Compatible(Full):
        model_name: str = "fake-1"
        root_client: Any = SimpleNamespace(
            base_url="http://host.invalid/v1/", auth_headers={"x-key": "k"}, _custom_headers={}
        )

    def signed(call):
        ending = AIMessageChunk("", response_metadata={"system_fingerprint": "fp_ollama"})
        return [*by_rule(call), ending]

    async def refuse(host, model, messages, *, headers, **_):
        raise PromptTooLongError(f"{host} {model} {headers}")

    monkeypatch.setattr("robust_rag.generators.ollama.require_room", refuse)
    assert verdict(RobustLLM(Compatible()).invoke(QUESTION, context=FALSE)) == "conflict"
    with pytest.raises(PromptTooLongError, match=r"http://host.invalid fake-1 {'x-key': 'k'}"):
        RobustLLM(Compatible(write=signed)).invoke(QUESTION, context=FALSE)


def test_the_cache_key_tells_settings_apart_and_nothing_shows_a_key():
    models = [Full(), Full(api_key="sk-secret"), Full(seed=1), Full().bind(top_p=0.5), Bare()]
    llms = [RobustLLM(model, cache=InMemoryCache()) for model in models]
    keys = [llm._get_llm_string() for llm in llms]
    assert keys[0] == keys[1] and len(set(keys)) == 4

    llms[1].invoke("Hi.")
    llms[1].invoke("Hi.")
    assert len(models[1].calls) == 1
    assert "sk-secret" not in f"{llms[1]!r} {llms[1].core.settings} {llms[1]._serialized}"


def test_tokens_are_estimated_and_the_window_is_the_models():
    llm = RobustLLM(Full(profile={"max_input_tokens": 999, "image_inputs": True}))
    messages = [HumanMessage("A long story. " * 50), HumanMessage("Hi.")]
    assert trim_messages(messages, max_tokens=50, token_counter=llm) == messages[1:]
    assert llm.get_num_tokens("one two three") >= 3
    assert llm.core.context_window == 999 and not llm.profile["image_inputs"]


def test_connection_arguments_reach_a_servers_core():
    llm = RobustLLM("m", base_url="http://host.invalid/v1", api_key="sk-secret", max_retries=5)
    assert (llm.core.settings.api_key, llm.core.settings.max_retries) == ("sk-secret", 5)
    assert "sk-secret" not in f"{llm!r} {llm._serialized} {llm._get_llm_string()}"
    assert RobustLLM(api_key="k", max_retries=5).core.settings.api_key is None
