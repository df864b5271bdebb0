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


@dataclass(frozen=True)
class Term:
    reply: Reply
    advantage: float
    weight: float
    """Its objective's λ, over the number of that kind's rollouts in the whole step."""


@dataclass(frozen=True)
class Lesson:
    """The terms under one prompt."""

    prompt: Read
    terms: Sequence[Term]

    @property
    def replies(self) -> list[Reply]:
        """Each once: a reply's log-probabilities serve all of its terms."""
        return list(dict.fromkeys(term.reply for term in self.terms))


def lessons(group: Group, found: Advantages, beta: float, plan: Plan) -> list[Lesson]:
    """Without the terms that have no gradient, or the prompts that are then left with none."""

    def terms(replies: list[Reply], advantages: Sequence[float], weight: float) -> list[Term]:
        pairs = zip(replies, advantages, strict=True)
        share = weight / max(len(replies), 1) / plan.questions
        return [Term(reply, advantage, share) for reply, advantage in pairs if advantage * weight]

    both = zip(found.ck_local, found.ck_global, strict=True)
    ck = [local + plan.global_advantage * pooled for local, pooled in both]
    rpk = [softened(advantage, beta) for advantage in found.rpk]
    made = (
        Lesson(group.without_context, terms(group.pk, found.pk, plan.pk_weight)),
        Lesson(
            group.with_context,
            terms(group.ck, ck, plan.ck_weight) + terms(group.pk, rpk, plan.rpk_weight),
        ),
    )
    return [lesson for lesson in made if lesson.terms]
