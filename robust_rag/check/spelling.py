"""Mend a question's typing mistakes from the passages' own words.

A reranker finds nothing relevant to "bagage fees reimbersed". Only the reranker is given the mended
question, since a word that looks like a slip may be meant.
"""

import re

_WORD = re.compile(r"\b[^\W\d_]{4,30}\b")
_LETTERS_FOR_TWO_EDITS = 9
_MOST_WORDS = 40


def respelled(question: str, context: str) -> str:
    """A word that the context lacks becomes the context's word that is a slip away, if any."""
    from rapidfuzz import distance, process

    known = dict.fromkeys(_WORD.findall(context.lower()))

    def mended(found: re.Match[str]) -> str:
        word = found[0].lower()
        if word in known:
            return found[0]
        edits = 2 if len(word) >= _LETTERS_FOR_TWO_EDITS else 1
        # A slip seldom touches the first letter, and a short word has many real neighbours.
        alike = [own for own in known if own[0] == word[0] and max(len(own), len(word)) > 4]
        nearest = process.extractOne(word, alike, scorer=distance.OSA.distance, score_cutoff=edits)
        return nearest[0] if nearest else found[0]

    return _WORD.sub(mended, question, _MOST_WORDS)
