"""From rewards to the terms of the objective: which reply, under which prompt, counts how much."""

from collections.abc import Sequence
from dataclasses import dataclass

from robust_rag.train.rl.maths import Advantages, softened
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.rollouts import Read, Reply


@dataclass(frozen=True)
class Group:
    """One question's rollouts."""

    without_context: Read
    pk: list[Reply]
    with_context: Read
    ck: list[Reply]
    true_context: bool = False


@dataclass(frozen=True)
class Term:
    reply: Reply
    advantage: float
    weight: float
    """Its objective's λ, over the number of that kind's rollouts in the whole step."""
    kl_weight: float = 0.0
    """The same for the divergence from the untuned model along this reply."""


@dataclass(frozen=True)
class Lesson:
    """The terms under one prompt."""

    prompt: Read
    terms: Sequence[Term]

    @property
    def replies(self) -> list[Reply]:
        """Each once: a reply's log-probabilities serve all of its terms."""
        return list(dict.fromkeys(term.reply for term in self.terms))

    @property
    def has_advantage(self) -> bool:
        return any(term.advantage * term.weight for term in self.terms)


def lessons(group: Group, found: Advantages, beta: float, plan: Plan) -> list[Lesson]:
    """Without the terms that have no gradient, or the prompts that are then left with none."""

    def terms(
        replies: list[Reply], advantages: Sequence[float], weight: float, kl_weight: float = 0.0
    ) -> list[Term]:
        rollouts = len(replies) * plan.questions
        return [
            Term(reply, advantage, weight / rollouts, kl_weight / rollouts)
            for reply, advantage in zip(replies, advantages, strict=True)
            if advantage * weight or kl_weight
        ]

    both = zip(found.ck_local, found.ck_global, strict=True)
    ck = [local + plan.global_advantage * pooled for local, pooled in both]
    rpk = [softened(advantage, beta) for advantage in found.rpk]
    kl_weight = plan.kl_weight if group.true_context else 0.0
    made = (
        Lesson(group.without_context, terms(group.pk, found.pk, plan.pk_weight)),
        Lesson(
            group.with_context,
            terms(group.ck, ck, plan.ck_weight, kl_weight) + terms(group.pk, rpk, plan.rpk_weight),
        ),
    )
    return [lesson for lesson in made if lesson.terms]
