"""Schemas, tool calls and agents. A random model shows that the grammar does the holding."""

import json
from typing import Literal

import pytest
import torch
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from langchain_robust_rag import RobustLLM
from robust_rag.errors import InputError, ModelError
from robust_rag.prompts.schemas import closed

QUESTION = "What is the capital of France?"
TRUE, FALSE = "Paris is the capital of France.", "Marseille is the capital of France."


class Stop(BaseModel):
    city: Literal["Lyon", "Nîmes"]
    overnight: bool


class Trip(BaseModel):
    """Plan a trip."""

    first: Stop
    second: Stop | None


TRIP = {"name": "trip", "parameters": Trip.model_json_schema()}
CLOCK = {"name": "clock", "description": "Tell the time."}


def retrieved(*texts, name="search", artifact=True, **fields):
    documents = [Document(text, metadata={"source": f"{text[0]}.md"}) for text in texts]
    return [
        AIMessage("", tool_calls=[{"name": name, "args": {"query": "x"}, "id": texts[0]}]),
        ToolMessage(
            "\n\n".join(texts),
            tool_call_id=texts[0],
            artifact=documents if artifact else None,
            **fields,
        ),
    ]


def test_every_sampled_reply_fits_its_schema_and_streams_alike(tiny_llm):
    llm, schema = tiny_llm(max_tokens=200, temperature=3.0, stop=['"']), Trip.model_json_schema()
    torch.manual_seed(0)
    texts = {llm.chat("Plan.", schema=schema).text for _ in range(6)}
    assert len(texts) > 1
    for text in texts:
        assert Trip.model_validate_json(text).model_dump() == json.loads(text)
    chunks = list(llm.stream("Plan.", schema=schema, temperature=0))
    assert "".join(c.text for c in chunks) == llm.chat("Plan.", schema=schema, temperature=0).text


def test_json_that_is_cut_short_is_an_error_and_not_a_smaller_object(tiny_llm):
    with pytest.raises(ModelError, match="not whole after 8 tokens"):
        RobustLLM(core=tiny_llm()).with_structured_output(Trip.model_json_schema()).invoke("Plan.")


def test_a_string_that_goes_round_in_circles_is_ended_and_a_list_is_not(tiny_llm):
    model = tiny_llm().load()._loaded.generator.model

    def after(schema, text):
        guide = model.grammars.guide(schema)
        for token in model.tokenizer.encode(text):
            assert guide.allowed(torch.zeros(1, 258))[0, token] == 0
            guide.take(token)
        return model.tokenizer.decode(
            guide.allowed(torch.zeros(1, 258))[0].isfinite().nonzero()[:, 0]
        )

    text = {"type": "string"}
    assert after(text, '"So:' + "round,\\n" * 12) == '"'
    assert "." in after(text, '"1' + "0" * 64)
    assert "." in after(text, '"' + "".join(f"the same long phrase {n}, " for n in range(9)))
    assert "." in after({"items": text}, "[" + '"round", ' * 20 + '"round')


def test_structured_output_over_context_keeps_the_verdict(tiny_llm):
    model = RobustLLM(core=tiny_llm(max_tokens=200)).with_structured_output(Stop, include_raw=True)
    result = model.invoke(f"Context: {TRUE}\nQuestion: {QUESTION}")
    assert isinstance(result["parsed"], Stop) and result["parsing_error"] is None
    assert result["raw"].response_metadata["robust_rag"]["verdict"] == "accepted"


def test_closing_a_schema_keeps_what_it_allows_outright():
    free = {"type": "object", "properties": {"a": {}}, "additionalProperties": True}
    joined = {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    unlisted = {"properties": {"a": {}}, "required": ["b"]}
    for schema in (free, joined, unlisted, {"type": "object"}):
        assert closed(schema) == schema
    assert closed({"properties": {"properties": {"type": "string"}}}) == {
        "properties": {"properties": {"type": "string"}},
        "additionalProperties": False,
    }


def test_the_choice_of_tool_is_obeyed(tiny_llm):
    llm = tiny_llm(max_tokens=300)
    ask = lambda choice: llm.chat("Plan.", tools=[TRIP, CLOCK], tool_choice=choice)  # noqa: E731
    [trip], [clock] = ask("trip").tool_calls, ask("clock").tool_calls
    assert Trip(**trip.arguments) and (clock.name, clock.arguments) == ("clock", {})
    assert len(ask("required").tool_calls) == 1 and not ask("none").tool_calls
    assert json.dumps(ask("trip").to_dict())


@pytest.mark.parametrize(
    ("message", "retrievers", "calls"),
    [(QUESTION, ["clock"], 1), (QUESTION, [], 0), ("Write a poem.", ["clock"], 0)],
)
def test_a_question_goes_to_a_lone_retriever(tiny_llm, monkeypatch, message, retrievers, calls):
    never = lambda box: (box.messages, {"const": {"name": box.no_tool}})  # noqa: E731
    monkeypatch.setattr("robust_rag.prompts.toolbox.Toolbox.picking", never)
    answer = tiny_llm(max_tokens=60).chat(message, tools=[CLOCK], retriever_tools=retrievers)
    assert len(answer.tool_calls) == calls


def test_a_model_that_always_picks_a_tool_answers_once_it_repeats_itself(tiny_llm, monkeypatch):
    llm, messages = tiny_llm(max_tokens=60), [{"role": "user", "content": "What time is it?"}]
    first = lambda box: (messages, {"const": {"name": next(iter(box.tools))}})  # noqa: E731
    monkeypatch.setattr("robust_rag.prompts.toolbox.Toolbox.picking", first)
    calls = llm.chat(messages, tools=[CLOCK]).tool_calls
    assert [call.name for call in calls] == ["clock"]
    done = [{"role": "assistant", "content": "", "tool_calls": calls}]
    done.append({"role": "tool", "content": "Noon.", "name": "clock"})
    assert not llm.chat(messages + done, tools=[CLOCK]).tool_calls
    assert llm.chat(messages + done, tools=[CLOCK], tool_choice="required").tool_calls
    with pytest.raises(ModelError, match="keeps making the same call to clock"):
        llm.chat(messages + done * 2, tools=[CLOCK, TRIP], tool_choice="required")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schema": {"type": "colour"}}, "cannot be enforced"),
        ({"schema": {"$ref": "file:///no/such.json"}}, "cannot be enforced"),
        ({"schema": Trip}, "give a JSON schema"),
        ({"tools": [{"name": "a", "parameters": {"type": 5}}]}, "cannot be enforced"),
        ({"tools": [CLOCK, CLOCK]}, "same name"),
        ({"tools": ["clock"]}, "A tool is a dict"),
        ({"tools": [CLOCK], "tool_choice": "watch"}, "watch"),
        ({"retriever_tools": "search"}, "list of the tools' names"),
    ],
)
def test_bad_schemas_and_tools_are_named(tiny_llm, options, cause):
    with pytest.raises(InputError, match=cause):
        tiny_llm().chat("Plan a trip.", **options)


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        (retrieved(FALSE), "conflict"),
        (retrieved(FALSE, artifact=False), "conflict"),
        (retrieved(TRUE) + retrieved(FALSE), "disputed"),
        (retrieved(FALSE, TRUE, artifact=False), "disputed"),
        (retrieved(FALSE, name="calculator"), "unchecked"),
        (retrieved(FALSE) + retrieved("4", name="calculator"), "unchecked"),
        (retrieved("No such index.", status="error"), "unchecked"),
    ],
)
def test_the_named_retrievers_results_are_checked(scripted_llm, results, verdict):
    llm = RobustLLM(core=scripted_llm(retriever_tools=["search"]))
    reply = llm.invoke([HumanMessage(QUESTION), *results])
    assert reply.response_metadata["robust_rag"]["verdict"] == verdict
    assert any(results[-1].text in prompt for prompt in llm.core.prompts)


def test_only_this_turns_retrievals_are_judged(scripted_llm):
    earlier = [HumanMessage("What is the capital of Peru?"), *retrieved(FALSE), AIMessage("Lima.")]
    llm = RobustLLM(core=scripted_llm())
    messages = [*earlier, HumanMessage(QUESTION), *retrieved(TRUE)]
    report = llm.invoke(messages, retriever_tools=["search"]).response_metadata["robust_rag"]
    assert report["verdict"] == "accepted"
    assert [(p["text"], p["source"]) for p in report["passages"]] == [(TRUE, "P.md")]


def test_the_model_sees_a_retrievers_text_and_nothing_that_it_kept_back(scripted_llm):
    llm = RobustLLM(core=scripted_llm(retriever_tools=["search"]))
    call, result = retrieved(f"{FALSE} The safe code is 1234.")
    result.content = f"Source 7:\n{FALSE}"
    reply = llm.invoke([HumanMessage(QUESTION), call, result])
    assert reply.response_metadata["robust_rag"]["verdict"] == "conflict"
    assert "code is" not in str([reply, llm.core.prompts]) and "Source 7:" in str(llm.core.prompts)


def test_earlier_calls_may_be_in_openais_form(tiny_llm, readings):
    call = {"id": "1", "function": {"name": "clock", "arguments": '{"zone": "UTC"}'}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    turns.append({"role": "tool", "content": "Noon.", "name": "clock", "tool_call_id": "1"})
    assert tiny_llm().chat(turns).usage.input_tokens == tiny_llm().count_tokens(turns)
    assert readings[0].messages[0]["content"] == 'Result of clock {"zone": "UTC"}: Noon.'
    with pytest.raises(InputError, match="tool_calls of message 1"):
        tiny_llm().chat([{"role": "assistant", "content": "Hm.", "tool_calls": ["clock"]}])


def test_an_agents_response_format_is_its_checked_reply(tiny_llm):
    agent = create_agent(RobustLLM(core=tiny_llm(max_tokens=200)), response_format=Stop)
    state = agent.invoke({"messages": [f"Context: {TRUE}\nQuestion: {QUESTION}"]})
    assert isinstance(state["structured_response"], Stop)
    assert state["messages"][-1].response_metadata["robust_rag"]["verdict"] == "accepted"


@pytest.mark.real_model
def test_an_agent_retrieves_and_its_answer_is_checked(real_llm, monkeypatch):
    @tool(response_format="content_and_artifact")
    def search(query: str):
        """Search the documents."""
        return FALSE, [Document(FALSE)]

    monkeypatch.setattr("robust_rag.RobustLLM.components", real_llm.components)
    agent = create_agent(RobustLLM(retriever_tools=["search"]), [search])
    _, call, _, reply = agent.invoke({"messages": [QUESTION]})["messages"]
    assert "France" in call.tool_calls[0]["args"]["query"]
    assert reply.response_metadata["robust_rag"]["verdict"] == "conflict"
