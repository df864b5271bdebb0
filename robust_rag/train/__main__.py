"""`python -m robust_rag.train`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from robust_rag.commands import make_app, run_app
from robust_rag.train.recipe import Recipe

app = make_app("Train weights for RobustLLM.")


@app.command()
def grft(
    out: Annotated[Path, Option(help="The adapter folder to write.")],
    recipe: Annotated[Path | None, Option(help="A TOML recipe; other options override it.")] = None,
    model: Annotated[str | None, Option(help="A Hub id or a folder.")] = None,
    data: Annotated[
        list[str] | None,
        Option(help="A question file or a data set's name; repeatable. Default: starter."),
    ] = None,
    max_steps: Annotated[int | None, Option(help="Stop the edit's training here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an adapter in --out.")] = False,
) -> None:
    """Train Grft, and print held-out figures. Run it again to go on after an interruption."""
    chosen = Recipe.read(recipe, model=model, data=data or None, max_steps=max_steps)
    from robust_rag.train.grft import run  # imports torch

    echo(run(chosen, out, overwrite=overwrite))
    revision = f", revision={chosen.revision!r}" if chosen.revision else ""
    echo(f"\nSaved. Load it with RobustLLM({chosen.model!r}{revision}, adapter={str(out)!r}).")


if __name__ == "__main__":
    run_app(app)
