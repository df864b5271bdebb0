"""`OpenAIGenerator` against a mock server. tests/servers has the real ones."""

import asyncio
import json
import logging
import multiprocessing
import pickle
import traceback

import httpx2
import pytest
from mock_server import MockServer, chunk, error, whole
from pydantic import SecretStr

from robust_rag import RobustLLM, background
from robust_rag.answer import ToolCall
from robust_rag.errors import (
    InputError,
    ModelError,
    PromptTooLongError,
    ReplyTimeoutError,
    ServerError,
)
from robust_rag.generators import Capabilities, Prompt, Purpose, ollama
from robust_rag.generators.base import read_stream
from robust_rag.generators.openai import OpenAIGenerator
from robust_rag.generators.turns import portable
from robust_rag.settings import Settings
from robust_rag.thinking import ThinkingSplitter

KEY = "sk-secret-0123456789"
PATIENCE = 30  # seconds; only a failing test waits so long
HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"name": "look", "description": "", "parameters": {}}


@pytest.fixture
def serve():
    servers = []
    ollama._limits.clear()  # a port may be used again

    def start(*args, **kwargs):
        servers.append(MockServer(*args, **kwargs))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve):
    return serve()


def loaded(server, **settings):
    generator = OpenAIGenerator(Settings("m", base_url=server.url, **settings))
    background.run(generator.load())
    return generator


def plain(server, **settings):
    return RobustLLM(
        "m", **{"base_url": server.url, "method": "plain", "max_retries": 0} | settings
    )


def complete(generator, messages=HELLO, **prompt):
    return background.run(generator.complete(Prompt(messages, **prompt)))


def streamed(generator, messages=HELLO, **prompt):
    pieces = []
    stream = generator.stream(Prompt(messages, **prompt))
    completion = background.run(read_stream(stream, pieces.append))
    assert "".join(pieces) == completion.text
    return completion


def turn(role, content="", **more):
    return {"role": role, "content": content, **more}


either_way = pytest.mark.parametrize("write", [complete, streamed])


# Probing


@pytest.mark.parametrize(
    ("kind", "prefill", "window"),
    [("llama", True, 2000), ("vllm", True, 2000), ("ollama", False, 2000), ("openai", False, None)],
)
def test_capabilities_are_found_by_trying(serve, kind, prefill, window):
    generator = loaded(serve(kind))

    assert generator.capabilities == Capabilities(prefill=prefill, logprobs=True, sampling=True)
    assert generator.window == window
    assert complete(generator, prefill="A:" * prefill).text == "It is Paris."


def test_a_field_that_is_ignored_is_no_capability(serve):
    server = serve("vllm")
    server.ignores = {"logprobs", "temperature", "continue_final_message"}

    assert loaded(server).capabilities == Capabilities()


@pytest.mark.parametrize(("method", "calls"), [("plain", 1), ("robust", 3)])
def test_probing_is_late_and_short_and_not_counted(server, method, calls):
    llm = plain(server, method=method)
    assert not server.seen

    usage = llm.chat("Hello").usage

    assert len(server.bodies()) == calls + 1
    assert (usage.input_tokens, usage.output_tokens, usage.check_input_tokens) == (5, 4, 0)


def test_a_reasoning_model_of_openais_gets_only_what_it_takes(serve):
    server = serve("openai")
    server.refuses |= {
        name: f"Unsupported parameter: '{name}' is not supported with this model."
        for name in ("max_tokens", "temperature", "logprobs", "stop")
    }
    generator = loaded(server)
    complete(generator, purpose=Purpose.CLOSED_BOOK, max_tokens=16, temperature=0, stop=["\n"])

    assert generator.capabilities == Capabilities()
    assert server.bodies()[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert server.bodies()[-1]["max_completion_tokens"] > 1000


def test_a_refusal_that_names_no_field_costs_the_least_standard_ones(server):
    server.refuses = {"reasoning_effort": "Bad request."}

    assert loaded(server).capabilities == Capabilities(prefill=True, logprobs=True, sampling=True)


def test_the_users_template_kwargs_are_never_dropped(serve):
    with pytest.raises(ServerError, match="chat_template_kwargs"):
        loaded(serve("openai"), chat_template_kwargs={"style": "terse"})


def test_a_failed_load_is_tried_again(server):
    llm = plain(server)
    server.script.append(error(503, "Loading model"))
    with pytest.raises(ServerError, match="not ready"):
        llm.chat("Hello")

    assert llm.chat("Hello").text == "It is Paris."


def test_loading_does_not_wait_for_ever(server, monkeypatch):
    monkeypatch.setattr("robust_rag.generators.openai._LOAD_TIMEOUT", 0.2)
    server.script.append("hang")

    with pytest.raises(ServerError, match="did not answer"):
        plain(server).load()


@pytest.mark.parametrize("kind", ["llama", "ollama", "vllm", "openai"])
def test_a_question_is_checked_on_every_kind_of_server(serve, kind):
    answer = plain(serve(kind), method="robust").answer(
        "What is the capital of France?", "Paris is the capital of France."
    )

    assert (answer.verdict, answer.text) == ("accepted", "It is Paris.")
    assert answer.usage.check_input_tokens > 0


# Replies


@either_way
def test_none_is_left_out_and_a_lone_surrogate_is_replaced(server, write):
    completion = write(loaded(server), [turn("user", "a\ud800")])

    assert not server.bodies()[-1].keys() & {"max_tokens", "temperature", "seed", "stop"}
    assert server.bodies()[-1]["messages"] == [turn("user", "a\ufffd")]
    assert (completion.input_tokens, completion.output_tokens) == (6, 4)


@either_way
def test_a_fifth_stop_is_applied_here(server, write):
    completion = write(loaded(server), stop=[*"1234", "s Par"], max_tokens=3)

    assert server.bodies()[-1]["stop"] == [*"1234"]
    assert (completion.text, completion.finish_reason) == ("It i", "stop")
    assert completion.input_tokens > 0


@pytest.mark.parametrize(
    ("kind", "text", "limit", "logprobs"),
    [
        ("llama", 'Paris" is it', 9, [-1, -2]),
        ("llama", '"', 9, [-1]),
        ("llama", "Paris", 9, [-1, -2]),
        ("llama", "It is Paris", 2, [-1, -2]),
        ("ollama", "Paris", 9, [-1, 0]),
        ("ollama", "", 9, [0]),
    ],
)
def test_logprobs_end_with_the_token_that_ended_the_text(serve, kind, text, limit, logprobs):
    server = serve(kind)
    generator = loaded(server)
    server.text = text

    assert complete(generator, logprobs=True, stop=['"'], max_tokens=limit).logprobs == logprobs


def test_logprobs_that_go_missing_are_an_error(server):
    generator = loaded(server)
    server.ignores.add("logprobs")

    with pytest.raises(ServerError, match="log-probabilities"):
        complete(generator, logprobs=True)


@either_way
@pytest.mark.parametrize("place", ["reasoning_content", "reasoning", "inline"])
def test_thinking_that_cannot_be_stopped_is_kept_apart(server, write, place):
    server.thinking = place
    generator = loaded(server)
    completion = write(generator, purpose=Purpose.CLOSED_BOOK, max_tokens=4, stop=["\n", "."])

    assert (completion.text, completion.thinking) == ("It is Paris", "Hm.")
    assert generator.capabilities == Capabilities(sampling=True)


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("purpose", Purpose)
def test_only_the_reply_may_think(server, thinking, purpose):
    generator = loaded(server, thinking=thinking, chat_template_kwargs={"style": "terse"})
    complete(generator, purpose=purpose, stop=["\n"])

    body, wanted = server.bodies()[-1], thinking and purpose is Purpose.REPLY
    assert body["chat_template_kwargs"] == {"style": "terse", "enable_thinking": wanted}
    assert (body["reasoning_effort"] != "none") == ("stop" not in body) == wanted


@pytest.mark.parametrize(
    ("text", "reply", "thinking"),
    [
        (" <think> a </think>\n\nb <think>", "b <think>", "a"),
        ("<think></think> b", "b", None),
        ("<think>cut short", "", "cut short"),
        (" <thin", " <thin", None),
        ("b <think>a</think>", "b <think>a</think>", None),
    ],
)
def test_inline_thinking_is_split_wherever_the_pieces_break(text, reply, thinking):
    for at in range(len(text) + 1):
        splitter = ThinkingSplitter()
        shown = splitter.feed(text[:at], last=False) + splitter.feed(text[at:], last=True)
        assert (shown, splitter.thinking) == (reply, thinking)


@either_way
@pytest.mark.parametrize(("limit", "message"), [(2, "not whole after 2"), (99, "not valid JSON")])
def test_broken_json_is_an_error(server, write, limit, message):
    generator, schema = loaded(server), {"type": "object", "properties": {"a": {}}}
    server.text = '{"a": 1}'
    assert write(generator, schema=schema).text == server.text
    assert "a" in server.bodies()[-1]["response_format"]["json_schema"]["schema"]["properties"]

    server.text = '{"a": one}'
    with pytest.raises(ModelError, match=message):
        write(generator, schema=schema, max_tokens=limit)


# Tools and turns


def call(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def test_tool_calls_are_put_together(server):
    generator = loaded(server)
    first, second = call('{"a": 1}', "look", id="x"), call("", "look", id="y")
    parts = [call('{"a"', "look", id="x", index=0), second | {"index": 1}, call(": 1}", index=0)]
    server.script += [
        whole("tool_calls", tool_calls=[first, second]),
        [*(chunk(tool_calls=[part]) for part in parts), chunk("tool_calls")],
        [*(chunk(tool_calls=[own | {"index": 0}]) for own in (first, second)), chunk("stop")],
    ]

    for write in (complete, streamed, streamed):
        calls = write(generator, tools=[TOOL]).tool_calls
        assert calls == (ToolCall("look", {"a": 1}, "x"), ToolCall("look", {}, "y"))
    assert server.bodies()[-1]["tools"][0]["function"]["parameters"]["type"] == "object"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (whole("length", tool_calls=[call('{"a"', "look")]), "not whole"),
        (whole(tool_calls=[call("[]", "look")]), "not a JSON object"),
        (whole(content="No."), "was required"),
    ],
)
def test_a_bad_or_missing_call_is_an_error(server, reply, message):
    generator = loaded(server)
    server.script.append(reply)

    with pytest.raises(ModelError, match=message):
        complete(generator, tools=[TOOL], tool_choice="required")


def test_results_without_ids_are_paired_with_their_calls(server):
    calls = [ToolCall("a", {"n": 1}), ToolCall("b", {}), ToolCall("a", {"n": 2})]
    results = [turn("tool", "B", name="b"), turn("tool", "A1", name="a"), turn("tool", "A2")]
    messages = [*HELLO, turn("assistant", tool_calls=calls, native=object()), *results]
    complete(loaded(server), messages, tools=[TOOL])

    _, asked, *answered = server.bodies()[-1]["messages"]
    ids = [own["id"] for own in asked["tool_calls"]]
    assert len(set(ids)) == 3
    assert [own["tool_call_id"] for own in answered] == [ids[1], ids[0], ids[2]]
    assert "native" not in asked


def test_system_text_that_a_template_may_lose_is_sent_as_the_users(server):
    messages = [turn("system", "See x.org/think"), *HELLO, turn("system", "Context")]
    complete(loaded(server), messages)

    assert server.bodies()[-1]["messages"] == [turn("user", "See x.org/think\n\nHello\n\nContext")]


def test_portable_leaves_the_rest_and_keeps_results_by_their_calls():
    start = [turn("system", "/no_think"), turn("user", "Hello", native=1)]
    calling, result = turn("assistant", tool_calls=[ToolCall("a", {})]), turn("tool", "A", name="a")

    moved = portable([*start, calling, turn("system", "Note"), result])

    assert moved == [*start, calling, result, turn("user", "Note")]


# Failures


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401, "No"), "refused the key"),
        (error(404, "model 'm' not found"), "no such path or model.*'m' not found"),
        (error(429, "Too many tokens: prompt is too long for this minute"), "rate limit"),
        (error(503, "Busy"), "overloaded"),
        ((500, "<html>Oops</html>", {}), "failed.*Oops"),
        ("<html>Welcome</html>", "not in the form"),
        ({"status": "ok"}, "not in the form"),
        ({"error": "Out of memory"}, "Out of memory"),
        (whole(None, content="It"), "no finish_reason"),
        (whole("content_filter", content="It"), "content_filter"),
    ],
)
def test_a_failed_call_says_why(server, response, message):
    llm = plain(server).load()
    server.script.append(response)

    with pytest.raises(ServerError, match=message):
        llm.chat("Hello")


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ([], "no finish_reason"),
        ([{"error": {"message": "Out of memory"}}], "Out of memory"),
        (['{"choices": ['], "not in the form"),
    ],
)
def test_a_stream_that_breaks_off_is_an_error(server, end, message):
    llm = plain(server).load()
    server.script.append([chunk(content="It"), *end])

    with pytest.raises(ServerError, match=message):
        list(llm.stream("Hello"))


def test_a_dead_server_is_named(server):
    server.shutdown()
    server.server_close()

    with pytest.raises(ServerError, match=f"{server.url} cannot be reached"):
        plain(server).load()


@pytest.mark.parametrize(
    "response",
    [
        error(400, "Too big", type="exceed_context_size_error"),
        error(400, "Too big", code="context_length_exceeded"),
        error(400, "This model's maximum context length is 2048 tokens."),
        error(400, "The decoder prompt is longer than the maximum model length of 2048."),
    ],
)
def test_each_servers_long_prompt_error_is_ours(server, response):
    llm = plain(server).load()
    server.script.append(response)

    with pytest.raises(PromptTooLongError):
        llm.chat("Hello")


def test_calls_are_retried_as_the_server_asks(server):
    llm = plain(server, max_retries=2).load()
    soon = error(429, "Wait", {"Retry-After": "0.01"})
    server.script += [soon, soon]
    assert llm.chat("Hello").text == "It is Paris."

    for failures in ([soon] * 3, [error(429, "Wait", {"Retry-After": "86400"})]):
        server.script += failures
        with pytest.raises(ServerError, match="rate limit"):
            llm.chat("Hello")
        assert not server.script


def test_a_timeout_ends_the_call(server):
    llm = plain(server).load()
    server.script.append("hang")

    with pytest.raises(ReplyTimeoutError):
        llm.chat("Hello", timeout=0.2)


async def test_cancelling_closes_the_connection(server):
    llm = plain(server).load()
    server.script.append("hang")
    task = asyncio.create_task(llm.achat("Hello"))
    assert await asyncio.to_thread(server.hanging.wait, PATIENCE)
    task.cancel()

    assert await asyncio.to_thread(server.hung_up.wait, PATIENCE)


def test_closing_a_stream_closes_the_connection(server):
    llm = plain(server).load()
    server.script.append([chunk(content="It"), "hang"])
    stream = llm.stream("Hello")
    assert next(stream).text == "It"
    stream.close()

    assert server.hung_up.wait(PATIENCE)


def test_a_forked_child_has_its_own_connection(server):
    llm = plain(server)
    llm.chat("Hello")
    child = multiprocessing.get_context("fork").Process(target=llm.chat, args=["Hi"], daemon=True)
    child.start()
    child.join(PATIENCE)
    llm.chat("Hello")

    before, childs, _ = (seen.port for seen in server.seen[-3:])
    assert child.exitcode == 0
    assert childs != before


# Ollama


def test_ollama_behind_a_prefix_never_gets_a_prompt_that_it_would_cut(serve):
    server = serve("ollama", prefix="/llm")
    llm = plain(server, api_key=KEY).load()
    server.is_loaded = False
    server.seen.clear()

    with pytest.raises(PromptTooLongError, match=r"2000 tokens.*OLLAMA_CONTEXT_LENGTH"):
        next(llm.stream([turn("user", "a " * 2100), turn("assistant", "Yes."), *HELLO]))
    assert not server.bodies()
    assert {seen.headers["authorization"] for seen in server.seen} == {f"Bearer {KEY}"}


def test_a_prompt_that_surely_fits_costs_ollama_nothing(serve):
    server = serve("ollama")
    llm = plain(server).load()
    server.seen.clear()
    llm.chat("Hello")

    assert [seen.path for seen in server.seen] == ["/v1/chat/completions"]


def test_ollamas_reply_ends_where_its_window_does(serve):
    server = serve("ollama")
    complete(loaded(server), [turn("user", " a" * 1896)], max_tokens=512)

    assert server.bodies()[-1]["max_tokens"] == 100


def test_the_window_is_that_of_the_callers_options(serve):
    server, messages = serve("ollama"), [turn("user", " a" * 600)]
    background.run(ollama.require_room(server.host, "m", messages))

    with pytest.raises(PromptTooLongError, match="500 tokens"):
        background.run(ollama.require_room(server.host, "m", messages, options={"num_ctx": 500}))


def test_ollama_without_its_native_api_is_refused(server):
    server.script.append(whole(content="One") | {"system_fingerprint": "fp_ollama"})

    with pytest.raises(ServerError, match="/api/chat is needed"):
        plain(server).load()


# Keys and settings


@pytest.fixture
def environment(monkeypatch, serve):
    """Every value has "ambient" in it. Returns the server that OPENAI_BASE_URL names."""
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"ambient-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nUser-Agent: ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", (other := serve()).url)
    return other


@pytest.mark.parametrize("key", [None, KEY, SecretStr(KEY)])
def test_another_host_gets_nothing_from_the_environment(server, environment, key):
    plain(server, api_key=key).chat("Hello")

    assert "ambient" not in str(server.seen)
    assert {seen.headers.get("authorization") for seen in server.seen} == {key and f"Bearer {KEY}"}
    assert not environment.seen


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.openai.com:443/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
    ],
)
def test_openais_key_goes_to_openai_alone(environment, monkeypatch, url, is_openai):
    """The transport is a mock, so no socket is opened."""
    sent = []

    async def handle(_, request):
        sent.append(request)
        return httpx2.Response(200, json=whole(content="Hi"))

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", handle)
    RobustLLM("m", base_url=url, method="plain").chat("Hello")

    ambient = {value for own in sent for value in own.headers.values() if "ambient-" in value}
    expected = {"Bearer ambient-API_KEY", "ambient-ORG_ID", "ambient-PROJECT_ID"}
    assert ambient == (expected if is_openai else set())
    assert {own.url.host for own in sent} == {httpx2.URL(url).host}


def test_a_redirect_is_not_followed(server, serve):
    other = serve()
    server.script.append((307, {}, {"Location": f"{other.url}/chat/completions"}))

    with pytest.raises(ServerError, match="redirects to"):
        plain(server, api_key=KEY).load()
    assert not other.seen


@pytest.mark.parametrize("place", ["key", "password", "query"])
def test_a_secret_reaches_the_server_and_nothing_else(serve, caplog, place):
    caplog.set_level(logging.DEBUG)
    server = serve("ollama")
    given = {
        "key": {"api_key": KEY},
        "password": {"base_url": server.url.replace("//", f"//me:{KEY}@")},
        "query": {"base_url": f"{server.url}?key={KEY}"},
    }
    llm = plain(server, **given[place]).load()
    echo = f"{KEY} (sk-se********6789) is wrong"
    server.script += [error(401, echo), [{"error": {"message": echo}}]]
    shown = [repr(llm), repr(llm.settings), json.dumps(llm.identity())]
    for fail in (llm.chat, lambda text: list(llm.stream(text))):
        with pytest.raises(ServerError, match="is wrong") as caught:
            fail("Hello")
        assert caught.value.__context__ is caught.value.__cause__ is None
        shown += traceback.format_exception(caught.value)

    assert all("authorization" in seen.headers or KEY in seen.path for seen in server.seen)
    assert "HTTP Request" in caplog.text
    assert not [text for text in [*shown, caplog.text] if "sk-se" in text]


def test_a_pickled_llm_keeps_working(server):
    llm = plain(server, api_key=SecretStr(KEY)).load()

    assert pickle.loads(pickle.dumps(llm)).chat("Hello").text == "It is Paris."
    assert server.seen[-1].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "m", "base_url": f"me:{KEY}@localhost:1/v1"}, "starts with http"),
        ({"model": "m", "base_url": "http://localhost:port/v1"}, "starts with http"),
        ({"model": "m", "base_url": ""}, "starts with http"),
        ({"api_key": KEY}, "goes with base_url"),
        ({"base_url": "http://localhost/v1"}, "model's name"),
        ({"model": object(), "base_url": "http://localhost/v1"}, "not a loaded model"),
        ({"model": "m", "base_url": "http://localhost/v1", "api_key": f"{KEY}\n"}, "line break"),
        ({"model": "m", "base_url": "http://localhost/v1", "api_key": KEY.encode()}, "a string"),
        ({"model": "m", "base_url": "http://a:b@localhost/v1", "api_key": KEY}, "give one"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message) as caught:
        RobustLLM(**settings)
    assert KEY not in str(caught.value)
