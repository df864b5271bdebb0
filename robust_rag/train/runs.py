"""What every trainer does around its training: check the inputs, hold the folder, tidy up."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from robust_rag.adapters.folder import BaseConfig, require_free
from robust_rag.data import sources
from robust_rag.data.record import Record
from robust_rag.data.selection import usable
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.load import load_model
from robust_rag.errors import AdapterError, DataError
from robust_rag.evaluate.processes import Team
from robust_rag.generators.local import LocalGenerator
from robust_rag.journal import digest
from robust_rag.retrieval.dense import Encoder
from robust_rag.retrieval.index import Index
from robust_rag.train.recipe import Recipe

WORK_FOLDER = ".robust-rag-work"


@dataclass(frozen=True)
class Run:
    """A recipe, with everything that it names loaded."""

    recipe: Recipe
    model: LanguageModel
    encoder: Encoder
    index: Index | None
    records: dict[str, list[Record]]
    work: Path
    """For finished pieces of work on this model."""

    @cached_property
    def generator(self) -> LocalGenerator:
        return LocalGenerator(self.model)

    def config(self, kind: str, *, by_rl: bool = False) -> BaseConfig:
        model = self.model.model
        judge_data = self.recipe.calibrated_on if kind in ("grft", "judge") else {}
        recipe = self.recipe.model_dump(mode="json", exclude=None if by_rl else {"rl"})
        return BaseConfig(
            kind=kind,
            base_model=self.recipe.model,
            revision=self.model.revision,
            fingerprint=Fingerprint.of(model),
            recipe=recipe | {"judge_data": judge_data},
        )


@contextmanager
def started(
    recipe: Recipe,
    out: Path,
    *,
    overwrite: bool,
    work: Path | None,
    tunes_all: bool = False,
    judged: bool = False,
    team: Team | None = None,
) -> Iterator[Run]:
    """Work waits in `out` until the run succeeds, or stays for good in `work`."""
    first = team is None or team.first
    require_free(out, overwrite=overwrite)
    if tunes_all and recipe.dtype == "int8":
        raise DataError("Weights in int8 cannot all be trained. Set dtype to float32.")
    if Path(recipe.model).expanduser().resolve() == out.resolve():
        raise AdapterError(f"{out} is the model that is to be trained. Name another folder.")
    tested_on = (name for test in recipe.held_out_tests.values() for name in test.data)
    names = (*recipe.data, *tested_on, *(recipe.calibrated_on if judged else ()))
    records = {name: sources.load(name) for name in names}
    for name in recipe.data:
        _require_training_rows(name, records[name])
    index = Index(recipe.index) if recipe.index else None
    (own := out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(own / "lock").acquire(blocking=False) if first else nullcontext()
    except Timeout as error:
        raise AdapterError(f"Another run is training into {out}.") from error
    with lock:
        model = load_model(
            recipe.model,
            device=team.device if team else recipe.device,
            # Small updates vanish when they are added to 16-bit weights.
            dtype="float32" if tunes_all else recipe.dtype,
            revision=recipe.revision,
            frozen=not tunes_all,
            fixed_date=True,
        )
        identity = digest(asdict(Fingerprint.of(model.model)), model.precision)
        (folder := (work or own) / identity[:16]).mkdir(parents=True, exist_ok=True)
        encoder = Encoder(recipe.embedder, str(model.network.device))
        yield Run(recipe, model, encoder, index, records, folder)
    if first:
        shutil.rmtree(own)


def _require_training_rows(name: str, records: Sequence[Record]) -> None:
    if not any(record.split == "train" and usable(record) for record in records):
        raise DataError(
            f"{name} has nothing to train on. A row needs an answer that stands in its context "
            "and not in its question, and a place in the train split, which goes by subject: "
            "give the rows more subjects, or none."
        )
