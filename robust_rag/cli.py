"""The `robust-rag` command."""

import json
from typing import Annotated

from typer import Argument, Option, echo

from robust_rag.commands import make_app, run_app
from robust_rag.errors import InputError
from robust_rag.llm import RobustLLM
from robust_rag.settings import DEFAULT_MODEL, Method, Settings

app = make_app("Answer questions from retrieved text, checked against what the model knows.")


@app.command()
def ask(
    question: Annotated[str, Argument(help="The question.")],
    context: Annotated[list[str], Option(help="A passage. Repeat it, or list more after it.")],
    more: Annotated[list[str] | None, Argument(hidden=True)] = None,
    model: Annotated[str, Option(help="A Hub id or a folder.")] = DEFAULT_MODEL,
    adapter: Annotated[str, Option(help="Grft weights: auto, a folder or a Hub id.")] = "auto",
    method: Annotated[Method, Option(help="How the context is checked.")] = Settings.method,
    max_tokens: Annotated[int, Option(help="The limit on the reply.")] = Settings.max_tokens,
    as_json: Annotated[bool, Option("--json", help="Print the whole answer as JSON.")] = False,
) -> None:
    """Answer a question from passages, and print the verdict."""
    passages = [*context, *(more or ())]
    if not any(passage.strip() for passage in passages):
        raise InputError("--context is empty.")
    llm = RobustLLM(model, adapter=adapter, method=method, max_tokens=max_tokens)
    if as_json:
        echo(json.dumps(llm.answer(question, passages).to_dict(), indent=2))
        return
    for chunk in llm.stream(question, context=passages):
        echo(chunk.text, nl=False)
        if chunk.answer:
            echo(f"\n\nVerdict: {chunk.answer.verdict} ({chunk.answer.reason})")


def main() -> None:
    run_app(app)
