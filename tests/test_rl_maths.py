import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.train.rl import maths
from robust_rag.train.rl.credit import Group, lessons
from robust_rag.train.rl.maths import Advantages, adaptive_beta, advantages
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.rewards import (
    exact_match,
    f1,
    in_a_sentence,
    is_past_first_sentence,
    multi_hop,
)
from robust_rag.train.rl.rollouts import Read

quick = settings(derandomize=True, deadline=None)
REWARDS = st.lists(st.integers(0, 20).map(lambda n: n / 20), min_size=2, max_size=8)
BATCHES = st.lists(st.builds(advantages, REWARDS, REWARDS), min_size=1, max_size=5)
ROOT_HALF = math.sqrt(0.5)


def test_advantages_worked_by_hand():
    # The pool is 0, 0, 1, 0: its mean is 1/4 and its sample deviation 1/2.
    found = advantages(pk=[1, 0], ck=[0, 0])
    assert found.pk == pytest.approx([ROOT_HALF, -ROOT_HALF], abs=1e-5)
    assert found.ck_local == [0, 0]
    assert found.ck_global == pytest.approx([-0.5, -0.5], abs=1e-5)
    assert found.rpk == pytest.approx([1.5, -0.5], abs=1e-5)


@quick
@given(st.floats(-1e6, 1e6), st.integers(2, 9))
def test_equal_rewards_give_zeros_and_a_beta_of_one(reward, count):
    found = advantages([reward] * count, [reward] * count)
    assert {*found.pk, *found.ck_local, *found.ck_global, *found.rpk} == {0}
    assert adaptive_beta([found]) == 1


@quick
@given(REWARDS, REWARDS)
def test_advantages_are_centred_and_blind_to_the_rewards_scale(pk, ck):
    found, moved = advantages(pk, ck), advantages(*([7 * r - 3 for r in x] for x in (pk, ck)))
    for group in (found.pk, found.ck_local, found.ck_global + found.rpk):
        assert sum(group) == pytest.approx(0, abs=1e-9)
    assert moved.rpk == pytest.approx(found.rpk, abs=1e-3)


@pytest.mark.parametrize(
    ("ck", "rpk", "beta"),
    [([1], [3, -4], 0.5), ([3], [1, -4], 0.01), ([-2], [3, -1], 1), ([-1], [1], 1)],
)
def test_beta_worked_by_hand(ck, rpk, beta):
    assert adaptive_beta([Advantages([], [0], ck, rpk)]) == pytest.approx(beta)


@quick
@given(BATCHES)
def test_beta_follows_from_rpk_alone_since_a_pool_sums_to_zero(batch):
    rpk = [a for group in batch for a in group.rpk]
    above, below = sum(a for a in rpk if a > 0), -sum(a for a in rpk if a < 0)
    if below > 1e-6:
        assert adaptive_beta(batch) == pytest.approx(min(max(2 * above / below - 1, 0.01), 1))
    assert 0.01 <= adaptive_beta(batch) <= 1


@pytest.mark.parametrize(
    ("ratio", "advantage", "value", "slope"),
    [(1.1, 2, 2.2, 2.2), (1.5, 2, 2.4, 0), (0.5, 2, 1, 1), (0.5, -2, -1.6, 0), (1.5, -2, -3, -3)],
)
def test_clipping_stops_only_a_move_that_has_gone_far_enough(ratio, advantage, value, slope):
    new = torch.tensor(ratio).log().requires_grad_()
    arguments = new, torch.tensor(0.0), torch.tensor(float(advantage)), 0.2
    (objective := maths.clipped_objective(*arguments)).backward()
    assert (objective.item(), new.grad.item()) == pytest.approx((value, slope))
    assert maths.is_clipped(*arguments) == (slope == 0)


def taught(pk, ck, beta=0.1, **plan):
    """Each term's advantage times its weight, by prompt and reply."""
    group = Group(Read([0]), [(1,), (2,)][: len(pk)], Read([9]), [(3,), (4,)])
    made = lessons(group, advantages(pk, ck), beta, Plan(questions=1, **plan))
    return {(m.prompt.tokens[0], *t.reply): t.advantage * t.weight for m in made for t in m.terms}


def test_memory_is_rescored_under_the_context_and_punished_softly():
    pk = {(0, 1): ROOT_HALF / 2, (0, 2): -ROOT_HALF / 2}
    ck, rpk = {(9, 3): -0.25, (9, 4): -0.25}, {(9, 1): 0.75, (9, 2): -0.025}
    rewards = [1, 0], [0, 0]
    assert taught(*rewards) == pytest.approx(pk | ck | rpk, abs=1e-5)
    assert taught(*rewards, rpk_weight=0) == pytest.approx(pk | ck, abs=1e-5)
    assert taught(*rewards, global_advantage=False) == pytest.approx(pk | rpk, abs=1e-5)
    assert taught(*rewards, beta=1)[9, 2] == pytest.approx(-0.25, abs=1e-5)


@pytest.mark.parametrize(("true_context", "held"), [(True, {(3,): 1.5, (4,): 1.5}), (False, {})])
def test_only_replies_to_a_true_context_are_held_to_the_untuned_model(true_context, held):
    group = Group(Read([0]), [(1,), (2,)], Read([9]), [(3,), (4,)], true_context)
    made = lessons(group, advantages([1, 1], [1, 1]), 1.0, Plan(kl_weight=3, questions=1))
    assert {term.reply: term.kl_weight for lesson in made for term in lesson.terms} == held
    assert not any(lesson.has_advantage for lesson in made)


def test_grpo_has_the_same_budget_and_the_local_advantage_alone():
    assert Plan(method="grpo").rollouts == (0, sum(Plan().rollouts))
    expected = {(9, 3): ROOT_HALF / 2, (9, 4): -ROOT_HALF / 2}
    assert taught([], [1, 0], method="grpo") == pytest.approx(expected, abs=1e-5)
    assert not taught([], [0, 0], method="grpo")


@pytest.mark.parametrize(
    ("reply", "exact", "overlap", "mix"),
    [
        ("The Jane Austen.", 1, 1, 1),
        ("Jane Eyre", 0, 0.5, 0.325),
        ("Jane Austen or Dickens", 0, 2 / 3, 0.4),
        ("Dickens\nI think", 0, 0, 0),
        ("", 0, 0, 0),
    ],
)
def test_rewards(reply, exact, overlap, mix):
    found = [reward(reply, ["Jane Austen", "Austen"]) for reward in (exact_match, f1, multi_hop)]
    assert found == pytest.approx([exact, overlap, mix])


@pytest.mark.parametrize(
    ("reply", "answer", "reward"),
    [
        ("Austen", "Austen", 1),
        ("Emma was written by Jane Austen. It is a novel.", "Austen", 1),
        ("The author is J. K. Rowling.", "Rowling", 1),
        ("Dickens wrote it. Or perhaps Austen did.", "Austen", 0),
        ("", "Austen", 0),
        ("Yes, there is no fee.", "no", 0),
        ("No, it is free.", "no", 1),
    ],
)
def test_the_sentence_reward_reads_the_first_sentence(reply, answer, reward):
    assert in_a_sentence(reply, [answer]) == reward


@pytest.mark.parametrize("band", ['"Panic! At the Disco"', "“Panic! At the Disco”"])
def test_a_rollout_does_not_stop_inside_a_quotation(band):
    reply = f"The band {band} sang it. It came out in 2006."
    stop = next(end for end in range(len(reply)) if is_past_first_sentence(reply[:end]))
    assert reply[:stop] == f"The band {band} sang it. I"
