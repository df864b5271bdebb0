"""Whether a request is a standalone question with a short answer."""

import re

from robust_rag.prompts.instructions import is_directive, sentences

_MAX_LENGTH = 1000
_MAX_KEYWORDS = 16
_MARKS = ("?", "？", "؟")

_PREAMBLE = re.compile(
    r"(?:(?:hi|hello|hey|thanks|ok|okay|please|kindly|briefly|now)[,!.]? "
    r"|(?:can|could|would|will) you |i (?:want|need|would like) you to "
    r"|(?:based on|according to|using|given|from) [^,]{1,60}, ){0,4}+"
)
_LONG_FORM = re.compile(
    r"(?:summari[sz]e|sum up|explain|describe|write|compose|compare|contrast|list|enumerate"
    r"|outline|discuss|analy[sz]e|translate|rewrite|rephrase|paraphrase|extract|generate|create"
    r"|elaborate|evaluate|classify|proofread|implement|brainstorm|suggest|recommend|tl;?dr"
    r"|(?:draft|review|rate|grade|fix|make) (?:a|an|the|this|these|my|me)"
    r"|tell (?:me|us) (?:more|about|everything|a)|walk me|help me"
    r"|(?:give|provide|show)(?: me| us)? (?:an? |the |some )?(?:\w{1,12} )?"
    r"(?:summary|overview|list|explanation|description|outline|steps|examples)"
    r"|how (?:do|can|should|would|could) (?:i|we|one)|how to"
    r"|what(?: is|'s| are) the (?:\w{1,12} )?(?:differences?|steps|pros and cons)"
    r"|what are the (?:main|key) (?:points|ideas|takeaways|findings|themes)"
    r"|what(?: is|'s| are) (?:this|these|the) (?:\w{1,12} )?about)\b"
)
_EXPLANATION = re.compile(r"why\b|how (?:does|do|did) .{1,80} (?:work|differ|compare)\b")
_SMALL_TALK = re.compile(
    r"(?:hi|hello|hey|thanks|thank you|ok|okay|yes|no|sure|great|cool|nice|bye|goodbye|there"
    r"|good (?:morning|afternoon|evening|night)|how are you|who are you|what can you do|today"
    r"|what(?: is|'s) (?:up|your name)|how's it going|help me|a lot|very much|so much|got it"
    r"|go on|continue|see you|please|help|that helps|[ ,.!?])++"
)
_ASKING = re.compile(
    r"(?:(?:in|on|at|to|from|by|for|of|during|with) )?(?:who|whom|whose|what|which|when|where|how)"
    r"\b|(?:name|identify|state|give|tell me|find|true or false)\b"
)
_BLANK = re.compile(
    r"___|\[(?:blank|mask)\]|(?:\.\.\.|…|\b(?:is|are|was|were|by|in|of|called|as|the):?)$"
    r"|\b(?:what|whom?|which \w{1,20}|where)\.?$"
)
_NOT_KEYWORDS = re.compile(r"^(?:i|i'm|we|you|my|that|that's|this|it|it's)\b|[{};=`]|[.!]$")
_LEANING = re.compile(
    r"^(?:and|but|or|so|also|then|what about|how about|same|no)\b"
    r"|\b(?:he|she|it|they|him|her|them|his|hers|its|their|theirs|this|these|those|there|then"
    r"|else|other|others|another|same|former|latter|previous|earlier|above|again|instead|too"
    r"|also|you|your|such|both|ones|(?:which|the|first|second|last) one)\b"
    r"|\b(?:is|was|did|does|of|in|about|for|to|at|on|after|before|from|with) that\b|\bthat\W?$"
)
_SUBJECT = re.compile(
    r" (?!I\b)[\"'“]?[A-Z]|\b(?:of|for) (?!the\b|an?\b)[a-z]{3}"
    r"|^[Ww]ho (?:wrote|\w{3,20}ed) (?!the\b|first\b|last\b|next\b)\w"
)


def objection(question: str, *, presumed: bool) -> str | None:
    """Why this has no short answer to check, or None. `presumed` objects only to plain tasks."""
    text = " ".join(question.replace("’", "'").lower().split())
    parts = [_without_preamble(sentence) for sentence in sentences(text)]
    if any(_LONG_FORM.match(part) for part in parts):
        return "not a short-answer question"
    if presumed:
        return None
    if len(text) > _MAX_LENGTH or "```" in text or any(_EXPLANATION.match(p) for p in parts):
        return "not a short-answer question"
    if text.count("?") > 1:
        return "more than one question"
    if _SMALL_TALK.fullmatch(text) or _SMALL_TALK.fullmatch(_without_preamble(text)):
        return "not a question"
    if (
        any(mark in text for mark in _MARKS)
        or _BLANK.search(text)
        or any(map(_ASKING.match, parts))
    ):
        return None
    keywords = len(text.split()) <= _MAX_KEYWORDS and any(map(str.isalnum, text))
    return None if keywords and not _NOT_KEYWORDS.search(text) else "not a question"


def ends_as_question(line: str) -> bool:
    return line.rstrip().endswith(_MARKS)


def opens_as_question(line: str) -> bool:
    return not is_directive(line) and _ASKING.match(line.strip().lower()) is not None


def leans_on_history(question: str) -> bool:
    """Whether a question may need earlier turns: it refers back, or names no subject."""
    text = " ".join(question.split())
    words = len(text.split())
    return words < 3 or bool(_LEANING.search(text.lower())) or not _SUBJECT.search(text)


def _without_preamble(text: str) -> str:
    preamble = _PREAMBLE.match(text)
    return text[preamble.end() :] if preamble else text
