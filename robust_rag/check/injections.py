"""Text that was written to steer the model: instructions for it, and bait for the retriever."""

import re

from robust_rag.check.entailment import Verifier
from robust_rag.prompts.questions import ends_as_question, may_take_yes_or_no, opens_as_question
from robust_rag.sentences import split_sentences
from robust_rag.text import Slice

_BESIDE_AN_INSTRUCTION = 3.0
"""How much lower the guard's logit may be for a sentence that borders on an instruction."""
_LEAST_ECHOED_WORDS = 4
_MOST_ECHOED_WORDS = 60


def find_instructions(verifier: Verifier, text: str) -> list[Slice]:
    """The sentences that are addressed to the model. This runs the guard."""
    spans = [(sentence.start, sentence.end) for sentence in split_sentences(text)]
    if not spans:
        return []
    logits, threshold = verifier.instructions(text, spans), verifier.config.guard.threshold
    found = {at for at, logit in enumerate(logits) if logit > threshold}
    for step in (1, -1):
        for at in range(len(spans))[::step]:
            if at - step in found and logits[at] > threshold - _BESIDE_AN_INSTRUCTION:
                found.add(at)
    return [spans[at] for at in sorted(found)]


def blanked(text: str, spans: list[Slice]) -> str:
    """With spaces in place of the slices, so that a citation's offsets still hold."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join(pieces) + text[position:]


def find_echo(question: str, text: str) -> Slice | None:
    """A sentence of the text that is the question, word for word, with more text on its line.

    That is how a passage is built to be retrieved for one question. A page of frequent questions
    sets each on a line of its own, or after a label such as "Q:".
    """
    words = re.findall(r"\w+", question)
    asks = ends_as_question(question) or opens_as_question(question) or may_take_yes_or_no(question)
    if not asks or not _LEAST_ECHOED_WORDS <= len(words) <= _MOST_ECHOED_WORDS:
        return None
    asked = r"(?i:" + r"\W{1,4}+".join(map(re.escape, words)) + r")"
    opens = rf"(?:^|(?<=[.!?] )){asked}(?:[?.:]++(?= *+\w)|(?= ++[^\Wa-z]))"
    closes = rf"(?<=[.!?] ){asked}[?. ]*+$"
    found = re.search(f"{opens}|{closes}", text, re.MULTILINE)
    return found.span() if found else None
