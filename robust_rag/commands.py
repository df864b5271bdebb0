"""What the command lines share."""

import logging
import sys
from typing import Annotated

import typer

from robust_rag.errors import RobustRAGError

BaseUrlOption = Annotated[
    str | None,
    typer.Option(help="An OpenAI-compatible server, on which --model is the model's name."),
]
ApiKeyOption = Annotated[
    str | None, typer.Option(help="That server's key. OPENAI_API_KEY is read for OpenAI alone.")
]
ContactOption = Annotated[
    str | None,
    typer.Option(help="Your e-mail address or URL, for Wikipedia; or set ROBUST_RAG_CONTACT."),
]
WikiOption = Annotated[
    str | None, typer.Option(help="Wikipedia's language (en by default), or a wiki's api.php.")
]


def make_app(summary: str) -> typer.Typer:
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)  # keeps a lone command a subcommand
    return app


def run_app(app: typer.Typer) -> None:
    """Run with progress notes on standard error, and errors as one line."""
    log = logging.getLogger("robust_rag")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app()
    except (RobustRAGError, OSError) as error:
        sys.exit(f"Error: {error}")
