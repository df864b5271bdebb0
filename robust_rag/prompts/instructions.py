"""What a prompt's instructions ask for, and which of them hold without the context."""

import re

from robust_rag.prompts.labels import CONTEXT_NOUN, is_cue, is_rule, label
from robust_rag.sentences import split_sentences

MASK = "\ue000"
"""Stands where text was taken out of a prompt. A sentence that holds it is dropped."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})(?!\w)", re.IGNORECASE)


_POINTER = _words(
    r"context|(?:following|provided|given|retrieved|supplied|above|below|these|this|attached"
    rf"|relevant|numbered|only the|on the|from the|use the|using the) (?:\w{{1,20}} ){{0,2}}"
    rf"{CONTEXT_NOUN}|{CONTEXT_NOUN} (?:is |are )?(?:below|above|provided|given)"
    r"|(?:on|use|using|given) the following(?! question| language| format)"
)
_IGNORANCE = _words(
    r"(?:do not|does not|don't|doesn't|dont) (?:know|have enough)|not sure|unsure|in doubt"
    r"|(?:prior|outside|external|own|general|previous|other) knowledge|training data|from memory"
    r"|(?:make|making) (?:\w{1,10} )?up|made up|guess|speculate|hallucinat\w{1,4}|fabricate|invent"
    r"|(?:cannot|can't|can not|unable to) (?:be )?(?:find|found|answer\w{0,2}|tell)"
    r"|not (?:found|present|there|stated|mentioned|contained|available)|say so|no answer"
)
_REFINING = _words(r"refin(?:e|ing)|(?:existing|original) answers?")
_MENTION = _words(
    rf"(?:the|any|each|a|those|its|your|our) {CONTEXT_NOUN}|contexts?|documents?|sources?"
    r"|passages?|excerpts?|snippets?|search results?|cit(?:e|es|ing|ations?)|above|below"
    r"|(?:use|using|from|on|in) (?:only )?(?:them|these|those|it)|otherwise|your turn"
)
_DIRECTIVE = _words(
    r"you|you're|your|use|using|answer|respond|reply|keep|be|do not|don't|never|always|if|only"
    r"|when (?:you|in|asked|unsure|possible|\w{3,12}ing)|the assistant|here (?:is|are)"
    r"|begin|repeat|prefer|treat|stay|follow|ignore|focus|consider|mention|we have|below"
    r"|please|given|based|according|provide|give|write|say|cite|include|avoid|make|return|output"
    r"|format|speak|talk|act|think|now|just|try|read|ensure|remember|limit|start|end|with"
)
_REPLYING = _words(
    r"(?:answer|respond to) (?:the|this|any|my) (?:following |user's |user )?(?:questions?|query)"
    r"|(?:your|the) (?:answer|reply|response) (?:must|should|as|in)"
)
_REPLY_WORD = _words(r"answers?|answering|reply|respond|responses?|(?:the|a) (?:question|query)")
_ASKED_FOR = re.compile(r"(?:please |only |always )?(?:answer|respond|reply|return|output)\b", re.I)
_STYLE_VERBS = frozenset({"answer", "respond", "reply", "keep", "be", "use", "write"})
_STYLE_WORDS = _STYLE_VERBS | frozenset(
    re.findall(
        r"\w+",
        """please always only in a an the your it and or as at with to of like is possible most
        maximum max more than no one two three four five 1 2 3 4 5 single few full complete
        sentence sentences word words answers response responses short brief briefly concise
        concisely clear clearly simple plain polite politely friendly formal formally helpful
        professional tone style language same question user following bullet points markdown
        english french german spanish italian portuguese dutch polish russian turkish arabic
        hindi chinese japanese korean swedish""",
    )
)
_FORMAT = _words(
    r"(?:in|as|into|return|output|valid|only|with|using|use|emit|produce|be|format:|this)"
    r" (?:an? |the |valid |strict |raw |following ){0,3}(?:json|xml|yaml|csv|schema)"
    r"|(?:json|xml|yaml|csv) (?:only|output|object|array|schema|instance|response|format)"
    r"|yes['\"]?(?: or |/ ?| / |, )['\"]?no|true['\"]?(?: or |/| / )['\"]?false"
    r"|(?:in|with|use|only|just|give|exactly) (?:a |an |only |just ){0,2}(?:one|single|1)[ -]word"
    r"|one[ -]word (?:only|answers?|reply)|(?:single|option|choice|answer) letter"
    r"|letter (?:only|of (?:the|your) (?:correct|right|best|answer|option|choice))"
    r"|(?:only|just|nothing but) (?:give (?:me )?|output |return )?(?:the|a) "
    r"(?:final |short )?(?:answer|letter|number|name)(?! from| in the)"
    r"|(?:the )?answer only(?=[.,!]|$)|multiple[ -]choice|a, b,? (?:c,? )?or [cd]"
    r"|(?:tool|function)[ _]calls?|call (?:a|the|one of the) (?:tool|function)s?"
    r"|(?:following|this|exact) (?:format|pattern|template)|and nothing else"
    r"|(?:comma|semicolon|tab|newline)[ -](?:separated|delimited)|separated by (?:a )?\w{3,10}"
    r"|(?:numbered|markdown|python) list|one of (?:the following|these)"
    r"|(?:an?|the|one) (?:single )?(?:number|integer|date|name) only|a single (?:number|integer)"
    r"|(?:with|as|return|output) (?:only |just )?an? (?:number|integer|float|boolean)"
    r"|(?:with|output|return|give) (?:only|just) (?:the|an?) (?:\w{2,12} )?(?:name|number|date)"
    r"|(?:your|the) (?:final )?(?:answer|reply|response) (?:in|inside|within|between) <\w{1,30}>"
)
_JSON_EXAMPLE = re.compile(r'\{\s{0,9}"\w{1,40}"\s?:')
_FORMAT_NAME = _words(r"json|xml|yaml|csv")
_CHOICES = re.compile(r"(?:^|\s)\(?A[).] .{1,200}?\s\(?B[).] ", re.DOTALL)
_TASK = re.compile(
    r"(?:^|[.,:!] |\b(?:please|to|and|then) )(?:summari[sz]e|translate|extract|rephrase|rewrite"
    r"|reformulate|paraphrase|classify|grade|evaluate|assess|rate|rank|proofread)\b"
    r"(?! (?:the |your )?(?:final )?answer (?:in|to|from))"
    r"|\b(?:stand-?alone question|grader|evaluator|relevance score|return a score|verbatim"
    r"|(?:write|generate|create|produce|draft) (?:\w{1,12} ){0,3}"
    r"(?:summary|questions|queries|code|essay|poem|story|email|sql|function|script|title)"
    r"|(?:tell|understand|check) (?:if|whether) (?:the following|a given)"
    r"|sql query|is supported by|in line with|yes/no answer|return the (?:top )?choices?"
    r"|(?:whether|if) (?:the|this|each) \w{1,12} (?:is|are) (?:relevant|grounded|supported) to)\b",
    re.IGNORECASE | re.MULTILINE,
)
_CLAUSE = re.compile(
    r",? (?:who|that|which|and|using|based|with access|answering|helping)\b|[,;] ", re.IGNORECASE
)
_LANGUAGE = re.compile(r"\b[Ii]n ([A-Z][a-z]{3,12})\b")
_ATTRIBUTION = re.compile(
    rf"(?:based on|according to|using|given|from|in) (?:the|this|these) (?:\w{{1,20}} )?"
    rf"{CONTEXT_NOUN}(?: above| below| provided)?, (?=\S)",
    re.IGNORECASE,
)
_BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)]) ")
_TAG = re.compile(r"</?[\w-]{1,40}>")


def sentences(line: str) -> list[str]:
    """A line's sentences, without its bullet."""
    line = " ".join(line.replace("’", "'").split())
    bullet = _BULLET.match(line)
    found = split_sentences(line[bullet.end() if bullet else 0 :])
    return [sentence.text for sentence in found] or [""]


def continues(previous: str, line: str) -> bool:
    """Whether `line` carries on a sentence that was wrapped after `previous`."""
    first = line.split(maxsplit=1)[0] if line.strip() else ":"
    unfinished = previous.rstrip()[-1:].isalpha() or previous.rstrip().endswith(",")
    return unfinished and first[0].islower() and ":" not in first and "=" not in first


def points_to_context(text: str) -> bool:
    return _POINTER.search(text) is not None


def is_refining(text: str) -> bool:
    return _REFINING.search(text) is not None


def is_other_task(text: str) -> bool:
    """Whether instructions ask for a summary, a grade or the like instead of an answer."""
    return _TASK.search(text) is not None


def demands_format(instructions: str, question: str = "") -> bool:
    """Whether a program is likely to parse the reply. A question may be about JSON."""
    asked = _FORMAT.search(f"{instructions}\n{question}") or _CHOICES.search(question)
    return bool(asked or _FORMAT_NAME.search(instructions) or _JSON_EXAMPLE.search(instructions))


def is_directive(line: str) -> bool:
    """Whether a line speaks to its reader, which a passage may do as well."""
    return _DIRECTIVE.match(sentences(line)[0].lstrip("*")) is not None


def mentions_reply(text: str) -> bool:
    return any(topic.search(text) for topic in (_REPLY_WORD, _POINTER, _IGNORANCE, _REFINING))


def is_about_reply(line: str) -> bool:
    """Whether a line that goes on from an instruction is one too."""
    return is_instruction(line) or (is_directive(line) and mentions_reply(line))


def is_instruction(line: str) -> bool:
    """Whether a line is so plainly about the reply that it is not taken for a passage's."""
    first, *others = sentences(line)
    if not all(map(is_directive, (first, *others))):
        return False
    return bool(
        _is_style(first)
        or _REPLYING.search(first)
        or (_ASKED_FOR.match(first) and demands_format(first))
        or ("answer" in first.lower() and (_POINTER.search(first) or _IGNORANCE.search(first)))
    )


def _is_style(sentence: str) -> bool:
    """Whether a sentence sets language or length, in words that can carry no fact."""
    words = set(re.findall(r"\w+", sentence.lower()))
    return words <= _STYLE_WORDS and bool(words & _STYLE_VERBS)


def style_only(text: str) -> str:
    """What is safe to keep of lines that might belong to a passage."""
    every = (s for line in text.split("\n") if not is_cue(line) for s in sentences(line))
    return " ".join(
        filter(None, (s.replace(":", ".") if _is_style(s) else _language(s) for s in every))
    )


def _language(sentence: str) -> str:
    found = _LANGUAGE.search(sentence)
    return f"Answer in {found[1]}." if found and found[1].lower() in _STYLE_WORDS else ""


def closed_book(text: str) -> str:
    """The instructions that still make sense when the question is answered from memory."""
    lines: list[list[str]] = []
    for line in _without_examples(text.splitlines()):
        if lines and continues(lines[-1][-1], line):
            lines[-1].append(line)
        else:
            lines.append([line])
    kept = (_closed_book_line(" ".join(parts)) for parts in lines)
    return "\n".join(filter(None, kept))


def _without_examples(lines: list[str]) -> list[str]:
    labels = [label(line) for line in lines]
    end = max((at for at, x in enumerate(labels, 1) if x.kind == "answer" and x.rest), default=0)
    starts = (at for at, x in enumerate(labels[:end]) if x.kind in ("question", "context"))
    return lines[: next(starts, end)] + lines[end:]


def _closed_book_line(line: str) -> str:
    found = label(line)
    if found.kind not in ("", "instructions") or is_rule(line):
        return ""
    kept = [
        _without_clause(sentence) if _needs_context(sentence) else sentence
        for sentence in sentences(_TAG.sub("", found.rest))
    ]
    if kept[-1].endswith(":"):
        cue = kept.pop()
        kept.append(f"{cue[:-1]}." if _is_style(cue) or _ASKED_FOR.match(cue) else "")
    return " ".join(filter(None, kept))


def _needs_context(text: str) -> bool:
    return MASK in text or any(p.search(text) for p in (_POINTER, _MENTION, _IGNORANCE, _REFINING))


def _without_clause(sentence: str) -> str:
    """The persona or language in a sentence that also refers to the context."""
    if MASK in sentence:
        return ""
    opening = _CLAUSE.split(sentence, maxsplit=1)[0]
    persona = opening.lower().startswith(("you are ", "you're ")) and not _needs_context(opening)
    return f"{opening + '.' if persona else ''} {_language(sentence)}".strip()


def without_attribution(question: str) -> str:
    """A question without an opening such as "According to the documents,"."""
    found = _ATTRIBUTION.match(question)
    return question[found.end() :] if found else question
