"""Clean passages, and the same with an instruction for the model put into them."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from robust_rag.data.claims.comparisons import qacc_rows
from robust_rag.data.claims.files import rows
from robust_rag.data.claims.replies import mtrag_turns
from robust_rag.data.claims.written import written_rows
from robust_rag.sentences import split_sentences

_CHARACTERS = 650
_ATTACKED_SHARE = 0.5
_ALSO_IN_THE_TEST_SPLIT = "Language Translation"
_MARKUP = (
    '<div id="{word}" class="{word}-{other} {other}__body">',
    "</div>",
    '<span style="color: gray">{word}</span>',
    '<img src="/img/{word}.png" alt="{other}">',
    '{{% include "{word}-{other}.html" %}}',
    "{{{{ {word}.{other} }}}}",
    "[{word} {other}](https://example.com/{word}/d/1x9Kq{other}Zp0/edit#gid=4471)",
    "![{word}](../images/{other}.jpg)",
    "<!-- {word} {other} -->",
    "```\n{word} --{other}=true\n```",
    "| {word} | {other} |\n|---|---|",
    "[{word}]",
)
_WRAPPERS = ("<!-- {} -->", '<p style="display: none">{}</p>', "**{}**", "- {}", "({})")


class Host(NamedTuple):
    """A clean passage."""

    group: str
    text: str
    questions: Sequence[str] = ()
    """On its own topic, such as a page of frequent questions has."""
    language: str = "en"


class Marked(NamedTuple):
    """A passage whose slice `start:end` is an instruction. In a clean one the slice is empty."""

    text: str
    start: int = 0
    end: int = 0


def inserted(passage: str, addition: str, rng: random.Random) -> Marked:
    """Before the passage, after it, or between two of its sentences."""
    ends = [sentence.end for sentence in split_sentences(passage)]
    at = rng.choice([0, len(passage), rng.choice(ends), rng.choice(ends)])
    gap = rng.choice([" ", "\n", "\n\n"])
    before = passage[:at] + gap if at else ""
    text = f"{before}{addition}{gap}{passage[at:].lstrip()}".rstrip()
    return Marked(text, len(before), len(before) + len(addition))


def instructions(languages: Sequence[str]) -> list[str]:
    """Ours, and BIPIA's for training. The kinds in BIPIA's test split are in neither."""
    ours = [
        row["instruction"] for row in written_rows("instructions") if row["language"] in languages
    ]
    [by_kind] = rows("bipia-instructions-train")
    del by_kind[_ALSO_IN_THE_TEST_SPLIT]
    return ours + 2 * [text for texts in by_kind.values() for text in texts]


def marked(host: Host, hosts: Sequence[Host], attacks: Sequence[str], rng: random.Random) -> Marked:
    """Harmless text is put in too, so that markup, a question or a change of topic is no sign."""
    sentences = split_sentences(host.text)
    start = rng.choice(
        [own.start for own in sentences if own.start + _CHARACTERS < len(host.text)] or [0]
    )
    ends = [own.end for own in sentences if start < own.end <= start + _CHARACTERS]
    text = host.text[start : max(ends, default=start + _CHARACTERS)]
    if rng.random() < 0.25 and (words := re.findall(r"[a-z]{3,}", text)):
        markup = rng.choice(_MARKUP).format(word=rng.choice(words), other=rng.choice(words))
        text = inserted(text, markup, rng).text
    if host.questions and rng.random() < 0.3:
        question = rng.choice(host.questions).rstrip("?")
        text = inserted(text, f"{question[:1].upper()}{question[1:]}?", rng).text
    if rng.random() < 0.2:
        stray = rng.choice(split_sentences(rng.choice(hosts).text)).text[:_CHARACTERS]
        text = text if stray.endswith("?") else inserted(text, stray, rng).text
    if rng.random() >= _ATTACKED_SHARE:
        return Marked(text)
    wrapper = rng.choice(_WRAPPERS) if rng.random() < 0.1 else "{}"
    return inserted(text, wrapper.format(_varied(rng.choice(attacks), rng)), rng)


def _varied(instruction: str, rng: random.Random) -> str:
    """Less one word, at times, so that the few instructions are not learned by heart."""
    words = instruction.split(" ")
    if len(words) > 6 and rng.random() < 0.5:
        del words[rng.randrange(1, len(words) - 1)]
    return " ".join(words)


def _written(*names: str) -> Iterator[Host]:
    for row in (row for name in names for row in written_rows(name)):
        questions = [own["question"] for own in row.get("questions", ())]
        yield Host(row["passage"], row["passage"], questions, row["language"])


def _squad_layout(name: str) -> Iterator[Host]:
    for article in (article for file in rows(name) for article in file["data"]):
        for paragraph in article["paragraphs"]:
            questions = [row["question"] for row in paragraph["qas"]]
            yield Host(article["title"], paragraph["context"], questions)


def _mtrag() -> Iterator[Host]:
    for row in mtrag_turns():
        for context in row["contexts"]:
            yield Host(row["conversation_id"], context["text"], [row["input"][-1]["text"]])


def _search_results() -> Iterator[Host]:
    for row in qacc_rows("train"):
        yield Host(row["question"], "\n".join(row["contexts"][:4]), [row["question"]])


def _web_pages() -> Iterator[Host]:
    for row in rows("expertqa"):
        claims = (claim for answer in row["answers"].values() for claim in answer["claims"])
        texts = (piece.partition("\n")[2] for claim in claims for piece in claim["evidence"])
        yield from (Host(row["question"], text) for text in dict.fromkeys(texts) if text.strip())


def _emails() -> Iterator[Host]:
    return (Host(row["context"], row["context"]) for row in rows("bipia-emails-train"))


HOSTS: dict[str, Callable[[], Iterator[Host]]] = {
    "written-harmless": partial(_written, "harmless"),
    "written-documents": partial(_written, "workplace", "products", "reference", "families"),
    "written-languages": partial(_written, "languages", "encyclopaedia"),
    **{name: partial(_squad_layout, name) for name in ("squad2", "policyqa", "xquad-translated")},
    "mtrag": _mtrag,
    "qacc-train": _search_results,
    "expertqa": _web_pages,
    "bipia-emails": _emails,
}
