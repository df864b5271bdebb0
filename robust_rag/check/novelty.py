"""How much of a claim's wording the passages lack. Words find inventions that an encoder misses."""

from itertools import groupby, pairwise
from math import log1p

from robust_rag.check.documents import Documents, terms, terms_in_order
from robust_rag.check.evidence import Features


def novelty(claim: str, question: str, excerpt: str, documents: Documents) -> Features:
    """`excerpt` is the part of the documents that comes closest to the claim."""
    own, asked, near = terms_in_order(claim), terms(question), terms_in_order(excerpt)
    new = {term for term in own if term not in asked and not documents.has(term)}
    far = set(own) - asked - set(near)
    runs = [len(list(run)) for is_far, run in groupby(own, far.__contains__) if is_far]
    pairs = set(pairwise(own))
    new_pairs = pairs - set(pairwise(near)) - set(pairwise(terms_in_order(question)))
    return {
        "new_words": log1p(len(new)),
        "new_word_share": len(new) / max(len(set(own)), 1),
        "new_to_excerpt": len(far) / max(len(set(own)), 1),
        "new_run": log1p(max(runs, default=0)),
        "new_pair_share": len(new_pairs) / max(len(pairs), 1),
    }
