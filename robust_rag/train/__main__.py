"""`python -m robust_rag.train`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option, echo

from robust_rag.commands import make_app, run_app
from robust_rag.errors import InputError
from robust_rag.train.recipe import Recipe

app = make_app("Train weights for RobustLLM. Run a command again to go on after an interruption.")


@app.command("full", help="Fine-tune every weight, and print held-out figures.")
@app.command("lora", help="Train LoRA weights, and print held-out figures.")
@app.command("judge", help="Calibrate the judge alone, and print held-out figures.")
@app.command("grft", help="Train Grft, calibrate the judge, and print held-out figures.")
def train(
    context: Context,
    out: Annotated[Path, Option(help="The adapter folder to write.")],
    recipe: Annotated[Path | None, Option(help="A TOML recipe; other options override it.")] = None,
    model: Annotated[str | None, Option(help="A Hub id or a folder.")] = None,
    data: Annotated[
        list[str] | None,
        Option(help="A question file or a data set's name; repeatable. Default: starter."),
    ] = None,
    adapter: Annotated[
        Path | None, Option(help="For judge: Grft weights to calibrate it for, and save it with.")
    ] = None,
    max_steps: Annotated[int | None, Option(help="Stop the training here.")] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", help="Any recipe field, such as layer=7 or lora.rank=8; repeatable."),
    ] = None,
    work: Annotated[
        Path | None, Option(help="Keep finished work in this folder, for later runs to reuse.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an adapter in --out.")] = False,
) -> None:
    chosen = Recipe.read(recipe, changes or (), model=model, data=data or None, max_steps=max_steps)
    options = f", revision={chosen.revision!r}" if chosen.revision else ""
    if adapter and context.info_name != "judge":
        raise InputError("--adapter goes with the command judge.")
    if context.info_name == "grft":
        from robust_rag.train.grft import run  # imports torch
    elif context.info_name == "judge":
        from robust_rag.train import judge

        run = partial(judge.run, adapter=adapter)
    else:
        from robust_rag.train import tuning

        run = partial(tuning.run, "lora" if context.info_name == "lora" else "full")
        options += ", method='plain'"
    echo(run(chosen, out, overwrite=overwrite, work=work))
    echo(f"\nSaved. Load it with RobustLLM({chosen.model!r}, adapter={str(out)!r}{options}).")


if __name__ == "__main__":
    run_app(app)
