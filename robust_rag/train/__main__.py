"""`python -m robust_rag.train`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option, echo

from robust_rag.commands import make_app, run_app
from robust_rag.errors import InputError
from robust_rag.train.recipe import Recipe

app = make_app("Train weights for RobustLLM. Run a command again to go on after an interruption.")
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an adapter in --out.")]


@app.command("rl", help="Train by Knowledgeable-R1 or GRPO, and print held-out figures.")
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
    merge: Annotated[
        bool, Option("--merge", help="For rl: save a plain Hugging Face model, and not LoRA.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    chosen = Recipe.read(recipe, changes or (), model=model, data=data or None, max_steps=max_steps)
    options = f", revision={chosen.revision!r}" if chosen.revision else ""
    if adapter and context.info_name != "judge":
        raise InputError("--adapter goes with the command judge.")
    if merge and context.info_name != "rl":
        raise InputError("--merge goes with the command rl. For other LoRA, use the command merge.")
    run: Callable[..., str | None]
    if context.info_name == "grft":
        from robust_rag.train import grft  # imports torch

        run = grft.run
    elif context.info_name == "rl":
        from robust_rag.train.rl import trainer

        run = partial(trainer.run, merge=merge)
    elif context.info_name == "judge":
        from robust_rag.train import judge

        run = partial(judge.run, adapter=adapter)
    else:
        from robust_rag.train import tuning

        run = partial(tuning.run, "lora" if context.info_name == "lora" else "full")
        options += ", method='plain'"
    if figures := run(chosen, out, overwrite=overwrite, work=work):
        load = f"RobustLLM({chosen.model!r}, adapter={str(out)!r}{options})"
        echo(f"{figures}\n\nSaved. Load it with {load}.")


@app.command("merge")
def merge_lora(
    adapter: Annotated[
        str, Option(help="LoRA weights: a folder, a Hub id, or rl for the bundled.")
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    model: Annotated[
        str | None, Option(help="A Hub id or a folder; by default, the adapter's own.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fold LoRA weights into a plain Hugging Face model, which any server can run."""
    from robust_rag.train import merging  # imports torch

    merging.run(adapter, out, model=model, overwrite=overwrite)
    echo(f"Saved a whole model in {out}.")


@app.command("general")
def calibrate_for_any_model(
    recipe: Annotated[Path, Option(help="A TOML file with a [[models]] table for each model.")],
    out: Annotated[Path, Option(help="The JSON file to write.")],
    work: Annotated[Path, Option(help="Finished work is kept here, and later runs reuse it.")],
) -> None:
    """Fit the calibrations that ship in the package for models with none of their own."""
    from robust_rag.train import general  # imports torch

    general.run(recipe, out, work)
    echo(f"Saved the general calibrations in {out}.")


@app.command("verifier")
def train_verifier(
    recipe: Annotated[Path, Option(help="A TOML recipe, such as train/verifier-english.toml.")],
    out: Annotated[Path, Option(help="The verifier's folder to write.")],
    work: Annotated[Path, Option(help="Finished work is kept here, and later runs reuse it.")],
) -> None:
    """Train and calibrate the encoder that verifies a reply's claims."""
    from robust_rag.train.verifier.run import run  # imports torch

    run(recipe, out, work)
    echo(f"Saved. Load it with Checker(verifier={str(out)!r}), or the same in RobustLLM.")


if __name__ == "__main__":
    run_app(app)
