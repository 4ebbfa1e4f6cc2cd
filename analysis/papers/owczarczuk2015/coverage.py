"""The bias and interval coverage of maximum score and probit on the paper's design."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr

from analysis.core import parallel, validation
from analysis.core.coefficients import compute_ratio_jacobian
from analysis.core.columns import MAX_ROWS
from analysis.core.inference import compute_critical_value
from analysis.core.results import Result, Summary
from analysis.maxscore.estimators import NoBoundary, estimate_smoothed
from analysis.maxscore.sample import BinarySample
from analysis.papers.owczarczuk2015.design import BinaryDesign, draw_arrays
lazy from analysis.papers.owczarczuk2015.plots import plot_coverage
lazy from analysis.style import Figure

type CoverageMethod = Literal["smoothed", "bootstrap-t", "balanced", "probit"]

TERMS = ("Intercept", "x2")
BOOTSTRAP_DRAWS = 199


@dataclass(frozen=True, repr=False, eq=False)
class CoverageStudy(Result):
    """The result of `coverage_study`.

    Attributes
    ----------
    errors : pandas.DataFrame
        `estimate`, `lower` and `upper`, less the true value, for each design, method, term and
        replication.
    rows : int
        The sample size.
    level : float
        The confidence level.

    Examples
    --------
    >>> an.coverage_study({"normal": an.BinaryDesign()}, replications=3).errors.shape
    (12, 3)
    """

    errors: pd.DataFrame
    rows: int
    level: float

    def tidy(self) -> pd.DataFrame:
        """Summarise the errors for each design, method and term.

        Returns
        -------
        pandas.DataFrame
            The median `bias` and the `coverage`, with their Monte Carlo standard errors; the
            median `width`; and the numbers of `unbounded` intervals and of `failed` samples,
            which have no interval and count as not covered.

        Examples
        --------
        >>> table = an.coverage_study({"normal": an.BinaryDesign()}, replications=3).tidy()
        """
        errors, width = self.errors, self.errors.upper - self.errors.lower
        cells = errors.assign(
            covered=(errors.lower <= 0) & (errors.upper >= 0),
            width=width,
            unbounded=np.isinf(width),
            failed=width.isna(),
        ).groupby(["design", "method", "term"], sort=False)
        coverage, count = cells.covered.mean(), cells.size()
        interquartile_range = cells.estimate.quantile(0.75) - cells.estimate.quantile(0.25)
        table = {
            "bias": cells.estimate.median(),
            "bias_error": 0.929 * interquartile_range / count**0.5,  # for a normal sample's median
            "coverage": coverage,
            "coverage_error": (coverage * (1 - coverage) / count) ** 0.5,
            "width": cells.width.median(),
            "unbounded": cells.unbounded.sum(),
            "failed": cells.failed.sum(),
        }
        return pd.DataFrame(table).reset_index()

    def summary(self) -> Summary:
        title = f"Coverage of {100 * self.level:g}% intervals"
        return Summary(title, self.tidy(), {"n": self.rows})

    def plot(self, term: Literal["x2", "Intercept"] = "x2") -> Figure:
        """Plot the bias and coverage of one term, with 95% Monte Carlo intervals.

        Parameters
        ----------
        term : {"x2", "Intercept"}
            The coefficient to show.

        Returns
        -------
        Figure
            A Matplotlib figure with two panels.

        Examples
        --------
        >>> figure = an.coverage_study({"normal": an.BinaryDesign()}, replications=3).plot()
        """
        validation.check_option("term", term, TERMS)
        table = self.tidy()
        return plot_coverage(table[table.term == term], self.level)


def coverage_study(
    designs: Mapping[str, BinaryDesign],
    *,
    rows: int = 1000,
    methods: Sequence[CoverageMethod] = ("smoothed", "probit"),
    level: float = 0.95,
    replications: int = 1000,
    seed: parallel.Seed = 0,
) -> CoverageStudy:
    """Fit each method to the same samples from each design, with x1's coefficient at 1.

    Parameters
    ----------
    designs : mapping of str to BinaryDesign
        The populations, by name.
    rows : int
        The sample size.
    methods : sequence of {"smoothed", "bootstrap-t", "balanced", "probit"}
        "smoothed" and "balanced" use the defaults of `max_score`. "bootstrap-t" is "smoothed"
        with 199 bootstrap draws. "probit" uses the delta method.
    level : float
        The confidence level.
    replications : int
        The number of samples from each design.
    seed : int or numpy.random.Generator
        The source of randomness.

    Returns
    -------
    CoverageStudy
        Every estimate and interval, less the true value.

    References
    ----------
    The designs extend those of Owczarczuk, M. (2015). Improving the effectiveness of maximum score
    estimators for binary regression models. Central European Journal of Economic Modelling and
    Econometrics.

    Examples
    --------
    >>> study = an.coverage_study({"t3": an.BinaryDesign(errors="t3")}, replications=5)
    >>> study.tidy().method.unique().tolist()
    ['smoothed', 'probit']
    """
    validation.check_type("designs", designs, Mapping, "a dict of BinaryDesign objects by name")
    validation.check_type("methods", methods, Iterable, "a list of names")
    method_names = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    if not (designs and method_names):
        raise ValueError("designs and methods must each have at least one entry.")
    for name, design in designs.items():
        validation.check_type(f"designs[{name!r}]", design, BinaryDesign, "a BinaryDesign")
    for method in method_names:
        validation.check_option("methods", method, CoverageMethod)
    validation.check_integer("rows", rows, minimum=50, maximum=MAX_ROWS)
    validation.check_probability("level", level)
    task = partial(_simulate_errors, list(designs.values()), rows, method_names, level)
    errors = parallel.replicate(task, replications, seed=seed, chunk=5, label="replications")
    index = pd.MultiIndex.from_product(
        [list(designs), method_names, TERMS, range(replications)],
        names=["design", "method", "term", "replication"],
    )
    values = np.moveaxis(errors["errors"], 0, 3).reshape(-1, 3)
    table = pd.DataFrame(values, index, ["estimate", "lower", "upper"])
    has_interval = ~index.droplevel(["design", "replication"]).isin([("balanced", "Intercept")])
    return CoverageStudy(table[has_interval], rows, level)


def _simulate_errors(
    designs: list[BinaryDesign],
    row_count: int,
    methods: list[str],
    level: float,
    generators: Sequence[np.random.Generator],
) -> parallel.Arrays:
    errors = np.full((len(generators), len(designs), len(methods), len(TERMS), 3), np.nan)
    for rng, replication in zip(generators, errors, strict=True):
        seed = parallel.resolve_seed(rng)  # drawn first, so that samples do not depend on `methods`
        for design, cell in zip(designs, replication, strict=True):
            columns, y = draw_arrays(design, rng, row_count)
            for method, result in zip(methods, cell, strict=True):
                if y.min() < y.max():
                    with suppress(NoBoundary):
                        estimates = _fit_method(BinarySample(columns.T, y), method, level, seed)
                        result[:] = estimates[[0, 2]] - [[design.intercept], [1]]
    return {"errors": errors}


def _fit_method(sample: BinarySample, method: str, level: float, seed: int) -> np.ndarray:
    """Return the estimate and the lower and upper limit. Shape (term_count, 3)."""
    if method == "probit":
        return fit_probit_ratios(sample.regressors, sample.y, level)
    tau = 0.5 if method == "balanced" else None
    draws = BOOTSTRAP_DRAWS if method == "bootstrap-t" else None
    estimate = estimate_smoothed(sample, tau, draws=draws, seed=seed)
    limits = estimate.inference.compute_interval(level, unit=1)
    return np.column_stack([estimate.coefficients / abs(estimate.coefficients[1]), limits])


def fit_probit_ratios(matrix: np.ndarray, y: np.ndarray, level: float) -> np.ndarray:
    """Return probit's ratios to coefficient 1, with delta-method limits; NaN without a maximum.

    This is Newton's method written out, since statsmodels' overhead would dominate the study.
    """
    size = matrix.shape[1]
    signed, beta = matrix * (2 * y - 1)[:, None], np.zeros(size)
    for _ in range(25):
        index = signed @ beta
        inverse_mills = np.exp(-(index**2) / 2) / (np.sqrt(2 * np.pi) * ndtr(index) + 1e-300)
        information = (signed.T * (inverse_mills * (inverse_mills + index))) @ signed
        covariance = np.linalg.inv(information + 1e-12 * np.eye(size))
        step = covariance @ (inverse_mills @ signed)
        beta += step
        if np.abs(step).max() < 1e-5:
            jacobian = compute_ratio_jacobian(beta, 1)
            errors = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
            margins = np.outer(compute_critical_value(level) * errors, [0, -1, 1])
            return (beta / abs(beta[1]))[:, None] + margins
    return np.full((size, 3), np.nan)
