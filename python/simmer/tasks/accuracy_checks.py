"""Checks, for any task, that reject firmware whose test scores show it to be useless.

A check fails only if the test split is large enough to exclude sampling noise as the cause.
"""

import math

from simmer.install import has_full_install
from simmer.report.schema import Check, Evaluation

NEAR_CHANCE_FRACTION = 0.1
"""A score is near chance if it is below chance + this fraction * (1 - chance)."""
SIGNIFICANCE_LEVEL = 0.02
"""A score near chance fails if a model halfway from chance to 100% scores as low with less probability."""
MAX_INT8_DROP = 0.05
INT8_FLIP_FRACTION = 0.1
"""The fraction of images on which a sound int8 model may differ from float, which sets the sampling noise."""
CHANCE_CHECK, INT8_DROP_CHECK = "above chance", "int8 near float"


def is_near_chance(score: float, chance: float) -> bool:
    return score < chance + NEAR_CHANCE_FRACTION * (1 - chance)


def is_significantly_low(score: float, chance: float, image_count: float) -> bool:
    """Run a one-sided binomial test of `score` against a true score halfway from `chance` to 1."""
    from scipy.special import betainc  # This slow import gives the binomial CDF for fractional counts.

    correct_count = score * image_count
    return betainc(image_count - correct_count, correct_count + 1, (1 - chance) / 2) < SIGNIFICANCE_LEVEL


def make_chance_check(is_low: bool, is_significant: bool, detail: str) -> Check:
    """Return a check that fails if the score `is_low` (near chance) and that finding `is_significant`."""
    if is_low and not is_significant:
        reason = f"{detail}; too few test images to distinguish from chance"
        return Check.from_skip("accuracy", CHANCE_CHECK, reason)
    if is_low:
        detail += "; that is near chance, so check --weights, --mean, --std and the labels, or train longer"
    return Check.from_result("accuracy", CHANCE_CHECK, not is_low, detail)


def check_int8_drop(evaluation: Evaluation, has_float_graph: bool) -> list[Check]:
    """Allow one image plus three standard deviations of the paired difference, if that exceeds the limit."""
    float_score, int8_score, count = (
        evaluation.scores.float32,
        evaluation.scores.int8,
        evaluation.test_pictures,
    )
    if float_score is None or int8_score is None:
        is_skipped = has_float_graph and not has_full_install()
        return [Check.from_skip("accuracy", INT8_DROP_CHECK, "needs the full install")] if is_skipped else []
    max_drop = max(MAX_INT8_DROP, (1 + 3 * math.sqrt(INT8_FLIP_FRACTION * count)) / count)
    passed = float_score - int8_score <= max_drop
    detail = (
        f"int8 {int8_score:.1%}, float {float_score:.1%}; the maximum drop is {100 * max_drop:.1f} points"
    )
    if not passed:
        detail += "; `simmer reduce` with --epochs above 0 runs QAT, and `simmer verify` lists layer errors"
    return [Check.from_result("accuracy", INT8_DROP_CHECK, passed, detail)]
