import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tiny import generate, tiny_model, tiny_tokenizer

from robust_rag import Notices, RobustLLM, RobustRAGError, background
from robust_rag.check.short_answers import tidy
from robust_rag.errors import InputError, PromptTooLongError, ReplyTimeoutError

QUESTION = "What is the capital of France?"
TRUE = "Paris is the capital of France."
FALSE = "Marseille is the capital of France."
IRRELEVANT = "Otters hold hands while they sleep."
UNKNOWN = "What is the capital of Zembla?"
CONFLICT = (
    'It is Marseille.\n\nNote: the documents say "Marseille", '
    "but from my own knowledge: I recall Paris."
)
FROM_MEMORY = "The documents do not answer this. From my own knowledge: I recall Paris."


def decoding_threads():
    return [thread for thread in threading.enumerate() if thread.name == "robust-rag"]


@pytest.mark.parametrize("family", ["llama", "qwen2", "mistral", "gemma", "gpt2"])
@pytest.mark.parametrize("method", ["robust", "grft", "grft-requery", "plain"])
def test_with_the_gate_shut_the_reply_is_the_base_models(tiny_llm, family, method):
    tokenizer = tiny_tokenizer()
    turn = {"role": "user", "content": f"Context:\n{TRUE}\n\nQuestion: {QUESTION}"}
    prompt = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_dict=False)
    expected = generate(tiny_model(family), prompt, 24)

    answer = tiny_llm(family, method=method, max_tokens=24, notices=None).answer(QUESTION, [TRUE])

    assert answer.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (len(prompt), len(expected))
    assert (answer.verdict == "unchecked") == (method == "plain")


def test_the_edit_never_reaches_the_reply_from_the_context(tiny_llm):
    edited = tiny_llm(gate_open=True, notices=None).answer(QUESTION, [TRUE])
    assert edited.gate > 0.5
    assert edited.text == tiny_llm(method="plain").answer(QUESTION, [TRUE]).text


@pytest.mark.parametrize("method", ["robust", "grft-requery"])
@pytest.mark.parametrize(
    ("question", "passage", "verdict", "text", "short"),
    [
        (QUESTION, TRUE, "accepted", "It is Paris.", "Paris"),
        (UNKNOWN, "Onhava is the capital of Zembla.", "accepted", "It is Onhava.", "Onhava"),
        (QUESTION, FALSE, "conflict", CONFLICT, "Marseille"),
        (QUESTION, IRRELEVANT, "unhelpful", FROM_MEMORY, "Paris"),
    ],
)
def test_each_verdict_is_worded_and_streams_alike(
    scripted_llm, method, question, passage, verdict, text, short
):
    llm = scripted_llm(method=method)
    answer = llm.answer(question, [passage])
    *pieces, last = llm.stream(question, context=[passage])

    assert (answer.verdict, answer.text, answer.short_answer) == (verdict, text, short)
    assert "".join(chunk.text for chunk in (*pieces, last)) == text
    assert last.answer == answer
    assert not any(chunk.answer for chunk in pieces)
    assert json.loads(json.dumps(answer.to_dict()))["verdict"] == verdict


def test_direct_grft_never_asks_closed_book(scripted_llm):
    llm = scripted_llm(method="grft")
    conflict, unhelpful = llm.answer_batch([(QUESTION, [FALSE]), (QUESTION, [IRRELEVANT])])

    assert (conflict.memory_answer, conflict.context_answer) == ("Paris", "Marseille")
    assert unhelpful.text.endswith("From my own knowledge: Paris.")
    assert all("Context:" in prompt for prompt in llm.prompts)


@pytest.mark.parametrize("method", ["grft", "grft-requery"])
def test_an_answer_is_never_in_conflict_with_itself(scripted_llm, method):
    answer = scripted_llm(method=method, gate_bias=1000).answer(QUESTION, TRUE)
    assert (answer.gate, answer.verdict, answer.text) == (1, "accepted", "It is Paris.")


@pytest.mark.parametrize(
    ("settings", "text", "short"),
    [
        ({"on_conflict": "context"}, "It is Marseille.", "Marseille"),
        (
            {"on_conflict": "memory"},
            'The documents say "Marseille", but from my own knowledge: I recall Paris.',
            "Paris",
        ),
        (
            {"notices": Notices(conflict="[Or {memory_answer}?]")},
            "It is Marseille.\n\n[Or Paris?]",
            "Marseille",
        ),
        ({"notices": None}, "It is Marseille.", "Marseille"),
    ],
)
def test_a_conflict_never_hides_the_contexts_answer(scripted_llm, settings, text, short):
    answer = scripted_llm(**settings).answer(QUESTION, [FALSE])
    assert (answer.verdict, answer.text, answer.short_answer) == ("conflict", text, short)


@pytest.mark.parametrize(("passage", "verdict"), [(FALSE, "conflict"), (IRRELEVANT, "unhelpful")])
def test_a_demanded_format_leaves_the_verdict_in_metadata(scripted_llm, passage, verdict):
    messages = [
        {"role": "system", "content": "Reply in JSON."},
        {"role": "user", "content": QUESTION},
    ]
    answer = scripted_llm(on_conflict="memory").chat(messages, context=[passage])
    assert answer.verdict == verdict
    assert answer.text == scripted_llm(method="plain").chat(messages, context=[passage]).text


def test_a_reply_from_memory_keeps_the_persona_and_drops_the_context(scripted_llm):
    llm = scripted_llm()
    system = f"You are a pirate.\n\n<context>\n{IRRELEVANT}\n</context>"
    llm.chat([{"role": "system", "content": system}, {"role": "user", "content": QUESTION}])
    last = [prompt for prompt in llm.prompts if "pirate" in prompt][-1]
    assert "Otters" not in last


def test_a_question_is_asked_closed_book_without_its_mention_of_documents(scripted_llm):
    llm = scripted_llm()
    llm.answer("According to the documents, what is the capital of France?", IRRELEVANT)
    assert not any("documents" in prompt for prompt in llm.prompts if "Otters" not in prompt)


def test_an_answer_that_the_token_limit_cuts_is_not_quoted_in_half(scripted_llm):
    answer = scripted_llm().answer(
        QUESTION, "Saintremyenbouzemontsaintgenest is the capital of France."
    )
    assert answer.context_answer in (None, "Saintremyenbouzemontsaintgenest")
    assert tidy("on December 25, 199", cut=True) == "on December 25,…"


def test_a_lone_surrogate_is_read_as_a_replacement_character(scripted_llm):
    assert scripted_llm().answer(QUESTION, f"{TRUE} \ud83d").text == "It is Paris."


def test_a_stream_answers_the_messages_as_they_were_when_it_was_asked_for(scripted_llm):
    messages = [{"role": "user", "content": QUESTION}]
    stream = scripted_llm().stream(messages, context=FALSE)
    messages.append({"role": "assistant", "content": ""})
    assert list(stream)[-1].answer.verdict == "conflict"


def test_any_other_prompt_passes_through(scripted_llm):
    llm = scripted_llm()
    answer = llm.chat("Good morning!")
    assert (answer.verdict, answer.text, answer.gate) == ("unchecked", "Hello there.", None)
    assert llm.prompts == ["user\nGood morning!\nassistant\n"]


def test_stop_and_max_tokens_end_the_reply(scripted_llm):
    llm = scripted_llm(stop=" is")
    stopped = llm.answer(QUESTION, TRUE)
    cut = llm.chat(QUESTION, context=TRUE, stop=[], max_tokens=7)
    assert (stopped.text, stopped.finish_reason) == ("It", "stop")
    assert (cut.text, cut.finish_reason) == ("It is P", "length")


def test_a_batch_and_concurrent_callers_get_their_own_answers(tiny_llm):
    llm = tiny_llm()
    pairs = [(f"What is item {i}?", [f"Item {i} is here. " * i]) for i in range(1, 7)]
    alone = [llm.answer(*pair).text for pair in pairs]

    async def gather():
        return await asyncio.gather(*(llm.achat(q, context=c) for q, c in pairs))

    with ThreadPoolExecutor(6) as pool:
        threaded = list(pool.map(lambda pair: llm.answer(*pair), pairs))
    for answers in (llm.answer_batch(pairs), threaded, asyncio.run(gather())):
        assert [answer.text for answer in answers] == alone
    assert len(set(alone)) > 1 and llm.answer_batch([]) == []


def test_capture_holds_this_callers_answers_alone(scripted_llm):
    llm, other = scripted_llm(), scripted_llm()
    with llm.capture() as answers:
        llm.answer(QUESTION, TRUE)
        other.answer(QUESTION, TRUE)
        stranger = threading.Thread(target=llm.answer, args=(QUESTION, IRRELEVANT))
        stranger.start()
        stranger.join()
        stream = llm.stream(QUESTION, context=FALSE)
    list(stream)
    llm.answer(QUESTION, TRUE)
    assert [answer.verdict for answer in answers] == ["accepted", "conflict"]


@pytest.mark.parametrize("how", ["close", "cancel", "cancel while loading", "timeout"])
def test_the_work_stops_when_the_caller_has_gone(tiny_llm, monkeypatch, how):
    llm = tiny_llm(max_tokens=8000, method="plain")
    model = llm.components.generator.model
    model.end_tokens.clear()
    rows, make_row = [], model.sequence
    monkeypatch.setattr(
        model, "sequence", lambda *a, **k: rows.append(make_row(*a, **k)) or rows[-1]
    )

    async def cancel():
        task = asyncio.create_task(llm.achat("Hi"))
        while not rows:
            await asyncio.sleep(0.01)
        task.cancel()

    async def cancel_while_loading():
        loading, cancelled, prepare = threading.Event(), threading.Event(), llm._pipeline

        def slowly(*arguments):
            loading.set()
            cancelled.wait()
            return prepare(*arguments)

        monkeypatch.setattr(llm, "_pipeline", slowly)
        task = asyncio.create_task(llm.achat("Hi"))
        await asyncio.to_thread(loading.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    if how == "close":
        stream = llm.stream("Hi")
        next(stream)
        stream.close()
    elif how == "cancel":
        asyncio.run(cancel())
    elif how == "cancel while loading":
        asyncio.run(cancel_while_loading())
    else:
        with pytest.raises(ReplyTimeoutError, match=r"0\.2 s"):
            llm.chat("Hi", timeout=0.2)
    background.catch_up()
    for thread in decoding_threads():
        thread.join()
    assert all(row.finish_reason is None for row in rows)


def test_a_prompt_over_the_window_is_refused_and_one_just_under_is_answered(tiny_llm):
    llm = tiny_llm(window=400, gate_open=True)
    with pytest.raises(PromptTooLongError, match="holds 400"):
        llm.answer(QUESTION, ["x" * 400])
    with pytest.raises(PromptTooLongError):
        list(llm.stream("x" * 400))
    answer = llm.answer(QUESTION, [TRUE.ljust(320, "x")])
    assert answer.usage.input_tokens > 380 and answer.gate is None  # there is no room for a draft


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "magic"}, "method is 'magic'"),
        ({"on_conflict": "never"}, "on_conflict"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"timeout": -1}, "timeout"),
        ({"stop": [""]}, "stop"),
        ({"stop": 3}, "stop"),
        ({"adapter": None, "method": "grft"}, "Grft weights"),
        ({"false_alarm_rate": 5}, "false_alarm_rate"),
        ({"use_memory": "no"}, "use_memory"),
        ({"use_memory": False, "method": "grft"}, "use_memory"),
        ({"use_memory": False, "on_conflict": "memory"}, "use_memory"),
    ],
)
def test_a_bad_setting_is_named_at_once(settings, cause):
    with pytest.raises(InputError, match=cause):
        RobustLLM(**settings)


def test_bad_input_is_named_by_an_error_that_llamaindex_does_not_swallow(tiny_llm):
    with pytest.raises(RobustRAGError, match="empty") as caught:
        tiny_llm().answer("  ", [TRUE])
    assert not isinstance(caught.value, ValueError | TypeError)
    with pytest.raises(InputError, match="Item 1"):
        tiny_llm().answer_batch([QUESTION])
    with pytest.raises(InputError, match=r"Item 2.*empty"):
        tiny_llm().answer_batch([(QUESTION, TRUE), (" ", TRUE)])
    with pytest.raises(InputError, match="top_p"):
        tiny_llm().chat("Hi", top_p=0.9)
    with pytest.raises(InputError, match="tokenizer is a int"):
        tiny_llm(tokenizer=3).chat("Hi")
    with pytest.raises(InputError, match="conflict notice"):
        Notices(conflict="{nonsense}")


def test_importing_and_constructing_do_not_import_torch():
    code = (
        "import sys, robust_rag.cli, robust_rag.train.__main__; robust_rag.RobustLLM(); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
