"""The result of a regression for proportions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
lazy from formulaic.errors import FormulaicError
lazy from formulaic.utils.constraints import LinearConstraints

from analysis.cdfq import covariance, description, diagnostics, prediction
from analysis.cdfq.covariance import CovarianceType
from analysis.cdfq.effects import GroupAverages
from analysis.cdfq.estimation import FittedModel
from analysis.cdfq.model import ProportionModel
from analysis.cdfq.random_intercept import MarginalLikelihood
from analysis.core.coefficients import Coefficients
from analysis.core.inference import HypothesisTest, compute_critical_value, compute_wald_test
from analysis.core.parallel import Seed, replicate
from analysis.core.results import Summary, format_cell, make_read_only
from analysis.core.validation import (
    check_integer,
    check_option,
    check_probability,
    check_type,
    format_values,
)
lazy from analysis.cdfq import plots
lazy from analysis.style import Figure

type Quantiles = float | Sequence[float]
type Statistic = Literal["quantile", "mean"]
type Contrasts = Literal["reference", "pairwise"]
type ModelPart = Literal["location", "dispersion", "skew", "zero", "one"]
type ResidualKind = Literal["quantile", "response", "pearson"]
type PlotKind = Literal["fit", "density", "qq", "quantiles", "mean", "influence"]

MAX_BINS = 1_000


@dataclass(frozen=True, repr=False, eq=False)
class ProportionFit(Coefficients):
    """A fitted regression for proportions, with coefficients labelled by part and term.

    With a random intercept, predictions and effects are those of a subject whose intercept is 0,
    unless they are `population_averaged`. With censoring, they describe the outcome before it was
    censored.

    Attributes
    ----------
    model : ProportionModel
        The inputs: `model.formula`, the rows used in `model.data`, and `model.row_report`.
    cov_type : {"nonrobust", "robust", "jackknife", "cluster", "bootstrap"}
        The estimator of the covariance: the observed information, the sandwich, the jackknife of
        rows or of clusters, or the bootstrap.
    draws : numpy.ndarray or None
        After `bootstrap`, the estimates of each draw; a row of NaN is a draw with no maximum.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
    >>> print(an.cdf_quantile("y ~ x", data).params["location"]["x"] > 0)
    True
    """

    _fitted: FittedModel
    model: ProportionModel
    estimates: np.ndarray
    nobs: int
    cov_type: CovarianceType
    draws: np.ndarray | None = None
    _family_count: int = 1  # the families among which this one had the lowest AIC

    @cached_property
    def covariance(self) -> np.ndarray:  # type: ignore[override]
        """The covariance matrix of the estimates, computed on first use."""
        if self.draws is None:
            return make_read_only(covariance.compute_covariance(self._fitted, self.cov_type))
        converged = self.draws[~np.isnan(self.draws).any(axis=1)]
        return make_read_only(np.atleast_2d(np.cov(converged, rowvar=False)))

    @cached_property
    def terms(self) -> pd.MultiIndex:
        """The part and the term of each coefficient."""
        # Levels in order of appearance let pandas look up a part without a PerformanceWarning.
        terms = self._fitted.terms
        levels = [list(dict.fromkeys(labels)) for labels in zip(*terms, strict=True)]
        codes = [[level.index(term[k]) for term in terms] for k, level in enumerate(levels)]
        return pd.MultiIndex(levels, codes, names=["part", "term"], verify_integrity=False)

    @property
    def family(self) -> str:
        """The name of the family."""
        return self._fitted.family.name

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, with sampling weights scaled to a mean of 1."""
        return self._fitted.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion; NaN for the fractional logit's quasi-likelihood."""
        has_likelihood = self._fitted.family.has_likelihood
        return 2 * (len(self.estimates) - self.llf) if has_likelihood else np.nan

    @property
    def bic(self) -> float:
        """The Bayesian information criterion; NaN for the fractional logit."""
        return self.aic + (float(np.log(self.nobs)) - 2) * len(self.estimates)

    @cached_property
    def df_resid(self) -> float:
        """The degrees of freedom of Student's t; infinite where inference is asymptotic."""
        return covariance.compute_degrees_of_freedom(self._fitted, self.cov_type)

    @property
    def failed(self) -> int:
        """The number of bootstrap draws that had no maximum."""
        return 0 if self.draws is None else int(np.isnan(self.draws).any(axis=1).sum())

    @property
    def random_sd(self) -> float:
        """The standard deviation of the random intercept; 0 without one."""
        return self._fitted.random_sd

    @property
    def random_effects(self) -> pd.DataFrame:
        """By subject: the intercept's posterior mean (`estimate`) and sd (`std_error`)."""
        if not isinstance(likelihood := self._fitted.likelihood, MarginalLikelihood):
            raise AttributeError("This fit has no random effects: it has no random_intercept.")
        _, labels = self.model.factorize_column(self.model.subject_name)
        table = self.random_sd * likelihood.predict_intercepts(self._fitted.point)
        return pd.DataFrame(table, labels, ["estimate", "std_error"])

    @property
    def fittedvalues(self) -> pd.Series:
        """Each row's median (the fractional logit's mean), with its subject's intercept."""
        name, p = ("median", 0.5) if self._fitted.family.has_likelihood else ("mean", None)
        values = prediction.predict_conditional_distributions(self._fitted).compute_statistic(p)
        return pd.Series(values, self.model.data.index, name=name)

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over standard errors; missing for `random_sd`, which `an.lr_test` tests."""
        return super().tvalues.mask(self.terms.get_level_values("part") == "random")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        bounds, indices = super().conf_int(alpha), self._fitted.get_indices("random")
        bounds.iloc[indices] = bounds.iloc[indices].clip(lower=0)  # a standard deviation
        return bounds

    def bootstrap(self, *, draws: int = 1000, seed: Seed = 0) -> Self:
        """Estimate the covariance by resampling the clusters, else the subjects, else the rows.

        Parameters
        ----------
        draws : int
            The number of resamples.
        seed : int or numpy.random.Generator
            The source of the resamples.

        Returns
        -------
        ProportionFit
            The same estimates with bootstrap standard errors, and the attribute `draws`.

        Examples
        --------
        >>> data = pd.DataFrame({"y": np.linspace(0.1, 0.9, 40)})
        >>> an.cdf_quantile("y ~ 1", data).bootstrap(draws=50).draws.shape
        (50, 2)
        """
        check_integer("draws", draws, minimum=2)
        if len(self.model.cluster_names) > 1:
            raise ValueError("bootstrap resamples one cluster column, but this fit has two.")
        task, chunk = self._fitted.draw_bootstrap, self._fitted.refit_batch_size
        estimates = replicate(task, draws, seed=seed, chunk=chunk)["estimates"]
        fit = replace(self, cov_type="bootstrap", draws=estimates)
        if draws - fit.failed < max(2, draws / 2):
            raise ValueError(
                f"{fit.failed:,} of {draws:,} draws have no maximum, so the rest would "
                "be biased. Some group has too few rows for its terms."
            )
        return fit

    def wald_test(self, variable: str, *, part: ModelPart | None = None) -> HypothesisTest:
        """Test that all terms of a variable are 0. It is valid with clusters and weights too.

        Parameters
        ----------
        variable : str
            A column that the formula uses.
        part : {"location", "dispersion", "skew", "zero", "one"}, optional
            The part whose terms are tested; all parts by default.

        Returns
        -------
        HypothesisTest
            `statistic`, `df` and `p_value`; with the jackknife also F's `df_denom`.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> print(an.cdf_quantile("y ~ x | x", data).wald_test("x")["df"])
        2.0
        """
        check_type("variable", variable, str, "the name of one column")
        check_option("part", part, [*self._fitted.parts, None])
        designs = {k: self.model.designs[k] for k in self._fitted.parts if part in (k, None)}
        check_option("variable", variable, [v for d in designs.values() for v in d.variables])
        get_indices = self._fitted.get_indices
        indices = [get_indices(k)[d.get_column_indices(variable)] for k, d in designs.items()]
        matrix = np.eye(len(self.estimates))[np.hstack(indices)]
        return HypothesisTest(f"Wald test of {variable}", self._test_constraints(matrix, 0))

    def test_hypothesis(self, hypothesis: str, *, level: float = 0.95) -> HypothesisTest:
        """Test linear equations in the coefficients jointly, by a Wald test.

        Parameters
        ----------
        hypothesis : str
            Equations separated by commas, such as "a = 2 * b, group[T.c] = 0". A term's name alone
            is that of the location. Backticks enclose other parts and interactions, as in
            "`dispersion: a` = `a:b`".
        level : float
            The confidence level of the interval.

        Returns
        -------
        HypothesisTest
            The entries of `wald_test`. For one equation, also `estimate`, `std_error`, `lower` and
            `upper` of its left side less its right side.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> print(an.cdf_quantile("y ~ x", data).test_hypothesis("Intercept + x = 0")["df"])
        1.0
        """
        check_type("hypothesis", hypothesis, str, 'a string such as "a = b"')
        names = [": ".join(term).removeprefix("location: ") for term in self._fitted.terms]
        try:
            parsed = LinearConstraints.from_spec(hypothesis.replace("`location: ", "`"), names)
        except FormulaicError, ArithmeticError, KeyError, RuntimeError, SyntaxError:
            raise ValueError(
                f"hypothesis {hypothesis!r} must be linear equations, such as 'a = 2 * b', in the "
                f"terms {format_values(names, 20)}. Put a name with symbols in backticks."
            ) from None
        matrix, values = parsed.constraint_matrix, parsed.constraint_values
        if not 0 < np.linalg.matrix_rank(matrix) == len(matrix):
            raise ValueError(f"hypothesis {hypothesis!r} has an empty or redundant equation.")
        test = self._test_constraints(matrix, values)
        if len(matrix) == 1:
            test["estimate"] = estimate = (matrix @ self.estimates - values).item()
            test["std_error"] = error = np.sqrt(matrix @ self.covariance @ matrix.T).item()
            margin = compute_critical_value(level, self.df_resid) * error
            test["lower"], test["upper"] = estimate - margin, estimate + margin
        return HypothesisTest(f"Wald test of {hypothesis}", test)

    def _test_constraints(self, matrix: np.ndarray, values: np.ndarray | float) -> pd.Series:
        if (count := len(matrix)) > (df := self.df_resid):
            raise ValueError(f"{df} degrees of freedom are too few to test {count} terms at once.")
        differences = matrix @ self.estimates - values
        return pd.Series(compute_wald_test(differences, matrix @ self.covariance @ matrix.T, df))

    def predict(
        self,
        data: pd.DataFrame | None = None,
        *,
        statistic: Statistic | None = None,
        quantiles: Quantiles = 0.5,
        by: str | None = None,
        population_averaged: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict quantiles or the mean of the outcome, 0s and 1s included, with intervals.

        Parameters
        ----------
        data : pandas.DataFrame, optional
            The regressors; the rows of the fit by default.
        statistic : {"quantile", "mean"}, optional
            Quantiles by default; for the fractional logit, the mean.
        quantiles : float or sequence of float
            The probabilities of the quantiles.
        by : str, optional
            Instead of `data`: a column of the model. The predictions for the rows of the fit are
            averaged for each of its values.
        population_averaged : bool
            Whether to average the mean over the random intercept, and not to set that to 0.
        level : float
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            For each row or group, and each quantile: `quantile` (not for the mean), `estimate`,
            `lower` and `upper`.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> fit = an.cdf_quantile("y ~ x", data)
        >>> fit.predict(data[:1], quantiles=[0.1, 0.9]).shape
        (2, 4)
        >>> fit.predict(statistic="mean", by="x").shape
        (2, 3)
        """
        if by is not None and data is not None:
            raise TypeError("by averages the rows of the fit. Pass data or by, not both.")
        estimand = self._parse_estimand(statistic, quantiles, population_averaged, level)
        return estimand.predict_rows(data) if by is None else GroupAverages(estimand, by).predict()

    def _parse_estimand(
        self, statistic: Statistic | None, quantiles: Quantiles, averaged: bool, level: float
    ) -> prediction.Estimand:
        if statistic is None:
            statistic = "quantile" if self._fitted.family.has_likelihood else "mean"
        check_option("statistic", statistic, Statistic)
        if averaged and statistic != "mean":
            raise ValueError("population_averaged=True needs statistic='mean'.")
        for p in (levels := np.atleast_1d(quantiles).tolist()) or [None]:
            check_probability("Each quantile", p)
        critical_value = compute_critical_value(level, self.df_resid)
        target = [None] if statistic == "mean" else levels, averaged and self.random_sd > 0
        return prediction.Estimand(self._fitted, self.covariance, critical_value, *target)

    def predict_parameters(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predict each row's linear predictors and moments.

        Parameters
        ----------
        data : pandas.DataFrame, optional
            The regressors; the rows of the fit by default.

        Returns
        -------
        pandas.DataFrame
            A column for each part, then `mean` and `sd`; with hurdles also `p_zero` and `p_one`.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> an.cdf_quantile("y ~ x", data).predict_parameters().columns.tolist()
        ['location', 'dispersion', 'mean', 'sd']
        """
        matrices = self._fitted.build_matrices(data)
        distributions = prediction.predict_distributions(self._fitted, matrices)
        table = dict(zip(matrices, distributions.eta, strict=True))
        table["mean"], table["sd"] = distributions.compute_moments()
        if self.model.hurdles.parts:
            table["p_zero"], _, table["p_one"] = distributions.compute_masses()
        return pd.DataFrame(table, (self.model.data if data is None else data).index)

    def effects(
        self,
        *,
        statistic: Statistic | None = None,
        quantiles: Quantiles = 0.5,
        by: str | None = None,
        contrasts: Contrasts = "reference",
        population_averaged: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Compute each variable's average marginal effect, in the outcome's units.

        The effect is a derivative for a numeric variable, and a difference between levels for a
        factor or a binary variable. It includes the exact 0s and 1s.

        Parameters
        ----------
        statistic : {"quantile", "mean"}, optional
            Quantiles by default; for the fractional logit, the mean.
        quantiles : float or sequence of float
            The probabilities of the quantiles.
        by : str, optional
            A column of the model. The other variables' effects are averaged for each of its values.
        contrasts : {"reference", "pairwise"}
            Whether to compare each level with the first, or every pair of levels.
        population_averaged : bool
            Whether to average the mean over the random intercept, and not to set that to 0.
        level : float
            The confidence level of the delta-method intervals.

        Returns
        -------
        pandas.DataFrame
            The columns `variable`, `change`, that of `by`, `quantile` (not for the mean),
            `estimate`, `std_error`, `lower`, `upper`, and `p_value`, which is for one comparison.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> an.cdf_quantile("y ~ x", data).effects(statistic="mean").change.tolist()
        ['0 to 1']
        """
        check_option("contrasts", contrasts, Contrasts)
        estimand = self._parse_estimand(statistic, quantiles, population_averaged, level)
        return GroupAverages(estimand, by).compute_effects(contrasts == "pairwise", self.df_resid)

    def residuals(self, kind: ResidualKind = "quantile", *, seed: Seed = 0) -> pd.Series:
        """Compute each row's residual.

        Parameters
        ----------
        kind : {"quantile", "response", "pearson"}
            Quantile residuals are standard normal if the model is right. "response" is y less its
            fitted median; "pearson" is y less its fitted mean, over its standard deviation.
        seed : int or numpy.random.Generator
            Randomises the quantile residuals of rows that are at a hurdle or censored.

        Returns
        -------
        pandas.Series
            A residual for each row of the fit.

        References
        ----------
        Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of
        Computational and Graphical Statistics, 5, 236-244.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7]})
        >>> an.cdf_quantile("y ~ 1", data).residuals().name
        'quantile_residual'
        """
        check_option("kind", kind, ResidualKind)
        if kind == "quantile":
            values = diagnostics.compute_quantile_residuals(self._fitted, seed)
        elif kind == "response":
            values = self.model.y - self.fittedvalues.to_numpy()
        else:
            mean, sd = prediction.predict_conditional_distributions(self._fitted).compute_moments()
            values = (self.model.y - mean) / sd
        return pd.Series(values, self.model.data.index, name=f"{kind}_residual")

    def influence(self, *, exact: bool = False) -> pd.DataFrame:
        """Measure the influence of each cluster, else each subject, else each row.

        Parameters
        ----------
        exact : bool
            Whether to refit without each unit, at most 5,000 times. By default that is done in a
            small sample; else the largest changes are refitted, and a Newton step gives the rest.

        Returns
        -------
        pandas.DataFrame
            `cooks_distance`, and for each coefficient DFBETAS: the estimate less the estimate
            without the unit, in standard errors.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7]})
        >>> an.cdf_quantile("y ~ 1", data).influence().columns.tolist()
        ['cooks_distance', 'location: Intercept', 'dispersion: Intercept']
        """
        if exact:
            return diagnostics.tabulate_influence(self._fitted, self.covariance, exact=True)
        return self._influence.copy(deep=False)  # pandas copies on write

    @cached_property
    def _influence(self) -> pd.DataFrame:
        return diagnostics.tabulate_influence(self._fitted, self.covariance, exact=False)

    def plot(
        self,
        kind: PlotKind = "fit",
        *,
        by: str | None = None,
        bins: int = 30,
        x: str | None = None,
        quantiles: Quantiles = (0.1, 0.5, 0.9),
        level: float = 0.95,
        identifiers: bool = False,
    ) -> Figure:
        """Draw the fit or a diagnostic.

        Parameters
        ----------
        kind : {"fit", "density", "qq", "quantiles", "mean", "influence"}
            "density" is the fitted density over the histogram, with bars for exact 0s and 1s, "qq"
            a Q-Q plot of the quantile residuals, and "fit" both. "quantiles" and "mean" vary one
            regressor, with the others at their median or mode; the fractional logit's "fit" is
            "mean". "influence" shows Cook's distances.
        by : str, optional
            For "density": a column of the model, with a panel for each of its values.
        bins : int
            For "fit" and "density": the number of histogram bins.
        x : str, optional
            For "quantiles" and "mean": the regressor that varies; the first by default.
        quantiles : float or sequence of float
            For "quantiles": their probabilities.
        level : float
            For "quantiles" and "mean": the confidence level.
        identifiers : bool
            For "influence": whether to name the three most influential rows, subjects or clusters.

        Returns
        -------
        Figure
            A Matplotlib figure.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> figure = an.cdf_quantile("y ~ x", data).plot("density", by="x", bins=5)
        """
        check_option("kind", kind, PlotKind)
        check_integer("bins", bins, maximum=MAX_BINS)
        kind = "mean" if kind == "fit" and not self._fitted.family.has_likelihood else kind
        has_x = kind in ("quantiles", "mean")
        if (by is not None and kind != "density") or (x is not None and not has_x):
            raise TypeError(f"by needs kind='density' and x 'quantiles' or 'mean', not {kind!r}.")
        if has_x:
            return self._plot_predictions(x, kind == "mean", quantiles, level)
        if kind == "influence":
            distances = self._influence.cooks_distance
            return plots.plot_influence(distances, self.model.unit_name, identifiers)
        panels = {} if kind == "qq" else diagnostics.compute_densities(self._fitted, by, bins)
        qq = None if kind == "density" else diagnostics.tabulate_qq(self._fitted)
        return plots.plot_fit(panels, qq, self.model.outcome_name)

    def _plot_predictions(
        self, x: str | None, is_mean: bool, quantiles: Quantiles, level: float
    ) -> Figure:
        data, variables = self.model.data, self.model.get_variables()
        if not variables:
            raise ValueError("A plot of predictions needs a formula with a regressor.")
        x = next(iter(variables)) if x is None else x
        check_option("x", x, variables)
        typical = {v: data[v].mode()[0] if variables[v] else data[v].median() for v in variables}
        grid = variables[x] or data[x].agg(["min", "max"]).quantile(np.linspace(0, 1, 100)).array
        estimand = self._parse_estimand("mean" if is_mean else "quantile", quantiles, False, level)
        table = estimand.predict_rows(pd.DataFrame(typical | {x: grid}, index=grid))
        y = pd.Series(self.model.y, name=self.model.outcome_name)
        held = [f"{name} = {format_cell(value)}" for name, value in typical.items() if name != x]
        held += [] if self.model.subject_name is None else ["random intercept = 0"]
        return plots.plot_predictions(table, data[x], y, variables[x], held)

    def describe_method(self) -> str:
        """Describe the model and its inference, for the methods section of a paper.

        Returns
        -------
        str
            A paragraph of plain text, and after a blank line the references that it cites.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
        >>> print(an.cdf_quantile("y ~ x", data, family="beta").describe_method())
        We fitted the model y ~ x to 6 observations by beta regression...
        """
        draw_count = 0 if self.draws is None else len(self.draws) - self.failed
        return description.describe_method(
            self._fitted, self.cov_type, self.df_resid, draw_count, self._family_count
        )

    def summary(self) -> Summary:
        model, family = self.model, self._fitted.family
        shape = "" if family.shape == family.name else f" ({family.shape})"
        facts = {"Family": family.name + shape} | model.get_facts()
        notes = [family.link_description, *self._fitted.notes]
        if model.hurdles.is_ordered:
            notes.append("The log-odds of 0 are cutpoint - location, and of 1 location - cutpoint.")
        elif model.hurdles.parts:
            notes.append("A hurdle's terms are log-odds against a value inside (0, 1).")
        if family.has_likelihood:
            facts["Log-likelihood"] = f"{self.llf:.3f} (AIC {self.aic:.1f}, BIC {self.bic:.1f})"
            notes = diagnostics.check_fit(self._fitted) + notes
        facts["Standard errors"] = self.cov_type
        if self.draws is not None:
            facts["Standard errors"] += f", {len(self.draws):,} draws, {self.failed:,} failed"
        return Summary(f"Regression for proportions: {model.formula}", self.tidy(), facts, notes)
