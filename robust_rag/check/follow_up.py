"""Rewrite a follow-up so that it stands without the conversation.

Rules list the few questions that a follow-up could mean, each spliced from its own words and the
previous question's. Where they are not sure, the model rewrites it too, and is believed only if it
writes one of those. So no word is lost or invented, and no earlier answer is used.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from robust_rag.answer import Message
from robust_rag.errors import PromptTooLongError
from robust_rag.generators import Prompt, Purpose, Session
from robust_rag.prompts.questions import leans_on_history, objection

_MAX_LENGTH = 200
_MAX_TOKENS = 48
_TASK = "Rewrite each follow-up as a full question."
_EXAMPLES = (
    ("Who painted Guernica?", "the Mona Lisa", "Who painted the Mona Lisa?"),
    ("What is the mass of Mars?", "the radius", "What is the radius of Mars?"),
    ("How much does Spotify cost?", "Japan", "How much does Spotify cost in Japan?"),
    ("What is the symbol for gold?", "silver", "What is the symbol for silver?"),
    ("How long is the Nile?", "Route 66", "How long is Route 66?"),
    ("What is the price of tea?", "origin", "What is the origin of tea?"),
)

_PREPOSITION = r"(?:in|of|for|on|at|from|to|with|by|during|under)"
_CAPITALISED = r"(?!I\b)(?:[A-ZÀ-Þ]|[ie][A-Z])(?:[\w&-]|'(?!s\b)|\.(?=[\w ]))*+"
_NAME = rf"{_CAPITALISED}(?: (?:(?:of|the|de|van|von) ){{0,2}}{_CAPITALISED}| (?:\d{{1,3}}|I)\b)*+"
_YEAR = r"(?:1\d|20)\d\d"
_NOUNS = rf"(?!{_PREPOSITION}\b)[a-z-]++(?: (?!{_PREPOSITION}\b)[a-z-]++)?"
_OF_A_PLACE = (
    r"(?i:capital(?: city)?|population|currency|language|president|prime minister|chancellor"
    r"|king|queen|mayor|governor)"
)
_OFFICE = rf"(?:{_OF_A_PLACE}|C[A-Z]O|(?i:chair|chairman|director|head|founder|author))"

_ELLIPSIS = re.compile(
    r"(?i:(?:ok|okay|thanks)[,.!]? )?(?i:(?:and |so )?(?:what|how) about |and,? )?"
    rf"(?:(?P<preposition>(?i:{_PREPOSITION})) )?(?P<phrase>.+)"
)
_NOT_A_TOPIC = re.compile(
    r"\b(?:who|what|which|when|where|why|how|is|are|was|were|do|does|did|not|now|today|me|my|us"
    r"|our|one|that|more|less|next|last|rest|before|after|since|really|exactly|total|general"
    r"|year|yesterday|tomorrow|later|second|third|and|or|he|she|it|they|him|her|them|his|its"
    r"|their|this|these|those|there|then|you|your|others?)\b",
    re.IGNORECASE,
)
_CALENDAR = re.compile(
    r"(?:January|February|March|April|May|June|July|August|September|October|November|December"
    r"|\w+days?|Christmas|Easter|Q[1-4])\b"
)
_QUANTITY = re.compile(
    r"What(?: is|'s| was) the (?P<slot>(?:\w+ )?(?:population|area|price|cost|height|length|weight"
    r"|mass|size|speed|point|number|date|age|density|revenue|rate|capacity)) of "
)
_VARIES_BY_PLACE = re.compile(r"(?:How (?:much|many|long)|When)(?: (?!(?:in|at|of)\b)\S+)++")
_PRONOUN = re.compile(r"\b(?:he|she|it|him|his|her|its)\b")
_FULL_QUESTION = re.compile(
    r"(?!\w+ about )(?:in )?(?:wh\w+|how|is|was|did|does|has) ", re.IGNORECASE
)
_ABOUT_ONE = re.compile(
    r"(?:(?P<time>When|(?:In )?[Ww]hat year|How (?:old|tall|long|high|big|deep|heavy|much))|Where)"
    rf" (?:is|was|did|does) (?P<name>(?:the )?{_NAME})(?: (?!marr|wed|divorc)[a-z]++)?"
)
_MADE_BY = re.compile(
    r"Who (?:wrote|directed|painted|composed|sang|designed|invented|discovered|founded)"
    rf" (?P<name>(?:the )?{_NAME})"
)


class _Meanings(NamedTuple):
    questions: Sequence[str] = ()
    sure: bool = False
    """The first is right, whatever the model would write."""


async def standalone(session: Session, earlier: Sequence[str], question: str) -> str | None:
    """The question in full, given the user's earlier ones, oldest first; None if in doubt."""
    turns = [" ".join(turn.replace("’", "'").split()) for turn in (*earlier, question)]
    roots = [at for at, turn in enumerate(turns[:-1]) if not leans_on_history(turn)]
    if not roots or any(len(turn) > _MAX_LENGTH for turn in turns[roots[-1] :]):
        return None
    previous, *follow_ups = turns[roots[-1] :]
    for follow_up in follow_ups:
        if (rewrite := await _rewrite(session, previous, follow_up)) is None:
            return None
        previous = rewrite
    return previous


async def _rewrite(session: Session, previous: str, follow_up: str) -> str | None:
    asked, follow_up = previous.rstrip("?. "), follow_up.rstrip("?. ")
    preposition, topic = _fragment(follow_up)
    if topic:
        meanings = _completed(asked, preposition, topic)
    else:
        meanings = _with_antecedent(asked, follow_up)
    safe = [
        f"{question}?"
        for question in meanings.questions
        if not leans_on_history(question) and not objection(f"{question}?", presumed=False)
    ]
    if not safe or meanings.sure:
        return next(iter(safe), None)
    prompt = _prompt(previous, topic, prefill=session.generator.capabilities.prefill)
    try:
        written = (await session.complete(prompt)).text
    except PromptTooLongError:
        return None
    return next((question for question in safe if _key(question) == _key(written)), None)


def _prompt(previous: str, topic: str, *, prefill: bool) -> Prompt:
    base = Prompt([], Purpose.REWRITE, "", _MAX_TOKENS, 0.0, stop=["\n", "?"])
    if prefill:
        examples = "\n\n".join(f"{_shot(first, new)} {full}" for first, new, full in _EXAMPLES)
        start = replace(base, messages=[Message(role="user", content=_TASK)], prefill=examples)
        return replace(start, prefill=f"{examples}\n\n{_shot(previous, topic)}", shared_start=start)
    turns = [Message(role="system", content=_TASK)]
    for first, new, full in _EXAMPLES:
        turns.append(Message(role="user", content=_shot(first, new)))
        turns.append(Message(role="assistant", content=full))
    return replace(base, messages=[*turns, Message(role="user", content=_shot(previous, topic))])


def _shot(previous: str, topic: str) -> str:
    """Shown the follow-up as it was typed, a small model just repeats the previous question."""
    return f"Question: {previous}\nThe same question about {topic}:"


def _key(question: str) -> list[str]:
    return [word for word in re.findall(r"\w+", question.casefold()) if word != "the"]


def _with_antecedent(previous: str, follow_up: str) -> _Meanings:
    """Name the one thing that was asked about, if the pronoun cannot mean the answer."""
    follow_up = re.sub(r"^(?i:and|so|but),? ", "", follow_up)
    pronouns = list(_PRONOUN.finditer(follow_up))
    if len(pronouns) != 1 or not _FULL_QUESTION.match(follow_up):
        return _Meanings()
    [pronoun] = pronouns
    before, after = follow_up[: pronoun.start()], follow_up[pronoun.end() :]
    is_thing = pronoun[0] in ("it", "its")
    about = _ABOUT_ONE.fullmatch(previous)
    if about and is_thing and not about["time"]:  # "it" may be the place
        return _Meanings()
    about = about or (_MADE_BY.fullmatch(previous) if is_thing else None)
    # "How long does it take to fly?" and "Is it true that..." refer to nothing.
    empty = is_thing and re.search(r"\b(?:to|that|if|takes?|rain\w*|snow\w*|time)\b", follow_up)
    if not about or empty or re.search(_CAPITALISED, before[1:]) or after[:1] == "'":
        return _Meanings()
    if pronoun[0] == "her" and not re.search(r"\b(?:is|was|were|are|did) $", before):
        return _Meanings()
    if is_thing and re.search(r"\b(?:born|die|old)\b", previous):  # a person is not "it"
        return _Meanings()
    if not is_thing and not re.search(r"\b(?:born|die|old|tall|live|reign|retire)\b", previous):
        return _Meanings()
    name = about["name"] + ("'s" if pronoun[0] in ("his", "her", "its") else "")
    return _Meanings([before[:1].upper() + before[1:] + name + after], sure=True)


def _fragment(follow_up: str) -> tuple[str, str]:
    """The preposition and the topic of "And in Germany?"; empty for any other kind of question."""
    found = _ELLIPSIS.fullmatch(follow_up)
    if not found or found["phrase"] == follow_up or _NOT_A_TOPIC.search(found["phrase"]):
        return "", ""
    return (found["preposition"] or "").lower(), found["phrase"]


def _completed(previous: str, preposition: str, phrase: str) -> _Meanings:
    """Put a new topic in the place of its like."""
    if set(_key(phrase)) <= set(_key(previous)):
        return _Meanings()
    if re.fullmatch(_YEAR, phrase):
        years = list(re.finditer(rf"\b(?P<slot>{_YEAR})\b", previous))
        sure = len(years) == 1 and preposition in ("", "in", "for")
        return _Meanings([_put(phrase, years[0])], sure=True) if sure else _Meanings()
    if re.fullmatch(rf"(?:the )?{_NAME}", phrase) and not re.search(rf"\b{_OFFICE}\b", phrase):
        return _with_name(previous, preposition, phrase)
    return _with_noun(previous, preposition, phrase)


def _with_name(previous: str, preposition: str, name: str) -> _Meanings:
    # An office is not part of the name after it: "the President of France".
    pattern = rf" (?:(?:the )?{_OFFICE} of )?(?P<slot>(?:the )?{_NAME})"
    names = [
        slot
        for slot in re.finditer(pattern, previous)
        if bool(_CALENDAR.match(slot["slot"])) == bool(_CALENDAR.match(name))
    ]
    if preposition:
        lead = rf"\b{preposition} $" + (rf"|\b{_OF_A_PLACE} of $" if preposition == "in" else "")
        alike = [slot for slot in names if re.search(lead, previous[: slot.start("slot")])]
        if not alike and preposition == "in" and _VARIES_BY_PLACE.fullmatch(previous):
            return _Meanings([f"{previous} in {name}"])
        names = alike
    if len(names) != 1:
        return _Meanings()
    whole = re.match(rf"$| {_PREPOSITION} ", previous[names[0].end() :])  # not "in US dollars"
    return _Meanings([_put(name, names[0])], sure=bool(preposition and whole))


def _with_noun(previous: str, preposition: str, phrase: str) -> _Meanings:
    # "the Basic plan" for "the Pro plan"
    if kind := re.fullmatch(r"the [\w-]+ ([a-z]+)", phrase):
        alike = list(re.finditer(rf"\b(?P<slot>the [\w-]+ {kind[1]})\b", previous))
        if len(alike) == 1:
            return _Meanings([_put(phrase, alike[0])], sure=True)
    noun = phrase.removeprefix("the ")
    # A person has no officers, so this cannot be about the answer.
    office = re.match(rf"Who(?: is|'s| was) the (?P<slot>{_OFFICE}) of ", previous)
    if office and not preposition and re.fullmatch(_OFFICE, noun):
        return _Meanings([_put(noun, office)], sure=True)
    if not re.fullmatch(_NOUNS, noun):
        return _Meanings()
    questions = []
    # After "What is the capital of Peru?", "And the population?" may be about the answer.
    if not preposition and (quantity := _QUANTITY.match(previous)):
        questions.append(_put(noun, quantity))
    last = re.search(rf" {preposition or _PREPOSITION} (?P<slot>(?!the ){_NOUNS})$", previous)
    # After "the deadline for expenses", "for contractors" may narrow it and not replace it.
    if last and not last[0].startswith(" for ") and (preposition or noun == phrase):
        questions.append(_put(phrase, last))
    return _Meanings(questions)


def _put(phrase: str, slot: re.Match[str]) -> str:
    return slot.string[: slot.start("slot")] + phrase + slot.string[slot.end("slot") :]
