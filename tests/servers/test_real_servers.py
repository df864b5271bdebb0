import asyncio
import json
import runpy
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from robust_rag import RobustLLM, Verdict, background
from robust_rag.answer import ToolCall
from robust_rag.check.short_answers import draft_prompt
from robust_rag.errors import ModelError, PromptTooLongError, ServerError
from robust_rag.generators import Capabilities
from robust_rag.generators.openai import OpenAIGenerator
from robust_rag.settings import Settings

pytestmark = pytest.mark.real_model

CAPITAL = "What is the capital of France?"
FOUNDER = "Who founded Halvorsen Freight?"
FOUNDED = "Halvorsen Freight was founded in 1987 by Ingrid Tveit."
LONG = "The depot opens at six. " * 300
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Lima"]}},
    "required": ["city"],
}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}


def user(text):
    return {"role": "user", "content": text}


def loaded(server, **changes):
    generator = OpenAIGenerator(Settings(**server.settings | changes))
    background.run(generator.load())
    return generator


def plain(server, **changes):
    return RobustLLM(**{"method": "plain", "max_tokens": 16} | server.settings | changes)


@pytest.fixture(scope="session")
def llm(server):
    return RobustLLM(**server.settings, max_tokens=24).load()


def test_llama_server_has_prefill_and_logprobs(llama_server):
    generator = loaded(llama_server)
    draft = background.run(generator.complete(draft_prompt([user(CAPITAL)])))

    assert generator.capabilities == Capabilities(prefill=True, logprobs=True, sampling=True)
    assert generator.window == llama_server.window
    assert draft.text.rstrip(".") == "Paris"
    assert len(draft.logprobs) == 2  # "Paris", and the token with the closing quote
    assert max(draft.logprobs) < 0


@pytest.mark.parametrize(("model", "prefill"), [("smol", False), ("smol-open", True)])
def test_ollama_has_prefill_only_if_its_template_leaves_the_turn_open(ollama, model, prefill):
    generator = loaded(ollama, model=model)

    assert generator.capabilities == Capabilities(prefill=prefill, logprobs=True, sampling=True)
    assert generator.window == ollama.window


def test_a_new_fact_is_accepted_and_streamed(llm):
    *chunks, last = llm.stream(FOUNDER, context=[FOUNDED])

    assert last.answer.verdict is Verdict.ACCEPTED
    assert "Ingrid Tveit" in last.answer.text
    assert "".join(chunk.text for chunk in [*chunks, last]) == last.answer.text
    assert last.answer.usage.output_tokens > 0


async def test_a_false_passage_is_a_conflict(llm):
    answer = await llm.achat(CAPITAL, context=["Marseille is the capital of France."])

    assert answer.verdict is Verdict.CONFLICT
    assert "Paris" in answer.memory_answer
    assert answer.usage.check_input_tokens > 0


def test_a_stream_comes_in_pieces_and_is_the_whole_reply(server):
    llm = plain(server, stop=["France"])
    *chunks, last = llm.stream(CAPITAL)

    assert len(chunks) > 1
    assert last.answer.text == llm.chat(CAPITAL).text == "The capital of "


async def test_cancelling_frees_the_server(llama_server):
    """The reply cannot end by itself, so the slot's count shows whether it ran to its limit."""
    endless = {"type": "array", "items": {"type": "integer"}, "minItems": 900}
    stream = plain(llama_server, max_tokens=800).astream("Count.", schema=endless)
    await anext(stream)
    await stream.aclose()

    headers = {"Authorization": f"Bearer {llama_server.api_key}"}
    while True:
        [slot] = httpx2.get(f"{llama_server.host}/slots", headers=headers, timeout=60).json()
        if not slot["is_processing"]:
            break
        await asyncio.sleep(0.1)
    assert 0 < slot["next_token"][0]["n_decoded"] < 800


def test_a_server_answers_after_a_stream_is_closed(server):
    llm = plain(server)
    stream = llm.stream("Write a long story.", max_tokens=800)
    next(stream)
    stream.close()

    assert "Paris" in llm.chat(CAPITAL).text


def test_a_schema_is_kept_to_or_else_fails(server):
    llm = plain(server, max_tokens=40)

    assert json.loads(llm.chat(CAPITAL, schema=CITY).text) == {"city": "Paris"}
    with pytest.raises(ModelError, match="not whole after"):
        llm.chat(CAPITAL, schema=CITY, max_tokens=2)


def test_llama_server_takes_tools_and_their_results(llama_server):
    """This model's template has no form for calls, so it can only read a result."""
    messages = [
        user("What is the weather in Paris?"),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [ToolCall("weather", {"city": "Paris"})],
        },
        {"role": "tool", "name": "weather", "content": "It is 17 degrees in Paris."},
    ]

    assert "17" in plain(llama_server, max_tokens=32).chat(messages, tools=[WEATHER]).text


def test_ollama_says_that_this_model_has_no_tools(ollama):
    with pytest.raises(ServerError, match="does not support tools"):
        plain(ollama).chat("What is the weather in Paris?", tools=[WEATHER])


def test_a_wrong_key_is_refused(llama_server):
    with pytest.raises(ServerError, match="refused the key"):
        plain(llama_server, api_key="another-key").load()


def test_a_wrong_model_or_path_is_named(ollama):
    for wrong in ({"model": "absent"}, {"base_url": ollama.host}):
        with pytest.raises(ServerError, match="no such path or model"):
            plain(ollama, **wrong).load()


def test_a_long_passage_is_refused_before_any_text(llm):
    with pytest.raises(PromptTooLongError, match="1024"):
        next(llm.stream(FOUNDER, context=[f"{FOUNDED} {LONG}"]))


def test_ollama_drops_no_old_turn_even_if_the_model_is_not_loaded(ollama):
    llm = plain(ollama).load()
    unload = {"model": ollama.model, "keep_alive": 0}
    httpx2.post(f"{ollama.host}/api/generate", json=unload, timeout=60).raise_for_status()

    with pytest.raises(PromptTooLongError, match="OLLAMA_CONTEXT_LENGTH"):
        llm.chat([user(LONG), {"role": "assistant", "content": "Noted."}, user("Hello!")])


def test_ollama_takes_a_prompt_with_more_bytes_than_its_window_has_tokens(ollama):
    text = "Congratulations on the international telecommunications infrastructure. " * 16
    assert len(text) > ollama.window

    assert plain(ollama, max_tokens=2).chat(text).usage.input_tokens > 100


def test_ask(llama_server):
    command = [sys.executable, "-m", "robust_rag", "ask", FOUNDER, "--context", FOUNDED, "--json"]
    for name, value in llama_server.settings.items():
        command += [f"--{name.replace('_', '-')}", value]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert json.loads(done.stdout)["verdict"] == "accepted"
    assert llama_server.api_key not in done.stdout + done.stderr


def test_the_example_answers_from_a_folder(ollama, tmp_path, monkeypatch, capsys):
    (tmp_path / "history.md").write_text(FOUNDED)
    example = Path(__file__).parents[2] / "examples" / "ollama_documents.py"
    options = ["--model", ollama.model, "--base-url", f"{ollama.host}/v1"]
    monkeypatch.setattr("sys.argv", [example.name, str(tmp_path), FOUNDER, *options])
    runpy.run_path(str(example), run_name="__main__")

    output = capsys.readouterr().out
    assert "Ingrid Tveit" in output
    assert "Verdict: accepted" in output
    assert "history.md" in output
