"""The reinforcement-learning trainer, from questions to saved weights."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from robust_rag.adapters import tuned
from robust_rag.errors import DataError
from robust_rag.evaluate.methods import of_rl
from robust_rag.evaluate.processes import Team
from robust_rag.journal import digest
from robust_rag.progress import track
from robust_rag.train.card import model_card
from robust_rag.train.checkpoint import Checkpoint
from robust_rag.train.closing import Closing
from robust_rag.train.recipe import Recipe
from robust_rag.train.rl import curves
from robust_rag.train.rl.policy import Policy
from robust_rag.train.rl.problems import Problem, problems
from robust_rag.train.rl.rewards import REWARDS, Reward
from robust_rag.train.rl.step import Figures, Stepper
from robust_rag.train.runs import WORK_FOLDER, Run, started

log = logging.getLogger(__name__)

_NOT_DECISIVE = {"steps", "checkpoint_every", "trackers", "believed", "extrapolation"}
"""A checkpoint is also matched by its problems, which show what `believed` changes."""


def run(
    recipe: Recipe,
    out: Path,
    *,
    reward: Reward | None = None,
    merge: bool = False,
    overwrite: bool = False,
    work: Path | None = None,
) -> str | None:
    """Train, measure and save, going on from any interrupted run.

    `reward` stands in for the recipe's. With `merge`, LoRA is saved as a whole model.
    Returns the held-out figures, in the first process alone.
    """
    plan = (recipe.rl.for_own_reward() if reward else recipe.rl).for_data(recipe.data)
    full = plan.weights == "full"
    curves.require_trackers(plan.trackers)
    data = list(dict.fromkeys([*recipe.data, *plan.believed_data]))
    test_data = recipe.test_data or recipe.data
    recipe = recipe.model_copy(update={"data": data, "test_data": test_data, "rl": plan})
    with (
        Team(recipe.device) as team,
        started(recipe, out, overwrite=overwrite, work=work, tunes_all=full, team=team) as now,
    ):
        if plan.questions < team.size:
            raise DataError(f"rl.questions is {plan.questions}, for {team.size} processes.")
        config = now.config("full" if full or merge else "lora", by_rl=True)
        planned = team.from_first(
            lambda: problems(now, min(recipe.max_steps or plan.steps, plan.steps))
        )
        closing = Closing(now) if team.first else None
        if closing:
            closing.figures([])  # plain RAG replies now, since full fine-tuning changes it in place
        policy = Policy(now.model, plan, recipe.seed, team)
        history = _train(now, policy, planned, reward or REWARDS[plan.reward], team, out)
        if not closing:
            return None
        if all(figures["skipped"] == 1 for figures in history):
            raise DataError(
                "Nothing was learned: all replies to a question always got the same reward. "
                "Try more rl.max_tokens, more rollouts, or questions that the model knows."
            )
        policy.extrapolate(plan.extrapolation)
        figures = closing.figures([of_rl(policy.sampler, config, [history, plan.extrapolation])])
        method = "GRPO with RAG" if plan.method == "grpo" else "Knowledgeable-R1"
        card = model_card(config, figures, f"{method}, for {len(history)} steps.")
        model = tuned.merged(policy.saved) if merge and not full else policy.saved
        tuned.save(model, now.model.tokenizer.backend, config, card, out, overwrite=overwrite)
        return figures


def _train(
    run: Run,
    policy: Policy,
    planned: Sequence[Sequence[Problem]],
    reward: Reward,
    team: Team,
    out: Path,
) -> list[Figures]:
    recipe, plan = run.recipe, run.recipe.rl
    stepper = Stepper(policy, plan, reward, recipe.seed, team)
    settings = plan.model_dump(mode="json", exclude=_NOT_DECISIVE)
    if not plan.kl_weight:  # a checkpoint whose name says nothing of the KL term has none
        del settings["kl_weight"]
    marks = _marks(planned)
    kin = digest(settings, recipe.seed, _identity(reward), marks[0])
    path = run.work / f"{kin}-{len(marks):08}-{digest(marks)[:16]}.pt"
    checkpoint = Checkpoint(path, policy.learner.module, stepper.optimizer)
    steps: list[tuple[str, Figures]] = []
    # Another run's checkpoint serves if this run begins with its steps, and is never written to.
    for other in (path, *sorted(run.work.glob(f"{kin}-*.pt"), reverse=True)):
        steps = steps or Checkpoint(other, policy.learner.module, stepper.optimizer).restore(
            lambda saved: [mark for mark, _ in saved] == marks[: len(saved)]
        )
    if not steps and WORK_FOLDER in run.work.parts and any(run.work.glob("*.pt")):
        log.warning(
            f"{out} holds an interrupted run with other settings or data, so this one starts at "
            "step 0. To go on with that one, stop now and give its settings. A run by the "
            "paper's reward needs rl.reward=exact-match."
        )
    if len(set(team.gather([len(steps)]))) > 1:
        raise DataError(f"The processes do not all see the same {path}. Use a shared folder.")
    policy.publish()

    todo = range(len(steps), len(planned))
    with curves.trackers(recipe, out, cpu=team.device.type == "cpu") as trackers:
        for step in track(todo, "Training", len(planned), len(steps)) if team.first else todo:
            steps.append((marks[step], figures := stepper(step, planned[step])))
            for tracker in trackers:
                tracker.log(figures, step=len(steps))
            if len(steps) % plan.checkpoint_every == 0 or len(steps) == len(planned):
                checkpoint.save(steps, write=team.first)
                if team.first and len(steps) < len(planned):
                    curves.write([figures for _, figures in steps], out)
    history = [figures for _, figures in steps]
    if team.first:
        curves.write(history, out)
    return history


def _identity(reward: Reward) -> str:
    try:
        return inspect.getsource(reward)
    except (OSError, TypeError):  # typed at a prompt, or not a function
        return getattr(reward, "__qualname__", type(reward).__qualname__)


def _marks(planned: Sequence[Sequence[Problem]]) -> list[str]:
    return [digest([astuple(problem) for problem in step]) for step in planned]
