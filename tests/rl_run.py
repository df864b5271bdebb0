"""RL on a tiny model, for test_rl.py. As a script: FOLDER, under a launcher of processes."""

import os
import sys
from pathlib import Path

import torch
from tiny import bag_of_words

from robust_rag.evaluate.processes import Team
from robust_rag.train import runs
from robust_rag.train.recipe import Recipe
from robust_rag.train.rl import trainer


def letters(reply, answers):
    """A reward that a random model can earn some of."""
    return sum(letter.isascii() and letter.isalpha() for letter in reply)


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs.Encoder = lambda *_: bag_of_words
    Team.__exit__ = lambda *_: None  # one group of processes serves all the runs
    for path in sorted(Path(sys.argv[1]).glob("recipe-*.json")):
        name = path.stem.removeprefix("recipe-")
        os.environ["ACCELERATE_USE_FSDP"] = str("sharded" in name)
        recipe = Recipe.model_validate_json(path.read_text())
        for steps in (2, 3):  # the second goes on from the first's checkpoint
            Team("cpu").wait()
            part = recipe.model_copy(update={"max_steps": steps})
            out, work = path.with_name(name), path.with_name(f"work-{name}")
            trainer.run(part, out, reward=letters, overwrite=True, work=work)
    # A process that exits with its group alive can abort, as the group's threads are torn down.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
