"""What the command lines share."""

import logging
import sys

import typer

from robust_rag.errors import RobustRAGError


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
