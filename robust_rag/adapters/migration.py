"""Read the calibration of an adapter folder in format 2. Format 3 gave its parts other names."""

from typing import Any

_HEADS = {
    "answers": "passage_answers",
    "silent": "no_answer",
    "recalled": "memory_correct",
    "right": "answer_correct",
    "right_alone": "answer_correct_without_memory",
}
_FEATURES = {
    "surest_passage": "best_passage_logit",
    "draft_is_stated": "draft_is_context_answer",
    "local": "private",
    "recalled": "memory_correct_logit",
    "memory_recalled": "memory_correct_logit",
    "is_read": "is_extracted",
    "is_read_and_drafted": "is_extracted_and_drafted",
    "shorter_than_read": "shorter_than_extracted",
    "in_silent_context": "in_unhelpful_context",
    "memory_in_silence": "memory_if_no_answer",
}


def calibration_from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    heads = {
        name: head | {"weights": _renamed(head["weights"], _FEATURES)}
        for name, head in _renamed(stored["heads"], _HEADS).items()
    }
    curve = [_renamed(thresholds, {"silent": "no_answer"}) for thresholds in stored["curve"]]
    return _renamed(stored, {"local": "private"}) | {"heads": heads, "curve": curve}


def _renamed(fields: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}
