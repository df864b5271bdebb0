"""`python -m robust_rag.data`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from robust_rag.commands import make_app, run_app
from robust_rag.data.corpus import write_wikipedia_passages
from robust_rag.data.sources import SOURCES
from robust_rag.errors import DataError

app = make_app("The public data sets that robust-rag reads.")


@app.command("list")
def list_sets() -> None:
    """Print each data set's name, use and licence."""
    width = max(map(len, SOURCES))
    for name, source in SOURCES.items():
        use = "measure only" if source.measure_only else "train or measure"
        echo(f"{name:{width}}  {use:16}  {source.licence}")


@app.command()
def passages(out: Annotated[Path, Option(help="The JSON Lines file to write.")]) -> None:
    """Write the data sets' Wikipedia passages to one file, for `robust-rag index`."""
    if out.exists():
        raise DataError(f"{out} already exists. Remove it, or choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    echo(f"Wrote {write_wikipedia_passages(out):,} passages to {out}.")


if __name__ == "__main__":
    run_app(app)
