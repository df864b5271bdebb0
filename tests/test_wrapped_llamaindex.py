"""`RobustLLM(llm)` around fake LLMs, and LlamaIndex's agents and programs on our class."""

import asyncio
import threading
from collections import deque
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from llama_index.core import PromptTemplate, SummaryIndex, get_response_synthesizer
from llama_index.core.agent.workflow import AgentStream, FunctionAgent, ReActAgent, ToolCallResult
from llama_index.core.base.llms.types import ThinkingBlock, ToolCallBlock
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    CustomLLM,
    LLMMetadata,
    TextBlock,
)
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.schema import TextNode
from llama_index.core.selectors.utils import get_selector_from_llm
from llama_index.core.tools import FunctionTool, ToolSelection
from llama_index.llms.robust_rag import RobustLLM, RobustSynthesizer
from pydantic import BaseModel, Field
from test_wrapped_core import FALSE, QUESTION, by_rule

from robust_rag.errors import PromptTooLongError

pytestmark = pytest.mark.usefixtures("fresh_settings")

SEARCH = FunctionTool.from_defaults(lambda query: FALSE, name="search", description="Search.")
SIGNED = ThinkingBlock(content="Hm.", additional_information={"signature": "signed"})


class Completing(CustomLLM):
    """It has no chat, no stream, no settings and no tools."""

    write: Any = by_rule
    calls: Any = Field(default_factory=deque)

    @property
    def metadata(self):
        return LLMMetadata(context_window=4000)

    def complete(self, prompt, formatted=False, **options):
        return CompletionResponse(text="".join(self._pieces(prompt, [], options)))

    def stream_complete(self, prompt, formatted=False, **options):
        raise NotImplementedError

    def _pieces(self, text, messages, options):
        call = SimpleNamespace(model=self, text=text, messages=messages, options=options)
        call.thread = threading.current_thread()
        self.calls.append(call)
        return self.write(call)


class Chatting(Completing, FunctionCallingLLM):
    temperature: float = 0.7
    max_tokens: int = 300
    api_key: str = ""

    @property
    def metadata(self):
        return LLMMetadata(context_window=4000, is_chat_model=True, is_function_calling_model=True)

    def _responses(self, messages, options):
        text, blocks = "", []
        for piece in self._pieces("\n".join(m.content or "" for m in messages), messages, options):
            delta = piece if isinstance(piece, str) else ""
            text += delta
            blocks += [] if delta else [piece]
            message = ChatMessage(role="assistant", blocks=[*blocks, TextBlock(text=text)])
            usage = {"prompt_tokens": 100, "completion_tokens": 10}
            yield ChatResponse(message=message, delta=delta, raw={"usage": usage})

    @llm_chat_callback()
    def chat(self, messages, **options):
        return list(self._responses(messages, options))[-1]

    @llm_chat_callback()
    def stream_chat(self, messages, **options):
        return self._responses(messages, options)

    async def achat(self, messages, **options):
        return self.chat(messages, **options)

    def _prepare_chat_with_tools(self, tools, chat_history, tool_required=False, **_):
        offered = [tool.metadata.to_openai_tool() for tool in tools]
        return {"messages": chat_history, "tools": offered, "required": tool_required}

    def get_tool_calls_from_response(self, response, **_):
        return [
            ToolSelection(tool_id=b.tool_call_id, tool_name=b.tool_name, tool_kwargs=b.tool_kwargs)
            for b in response.message.blocks
            if isinstance(b, ToolCallBlock)
        ]


def searching(call):
    """Natively, or by the prompts for a model without tools."""
    if call.options.get("tools") and call.messages[-1].role == "user":
        made = [
            ToolCallBlock(tool_call_id=n, tool_name="search", tool_kwargs={"query": n})
            for n in "ab"
        ]
        return [SIGNED, *made]
    if "Name the tool" in call.text:
        return ['{"name": "reply"}' if FALSE in call.text else '{"name": "search"}']
    if "Call this tool" in call.text:
        return ['{"name": "search", "arguments": {"query": "a"}}']
    return by_rule(call)


def engine(llm, **options):
    return SummaryIndex([TextNode(text=FALSE)]).as_query_engine(llm=llm, **options)


@pytest.mark.parametrize("kind", [Completing, Chatting])
async def test_every_way_of_calling_finds_the_conflict(kind):
    llm = RobustLLM(kind())
    with llm.capture() as answers:
        texts = [
            str(engine(llm).query(QUESTION)),
            str(await engine(llm).aquery(QUESTION)),
            str(engine(llm, response_synthesizer=RobustSynthesizer(llm)).query(QUESTION)),
            "".join(part.delta for part in llm.stream_complete(QUESTION, context=FALSE)),
            "".join([p.delta async for p in await llm.astream_complete(QUESTION, context=FALSE)]),
        ]
    assert [answer.verdict for answer in answers] == ["conflict"] * 5
    assert all(text.startswith("It is Marseille.") and "Paris" in text for text in texts)


def test_the_reply_has_the_users_settings_and_the_check_its_own():
    wrapped = Chatting(system_prompt="Be brief.")
    llm = RobustLLM(wrapped)
    llm.complete(QUESTION, context=FALSE, user="me")
    limits = {call.model.max_tokens for call in wrapped.calls if FALSE in call.text}
    assert limits == {300} and {call.model.temperature for call in wrapped.calls} == {0, 0.7, 1}
    assert all(call.options == {"user": "me"} for call in wrapped.calls)
    assert (wrapped.temperature, wrapped.max_tokens, llm.system_prompt) == (0.7, 300, "Be brief.")
    assert llm.core.context_window == 4000


@pytest.mark.parametrize(("kind", "on_loop"), [(Chatting, True), (Completing, False)])
async def test_an_async_caller_is_served_on_its_loop_unless_the_llm_would_block_it(kind, on_loop):
    wrapped = kind()
    await RobustLLM(wrapped).acomplete("Hi.")
    assert (wrapped.calls[0].thread is threading.current_thread()) == on_loop


def test_every_handler_counts_every_token_once():
    own, shared = TokenCountingHandler(), TokenCountingHandler()
    wrapped = Chatting(callback_manager=CallbackManager([own, shared]))
    RobustLLM(wrapped, callback_manager=CallbackManager([shared])).complete(QUESTION, context=FALSE)
    assert len(shared.llm_token_counts) == 1 < len(own.llm_token_counts) == len(wrapped.calls)
    assert shared.total_llm_token_count == own.total_llm_token_count == 110 * len(wrapped.calls)


def test_thinking_is_a_block_of_its_own():
    llm = RobustLLM(Completing(write=lambda _: ["<think>Hm.</think>Lyon."]))
    message = llm.chat([ChatMessage("Name a city.")]).message
    assert (message.content, message.blocks[0].content) == ("Lyon.", "Hm.")


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("kind", [Completing, Chatting])
async def test_a_function_agents_retrieval_is_checked(kind, streaming):
    wrapped = kind(write=searching)
    llm = RobustLLM(wrapped, retriever_tools=["search"])
    with llm.capture() as answers:
        run = FunctionAgent(llm=llm, tools=[SEARCH], streaming=streaming).run(QUESTION)
        events = [event async for event in run.stream_events()]
        text = str(await run)

    assert (answers[-1].verdict, answers[-1].text) == ("conflict", text)
    assert "".join(e.delta for e in events if isinstance(e, AgentStream)) == text * streaming
    results = [event for event in events if isinstance(event, ToolCallResult)]
    assert len(results) == (2 if kind is Chatting else 1)
    if kind is Chatting:
        [last] = [call for call in wrapped.calls if call.messages[-1].role == "tool"]
        assert last.messages[1].blocks[0] == SIGNED


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_function_agent_runs_on_the_local_engine(tiny_llm, streaming):
    def rate(stars: Literal[1, 2]) -> str:
        """Rate it."""
        return f"{stars} stars"

    tool = FunctionTool.from_defaults(rate, return_direct=True)
    llm = RobustLLM(core=tiny_llm(max_tokens=80))
    agent = FunctionAgent(llm=llm, tools=[tool], streaming=streaming, initial_tool_choice="rate")
    assert str(await agent.run("Rate Lyon.")) in ("1 stars", "2 stars")


async def test_a_react_agent_still_works():
    def reacting(call):
        if FALSE in call.text:
            return ["Thought: I can answer.\nAnswer: Marseille"]
        return ['Thought: I need a tool.\nAction: search\nAction Input: {"query": "a"}']

    agent = ReActAgent(llm=RobustLLM(Completing(write=reacting)), tools=[SEARCH])
    assert str(await agent.run(QUESTION)) == "Marseille"


def test_one_call_unless_more_are_allowed_and_a_call_can_be_required():
    wrapped = Chatting(write=searching)
    llm = RobustLLM(wrapped)
    response = llm.chat_with_tools([SEARCH], QUESTION, tool_required=True)
    assert [call.tool_id for call in llm.get_tool_calls_from_response(response)] == ["a"]
    assert wrapped.calls[0].options == {
        "tools": [SEARCH.metadata.to_openai_tool()],
        "required": True,
    }


def test_programs_and_selectors_get_their_class(tiny_llm):
    class Rating(BaseModel):
        stars: Literal[1, 2, 3]

    llm = RobustLLM(core=tiny_llm(max_tokens=60))
    program = FunctionCallingProgram.from_defaults(Rating, "Rate {it}.", llm=llm)
    whole = program(it="Lyon")
    assert (
        whole == list(program.stream_call(it="Lyon"))[-1] == asyncio.run(program.acall(it="Lyon"))
    )

    choosing = RobustLLM(Completing(write=lambda _: ['{"index": 2, "reason": "It fits."}']))
    assert get_selector_from_llm(choosing).select(["Maps.", "Menus."], "Lunch?").ind == 1


def test_a_filtering_refine_step_is_still_checked():
    def filtering(call):
        answer = '{"answer": "Marseille", "query_satisfied": true}'
        return [answer] if "query_satisfied" in call.text else by_rule(call)

    llm = RobustLLM(Chatting(write=filtering))
    synthesizer = get_response_synthesizer(llm, structured_answer_filtering=True)
    with llm.capture() as answers:
        assert synthesizer.get_response(QUESTION, [FALSE]) == "Marseille"
    assert [answer.verdict for answer in answers] == ["conflict"]


def test_ollama_is_asked_for_room_with_its_own_settings(monkeypatch):
    class Ollama(Chatting):
        model: str = "m"
        thinking: bool | None = None
        additional_kwargs: dict = Field(default_factory=dict)
        _model_kwargs = property(lambda _: {"num_ctx": 512})
        client = property(lambda _: SimpleNamespace(_client=http))

    async def refuse(host, model, messages, *, options, headers, fields):
        raise PromptTooLongError(f"{host} {model} {options} {headers} {messages}")

    http = SimpleNamespace(base_url="http://host.invalid/", headers={"x-key": "k"})
    monkeypatch.setattr("robust_rag.generators.ollama.require_room", refuse)
    expected = r"http://host.invalid m {'num_ctx': 512} {'x-key': 'k'} .*Marseille"
    with pytest.raises(PromptTooLongError, match=expected):
        RobustLLM(Ollama()).predict(PromptTemplate("{text}"), text=FALSE)


def test_the_serialized_form_tells_llms_apart_and_shows_no_key():
    llms = [RobustLLM(own) for own in (Chatting(), Chatting(api_key="sk-secret"), Completing())]
    llms.append(RobustLLM(Chatting(temperature=0.1)))
    forms = [llm.to_json() for llm in llms]
    assert forms[0] == forms[1] and len(set(forms)) == 3

    served = RobustLLM("m", base_url="http://host.invalid/v1", api_key="sk-secret", max_retries=5)
    assert (served.core.settings.api_key, served.core.settings.max_retries) == ("sk-secret", 5)
    for llm in (llms[1], served):
        assert "sk-secret" not in f"{llm!r} {llm.to_dict()} {llm.to_payload()}"
