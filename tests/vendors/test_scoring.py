"""What a board gives for the NPU's part is judged by the original's outputs."""

import numpy as np

import graphfix
from graphfix.records.vendors import VendorVerdict
from graphfix.testing import model, weights
from graphfix.vendors.scoring import Scorer


def losses_of(text, change=lambda a: a, count=3):
    original = model(f"a = Tanh(x); {text}", x=(1, 32), k=[4])
    result = graphfix.run(original, "vim3", passes=[], cut_at="a", inputs={"x": weights(count, 1, 32)})
    scorer = Scorer(result.parts, result.reference)
    simulated = [scorer.named([change(scorer.in_float(number)["a"]).ravel()]) for number in scorer.scored]
    return scorer, scorer.with_losses(VendorVerdict("any", "ok", "", ""), simulated, required=False)


def test_an_error_that_the_host_removes_does_not_count():
    (loss,) = losses_of("y = Abs(a)", np.negative)[1].losses
    assert loss.output == "y" and loss.snr_db > 100


def test_ruin_is_reported_but_fails_only_a_run_that_needs_8_bits():
    verdict = losses_of("y = Neg(a)", np.negative)[1]
    assert verdict.verdict == "ok" and verdict.losses[0].ruined and "ruins" in verdict.sentence


def test_nothing_is_compared_after_rows_have_been_sorted():
    assert [loss.output for loss in losses_of("y, i = TopK(a, k); z = Neg(a)")[1].losses] == ["a", "z"]


def test_values_on_which_the_host_fails_are_reported():
    _, verdict = losses_of("i = Cast<to=7>(a); y = Gather<axis=1>(a, i)", lambda a: a + 100)
    assert "fails on sample 1" in verdict.warnings[0] and not verdict.losses


def test_many_samples_are_scored_from_first_to_last():
    scorer, verdict = losses_of("y = Neg(a)", count=120)
    assert verdict.samples == len(set(scorer.scored)) == 50 and (scorer.scored[0], scorer.scored[-1]) == (0, 119)
