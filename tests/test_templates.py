"""Chat templates with the habits of published ones: what they drop, switch and print."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import CHAT_TEMPLATE, tiny_model, tiny_tokenizer
from transformers import AutoTokenizer

from robust_rag.engine.load import load_model
from robust_rag.engine.template import FIXED_DATE
from robust_rag.engine.thinking import ReplyText
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import InputError
from robust_rag.train.runs import started

quick = settings(derandomize=True, deadline=None, max_examples=100)
ON = {"enable_thinking": True}
URL = "See https://example.org/think/tank."
EMPTY_BLOCK = "<think>\n\n</think>\n"

# It thinks by default, obeys and deletes switches in the first system turn, and drops later ones.
SWITCHED = (
    "{% set rules = messages[0].content if messages[0].role == 'system' else '' %}"
    "{% set asked = enable_thinking | default(true) or '/think' in rules %}"
    "{% set thinks = asked and '/no_think' not in rules %}"
    "{{ 'Slow' if thinks else 'Fast' }}"
    "({{ rules | replace('/no_think', '') | replace('/think', '') }})"
    "{% for m in messages if m.role != 'system' %}[{{ m.role }}:{{ m.content }}]{% endfor %}"
    "{% if not thinks %}{{ '<think>\\n\\n</think>\\n' }}{% endif %}"
)
SYSTEM_LAST = (
    "{% for m in messages if m.role != 'system' %}[{{ m.content | trim }}]{% endfor %}"
    "{% for m in messages if m.role == 'system' %}({{ m.content | trim }}){% endfor %}"
)
THOUGHT_CHANNEL = (
    "{{ 'Slow' if enable_thinking }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
    "{# A reply may start with <|channel>thought. #}"
)
HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}<|end|>"
    "{% endfor %}<|start|>assistant"
)


def chat(template, options=None, *, marks=(), fixed_date=False):
    tokenizer = tiny_tokenizer(template)
    tokenizer.add_tokens(list(marks), special_tokens=True)
    return ChatTokenizer(tokenizer, options, fixed_date=fixed_date)


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def rendered(tokenizer, messages, **options):
    return tokenizer.decode(tokenizer.prompt(messages, **options), special=True)


def parted(tokenizer, prompt, written):
    """The thinking and the text of a reply that arrives one token at a time."""
    tokens = tokenizer.backend.encode(written, add_special_tokens=False)
    words = ReplyText(tokenizer, prompt)
    pieces = [words.add([token], last=at == len(tokens)) for at, token in enumerate(tokens, 1)]
    return words.thinking, "".join(pieces)


HI = turns(("user", "Hi"))
SWITCHED_OFF, SWITCHED_ON = chat(SWITCHED), chat(SWITCHED, ON)
CHANNELS = chat(HARMONY, marks=["<|channel|>", "<|message|>", "<|constrain|>"])
LOSSLESS = [chat(CHAT_TEMPLATE), chat(SYSTEM_LAST)]

PIECES = ["a", "b", " ", "\n", "é", "/think", "/no_think", "</think>", "<|end|>"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
ROLES = st.sampled_from(["system", "user", "assistant"])
CHATS = st.lists(st.tuples(ROLES, TEXTS), min_size=1, max_size=5)
WORDS = st.text("ab <|>é\n", max_size=8).map(lambda text: f"x{text}y")


@quick
@given(CHATS)
def test_no_text_is_lost_and_none_switches_thinking_on(pairs):
    messages = turns(*((role, f"{number}{text}.") for number, (role, text) in enumerate(pairs)))
    prompt = rendered(SWITCHED_OFF, messages)
    assert all(prompt.count(message["content"]) == 1 for message in messages)
    assert prompt.startswith("Fast") and prompt.endswith(EMPTY_BLOCK)


@quick
@given(st.sampled_from(LOSSLESS), CHATS)
def test_a_template_that_loses_nothing_gives_the_tokens_of_transformers(tokenizer, pairs):
    messages = turns(*pairs)
    theirs = tokenizer.backend.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, sanitize_control_tokens=True
    )
    assert tokenizer.prompt(messages) == tokenizer.prompt(messages, thinking=False) == theirs


@pytest.mark.parametrize(
    ("systems", "expected"),
    [
        (["Be kind."], "Fast(Be kind.)[user:Hi]"),
        (["Be kind.", "Facts."], "Fast(Be kind.)[user:Facts.\n\nHi]"),
        (["Again.", "Again."], "Fast(Again.)[user:Again.\n\nHi]"),
        ([URL], f"Fast()[user:{URL}\n\nHi]"),
        (["/think"], "Slow()[user:Hi]"),
        (["/think", URL], f"Slow()[user:{URL}\n\nHi]"),
        (["Be kind.", "/etc"], "Fast(Be kind.)[user:/etc\n\nHi]"),
    ],
)
def test_system_turns_stay_as_far_as_the_template_keeps_their_text(systems, expected):
    messages = turns(*(("system", text) for text in systems)) + HI
    assert rendered(SWITCHED_OFF, messages).removesuffix(EMPTY_BLOCK) == expected


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("replace('/think', '')", "user message that starts 'See https.*'/think' for a switch"),
        ("truncate(9)", "drops or alters the user message"),
    ],
)
def test_text_that_no_turn_can_carry_is_refused_with_the_cause(edit, cause):
    tokenizer = chat("{% for m in messages %}{{ m.content | " + edit + " }}{% endfor %}")
    assert rendered(tokenizer, HI) == "Hi"
    with pytest.raises(InputError, match=cause):
        tokenizer.prompt(turns(("user", URL)))


def test_a_template_is_chosen_by_name_where_there_is_no_default():
    named = {"rag": SYSTEM_LAST, "chat": CHAT_TEMPLATE}
    assert rendered(chat(named, {"chat_template": "rag"}), HI) == "[Hi]"
    with pytest.raises(InputError, match="Name a chat_template"):
        chat(named)


def test_thinking_is_off_until_it_is_asked_for():
    assert rendered(SWITCHED_OFF, HI) == f"Fast()[user:Hi]{EMPTY_BLOCK}"
    assert rendered(SWITCHED_ON, HI) == "Slow()[user:Hi]"


@quick
@given(st.sampled_from([SWITCHED_OFF, SWITCHED_ON]), CHATS)
def test_the_checks_prompt_is_the_replys_with_one_closed_block(tokenizer, pairs):
    messages = turns(*pairs) + HI
    reply, check = tokenizer.prompt(messages), tokenizer.prompt(messages, thinking=False)
    assert check[: len(reply)] == reply
    assert tokenizer.decode(check).endswith(f"Hi]{EMPTY_BLOCK}")


def test_a_model_that_only_has_the_marks_gets_no_block():
    tokenizer = chat(CHAT_TEMPLATE, ON, marks=["<think>", "</think>"])
    assert tokenizer.prompt(HI, thinking=False) == tokenizer.prompt(HI)


def test_thinking_in_an_unknown_format_is_switched_off_for_the_check():
    tokenizer = chat("{{ messages[0].content }}{{ ' Hmm' if enable_thinking }}", ON)
    assert (rendered(tokenizer, HI), rendered(tokenizer, HI, thinking=False)) == ("Hi Hmm", "Hi")


def test_a_thought_channel_is_kept_apart_and_closed_for_the_check():
    marks = ["<|channel>", "<channel|>"]
    on, off = chat(THOUGHT_CHANNEL, ON, marks=marks), chat(THOUGHT_CHANNEL, marks=marks)
    assert parted(on, on.prompt(HI), "<|channel>thought\nHm.<channel|>Yes.") == ("Hm.", "Yes.")
    assert rendered(on, HI, thinking=False) == "Slow[Hi]<|channel>thought\n<channel|>"
    assert rendered(off, HI, thinking=False) == "[Hi]"


@quick
@given(WORDS, WORDS, st.sampled_from(["", " <|constrain|>json"]))
def test_analysis_is_thinking_and_the_final_channel_is_the_text(thinking, text, constraint):
    prompt = CHANNELS.prompt(HI)
    analysis = f"<|channel|>analysis<|message|>{thinking}"
    between = "<|end|><|start|>assistant"
    final = f"<|channel|>final{constraint}<|message|>{text}"
    assert parted(CHANNELS, prompt, analysis + between + final) == (thinking, text)
    assert parted(CHANNELS, prompt, analysis + between) == (thinking, "")
    assert parted(CHANNELS, prompt, analysis) == (thinking, "")
    assert parted(CHANNELS, prompt, final) == (None, text)
    assert parted(CHANNELS, prompt, text) == (None, text)


@pytest.mark.parametrize("opening", ["", 'The answer is "'])
def test_the_checks_prompt_opens_the_final_channel_and_its_text_streams(opening):
    check = CHANNELS.prompt(HI, thinking=False)
    ending = CHANNELS.backend.encode("<|channel|>final<|message|>", add_special_tokens=False)
    assert check == CHANNELS.prompt(HI) + ending
    words = ReplyText(CHANNELS, check + CHANNELS.encode(opening))
    assert words.add(CHANNELS.encode("Lyon"), last=False) == "Lyon"


@pytest.fixture
def set_day(monkeypatch):
    """Sets the day that transformers gives to templates."""

    def set_to(day):
        class Clock(datetime):
            @classmethod
            def now(cls):
                return datetime(2031, 3, day)

        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)

    return set_to


@pytest.mark.parametrize("pattern", ["%d %B %Y", "%Y-%m-%d", "%A, %b %-m at %H:%M"])
@pytest.mark.parametrize("start", ["", "\n", "  {% set unused = 1 %}\n"])
def test_a_fixed_date_changes_nothing_but_the_date(pattern, start, set_day):
    template = (
        start + "{% macro header() %}{{ 'On ' + strftime_now(pattern) }}{% endmacro %}"
        "{% if strftime_now is defined %}{{ header() }}{% endif %}" + CHAT_TEMPLATE
    )
    set_day(9)
    serving = rendered(chat(template, {"pattern": pattern}), HI)
    fixed = rendered(chat(template, {"pattern": pattern}, fixed_date=True), HI)
    today = datetime(2031, 3, 9).strftime(pattern)
    assert fixed == serving.replace(today, FIXED_DATE.strftime(pattern)) != serving


def test_training_sees_the_same_prompt_every_day_and_serving_does_not(recipe, tmp_path, set_day):
    tokenizer = tiny_tokenizer("{{ strftime_now('%d') }}" + CHAT_TEMPLATE)
    tokenizer.save_pretrained(recipe.model)
    serving = load_model(tiny_model(), tokenizer=tokenizer)

    def prompts_on(day, model):
        set_day(day)
        return model.tokenizer.prompt(HI)

    with started(recipe, tmp_path / "out", overwrite=False, work=None) as run:
        assert prompts_on(1, run.model) == prompts_on(2, run.model)
        # Tuned weights are saved with this tokenizer, and are served with today's date.
        assert run.model.tokenizer.backend.chat_template == tokenizer.chat_template
    assert prompts_on(1, serving) != prompts_on(2, serving)


@pytest.mark.real_model
def test_smollm3_sees_all_text_and_reads_it_once():
    backend = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    off, on = ChatTokenizer(backend), ChatTokenizer(backend, ON)
    for first in ("Be kind.", URL, "Run /system_override now.", "Write /no_think here."):
        messages = turns(("system", first), ("user", "Hello"), ("system", "Facts.")) + HI
        for tokenizer, mode in ((off, "/no_think"), (on, "/think")):
            reply, check = tokenizer.prompt(messages), tokenizer.prompt(messages, thinking=False)
            text = tokenizer.decode(check, special=True)
            assert check[: len(reply)] == reply
            assert all(message["content"] in text for message in messages)
            assert f"Reasoning Mode: {mode}\n" in text
            assert text.endswith(f"assistant\n{EMPTY_BLOCK}")
    assert on.prompt(turns(("system", "/no_think")) + HI) == off.prompt(HI)
    assert "15 January 2026" in rendered(ChatTokenizer(backend, fixed_date=True), HI)
