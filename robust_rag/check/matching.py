"""Whether a text gives an answer, and whether two answers are the same."""

import re
from collections.abc import Iterable
from functools import cache

from robust_rag.check.values import confused_names, find_values, stated_values
from robust_rag.check.values.vocabulary import fold

_ARTICLES = frozenset({"a", "an", "the"})
_FILLERS = frozenset({"of", "in", "on", "at", "to", "by", "and", "is", "are", "it", "its", "s"})
_ASKING = (
    "what who which where when how why was were do does did called name many much type kind "
    "for that with from as"
)
_NUMBER_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_NUMBERS = {name: str(value) for value, name in enumerate(_NUMBER_NAMES.split())}
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: a letter a word
_WORD = re.compile(
    rf"""\d+(?:[.,]\d+)* | [{_UNSPACED}]
    | \b(?: [a-z]{{1,2}}(?:\+\+?|\#) | (?:[a-fo]|ab)- )(?![\w+-])  # C++, O-
    | [^\W\d_{_UNSPACED}]+""",
    re.VERBOSE,
)
_LABEL_A = re.compile(r"(?<=\w )(?:A\b(?![ -][A-Z]|[+-])|a(?=[.,;)]?\Z|[.,;)] ))")
"""The "A" of "Building A" is no article."""
_LABEL = "ɐ"  # It stands in for that "A" while the articles are dropped.
_THOUSANDS = re.compile(r",(?=\d{3}\b|\d\d,)")
_NEGATIONS = frozenset({"not", "non", "never", "nicht", "kein", "keine", "nunca", "pas"})
_QUALIFIED_PLACE = re.compile(r"\b(North|South|East|West|New|Nord|Nueva|Nouvelle)[ -][A-Z]\w+")
_MAX_REWORDED = 8
_INITIALS = re.compile(r"\b[A-Z](?:\.[A-Z])+\b")
_ACRONYM = re.compile(r"\b[A-Z]{2,6}\b")
_POLAR = re.compile(
    r"\W*(yes\b|(?:no|true|false)(?![ \t-]*\w)|no(?= (?:it|s?he|they|there)\b))", re.IGNORECASE
)


def words(text: str) -> list[str]:
    """The words of a text, blind to case, accents, articles, plurals and spelled-out numbers."""
    found = _WORD.findall(fold(_LABEL_A.sub(_LABEL, text)).replace("−", "-"))
    content = [word for word in found if word not in _ARTICLES] or found
    return [_NUMBERS.get(word) or _base_form(word) for word in content]


def _base_form(word: str) -> str:
    if word[0].isdigit():
        return _THOUSANDS.sub("", word).replace(",", ".")
    return "a" if word == _LABEL else _singular(word)


def _singular(word: str) -> str:
    if len(word) <= 3 or word.endswith("ss"):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    return (
        word[:-2]
        if word.endswith(("sses", "xes", "ches", "shes", "oes"))
        else word.removesuffix("s")
    )


def mentions(text: str, answers: Iterable[str]) -> bool:
    """Whether one of the answers stands in the text as whole words, its values in any form."""
    haystacks = cache(_joined)
    for answer in answers:
        haystack = haystacks(_without_other_places(text, answer))
        needles = (_joined(wording) for wording in _wordings(answer, text))
        found = any(needle.strip() and needle in haystack for needle in needles)
        if found and _has_values(text, answer):
            return True
    return False


def exactly(text: str, answers: Iterable[str]) -> bool:
    """Whether the text has the words and values of one of the answers, in order, and no others."""
    said = words(text)
    return bool(said) and any(
        said in map(words, _wordings(answer, text))
        and _has_values(text, answer)
        and _has_values(answer, text)
        for answer in answers
    )


def _joined(text: str) -> str:
    return f" {' '.join(words(text))} "


def _wordings(answer: str, text: str, question: str = "") -> set[str]:
    """The answer as it is, and with its values in the text's words: "2 years" for "24 months"."""
    own = find_values(answer, question)[:_MAX_REWORDED]
    stated = find_values(text, question) if own else ()
    reworded = answer
    for value in reversed(own):
        if other := next(filter(value.is_worded_as, stated), None):
            wording = text[other.start : other.end]
            reworded = f"{reworded[: value.start]} {wording} {reworded[value.end :]}"
    return {answer, reworded}


def _has_values(text: str, answer: str, question: str = "") -> bool:
    """Whether the text states every value that the answer adds to the question."""
    return all(
        stated_values(text, question).supports(value)
        or value.forms <= stated_values(question).forms
        for value in find_values(answer, question)
        if value.certain
    )


def _confuses_names(text: str, answer: str, question: str) -> bool:
    return any(new_words(name, question) for name, _ in confused_names(answer, text))


def _without_other_places(text: str, answer: str) -> str:
    """ "West Virginia" is left out of a text that is searched for "Virginia"."""
    wanted = answer.casefold()

    def kept(place: re.Match[str]) -> str:
        qualifier, name = place[1].casefold(), place[0][len(place[1]) + 1 :].casefold()
        return place[0] if qualifier in wanted or name not in wanted else f"{place[1]} |"

    return _QUALIFIED_PLACE.sub(kept, text)


def polarity(text: str) -> str | None:
    """ "yes" or "no", if the text opens by saying one; "No one" and "true love" do not."""
    found = _POLAR.match(text)
    return found and ("yes" if found[1].casefold() in ("yes", "true") else "no")


def new_words(answer: str, question: str) -> set[str]:
    """What an answer adds to its question."""
    return set(words(answer)) - set(words(question)) - _FILLERS


def topic_words(question: str) -> set[str]:
    return set(words(question)) - _FILLERS - set(words(_ASKING))


def coverage(wanted: set[str], text: str) -> float:
    """The share of the wanted words that the text has; 0 if none is wanted."""
    found = set(words(text))
    return sum(_among(word, found) for word in wanted) / max(len(wanted), 1)


def gives(text: str, answer: str | None, question: str) -> bool:
    """Whether the text has the answer's values, and most of what else it adds to the question."""
    answer = answer or ""
    searched = _without_other_places(text, f"{answer} {question}")
    wordings = _wordings(answer, text, question)
    return (
        any(coverage(new_words(wording, question), searched) > 0.5 for wording in wordings)
        and _has_values(text, answer, question)
        and not _confuses_names(text, answer, question)
    )


def agree(first: str, second: str, question: str) -> bool:
    """Whether one answer says all that the other does, as "Jane Austen" and "Austen".

    An answer that only repeats the question agrees with any.
    """
    return _within(first, second, question) or _within(second, first, question)


def same(first: str | None, second: str | None, question: str) -> bool:
    """Whether both are answers, and agree."""
    both = [answer for answer in (first, second) if answer and new_words(answer, question)]
    if len(both) < 2:
        return False
    return agree(both[0], both[1], question) and not _clash(both[0], both[1])


def _clash(first: str, second: str) -> bool:
    """One may hold all of the other's words and still differ, by a "not" or as "3-1" and "1-3"."""
    a, b = words(first), words(second)
    if _NEGATIONS & set(a) != _NEGATIONS & set(b):
        return True
    a, b = _bare_numbers(first), _bare_numbers(second)
    return a != b and sorted(a) == sorted(b)


def _bare_numbers(text: str) -> list[str]:
    forms = (min(value.forms) for value in find_values(text) if value.certain)
    return [form for form in forms if form.startswith("number")]


def _within(part: str, whole: str, question: str) -> bool:
    searched = _without_other_places(whole, f"{part} {question}")
    wordings = _wordings(part, whole, question)
    return not new_words(part, question) or (
        any(_words_within(wording, searched, question) for wording in wordings)
        and _has_values(whole, part, question)
        and not _confuses_names(whole, part, question)
    )


def _words_within(part: str, whole: str, question: str) -> bool:
    """Initials stand for their words either way, as in "NYC" and "New York City"."""
    part, whole = _INITIALS.sub(_undotted, part), _INITIALS.sub(_undotted, whole)
    known = new_words(whole, question)
    for short in _ACRONYM.findall(part):
        known |= set(words(short)) if _spelled_out(short, whole) else set()
    for short in _ACRONYM.findall(whole):
        known |= set(_spelled_out(short, part))
    return all(_among(word, known) for word in new_words(part, question))


def _undotted(initials: re.Match[str]) -> str:
    return initials[0].replace(".", "")


def _spelled_out(acronym: str, text: str) -> list[str]:
    """The words of the text that the letters stand for; "USA" does for "United States" too."""
    content = [word for word in words(text) if word not in _FILLERS]
    initials, letters = "".join(word[0] for word in content), acronym.casefold()
    if (at := initials.find(letters)) >= 0:
        return content[at : at + len(letters)]
    return content if len(initials) > 1 and letters.startswith(initials) else []


def names(question: str) -> set[str]:
    """The proper names and numbers in a question, which a passage that answers it seldom lacks."""
    marked = (word for word in question.split()[1:] if word != word.lower() or word[0].isdigit())
    return topic_words(" ".join(marked)) - {"i"}


def _among(word: str, others: set[str]) -> bool:
    """Long words that differ only in their ending, as "prokaryote" and "prokaryotic", match."""
    stem = word[:-2]
    long = word.isalpha() and len(word) >= 8
    return word in others or (long and any(o.startswith(stem) for o in others))
