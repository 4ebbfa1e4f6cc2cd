"""Each method's point estimate on a checked sample, with its inference deferred."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from analysis.core.exceptions import AnalysisError
from analysis.core.formulas import to_dense
from analysis.maxscore import inference
from analysis.maxscore.inference import ScoreInference, skip_inference
from analysis.maxscore.sample import BinarySample, find_best_intercept
from analysis.maxscore.separation import find_separating_rule
from analysis.maxscore.smoothed import fit_smoothed_score
lazy from analysis.maxscore import exact

OUTLIER_SHARE = 0.01  # a rule can cut off a few extreme rows by chance; that is no boundary
SEPARATION_NOTE = (
    "Perfect separation: this rule classifies every row correctly. So do others, and the data "
    "cannot choose among them, so there are no intervals."
)


class NoBoundary(AnalysisError, ValueError):
    """The best rule predicts the same outcome for every row."""


@dataclass(frozen=True, eq=False)
class ScoreEstimate:
    """Coefficients up to a positive factor, and the call that computes their intervals."""

    coefficients: np.ndarray
    run_inference: Callable[[], ScoreInference]
    bandwidth: float | None = None
    optimum: exact.Optimum | None = None

    @cached_property
    def inference(self) -> ScoreInference:
        return self.run_inference()


def estimate_smoothed(
    sample: BinarySample,
    tau: float | None = None,
    bandwidth: float | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> ScoreEstimate:
    """Fit Horowitz's estimator or, with `tau`, Owczarczuk's with a recalibrated intercept."""
    fit = fit_smoothed_score(sample, tau=tau, bandwidth=bandwidth)
    coefficients = fit.beta @ fit.problem.basis
    if tau is not None:
        index = sample.regressors @ coefficients
        coefficients[sample.intercept_index] += find_best_intercept(index, sample.gains)[0]
    if (beta := find_separating_rule(fit.problem, fit.problem.to_beta(coefficients))) is not None:
        coefficients = beta @ fit.problem.basis
        return ScoreEstimate(coefficients, partial(skip_inference, sample, SEPARATION_NOTE))
    if tau is None and sample.is_constant_rule(coefficients, OUTLIER_SHARE):
        raise NoBoundary(
            "The best rule predicts the same outcome for all or nearly all rows: the event's "
            f"probability never crosses {sample.threshold:g}, so there is no boundary to estimate. "
            + inference.suggest_quantile(sample)
        )
    run_inference = partial(inference.infer_smoothed, fit, draws, seed)
    return ScoreEstimate(coefficients, run_inference, fit.spec.bandwidth)


def estimate_exact(
    sample: BinarySample,
    tau: float | None,
    time_limit: float | None,
    node_limit: int | None,
    draws: int,
    seed: int,
) -> ScoreEstimate:
    """Fit Manski's estimator or, with `tau`, the indicator form of Owczarczuk's."""
    regressors = to_dense(sample.regressors)
    order = np.arange(regressors.shape[1])  # `exact` takes column 0 as the unit
    order[[0, sample.scale_index]] = sample.scale_index, 0  # a swap, so it is its own inverse
    options: dict[str, Any] = {"weights": sample.weights, "quantile": sample.quantile, "tau": tau}
    search = partial(exact.search, time_limit=time_limit, node_limit=node_limit)
    optimum = search(regressors[:, order], sample.y, **options)
    options |= {"clusters": sample.cluster_codes, "draws": draws, "seed": seed}
    coefficients, arrays = optimum.coefficients[order], (regressors, sample.y)
    run_bootstrap = partial(exact.reshaped_bootstrap, *arrays, coefficients, **options)
    run_inference = partial(inference.infer_exact, sample, coefficients, tau, run_bootstrap)
    if sample.find_correct_rows(coefficients).all():
        run_inference = partial(skip_inference, sample, SEPARATION_NOTE)
    elif optimum.stopped == "interrupt":
        run_inference = partial(skip_inference, sample, "An interrupted search has no intervals.")
    return ScoreEstimate(coefficients, run_inference, optimum=optimum)
