"""What kind of answer a request asks for, and whether it stands without earlier turns."""

import re

from robust_rag.prompts.instructions import is_directive, sentences

_MAX_LENGTH = 1000
_MARKS = ("?", "？", "؟")

_PREAMBLE = re.compile(
    r"(?:(?:hi|hello|hey|thanks|ok|okay|please|kindly|briefly|now)[,!.]? "
    r"|(?:can|could|would|will) you |i (?:want|need|would like) you to "
    r"|(?:based on|according to|using|given|from) [^,]{1,60}, ){0,4}+"
)
_OTHER_TASK = re.compile(
    r"(?:translate|rewrite|rephrase|paraphrase|proofread|brainstorm|compose|role-?play|pretend) "
    r"(?:a|an|the|this|these|that|it|my|me|some|to|into)\b"
    r"|(?:write|draft|generate|create|tell)(?: me| us)? (?:an?|some|\d+) (?:\w{1,12} ){0,2}"
    r"(?:poem|haiku|song|story|joke|essay|e-?mail|letter|tweet|post|function|script|program|quiz)"
)
_SUMMARY = re.compile(
    r"(?:summari[sz]e|sum up|tl;?dr|(?:give|provide|write)(?: me| us)? (?:an? |the )?"
    r"(?:\w{1,12} )?(?:summary|overview|outline)"
    r"|what are the (?:main|key) (?:points|ideas|takeaways|findings|themes)"
    r"|what(?: is|'s| are) (?:this|these|the) (?:\w{1,12} )?about"
    r"|fass(?:e|en)? .{1,200} zusammen|res[uú]m[ae]|résumez?)\b"
)
_ADDING_UP = re.compile(
    r"^(?:list|enumerate)\b|\b(?:total|average|sum of|altogether|combined|compare|differences?"
    r"|list of|are all|insgesamt|summe|suma|somme)\b"
)
_EVERYTHING = re.compile(
    r"\b(?:list|all|every|each|total|average|compare|differences?|last (?:\d+|two|three|four|five"
    r"|few)|alle|liste|tod[oa]s|lista|tous|toutes)\b"
)
_LATEST = re.compile(
    r"\b(?:latest|newest|most recent(?:ly)?|the last|neueste[nmrs]?|jüngste[nmrs]?|letzte[nmrs]?"
    r"|más recientes?|últim[oa]|plus récente?|derni(?:er|ère))\b"
    r"(?! (?:time|date|day|point|moment|hour|name|step)\b| i\b| we\b|\W*$)"
)
_PRESENT = re.compile(r"\b(?:current(?:ly)?|now|today|aktuell\w*|actual(?:mente)?|actuel\w*)\b")
_LONG_FORM = re.compile(
    r"(?:explain|describe|write|compare|contrast|list|enumerate|outline|discuss|analy[sz]e"
    r"|extract|generate|create|elaborate|evaluate|classify|implement|suggest|recommend"
    r"|(?:draft|review|rate|grade|fix|make) (?:a|an|the|this|these|my|me)"
    r"|tell (?:me|us) (?:more|about|everything|a)|walk me|help me"
    r"|(?:give|provide|show)(?: me| us)? (?:an? |the |some )?(?:\w{1,12} )?"
    r"(?:list|explanation|description|outline|steps|examples)"
    r"|how (?:do|can|should|would|could) (?:i|we|one)|how to"
    r"|what(?: is|'s| are) the (?:\w{1,12} )?(?:differences?|steps|pros and cons))\b"
)
_EXPLANATION = re.compile(
    r"(?:(?:and|but|so|then|tell me|do you know|i wonder|(?:if|when) [^,]{1,200},) )?"
    r"(?:why\b|how (?:come|so)\b"
    r"|how (?:do|does|did|can|could|should|would|will|might)\b(?!.{1,80}\b(?:spell|say|pronounce"
    r"|abbreviate|die|rank|score|vote)\b)"
    r"|how (?:is|are|was|were) .{1,80}\b(?:different|similar|made|formed|produced|created|done"
    r"|built|calculated|handled|processed|implemented|configured|installed|set up)\b"
    r"|how (?!many|much|long|often|far|old).{1,80} works?\b"
    r"|what (?:(?:will|would|could|might) happen|happens|happened)\b(?! (?:first|next|last)\b)"
    r"|what (?:(?:should|can|do|must) (?:i|we|you|one) do|to do|if)\b"
    r"|what(?: is|'s) the best way\b|in what ways\b|(?:any )?(?:advice|tips) (?:on|for)\b)"
)
_AUXILIARY = (
    r"(?:am|is|are|was|were|do|does|did|has|have|had|can|could|will|would|shall|should|may|might"
    r"|must|(?:is|are|was|were|do|does|did|has|have|had|ca|could|wo|would|should)n't)"
)
_WH = r"(?:who|whom|whose|what|which|when|where|why|how)"
_QUOTED = re.compile(r'"[^"]{1,200}+"|“[^“”]{1,200}+”')
_QUESTION_END = re.compile(r"\w[^\w?]*+\?")
_SECOND_QUESTION = re.compile(
    rf"(?<!\bwho)(?<!\bwhen)(?<!\bwhere)(?<!\bwhat)(?<!\bhow)(?<!\bwhy)"
    rf" and (?:why\b|{_WH}(?: many \w{{1,20}}| much| long)? {_AUXILIARY}\b)"
)
_OPENS_POLAR = re.compile(
    rf"{_AUXILIARY} (?!you (?:know|recall|remember) (?:the|{_WH})\b)|tell me (?:if|whether) "
)
_POLAR_CLAUSE = re.compile(
    rf"[,;:–—] ?{_AUXILIARY} (?:they|both|he|she|it|there|these|those|this|that|each|either)\b"
)
_OPEN_CLAUSE = re.compile(
    rf"(?:^|[,;:] )(?:\w{{2,6}} )?(?:what|how)\b|^(?:\w{{2,6}} )?{_WH}\b|\bwhat\b"
    rf"|\b(?:in|on|at|of|by|for|from|to) (?:which|whom)\b|\b{_WH}\W*$"
)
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


def objection(question: str) -> str | None:
    """Why this is no request for information, or None."""
    if is_small_talk(question) or not any(map(str.isalnum, question)):
        return "not a question"
    if any(map(_OTHER_TASK.match, _requests(question))):
        return "a task other than answering"
    return None


def asks_for_summary(question: str) -> bool:
    """Whether it is about the passages as a whole, so that any passages can answer it."""
    return any(map(_SUMMARY.match, _requests(question)))


def asks_for_everything(question: str) -> bool:
    """Whether it wants a list, a total or a comparison, which any passage may add to."""
    return bool(_EVERYTHING.search(_plain(question))) or asks_to_add_up(question)


def asks_to_add_up(question: str) -> bool:
    """Whether it wants a list, a sum or a comparison of several passages' items."""
    return any(map(_ADDING_UP.search, _requests(question)))


def asks_for_the_latest(question: str) -> bool:
    """As "the latest release" does, and "the latest date that I can apply" does not."""
    return bool(_LATEST.search(_plain(question)))


def asks_about_the_present(question: str) -> bool:
    return bool(_PRESENT.search(_plain(question)))


def has_short_answer(question: str) -> bool:
    """Whether a few words of a passage can answer it."""
    text, requests = _plain(question), _requests(question)
    if len(text) > _MAX_LENGTH or "```" in text or _asks_several(_QUOTED.sub("x", text)):
        return False
    is_long_form = any(_LONG_FORM.match(own) or _EXPLANATION.match(own) for own in requests)
    return not is_long_form and not asks_yes_or_no(question)


def is_small_talk(turn: str) -> bool:
    text = _plain(turn)
    return bool(_SMALL_TALK.fullmatch(text) or _SMALL_TALK.fullmatch(_without_preamble(text)))


def asks_yes_or_no(question: str) -> bool:
    """Whether the answer is yes or no, and not one side of an "A or B"."""
    text = _QUOTED.sub("x", _plain(question))
    if re.search(r"\b(?:yes or no|true or false)\b", text):
        return True
    # An initial or an abbreviation ends no sentence.
    asked = re.split(r"(?<=\w{4}[.!]) ", text.partition("?")[0])
    for sentence in map(_without_preamble, asked):
        if _OPENS_POLAR.match(sentence) or _POLAR_CLAUSE.search(sentence):
            whole = _without_preamble(" ".join(asked))
            choice = re.search(r" or (?!not\b|more\b|less\b|later\b)", whole)
            return not choice and not _OPEN_CLAUSE.search(whole)
    return False


def may_take_yes_or_no(question: str) -> bool:
    """False for bare keywords, and for a question that opens with "what" or the like."""
    last = _plain(question).rstrip("? ").rpartition("? ")[2]
    has_a_verb = re.search(rf"\b{_AUXILIARY}\b", last) and not re.match(rf"{_WH}\b", last)
    return bool(has_a_verb) or asks_yes_or_no(last)


def ends_as_question(line: str) -> bool:
    return line.rstrip().endswith(_MARKS)


def opens_as_question(line: str) -> bool:
    return not is_directive(line) and _ASKING.match(line.strip().lower()) is not None


def leans_on_history(question: str) -> bool:
    """Whether a question may need earlier turns: it refers back, or names no subject."""
    text = " ".join(question.split())
    words = len(text.split())
    return words < 3 or bool(_LEANING.search(text.lower())) or not _SUBJECT.search(text)


def _asks_several(text: str) -> bool:
    joined = _ASKING.match(_without_preamble(text)) and _SECOND_QUESTION.search(text)
    return bool(joined) or len(_QUESTION_END.findall(text)) > 1


def _requests(question: str) -> list[str]:
    return [_without_preamble(sentence) for sentence in sentences(_plain(question))]


def _plain(text: str) -> str:
    return " ".join(text.replace("’", "'").lower().split())


def _without_preamble(text: str) -> str:
    preamble = _PREAMBLE.match(text)
    return text[preamble.end() :] if preamble else text
