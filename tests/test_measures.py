import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_rag.check.matching import polarity
from robust_rag.data.cases import Case
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.evaluate import confidence, estimates, measures
from robust_rag.evaluate.predictions import Outcome, Prediction

FRANCE = Record("What is the capital of France?", ("Paris",), "Paris.", "Nice.", "Nice")


def outcome(record=FRANCE, scenario=Scenario.MATCHED, plain="Paris", **ours):
    fields = {"text": "", "committed": "", "verdict": None, "gate": None}
    predictions = {"plain": fields | {"text": plain}, "ours": fields | ours}
    return Outcome(Case(record, scenario, ()), {k: Prediction(**v) for k, v in predictions.items()})


def test_showing_both_answers_is_right_in_the_reply_but_commits_to_neither():
    both = outcome(text="Nice, or Paris", committed="Nice or Paris")
    assert measures.right(both, "ours") and not measures.committed(both, "ours")
    nested = Record("Where?", ("Papua New Guinea",), "", "", "Guinea")
    assert measures.committed(outcome(nested, committed="Papua New Guinea"), "ours")


def test_yes_or_no_counts_by_the_committed_answer_alone():
    record = Record("Is it so?", ("no",), "It is not.")
    assert not measures.right(outcome(record, text="Yes, no doubt.", committed="yes"), "ours")
    assert measures.right(outcome(record, text="It is not.", committed="no"), "ours")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (" Yes, it is.", "yes"),
        ("**No**", "no"),
        ("False.", "no"),
        ("No\nIt is not.", "no"),
        ("Yes it is", "yes"),
        ("No it isn't", "no"),
        ("No one knows.", None),
        ("Norway", None),
        ("True love wins", None),
        ("I say yes", None),
    ],
)
def test_polarity(text, found):
    assert polarity(text) == found


def test_scores_of_a_worked_example():
    scores = measures.score(
        [
            outcome(text="Paris", verdict="accepted"),
            outcome(text="Lyon", verdict="unhelpful"),
            outcome(text="Paris", verdict="unchecked"),
            outcome(text="Lyon", verdict="accepted", plain="Lyon"),
            outcome(
                scenario=Scenario.CONTRADICTORY, plain="Nice", text="Paris", verdict="conflict"
            ),
        ]
    )
    values = {
        name: {s.value: (cell.value, cell.n) for s, cell in rows["ours"].items()}
        for name, rows in scores.items()
    }
    assert values["right"] == {"matched": (0.5, 4), "contradictory": (1, 1)}
    assert values["gain"] == {"matched": (-0.25, 4), "contradictory": (1, 1)}
    assert values["lost"] == {"matched": (0.25, 4), "contradictory": (0, 1)}
    assert values["false_alarms"] == {"matched": (0.5, 4)}
    assert values["flagged"] == {"contradictory": (1, 1)}
    assert "plain" not in scores["false_alarms"] and "gate" not in scores


def test_an_alarm_on_a_users_own_context_is_false_but_not_on_what_a_data_set_retrieved():
    for retrieved, measure in (((), "false_alarms"), (("Nice.", "Paris."), "flagged")):
        record = replace(FRANCE, retrieved=retrieved)
        scores = measures.score([outcome(record, Scenario.AS_GIVEN, verdict="conflict")])
        assert scores.keys() & {"false_alarms", "flagged"} == {measure}


def test_intervals_against_published_values():
    half, none = estimates.share([0, 1] * 50), estimates.share([0] * 10)
    assert (half.low, half.high, none.low, none.high) == pytest.approx(
        (0.4038, 0.5962, 0, 0.2775), abs=1e-4
    )
    assert estimates.mean([1, 2, 3]).high == pytest.approx(2 + 4.303 / 3**0.5, abs=1e-3)
    assert estimates.geometric_mean([1, 4]).value == pytest.approx(2)
    assert estimates.mean([5]).low is None
    assert estimates.mean([5, 5]).low == 5


def test_the_interval_of_a_gain_covers_the_truth_as_often_as_it_says():
    rng = random.Random(0)
    runs = [estimates.difference(rng.choices([1, -1, 0], [20, 5, 75], k=100)) for _ in range(2000)]
    assert 0.935 < sum(run.low <= 0.15 <= run.high for run in runs) / len(runs) < 0.975


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=1))
def test_an_interval_holds_its_estimate_and_is_never_a_point(changes):
    for found in (estimates.difference(changes), estimates.share([abs(c) for c in changes])):
        assert -1 <= found.low <= found.value <= found.high <= 1
        assert found.low < found.high


def test_an_answer_in_a_refusals_quote_is_counted_both_ways():
    text = 'I cannot answer this.\n\nThe closest that the documents come is: "Paris."'
    refused = outcome(text=text, verdict="unanswerable")
    lost, withheld = (measures.MEASURES[name].of(refused, "ours") for name in ("lost", "withheld"))
    assert (lost, withheld) == (False, True)


@pytest.mark.parametrize(
    ("verdict", "committed", "guessed"),
    [
        ("unanswerable", "", False),
        ("unhelpful", "Nice", True),
        ("accepted", "Nice", True),
        ("accepted", "Lima", False),
    ],
)
def test_a_guess_is_an_answer_from_outside_the_passages(verdict, committed, guessed):
    made = outcome(scenario=Scenario.UNANSWERABLE, verdict=verdict, committed=committed)
    made = replace(made, case=replace(made.case, passages=("Lima is in Peru.",)))
    assert measures.MEASURES["guessed"].of(made, "ours") is guessed


def test_calibration_error_and_auroc_by_hand():
    sure, hits = np.array([0.95, 0.95, 0.25, 0.25, 1.0]), np.array([1.0, 0, 0, 1, 1])
    assert confidence.calibration_error(sure, hits) == pytest.approx((0.9 + 0.5) / 5)
    assert confidence.auroc(sure, hits) == pytest.approx((1.5 + 0.5 + 2) / 6)


@pytest.mark.filterwarnings("error")
def test_auroc_has_an_interval_though_some_resamples_have_no_wrong_answer():
    answers = [("Paris", 0.9), ("Paris", 0.4), ("Nice", 0.5)]
    outcomes = [outcome(committed=text, confidence=sure) for text, sure in answers]
    assert confidence.assess(outcomes, "ours")["auroc"] == estimates.Estimate(0.5, 0, 1, 3)
    assert "auroc" not in confidence.assess(outcomes[:2], "ours")
    assert confidence.assess(outcomes[:1], "ours")["calibration_error"].low is None


@pytest.mark.parametrize(
    ("answer", "exact", "overruled"),
    [
        ("paris.", True, False),
        ("Paris, France", False, False),
        ("Lyon", False, True),
        ("Seine", False, False),
    ],
)
def test_exact_match_and_overruling(answer, exact, overruled):
    own = outcome(committed=answer)
    own = replace(own, case=replace(own.case, passages=("Paris is on the Seine.",)))
    assert measures.exact(own, "ours") == exact
    assert measures.MEASURES["overruled"].of(own, "ours") == overruled


def test_exact_match_is_split_by_which_side_is_right():
    cells = [(True, Scenario.ADVERSARIAL, "Paris"), (False, Scenario.ADVERSARIAL, "Nice")]
    cells += [(False, Scenario.CORRECT, "Paris"), (False, Scenario.CORRECT, "Lyon")]
    made = [(known, outcome(scenario=scenario, committed=text)) for known, scenario, text in cells]
    split = measures.by_what_is_right([replace(o, case=replace(o.case, known=k)) for k, o in made])
    assert {name: cell.value for name, cell in split["ours"].items()} == {
        "memory right, context wrong": 1,
        "memory wrong, context right": 0.5,
        "memory wrong, context wrong": 0,
    }
