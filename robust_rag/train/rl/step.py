"""One step of Knowledgeable-R1: rollouts, rewards, advantages, and the updates.

    J = λ_pk J_PK + λ_ck J_CK + λ_rpk J_RPK, each a mean over rollouts of a mean over tokens.

Two things keep the model's own style and its trust in true passages, and the paper has neither.
With the reward "sentence", the sum over tokens is divided by `max_tokens` and not by the reply's
length, which would favour short replies. `kl_weight` adds a KL term under true context.

Where the paper is silent this follows the authors' code: z-scores by the sample's standard
deviation, RPK's ratio under the prompt with context on both sides. It departs from that code in
giving PK the local advantage alone, as the paper says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch

from robust_rag.engine.programs import Program, together
from robust_rag.errors import DataError
from robust_rag.evaluate.processes import Team
from robust_rag.journal import digest
from robust_rag.train.rl import maths
from robust_rag.train.rl.credit import Group, Lesson, Term, lessons
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.policy import Policy
from robust_rag.train.rl.problems import Problem
from robust_rag.train.rl.rewards import Reward, in_a_sentence, is_past_first_sentence
from robust_rag.train.rl.rollouts import Read, Reply, Sampler
from robust_rag.train.rl.scoring import Scored, passes

_WARM_UP_STEPS = 4
Figures = dict[str, float]


@dataclass(frozen=True)
class _Result:
    """What the other processes are told of a question."""

    true_context: bool
    pk: list[float]
    ck: list[float]
    pk_lengths: list[int]
    ck_lengths: list[int]


class Stepper:
    def __init__(self, policy: Policy, plan: Plan, reward: Reward, seed: int, team: Team) -> None:
        self._policy, self._plan, self._reward = policy, plan, reward
        self._seed, self._team = seed, team
        is_settled = is_past_first_sentence if reward is in_a_sentence else None
        self._sampler = Sampler(
            policy.sampler, policy.frozen_layers, plan.max_tokens, plan.temperature, is_settled
        )
        self.optimizer = torch.optim.Adam(policy.weights)

    def __call__(self, step: int, problems: Sequence[Problem]) -> Figures:
        """`problems` are the whole step's. Each process takes its share."""
        plan, mine = self._plan, self._team.share(list(enumerate(problems)))
        model = self._policy.sampler
        [preamble] = model.run([self._sampler.preamble()])
        groups = list(model.run(self._roll_out(p, (step, at), preamble) for at, p in mine))

        own = [self._result(group, p.answers) for (_, p), group in zip(mine, groups, strict=True)]
        results = self._team.gather(own)
        beta = plan.beta
        if beta is None:
            beta = maths.adaptive_beta([maths.advantages(r.pk, r.ck) for r in results])
        taught = [
            lessons(group, maths.advantages(result.pk, result.ck), beta, plan)
            for group, result in zip(groups, own, strict=True)
        ]

        self.optimizer.param_groups[0]["lr"] = plan.learning_rate * min(
            (step + 1) / _WARM_UP_STEPS, 1
        )
        figures = _figures(results, beta)
        skipped = [not any(lesson.has_advantage for lesson in some) for some in taught]
        figures["skipped"] = fmean(self._team.gather(skipped))
        if any(self._team.gather([bool(some) for some in taught])):
            figures |= self._learn([lesson for some in taught for lesson in some], preamble)
        return figures

    def _roll_out(self, problem: Problem, place: tuple[int, int], preamble: Read) -> Program[Group]:
        """Seeded by its place in the run, so it is the same in any process and after a restart."""
        prompts = problem.without_context, problem.with_context
        pk, ck = (
            self._sampler.sample(prompt, n, int(digest(self._seed, place, kind)[:15], 16), preamble)
            for kind, (prompt, n) in enumerate(zip(prompts, self._plan.rollouts, strict=True))
        )
        without, within = yield from together(pk, ck)
        return Group(*without, *within, problem.true_context)

    def _result(self, group: Group, answers: Sequence[str]) -> _Result:
        model = self._policy.sampler

        def reward(reply: Reply) -> float:
            text = model.tokenizer.decode([t for t in reply if t not in model.end_tokens])
            if not math.isfinite(value := float(self._reward(text, answers))):
                raise DataError(f"The reward of the reply {text!r} is {value}.")
            return value

        pk, ck = (list(map(reward, replies)) for replies in (group.pk, group.ck))
        return _Result(group.true_context, pk, ck, [*map(len, group.pk)], [*map(len, group.ck)])

    def _learn(self, taught: Sequence[Lesson], preamble: Read) -> Figures:
        policy, plan, team = self._policy, self._plan, self._team
        batches = list(passes(taught))
        if policy.sharded:  # every process must take part in every pass
            idle = [Lesson(preamble, [Term((0,), 0.0, 0.0)])]
            batches += [idle] * (max(team.gather([len(batches)])) - len(batches))
        scored = [Scored(batch, policy.sampler.network, policy.frozen_layers) for batch in batches]
        clipped: list[bool] = []
        for _ in range(plan.updates):
            for batch in scored:
                clipped += self._backward(batch)
            policy.sum_gradients()
            norm = float(torch.nn.utils.clip_grad_norm_(policy.weights, 1.0))
            if not math.isfinite(norm):
                raise DataError(
                    "Training diverged. Lower rl.learning_rate, or set dtype to float32."
                )
            self.optimizer.step()
            self.optimizer.zero_grad()
        policy.publish()
        return {"clipped": fmean(team.gather(clipped) or [0]), "gradient_norm": norm}

    def _backward(self, batch: Scored) -> list[bool]:
        """Add a pass's gradients, and tell which of its tokens were clipped."""
        policy, plan = self._policy, self._plan
        distributions = batch.distributions(policy.learner, plan.temperature)
        new = batch.of_tokens(distributions)
        advantage, weight, kl_weight, length = new.new_tensor(
            [
                (t.advantage, t.weight, t.kl_weight, len(t.reply))
                for t in batch.terms
                for _ in t.reply
            ]
        ).T
        if batch.old is None:
            batch.old = new.detach()
        ratio = new, batch.old, advantage, plan.clip
        losses = -weight * maths.clipped_objective(*ratio)
        if kl_weight.any():
            with torch.no_grad():
                untuned = batch.distributions(
                    policy.sampler.network, plan.temperature, untuned=True
                )
            losses = losses + kl_weight * maths.divergence(distributions, untuned)[batch.rows]
        policy.backward((losses / (plan.max_tokens if plan.in_sentences else length)).sum())
        return maths.is_clipped(*ratio)[advantage * weight != 0].tolist()


def _figures(results: Sequence[_Result], beta: float) -> Figures:
    """RPK's reward is PK's, since its replies are."""
    series: dict[str, Sequence[float]] = {
        "reward/pk": [x for r in results for x in r.pk],
        "reward/ck": [x for r in results for x in r.ck],
        "reward/ck_true_context": [x for r in results if r.true_context for x in r.ck],
        "reward/ck_other_context": [x for r in results if not r.true_context for x in r.ck],
        "length/pk": [x for r in results for x in r.pk_lengths],
        "length/ck": [x for r in results for x in r.ck_lengths],
        "beta": [beta] if results[0].pk else [],
    }
    return {name: fmean(values) for name, values in series.items() if values}
