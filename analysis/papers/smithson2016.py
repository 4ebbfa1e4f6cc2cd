"""Smithson and Shou's (2016) Monte Carlo studies: sampling distributions, and outlier influence."""

from collections.abc import Collection, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from analysis.cdfq.batch import fit_samples
from analysis.cdfq.families.base import Family
from analysis.cdfq.families.cdf_quantile import LocationScaleFamily
from analysis.cdfq.families.classical import BetaFamily
from analysis.cdfq.families.registry import get_families
from analysis.core.parallel import Arrays, Seed, Task, replicate
from analysis.core.validation import check_integer, check_positive, check_probability, check_type

type Generators = Sequence[np.random.Generator]
type Sizes = tuple[int, ...]
type Case = tuple[int, float]  # the count of outliers, and their value

QUARTILES = {"q25": 0.25, "q50": 0.5, "q75": 0.75}
MAX_SIZE, MAX_FITS = 100_000, 50_000_000


def estimator_study(
    families: Sequence[str],
    *,
    sizes: Sequence[int] = (20, 100, 200),
    samples: int = 10_000,
    mu: float = 0.0,
    sigma: float = 1.5,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Simulate the sampling distribution of each family's maximum likelihood estimates.

    Samples are drawn and fitted as H^-1(y), where no draw rounds to 0 or 1.

    Parameters
    ----------
    families : sequence of str
        Any of the 36 CDF-quantile families, and "beta".
    sizes : sequence of int
        The sample sizes.
    samples : int
        The number of samples for each family and size.
    mu : float
        The true location; for the beta, the logit of the mean.
    sigma : float
        The true scale; for the beta, the precision.
    seed : int or numpy.random.Generator
        The source of the samples.

    Returns
    -------
    pandas.DataFrame
        By `family`, `size` and `sample`: `location` estimates mu and `dispersion` estimates
        log(sigma). Both are missing where a fit did not converge.

    References
    ----------
    Smithson, M. and Shou, Y. (2016). CDFquantile supplementary materials, section "Maximum
    likelihood estimator computation and distributions".

    Examples
    --------
    >>> an.estimator_study(["t2-t2", "beta"], sizes=[20], samples=10).shape
    (20, 5)
    """
    selected = _check_study(families, sizes)
    check_type("mu", mu, Real, "a number")
    check_positive("sigma", sigma)
    if not np.isfinite(mu):
        raise ValueError(f"mu must be finite, not {mu!r}.")
    task = partial(_simulate_estimates, selected, tuple(sizes), mu, sigma)
    return _run_study(task, selected, {"size": sizes}, samples, seed)


def outlier_study(
    families: Sequence[str],
    *,
    sizes: Sequence[int] = (40, 100),
    outliers: Sequence[float] = (0.99, 0.999, 0.9999),
    counts: Sequence[int] = (1, 3, 5),
    samples: int = 10_000,
    spread: float = 1.5,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Simulate fitted quartiles of samples whose most extreme values are replaced by outliers.

    Parameters
    ----------
    families : sequence of str
        Any of the 36 CDF-quantile families, and "beta".
    sizes : sequence of int
        The sample sizes.
    outliers : sequence of float
        The outliers' values. One above 1/2 replaces the highest values, any other the lowest.
    counts : sequence of int
        The numbers of values to replace.
    samples : int
        The number of samples for each size.
    spread : float
        The standard deviation of logit(y), which is normal with mean 0.
    seed : int or numpy.random.Generator
        The source of the samples.

    Returns
    -------
    pandas.DataFrame
        By `family`, `size`, `count`, `outlier` and `sample`: `q25`, `q50` and `q75`. A count of 0
        is the sample as drawn.

    References
    ----------
    Smithson, M. and Shou, Y. (2016). CDFquantile supplementary materials, section "Outlier
    influence on estimation".

    Examples
    --------
    >>> an.outlier_study(["t2-t2"], sizes=[40], outliers=[0.99], counts=[3], samples=10).shape
    (20, 8)
    """
    selected = _check_study(families, sizes)
    check_type("outliers", outliers, Collection, "a list of numbers")
    check_type("counts", counts, Collection, "a list of integers")
    for outlier in outliers:
        check_probability("Each outlier", outlier)
    for count in counts:
        check_integer("Each count", count, maximum=min(sizes) - 2)
    check_positive("spread", spread)
    cases = [(0, np.nan), *((count, outlier) for count in counts for outlier in outliers)]
    task = partial(_simulate_quartiles, selected, tuple(sizes), cases, spread)
    table = _run_study(task, selected, {"size": sizes, "case": range(len(cases))}, samples, seed)
    count_column, outlier_column = np.array(cases)[table.pop("case")].T
    table.insert(2, "count", count_column.astype(int))
    table.insert(3, "outlier", outlier_column)
    return table


def _check_study(names: Sequence[str], sizes: Sequence[int]) -> list[Family]:
    check_type("sizes", sizes, Collection, "a list of integers")
    if len(sizes) == 0:
        raise ValueError("sizes is empty.")
    for size in sizes:
        check_integer("Each size", size, minimum=4, maximum=MAX_SIZE)
    for family in (families := get_families(names)):
        if not isinstance(family, LocationScaleFamily | BetaFamily):
            raise ValueError(f"Studies cover the beta and the 36 families, not {family.name!r}.")
    return families


def _run_study(
    task: Task, families: list[Family], factors: dict[str, Any], samples: int, seed: Seed
) -> pd.DataFrame:
    """Replicate a task whose arrays have the axes (sample, family, *factors), as a long table."""
    check_integer("samples", samples)
    names = [family.name for family in families]
    axes = {"family": pd.Categorical(names, names), **factors, "sample": range(samples)}
    check_integer("The number of fits", np.prod([*map(len, axes.values())]), maximum=MAX_FITS)
    chunk = int(np.clip(200_000 // sum(factors["size"]), 1, 500))
    arrays = replicate(task, samples, seed=seed, chunk=chunk, label="samples")
    table = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    return table.assign(**{name: np.moveaxis(x, 0, -1).ravel() for name, x in arrays.items()})


def _simulate_estimates(
    families: list[Family], sizes: Sizes, mu: float, sigma: float, generators: Generators
) -> Arrays:
    estimates, total_size = np.empty((len(generators), len(families), len(sizes), 2)), sum(sizes)
    for k, family in enumerate(families):
        if isinstance(family, LocationScaleFamily):
            p = np.array([rng.random(total_size) for rng in generators])
            draws = mu + sigma * family.parent.compute_quantile(np.log(p / (1 - p)))
        else:  # the logit of a beta variable is the log ratio of two gamma variables
            shapes = sigma * expit([[mu], [-mu]])
            gammas = np.log([rng.standard_gamma(shapes, (2, total_size)) for rng in generators])
            draws = gammas[:, 0] - gammas[:, 1]
        for j, sample in enumerate(np.split(draws, np.cumsum(sizes)[:-1], axis=1)):
            estimates[:, k, j] = fit_samples(family, sample)
    return {"location": estimates[..., 0], "dispersion": estimates[..., 1]}


def _simulate_quartiles(
    families: list[Family], sizes: Sizes, cases: list[Case], spread: float, generators: Generators
) -> Arrays:
    quartiles = np.empty((len(QUARTILES), len(generators), len(families), len(sizes), len(cases)))
    logit_p = logit(list(QUARTILES.values()))[:, None]
    for j, size in enumerate(sizes):
        logit_y = np.sort([rng.normal(0, spread, size) for rng in generators])
        for k, family in enumerate(families):
            clean = family.child.compute_quantile(logit_y)
            for case_index, (count, outlier) in enumerate(cases):
                sample = clean.copy()
                replaced = slice(size - count, size) if outlier > 0.5 else slice(count)
                sample[:, replaced] = family.child.compute_quantile(logit(outlier))
                logit_q = family.compute_logit_quantile(logit_p, [*fit_samples(family, sample).T])
                quartiles[:, :, k, j, case_index] = expit(logit_q)
    return dict(zip(QUARTILES, quartiles, strict=True))
