"""Probit and logit: P(event) = F(a_group + b x), or F(a_group + b_group x) with interaction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, log_ndtr, ndtr, xlogy

from analysis.core.coefficients import Coefficients
from analysis.core.inference import HypothesisTest, compute_wald_test, get_statistic_name
from analysis.core.results import Summary, make_read_only
from analysis.core.validation import check_option
from analysis.switch.cells import Cells
from analysis.switch.choices import describe_groups, get_facts
from analysis.switch.smoothing.base import SmootherResults
from analysis.switch.smoothing.newton import FitStatus, LineSolver, compute_index
lazy from analysis.switch.smoothing.parametric_inference import ParametricDesign

type CovarianceType = Literal["cluster", "nonrobust"]

_MAX_GROUP_NOTES = 5
_NOTES = {
    FitStatus.SEPARATION.reason: "The slope is infinite: a perfect step {bounds}{where}.",
    FitStatus.ONE_VALUE_OF_X.reason: "{x} does not vary{where}, so there is no slope.",
    FitStatus.NO_CONVERGENCE.reason: "The fit did not converge{where}.",
}


@dataclass(frozen=True, repr=False, eq=False)
class ParametricResults(Coefficients, SmootherResults):
    """A probit or logit fit.

    Coefficients are contrasts with the first group that has a finite estimate. A group without one
    has missing coefficients, and the limit of its curve.

    Attributes
    ----------
    interaction : bool
        Whether each group has its own slope.
    cov_type : str
        "cluster" or "nonrobust".

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.smooth(choices, "probit").params.index[:3].tolist()
    ['Intercept', 'crate', 'income[275]']
    """

    interaction: bool
    cov_type: CovarianceType

    @cached_property
    def _solver(self) -> LineSolver:
        return LineSolver(self.choices.cells, self.interaction, self.method == "logit")

    @cached_property
    def _lines(self) -> np.ndarray:
        return self._solver.fit_counts(self.choices.cells.counts[None])[0]

    @property
    def _is_regular(self) -> np.ndarray:
        return self._lines["status"] == FitStatus.REGULAR

    @cached_property
    def _design(self) -> ParametricDesign | None:
        if not self._is_regular.any():
            return None
        return ParametricDesign(self.choices, self._solver, self._lines, self.cov_type == "cluster")

    @cached_property
    def _contrasts(self) -> tuple[np.ndarray, np.ndarray]:
        estimates = np.full(self.n_params, np.nan)
        covariance = np.full((self.n_params, self.n_params), np.nan)
        is_step = self._lines["status"] == FitStatus.SEPARATION
        if self._design is not None:
            is_finite = np.delete(self._is_regular, self._is_regular.argmax())
            known = np.append([True, True], np.tile(is_finite, 1 + self.interaction))
            estimates[known], covariance[np.ix_(known, known)] = self._design.compute_contrasts()
        elif is_step[0] or (is_step.any() and not self.interaction):
            estimates[1] = self._lines["slope"][is_step][0]
        return make_read_only(estimates), make_read_only(covariance)

    @cached_property
    def terms(self) -> pd.Index:
        """The coefficients' labels."""
        names, others = self.choices.names, self.choices.groups.delete(self._is_regular.argmax())
        contrasts = [f"{names.group}[{label}]" for label in others]
        slopes = [f"{names.x}:{contrast}" for contrast in contrasts if self.interaction]
        return pd.Index(["Intercept", str(names.x), *contrasts, *slopes])

    @cached_property
    def estimates(self) -> np.ndarray:  # type: ignore[override]
        """`params`, as an array."""
        return self._contrasts[0]

    @cached_property
    def covariance(self) -> np.ndarray:  # type: ignore[override]
        """`cov_params()`, as an array."""
        return self._contrasts[1]

    @cached_property
    def nobs(self) -> int:  # type: ignore[override]
        """The number of choices."""
        return self.choices.nobs

    @property
    def df_resid(self) -> float:
        if self.cov_type == "nonrobust":
            return np.inf
        return max((self._design or self).choices.row_report.degrees_of_freedom, 1)

    @property
    def label(self) -> str:
        return super().label + (" with interaction" if self.interaction else "")

    @property
    def lines(self) -> tuple[np.ndarray, np.ndarray]:
        """The intercept and the slope of each group's index."""
        return compute_index(self._lines, 0), self._lines["slope"].copy()

    @property
    def irregular(self) -> pd.DataFrame:
        """The groups without a finite estimate: `group`, `reason`, and a step's bounds."""
        lines, is_step = self._lines, self._lines["status"] == FitStatus.SEPARATION
        reasons = [FitStatus(status).reason for status in lines["status"]]
        bounds = {side: np.where(is_step, lines[side], np.nan) for side in ("lower", "upper")}
        table = pd.DataFrame({"group": self.choices.groups, "reason": reasons} | bounds)
        return table[~self._is_regular]

    @cached_property
    def llf(self) -> float:
        """The Bernoulli log-likelihood of the single choices, without binomial coefficients."""
        cells, log_cdf = self.choices.cells, log_expit if self.method == "logit" else log_ndtr
        outcomes, indices = np.nonzero(cells.counts)
        lines, x = self._lines[cells.group_codes[indices]], cells.x[indices]
        logs = log_cdf((2 * outcomes - 1) * compute_index(lines, x))
        at = lines["status"] != FitStatus.REGULAR
        logs[at] = np.log(np.abs(1 - outcomes[at] - _compute_limits(lines[at], x[at])[0]))
        return float(cells.counts[outcomes, indices] @ logs)

    @property
    def llnull(self) -> float:
        """The log-likelihood of a constant probability."""
        counts = self.choices.cells.counts.sum(axis=1)
        return float(xlogy(counts, counts / counts.sum()).sum())

    @property
    def n_params(self) -> int:
        """The number of coefficients."""
        return len(self.terms)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * (self.n_params - self.llf)

    @property
    def pseudo_r2(self) -> pd.Series:
        """McFadden's adjusted, Cragg and Uhler's, and the adjusted count R-squared."""
        (failures, successes), n, llnull = self.choices.cells.counts, self.nobs, self.llnull
        names = ["mcfadden_adjusted", "cragg_uhler", "adjusted_count"]
        if (majority := max(failures.sum(), successes.sum())) == n:
            return pd.Series(np.nan, names, name="pseudo_r2")
        predicted = self._predict_cells(self.choices.cells) >= 0.5
        correct = failures.sum() + (successes - failures) @ predicted
        values = [
            1 - (self.llf - self.n_params) / llnull,
            np.expm1(2 * (llnull - self.llf) / n) / np.expm1(2 * llnull / n),
            (correct - majority) / (n - majority),
        ]
        return pd.Series(values, names, name="pseudo_r2")

    def wald(self) -> HypothesisTest:
        """Test that sets of coefficients are 0.

        Returns
        -------
        HypothesisTest
            The rows `all` (but the intercept), `x` and, where they apply, `group` and
            `interaction`. With clusters, p-values come from the F distribution with `df` and
            `df_denom` degrees of freedom (Hotelling's T-squared); otherwise from chi-squared.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> an.smooth(choices, "probit").wald().df.to_dict()
        {'all': 5, 'x': 1, 'group': 4}
        """
        indices, end = np.arange(self.n_params), len(self.choices.groups) + 1
        subsets = {"all": indices[1:], "x": indices[1:2]}
        subsets |= {"group": indices[2:end], "interaction": indices[end:]}
        tests = {}
        for name, subset in subsets.items():
            if len(subset):
                finite = subset[np.isfinite(self.estimates[subset])]
                covariance = self.covariance[np.ix_(finite, finite)]
                tests[name] = compute_wald_test(self.estimates[finite], covariance, self.df_resid)
        table = pd.DataFrame.from_dict(tests, orient="index").rename_axis("terms")
        return HypothesisTest(f"Wald tests. {self._get_title()}", table, get_facts(self.choices))

    def reset(self, *, of: Literal["index", "probability"] = "index") -> HypothesisTest:
        """Test the functional form by adding the square of the fitted values (RESET).

        Parameters
        ----------
        of : {"index", "probability"}
            Which fitted value to square.

        Returns
        -------
        HypothesisTest
            The square's `coefficient`, its `z` (`t` with clusters), and the Wald test of it.

        References
        ----------
        Ramalho and Ramalho (2012). Alternative versions of the RESET test for binary response
        index models. Oxford Bulletin of Economics and Statistics 74, 107-130.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> print(an.smooth(choices, "probit").reset(of="probability").p_value < 0.01)
        True
        """
        check_option("of", of, ("index", "probability"))
        design, df = self._design, self.df_resid
        coefficient, variance = design.fit_squared_term(of) if design else (np.nan, np.nan)
        values = {"coefficient": coefficient, get_statistic_name(df): coefficient / variance**0.5}
        values |= compute_wald_test(np.array([coefficient]), np.array([[variance]]), df)
        title = f"RESET test. {self._get_title()}"
        return HypothesisTest(title, pd.Series(values, name="reset"), get_facts(self.choices))

    def summary(self) -> Summary:
        facts = get_facts(self.choices) | {
            "Log-likelihood": f"{self.llf:.2f}",
            "AIC": f"{self.aic:.2f}",
            "Standard errors": "cluster-robust" if self.cov_type == "cluster" else "model-based",
        }
        if self.choices.grouped and self._is_regular.any():
            facts["Reference group"] = str(self.choices.groups[self._is_regular.argmax()])
        return Summary(self._get_title(), self.tidy(), facts, self._get_notes())

    def _get_notes(self) -> list[str]:
        choices, notes = self.choices, super()._get_notes()
        if self.cov_type == "cluster" and choices.is_single_cluster.any():
            where = describe_groups(choices, choices.groups[choices.is_single_cluster])
            notes.append(f"All rows lie in one cluster{where}: no cluster-robust errors.")
        table = self.irregular[self.irregular.reason.isin(_NOTES)]
        for group, reason, lower, upper in table.head(_MAX_GROUP_NOTES).itertuples(index=False):
            bounds = f"at {lower:g}" if lower == upper else f"between {lower:g} and {upper:g}"
            where = describe_groups(choices, [group])
            notes.append(_NOTES[reason].format(x=choices.names.x, bounds=bounds, where=where))
        if len(table) > _MAX_GROUP_NOTES:
            notes.append(f"The attribute irregular lists {len(table) - _MAX_GROUP_NOTES} more.")
        return notes

    def _predict_cells(self, cells: Cells) -> np.ndarray:
        pairs = zip(self._lines[:, None], cells.slices, strict=True)
        return np.concatenate([self._evaluate_lines(line, cells.x[at])[0][0] for line, at in pairs])

    def _compute_curves(self, x: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        lines = self._lines[None] if draws is None else draws
        curves = np.empty((len(lines), 2, len(self._lines), len(x)))
        for code in range(len(self._lines)):  # one group at a time bounds the temporary arrays
            curves[:, 0, code], curves[:, 1, code] = self._evaluate_lines(lines[:, code], x)
        return curves

    def _evaluate_lines(self, lines: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability and the gradient, each of shape (len(lines), len(x))."""
        index = compute_index(lines[:, None], x)
        if self.method == "logit":
            probability = expit(index)
            density = probability * expit(-index)
        else:
            probability, density = ndtr(index), np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi)
        gradient = density * lines["slope"][:, None]
        if (irregular := lines["status"] != FitStatus.REGULAR).any():
            probability[irregular], gradient[irregular] = _compute_limits(lines[irregular, None], x)
        return probability, gradient


def _compute_limits(lines: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limiting probability and gradient of irregular lines, broadcast against `x`."""
    slope, lower, upper, status = lines["slope"], lines["lower"], lines["upper"], lines["status"]
    is_step, is_flat = status == FitStatus.SEPARATION, status == FitStatus.ONE_OUTCOME_ONLY
    is_tie = (is_step | (status == FitStatus.ONE_VALUE_OF_X)) & (x == lower) & (x == upper)
    cases = [is_flat | is_tie, is_step & (x <= lower), is_step & (x >= upper)]
    is_in_step = is_step & (lower <= x) & (x <= upper)
    gradient = np.select([is_in_step, is_step | is_flat], [slope, 0], np.nan)
    return np.select(cases, [lines["share"], slope < 0, slope > 0], np.nan), gradient
