"""A fitted maximum score model."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from statsmodels.genmod import families
lazy from statsmodels.genmod.generalized_linear_model import GLM

from analysis.core.coefficients import Coefficients
from analysis.core.formulas import to_dense
from analysis.core.results import Summary, format_cell, make_read_only
from analysis.core.rows import RowReport
from analysis.core.validation import check_option, check_probability, check_type, format_values
from analysis.maxscore.description import describe_method
from analysis.maxscore.estimators import ScoreEstimate
from analysis.maxscore.inference import IDENTIFICATION_ALPHA
from analysis.maxscore.inputs import ScoreInputs
lazy from analysis.maxscore.exact import Optimum
lazy from analysis.maxscore.plots import plot_score_surface
lazy from analysis.style import Figure

type ScoreMethod = Literal["smoothed", "balanced", "exact"]

MIN_INDEX_VALUES = 20  # with fewer distinct values of x'b, the coefficients are only set-identified


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MaxScore(Coefficients):
    """The result of `max_score`: coefficients in units of one term, at first the first regressor.

    Standard errors, p-values and intervals are computed on first use.

    Attributes
    ----------
    scale_term : str
        The unit: the term whose coefficient is +1 or -1.
    method, quantile, tau
        The settings of the fit.
    bandwidth : float or None
        The smoothed or balanced estimator's bandwidth, given or selected.
    optimum : Optimum or None
        The result of the exact search.
    row_report : RowReport
        The numbers of rows used, rows left out and clusters.

    Examples
    --------
    >>> an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).params.index.tolist()
    ['Intercept', 'x1', 'x2']
    """

    terms: pd.Index
    scale_term: str
    nobs: int
    row_report: RowReport
    method: ScoreMethod
    quantile: float
    tau: float | None
    bandwidth: float | None
    optimum: Optimum | None
    _inputs: ScoreInputs
    _estimate: ScoreEstimate

    @cached_property
    def estimates(self) -> np.ndarray:  # type: ignore[override]
        """The coefficients, as an array."""
        coefficients = self._estimate.coefficients
        return make_read_only(coefficients / abs(coefficients[self._unit]))

    @property
    def sign_established(self) -> bool:
        """Whether the sign of `scale_term` is significant at the 5% level."""
        return bool(self.pvalues[self.scale_term] <= IDENTIFICATION_ALPHA)

    @property
    def suggested_scale_term(self) -> str:
        """`scale_term` if its sign is established, or else the most significant regressor."""
        p_values = self.pvalues.drop("Intercept", errors="ignore")
        if self.sign_established or not p_values.min() <= IDENTIFICATION_ALPHA:
            return self.scale_term
        return str(p_values.idxmin())

    @property
    def peaks(self) -> pd.DataFrame:
        """A row for each maximum of the smoothed score that is not ruled out at the 5% level."""
        inference = self._estimate.inference
        points, p_values = inference.pivot.get_peaks() if inference.pivot else ([], np.empty(0))
        peaks = pd.DataFrame(points, columns=self.terms).loc[p_values > IDENTIFICATION_ALPHA]
        peaks.loc[:, inference.is_missing] = np.nan
        return peaks.div(peaks[self.scale_term].abs(), axis=0).reset_index(drop=True)

    @property
    def correct(self) -> float:
        """The number of rows classified correctly; a weighted sum with weights or a quantile."""
        sample = self._inputs.sample
        return _simplify_number(np.abs(sample.gains) @ sample.find_correct_rows(self.estimates))

    @property
    def upper_bound(self) -> float | None:
        """The exact search's bound on `correct` over all rules; None for the other methods."""
        if self.optimum is None:
            return None
        return self.correct if self.proven else _simplify_number(self.optimum.upper_bound)

    @property
    def proven(self) -> bool:
        """Whether `correct` is proven to be the global maximum."""
        return self.optimum is not None and bool(self.optimum.proven)

    @property
    def separated(self) -> bool:
        """Whether the rule classifies every row correctly."""
        return bool(self._inputs.sample.find_correct_rows(self.estimates).all())

    @property
    def df_resid(self) -> float:
        """The clusters less one, or else infinite. Each term's degrees of freedom may be fewer."""
        return self.row_report.degrees_of_freedom

    @cached_property
    def covariance(self) -> np.ndarray:  # type: ignore[override]
        """The covariance matrix: 0 for `scale_term`, and NaN for an unbounded term."""
        return make_read_only(self._estimate.inference.compute_covariance(self._unit))

    @property
    def pvalues(self) -> pd.Series:
        """The p-values of a coefficient of 0, which are the same in every unit."""
        return pd.Series(self._estimate.inference.p_values, self.terms, name="p_value")

    def rescale(self, relative_to: str) -> MaxScore:
        """Return the same fit in the units of another term, without fitting again.

        Parameters
        ----------
        relative_to : str
            The term whose coefficient becomes +1 or -1.

        Returns
        -------
        MaxScore
            It equals the fit of a formula that has this term first.

        Examples
        --------
        >>> an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).rescale("x2").scale_term
        'x2'
        """
        check_option("relative_to", relative_to, self.terms)
        return replace(self, scale_term=relative_to)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute confidence intervals. `summary` says why any is missing or infinite.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        pandas.DataFrame
            The columns `lower` and `upper`, by term.

        Examples
        --------
        >>> intervals = an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).conf_int(0.1)
        """
        check_probability("alpha", alpha)
        limits = self._estimate.inference.compute_interval(1 - alpha, self._unit)
        limits[self._unit] = self.estimates[self._unit]
        return pd.DataFrame(limits, index=self.terms, columns=["lower", "upper"])

    def tidy(self, level: float = 0.95, *, relative_to: str | None = None) -> pd.DataFrame:
        """Return the coefficient table. It has no `z` or `t`, since the tests are not Wald tests.

        Parameters
        ----------
        level : float
            The confidence level of the intervals.
        relative_to : str, optional
            The term in whose units the coefficients are given; by default `scale_term`.

        Returns
        -------
        pandas.DataFrame
            By term: `estimate`, `std_error`, `p_value`, `lower` and `upper`.

        Examples
        --------
        >>> an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).tidy().shape
        (3, 5)
        """
        if relative_to is not None:
            return self.rescale(relative_to).tidy(level)
        return super().tidy(level).drop(columns=["z", "t"], errors="ignore")

    def predict(
        self, data: pd.DataFrame | None = None, *, which: Literal["choice", "linear"] = "choice"
    ) -> pd.Series:
        """Predict the outcome or the index. The model gives no probabilities.

        Parameters
        ----------
        data : pandas.DataFrame, optional
            New rows; by default, those of the fit.
        which : {"choice", "linear"}
            The predicted outcome, 1 or 0, or else the index x'b.

        Returns
        -------
        pandas.Series
            A value for each row; NaN where a regressor is missing.

        Examples
        --------
        >>> model = an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500))
        >>> model.predict(pd.DataFrame({"x1": [-2, 2], "x2": 0})).tolist()
        [0.0, 1.0]
        """
        check_option("which", which, ("choice", "linear"))
        design = self._inputs.design
        index = (design.matrix if data is None else design.evaluate(data)) @ self.estimates
        values = index if which == "linear" else np.heaviside(index, 1)
        labels = self._inputs.row_labels if data is None else data.index
        return pd.Series(values, index=labels, name=self._inputs.outcome_name)

    def parametric(self, link: Literal["probit", "logit"] = "probit") -> Any:
        """Fit a parametric model to the same rows, terms, weights and clusters.

        Parameters
        ----------
        link : {"probit", "logit"}
            The link function.

        Returns
        -------
        statsmodels.genmod.generalized_linear_model.GLMResults
            With clusters, it uses Student's t with the clusters less one as degrees of freedom.

        Examples
        --------
        >>> model = an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500))
        >>> table = an.side_by_side({"score": model, "logit": model.parametric("logit")})
        """
        links = {"probit": families.links.Probit, "logit": families.links.Logit}
        check_option("link", link, links)
        sample = self._inputs.sample
        weights = None if sample.weights is None else sample.normalized_weights * self.nobs
        regressors = pd.DataFrame(to_dense(sample.regressors), columns=self.terms)
        model = GLM(sample.y, regressors, families.Binomial(links[link]()), var_weights=weights)
        with warnings.catch_warnings():  # the sandwich is valid for sampling weights
            warnings.filterwarnings("ignore", "cov_type not fully supported")
            if sample.cluster_codes is None:
                return model.fit(cov_type="nonrobust" if weights is None else "HC0")
            groups = {"groups": sample.cluster_codes}
            return model.fit(cov_type="cluster", cov_kwds=groups, use_t=True)

    def summary(self, level: float = 0.95) -> Summary:
        """Return the coefficient table, with the score, the rows used and any cautions.

        Parameters
        ----------
        level : float
            The confidence level of the intervals.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook. If `scale_term` may have no effect,
            the table is repeated in units of `suggested_scale_term`.

        Examples
        --------
        >>> an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).summary().facts["Intervals"]
        '95%, bias-aware sandwich'
        """
        table, sample = self.tidy(level), self._inputs.sample
        if (unit := self.suggested_scale_term) != self.scale_term:
            tables = {self.scale_term: table, unit: self.tidy(level, relative_to=unit)}
            table = pd.concat(tables, names=["unit"])
        facts: dict[str, Any] = {
            "Event": f"{self._inputs.event_text}, in {sample.y.sum():,.0f} of {self.nobs:,} rows",
            **self.row_report.get_facts(),
        }
        if self.quantile != 0.5:
            rule = f"predicts 1 where P(event) > {sample.threshold:g}"
            facts["Quantile"] = f"{self.quantile:g}: {rule}"
        if self.tau is not None:
            facts["Share predicted 1 during the fit"] = self.tau
        perfect_score = np.abs(sample.gains).sum()
        constant_score = (perfect_score + abs(sample.gains.sum())) / 2
        is_count = sample.weights is None and self.quantile == 0.5
        facts["Classified correctly" if is_count else "Weighted score"] = (
            f"{_format_score(self.correct)} of {_format_score(perfect_score)} "
            f"({self.correct / perfect_score:.1%}); "
            f"one prediction for all gets {constant_score / perfect_score:.1%}"
        )
        if self.optimum is not None:
            gap = _format_score(self.optimum.upper_bound - self.correct)
            status = f"; not proven ({self.optimum.stopped}), gap {gap}"
            status = ", so the optimum is proven" if self.proven else status
            facts["Upper bound"] = _format_score(self.optimum.upper_bound) + status
        if self.bandwidth is not None:
            facts["Bandwidth"] = format_cell(self.bandwidth)
        method = self._estimate.inference.method
        facts["Intervals"] = method if method == "none" else f"{100 * level:g}%, {method}"
        title = f"{self.method.capitalize()} maximum score"
        return Summary(title, table, facts, list(self._generate_notes(level)))

    def describe_method(self) -> str:
        """Describe the estimator and its intervals for the methods section of a paper.

        Returns
        -------
        str
            A paragraph in plain text on the options of this fit, then a paragraph for each source.

        Examples
        --------
        >>> model = an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500))
        >>> "Horowitz (1992)" in model.describe_method()
        True
        """
        return describe_method(self._inputs, self._estimate, self.tau, self.scale_term)

    def plot(self, terms: str | Sequence[str] | None = None) -> Figure:
        """Plot the score around the estimate, beside the share of events along the index.

        Parameters
        ----------
        terms : str or sequence of str, optional
            One or two coefficients to vary; by default the first two free slopes, or else the
            free coefficients.

        Returns
        -------
        Figure
            A Matplotlib figure with two panels.

        Examples
        --------
        >>> figure = an.max_score("y ~ x1 + x2", an.BinaryDesign().sample(500)).plot("x2")
        """
        inputs, free_terms = self._inputs, self.terms.drop(self.scale_term)
        if terms is None:
            excluded = {self._unit, inputs.sample.intercept_index}
            slopes = [term for index, term in enumerate(self.terms) if index not in excluded]
            terms = slopes[:2] if len(slopes) > 1 else free_terms[::-1]
        check_type("terms", terms, Iterable, "a term's name, or a list of two")
        terms = [terms] if isinstance(terms, str) else list(terms)
        if len(terms) not in (1, 2) or len(set(terms)) < len(terms):
            raise ValueError(f"terms must be one term or two different ones, not {terms!r}.")
        for term in terms:
            check_option("Among the free coefficients, term", term, free_terms)
        indices = self.terms.get_indexer(terms).tolist()
        return plot_score_surface(
            inputs.sample, self.params, indices, self._unit, inputs.event_text
        )

    @property
    def _unit(self) -> int:
        return list(self.terms).index(self.scale_term)

    def _generate_notes(self, level: float) -> Iterator[str]:
        inference, model = self._estimate.inference, self.rescale(self.suggested_scale_term)
        yield f"Coefficients are in units of {self.scale_term}."
        if model.scale_term != self.scale_term:
            yield (
                "The data do not establish its effect, so no ratio to it has a bound. The table "
                f"is also given in units of {model.scale_term}, with the same rule and p-values."
            )
        elif (p_value := self.pvalues[self.scale_term]) > 1 - level + 1e-12:
            yield f"Its p-value is {p_value:.2g}, so ratios to it have no {100 * level:g}% bound."
            if "draws" in inference.method:
                yield "If that is the bootstrap's least possible p-value, increase draws."
        yield from inference.notes
        if self.proven and self.optimum and not self.optimum.is_canonical:
            yield "A limit stopped the choice among the rules with this score, so it may vary."
        if len(peaks := model.peaks) > 1:
            term = ((peaks.max() - peaks.min()) / model.bse.where(model.bse > 0)).fillna(0).idxmax()
            yield (
                f"The data cannot choose among {len(peaks)} peaks of the smoothed score, at which "
                f"{term} runs from {peaks[term].min():.3g} to {peaks[term].max():.3g} units of "
                f"{model.scale_term}. The intervals and p-values allow for all of them."
            )
        if len(unbounded_terms := self.terms[inference.is_unbounded]):
            yield (
                f"The data put no limit on {format_values(unbounded_terms)}: "
                "the rule predicts the same outcome for all rows of some group."
            )
        value_count = self.predict(which="linear").nunique()
        if value_count < min(MIN_INDEX_VALUES, self.nobs / 2):
            yield (
                f"The index takes only {value_count} values, so a range of coefficients gives the "
                "same predictions. The intervals take no account of that."
            )
        if self.method == "balanced":
            yield "This method assumes that the error is independent of the regressors."


def _simplify_number(score: float) -> float:
    """Convert a NumPy scalar to an int if it is whole, and otherwise to a float."""
    return int(score) if float(score).is_integer() else float(score)


def _format_score(score: float) -> str:
    if float(score).is_integer():
        return f"{score:,.0f}"
    return format_cell(score, None if score < 100 else 1)
