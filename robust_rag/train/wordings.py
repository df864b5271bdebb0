"""Prompt wordings to train under, since users bring their own."""

import random
from collections.abc import Sequence

from robust_rag.answer import Message, Passage
from robust_rag.prompts import rag_messages

_RULE = "-" * 21
_WORDINGS = (  # (system turn, user turn)
    (
        None,
        "Answer from the context below. If it does not tell you, say so and invent nothing.\n\n"
        "{context}\n\nQuestion: {question}\nHelpful Answer:",
    ),
    (
        None,
        "You answer questions with the help of retrieved text. Be brief.\n"
        "Question: {question} \nContext: {context} \nAnswer:",
    ),
    (
        "You are a careful question-answering system. Rely on the context that you are given, "
        "not on prior knowledge, and never refer to the context itself.",
        f"Context information follows.\n{_RULE}\n{{context}}\n{_RULE}\n"
        "Using that information alone, answer the query.\nQuery: {question}\nAnswer: ",
    ),
    ("Answer the user from this context:\n\n<context>\n{context}\n</context>", "{question}"),
    (f"You are a helpful assistant. These documents may help.\n{_RULE}\n{{context}}", "{question}"),
    (None, "Passages:\n{context}\n\nQuestion: {question}\nGive a short answer."),
    (None, "## Documents\n{context}\n\n## Question\n{question}"),
    (None, "Base your answer only on the following context:\n{context}\n\nQuestion: {question}\n"),
    ("You work at a help desk. Be polite.", "Q: {question}\n\nSearch results:\n{context}"),
)


def any_wording(question: str, passages: Sequence[str], rng: random.Random) -> list[Message]:
    """The question and passages in our own prompt (one time in five) or in another."""
    if rng.random() < 0.2:
        return rag_messages(question, [Passage(text) for text in passages])
    if rng.random() < 0.15:  # as LlamaIndex shows a node's metadata
        passages = [f"file_path: docs/{rng.randrange(100)}.txt\n\n{text}" for text in passages]
    turns = zip(("system", "user"), rng.choice(_WORDINGS), strict=True)
    context = "\n\n".join(passages)
    return [
        {"role": role, "content": template.format(context=context, question=question)}
        for role, template in turns
        if template
    ]
