"""Whether a text gives an answer, and whether two answers are the same."""

import re
import unicodedata
from collections.abc import Iterable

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
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_DECISIVE = frozenset({"not", "non", "never", "hundred", "thousand", "million", "billion"})
_CURRENCY = re.compile("[$£€¥₹]")
_MINUS = re.compile(r"(?<![\w%])[-−]\d")
_INITIALS = re.compile(r"\b[A-Z](?:\.[A-Z])+\b")
_ACRONYM = re.compile(r"\b[A-Z]{2,6}\b")
_POLAR = re.compile(
    r"\W*(yes\b|(?:no|true|false)(?![ \t-]*\w)|no(?= (?:it|s?he|they|there)\b))", re.IGNORECASE
)


def words(text: str) -> list[str]:
    """The words of a text, blind to case, accents, articles, plurals and spelled-out numbers."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    found = _WORD.findall("".join(c for c in letters if not unicodedata.combining(c)))
    content = [word for word in found if word not in _ARTICLES] or found
    return [_NUMBERS.get(word) or _singular(word.replace(",", "")) for word in content]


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
    """Whether one of the answers stands in the text as whole words."""
    haystack = f" {' '.join(words(text))} "
    return any(needle and f" {' '.join(needle)} " in haystack for needle in map(words, answers))


def exactly(text: str, answers: Iterable[str]) -> bool:
    """Whether the text has the words of one of the answers, in order, and no others."""
    return bool(said := words(text)) and said in map(words, answers)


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
    """Whether the text has most of what the answer adds to the question, in any order."""
    return coverage(new_words(answer or "", question), text) > 0.5


def agree(first: str, second: str, question: str) -> bool:
    """Whether one answer says all that the other does, as "Jane Austen" and "Austen".

    An answer that only repeats the question agrees with any.
    """
    return _within(first, second, question) or _within(second, first, question)


def same(first: str | None, second: str | None, question: str) -> bool:
    """Whether both are answers, and agree."""
    both = [answer for answer in (first, second) if answer and new_words(answer, question)]
    return len(both) == 2 and agree(both[0], both[1], question) and not _clash(both[0], both[1])


def _clash(first: str, second: str) -> bool:
    """One may hold all of the other's words and still differ, as "$5 million" and "$5"."""
    a, b = words(first), words(second)
    if _DECISIVE & set(a) != _DECISIVE & set(b):
        return True
    short, long = sorted((" ".join(w for w in each if w[0].isdigit()) for each in (a, b)), key=len)
    currencies = [set(_CURRENCY.findall(text)) for text in (first, second)]
    return bool(short) and (
        f" {short} " not in f" {long} "
        or (all(currencies) and currencies[0] != currencies[1])
        or bool(_MINUS.search(first)) != bool(_MINUS.search(second))
    )


def _within(part: str, whole: str, question: str) -> bool:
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
