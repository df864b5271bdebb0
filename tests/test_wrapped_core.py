"""What both wrappers share, and the rule by which their fake models reply."""

import re

import pytest
from pydantic import BaseModel
from scripted import KNOWN

from robust_rag.generators import Prompt, Purpose
from robust_rag.generators.wrapped.models import adjusted, settings_of

QUESTION = "What is the capital of France?"
TRUE = "Paris is the capital of France."
FALSE = "Marseille is the capital of France."
CHECK = Prompt([], Purpose.CLOSED_BOOK, max_tokens=16, temperature=0.0)


def by_rule(call):
    """The pieces of a reply to `call.text`."""
    if quoted := re.findall(r"Reply: It is (\w+)", call.text):
        reply = quoted[-1]
    elif stated := re.search(r"(\w+) is the capital of France\.", call.text):
        reply = f"It is {stated[1]}."
    elif QUESTION in call.text:
        reply = KNOWN["France"] if "few words" in call.text else f"I recall {KNOWN['France']}."
    else:
        reply = "Hello there."
    return re.findall(r"\s*\S+", reply)


class Ollama(BaseModel):
    thinking: bool | None = True
    additional_kwargs: dict = {"num_ctx": 512}


class Hosted(BaseModel):
    base_url: str = "https://host.invalid"
    model_kwargs: dict = {"max_completion_tokens": 900, "response_format": {}, "top_p": 0.5}


def test_a_setting_is_changed_inside_the_dicts_that_a_provider_passes_on():
    ollama, options = adjusted(Ollama(), {"options": {"temperature": 0.9}}, CHECK, None)
    assert ollama.additional_kwargs == {"num_ctx": 512, "num_predict": 16, "temperature": 0}
    assert options == {"options": {"num_predict": 16, "temperature": 0}}
    assert ollama.thinking is False
    hosted, _ = adjusted(Hosted(), {}, CHECK, None)
    assert hosted.model_kwargs == {"max_completion_tokens": 16, "top_p": 0.5}


@pytest.mark.parametrize(
    "secret",
    [
        {"base_url": "https://me:secret@host.invalid"},
        {"model_kwargs": Hosted().model_kwargs | {"extra_headers": {"X": "secret"}}},
        {"model_kwargs": Hosted().model_kwargs | {"token": "secret"}},
    ],
)
def test_a_secret_is_no_part_of_the_settings(secret):
    assert settings_of(Hosted(**secret)) == settings_of(Hosted())
