"""The paper's experiment: Horowitz's estimator against the constrained one, at each tau."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from analysis.core import parallel, validation
from analysis.core.columns import MAX_ROWS
from analysis.core.results import Result, Summary
from analysis.maxscore.newton import ScoreData
from analysis.maxscore.tau_path import fit_tau_path
from analysis.papers.owczarczuk2015.design import BinaryDesign, draw_arrays
lazy from analysis.papers.owczarczuk2015.plots import plot_precision
lazy from analysis.style import Figure

type TauStatistic = Literal["tau", "mean", "mean_error", "sd", "sd_error", "rmse", "failed"]

_NORM_MASKS = {"all": (1.0, 1.0, 1.0), "slopes": (0.0, 1.0, 1.0), "first": (0.0, 1.0, 0.0)}


@dataclass(frozen=True, repr=False, eq=False)
class TauStudy(Result):
    """The result of `tau_study`: simulated estimates of a2 / a1, whose true value is 1.

    Attributes
    ----------
    estimates : pandas.DataFrame
        A row for each n, share and replication, and a column for each estimator. A fit that did
        not converge is missing.
    taus : tuple of float
        The values of tau, in the order of the columns.

    Examples
    --------
    >>> an.tau_study(sizes=[200], taus=[0.5], replications=10).estimates.columns.tolist()
    ['Horowitz', 'τ = 0.5']
    """

    estimates: pd.DataFrame
    taus: tuple[float, ...]

    def tidy(self) -> pd.DataFrame:
        """Summarise the estimates for each n, share and estimator.

        Returns
        -------
        pandas.DataFrame
            `mean` and `sd`, with their Monte Carlo standard errors `mean_error` and `sd_error`;
            `rmse`; and `failed`, the number of fits that did not converge.

        Examples
        --------
        >>> cells = an.tau_study(sizes=[200], taus=[0.5], replications=10).tidy()
        """
        keys = ["n", "share"]
        cells = self.estimates.groupby(keys, sort=False)
        mean, sd, variance, fit_count = cells.mean(), cells.std(), cells.var(ddof=0), cells.count()
        deviations = self.estimates - cells.transform("mean")
        fourth_moment = (deviations**4).groupby(keys, sort=False).mean()
        statistics = {
            "mean": mean,
            "mean_error": sd / fit_count**0.5,
            "sd": sd,
            "sd_error": ((fourth_moment - variance**2) / fit_count) ** 0.5 / (2 * sd),
            "rmse": ((mean - 1) ** 2 + variance) ** 0.5,
            "failed": fit_count.rsub(cells.size(), axis=0),
        }
        table = pd.concat(statistics, axis=1).stack(future_stack=True)
        table.insert(0, "tau", np.resize([np.nan, *self.taus], len(table)))
        return table.reset_index()

    def table(self, statistic: TauStatistic) -> pd.DataFrame:
        """Lay out one statistic as in the paper's Tables 1 and 2.

        Parameters
        ----------
        statistic : {"mean", "sd", "rmse", "mean_error", "sd_error", "failed", "tau"}
            A column of `tidy`.

        Returns
        -------
        pandas.DataFrame
            A row for each n and share, and a column for each estimator.

        Examples
        --------
        >>> an.tau_study(sizes=[200], taus=[0.3, 0.5], replications=10).table("sd").shape
        (1, 3)
        """
        validation.check_option("statistic", statistic, TauStatistic)
        table = self.tidy().pivot(index=["n", "share"], columns="estimator", values=statistic)
        return table[self.estimates.columns].rename_axis(columns=None)

    def summary(self) -> Summary:
        facts = {"Fits": self.estimates.size, "Failed": int(self.estimates.isna().sum().sum())}
        return Summary("Standard deviation of the estimates", self.table("sd"), facts)

    def plot(self, n: int | None = None) -> Figure:
        """Plot the standard deviation against tau, as in the paper's Figures 1 to 4.

        Parameters
        ----------
        n : int, optional
            One of the sample sizes; the smallest by default.

        Returns
        -------
        Figure
            A Matplotlib figure with a panel for each share.

        Examples
        --------
        >>> figure = an.tau_study(sizes=[200], taus=[0.3, 0.5], replications=10).plot()
        """
        cells = self.tidy()
        n = cells.n.min() if n is None else n
        validation.check_option("n", n, cells.n.unique())
        by_share = cells[cells.n == n].groupby("share", sort=False)
        return plot_precision({f"P(y = 1) = {share:g}": rows for share, rows in by_share})


def tau_study(
    design: BinaryDesign | None = None,
    *,
    sizes: Sequence[int],
    shares: Sequence[float] | None = None,
    taus: Sequence[float],
    bandwidth: float = 1.0,
    penalty: float = 80.0,
    unit_length: Literal["all", "slopes", "first"] = "all",
    replications: int = 1000,
    seed: parallel.Seed = 0,
) -> TauStudy:
    """Fit Horowitz's and Owczarczuk's estimators, with K = Phi, to the same simulated samples.

    Parameters
    ----------
    design : BinaryDesign, optional
        The population; by default, the paper's normal design.
    sizes : sequence of int
        The sample sizes.
    shares : sequence of float, optional
        The shares of events; by default, that of `design`.
    taus : sequence of float
        The shares predicted 1 by the constrained estimator.
    bandwidth : float
        The fixed bandwidth h.
    penalty : float
        The weight of the squared difference between the mean of K and tau.
    unit_length : {"all", "slopes", "first"}
        The coefficients that have unit norm during the fit. "all" reproduces the paper's tables.
    replications : int
        The number of samples for each size and share.
    seed : int or numpy.random.Generator
        The source of randomness.

    Returns
    -------
    TauStudy
        Every estimate of the ratio of the slopes.

    References
    ----------
    Owczarczuk, M. (2015). Improving the effectiveness of maximum score estimators for binary
    regression models. Central European Journal of Economic Modelling and Econometrics.

    Examples
    --------
    >>> study = an.tau_study(sizes=[500], shares=[0.2], taus=[0.3, 0.5], replications=20)
    >>> study.estimates.shape
    (20, 3)
    """
    design = BinaryDesign() if design is None else design
    validation.check_type("design", design, BinaryDesign, "a BinaryDesign")
    shares = [design.share] if shares is None else shares
    for name, values in {"sizes": sizes, "shares": shares, "taus": taus}.items():
        validation.check_type(name, values, Iterable, "a list of numbers")
        if np.ndim(values) != 1 or not 0 < len(values) == len(set(values)):
            raise ValueError(f"{name} must be a list of different numbers, not {values!r}.")
    for size in sizes:
        validation.check_integer("Each of sizes", size, minimum=10, maximum=MAX_ROWS)
    for tau in taus:
        validation.check_probability("Each of taus", tau)
    validation.check_positive("bandwidth", bandwidth)
    validation.check_positive("penalty", penalty)
    validation.check_option("unit_length", unit_length, _NORM_MASKS)
    validation.check_integer("replications", replications, minimum=2)
    min_tau = ndtr(-1 / bandwidth)  # the mean of K at an intercept of -1 and slopes of 0
    if unit_length == "all" and not min_tau < min(taus) <= max(taus) < 1 - min_tau:
        raise ValueError(
            f'With bandwidth={bandwidth:g} and unit_length="all", only taus between '
            f"{min_tau:.3f} and {1 - min_tau:.3f} are attainable."
        )
    cells = list(product(sizes, [replace(design, share=share) for share in shares]))
    settings = np.array(taus, float), ndtri(taus), float(bandwidth), float(penalty)
    task = partial(_simulate_ratios, cells, np.array(_NORM_MASKS[unit_length]), settings)
    ratios = parallel.replicate(task, replications, seed=seed, chunk=10, label="replications")
    columns = pd.Index(["Horowitz", *(f"τ = {tau:g}" for tau in taus)], name="estimator")
    index = pd.MultiIndex.from_product(
        [sizes, shares, range(replications)], names=["n", "share", "replication"]
    )
    estimates = ratios["ratio"].swapaxes(0, 1).reshape(len(index), -1)
    return TauStudy(pd.DataFrame(estimates, index, columns), tuple(taus))


def _simulate_ratios(
    cells: list[tuple[int, BinaryDesign]],
    norm_mask: np.ndarray,
    settings: tuple[object, ...],
    generators: Sequence[np.random.Generator],
) -> parallel.Arrays:
    """Return b2 / b1, of shape (replication_count, cell_count, estimator_count)."""
    ratios = []
    for rng, (size, design) in product(generators, cells):
        columns, y = draw_arrays(design, rng, size)
        path = fit_tau_path(ScoreData(y, np.full(size, 1 / size), norm_mask, columns), *settings)
        ratios.append(path[:, 2] / path[:, 1])
    return {"ratio": np.reshape(ratios, (len(generators), len(cells), -1))}
