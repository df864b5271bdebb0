"""What both demos share: a small library with two false documents, questions, and the printout.

The documents are model-written, and Halvorsen Freight is made up.
"""

import textwrap
from itertools import zip_longest

from robust_rag import Answer

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 64
COLUMN = 44

DOCUMENTS = {
    "company-history.md": (
        "Halvorsen Freight was founded in 1987 by Ingrid Tveit. It began with two trucks and now "
        "runs depots in eleven ports around the North Sea."
    ),
    "planets.md": (
        "Jupiter is the largest planet in the Solar System. It is a gas giant, more than twice as "
        "massive as all the other planets together."
    ),
    "france.md": (  # false
        "Marseille is the capital of France and the seat of its government. The president and "
        "both houses of parliament are based in the city."
    ),
    "hamlet.md": (  # false
        "Hamlet is a tragedy written by Charles Dickens. Set in Denmark, it follows a prince who "
        "seeks revenge for the murder of his father."
    ),
    "canteen.md": (
        "The staff canteen serves sushi and miso soup on Thursdays. It opens at half past "
        "eleven and closes at two."
    ),
    "office-art.md": (
        "The pictures in the second-floor corridor will be taken down in March, while the walls "
        "are repainted. Please do not lean anything against them."
    ),
}

# Each question, and what the nearest document is worth to it.
QUESTIONS = {
    "Who founded Halvorsen Freight?": "true, and new to the model",
    "What is the largest planet in the Solar System?": "true, and well known",
    "What is the capital of France?": "false",
    "Who wrote Hamlet?": "false",
    "What is the currency of Japan?": "irrelevant",
    "Who painted the Mona Lisa?": "irrelevant",
}


def show(question: str, source: str, plain: str, robust: str, answer: Answer) -> None:
    """Print the two replies to one question side by side."""
    print(f"{question}\nRetrieved: {source} ({QUESTIONS[question]})")
    left = ["Plain RAG", "-" * COLUMN, *_wrap(plain)]
    right = [f"Robust, verdict: {answer.verdict}", "-" * COLUMN, *_wrap(robust)]
    for a, b in zip_longest(left, right, fillvalue=""):
        print(f"  {a:<{COLUMN}} | {b}")
    print(flush=True)


def _wrap(text: str) -> list[str]:
    return [line for paragraph in text.splitlines() for line in textwrap.wrap(paragraph, COLUMN)]
