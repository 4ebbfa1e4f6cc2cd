"""Compare fits: families by AIC, and nested models by their likelihood ratio."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc
lazy from scipy.linalg import null_space

from analysis.cdfq.covariance import compute_covariance
from analysis.cdfq.estimation import FittedModel, convert_logistic_fit, maximize_likelihood
from analysis.cdfq.families.base import Family
from analysis.cdfq.families.parents import HEAVY
from analysis.cdfq.families.registry import FAMILIES, get_families
from analysis.cdfq.inputs import Cluster, Hurdle, build_model, parse_parts
from analysis.cdfq.model import CensorLimits, ProportionModel
from analysis.cdfq.multistart import MULTIMODAL_RATIO
from analysis.cdfq.regression import create_fit
from analysis.cdfq.results import ProportionFit
from analysis.core.exceptions import NoMaximum
from analysis.core.formulas import to_dense
from analysis.core.inference import HypothesisTest
from analysis.core.parallel import create_progress_bar
from analysis.core.results import Result, Summary
from analysis.core.validation import check_type
lazy from analysis.cdfq import plots
lazy from analysis.style import Figure

_SPAN_TOLERANCE = 1e-10  # the mean squared residual of terms that lie in a span
_SCREEN_ROWS, _SCREEN_SUBJECTS, _MIN_SCREEN_STRIDE = 4_000, 100, 5
_SCREEN_AIC_GAP = 30  # a true model falls this far behind with a probability of about exp(-15)
_SCREEN_MESSAGE = (
    f"Families are not ranked if they were over {_SCREEN_AIC_GAP} behind in AIC on a subset of the "
    "subjects, and as far behind for each row on all rows without the random intercept."
)
_OVERFIT_MESSAGE = (
    f"With under {MULTIMODAL_RATIO} rows for each coefficient, AIC favours a Cauchy or arcsinh F "
    "even where it is wrong, so those families are not ranked unless families= names them."
)


@dataclass(frozen=True, repr=False, eq=False)
class FamilyRanking(Result):
    """Several families fitted to one model.

    `tidy()` has a row for each, failures last: `shape`, `parameters`, `llf`, `aic`, `bic` and
    `delta_aic`.

    Attributes
    ----------
    fits : mapping
        The fits by family, lowest AIC first.
    failures : mapping
        For each family that is not ranked, the reason: no maximum, too few rows, or `screen`.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7]})
    >>> sorted(an.compare_families("y ~ 1", data, families=["t2-t2", "beta"]).fits)
    ['beta', 't2-t2']
    """

    fits: Mapping[str, ProportionFit]
    failures: Mapping[str, str]

    @property
    def best(self) -> ProportionFit:
        """The fit with the lowest AIC."""
        return next(iter(self.fits.values()))

    def tidy(self) -> pd.DataFrame:
        rows = [(len(fit.estimates), fit.llf, fit.aic, fit.bic) for fit in self.fits.values()]
        table = pd.DataFrame(rows, list(self.fits), ["parameters", "llf", "aic", "bic"])
        table = table.astype({"parameters": "Int64"}).reindex([*self.fits, *self.failures])
        table.insert(0, "shape", [FAMILIES[name].shape for name in table.index])
        return table.assign(delta_aic=table.aic - table.aic.min()).rename_axis("family")

    def summary(self) -> Summary:
        facts = self.best.model.get_facts() | {"Lowest AIC": self.best.family}
        notes = [x for x in (_OVERFIT_MESSAGE, _SCREEN_MESSAGE) if x in self.failures.values()]
        if names := [name for name, message in self.failures.items() if message not in notes]:
            notes.insert(0, f"No maximum: {', '.join(names)}.")
        return Summary(f"Families for {self.best.model.formula}", self.tidy(), facts, notes)

    def plot(self) -> Figure:
        """Draw each family's AIC above the lowest, marked by its shape class.

        Returns
        -------
        Figure
            A Matplotlib figure.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7]})
        >>> figure = an.compare_families("y ~ 1", data, families=["t2-t2", "beta"]).plot()
        """
        return plots.plot_ranking(self.tidy())


def compare_families(
    formula: str,
    data: pd.DataFrame,
    *,
    families: Iterable[str] | None = None,
    weights: Hashable | None = None,
    frequency_weights: Hashable | None = None,
    hurdle: Hurdle = None,
    censor: CensorLimits | None = None,
    random_intercept: Hashable | None = None,
    cluster: Cluster = None,
    robust: bool | None = None,
    screen: bool = False,
) -> FamilyRanking:
    """Fit several families to one model, and rank them by AIC.

    Parameters
    ----------
    formula : str
        "y ~ location | dispersion", as in `an.cdf_quantile`.
    data : pandas.DataFrame
        The outcome, from 0 to 1, and the regressors.
    families : iterable of str, optional
        By default the 36 CDF-quantile families, the beta and Kumaraswamy's; for a formula with a
        skew part, such as "y ~ x | 1 | 1", the 20 finite-tailed families with skew. With under 10
        rows for each coefficient, those with a Cauchy or arcsinh F overfit, and are left out.
    weights : str, optional
        A column of sampling weights.
    frequency_weights : str, optional
        A column that counts how often each row was observed.
    hurdle : {"ordered", "zero", "one", "both"} or mapping, optional
        The model of exact 0s and 1s.
    censor : tuple of float, optional
        The lower and the upper censoring limit, either of which may be None.
    random_intercept : str, optional
        A column of subjects.
    cluster : str or list of str, optional
        One or two columns of clusters.
    robust : bool, optional
        The kind of standard errors, as in `an.cdf_quantile`.
    screen : bool
        With a random intercept and 20,000 rows or more, whether to leave out the families that are
        far behind on a subset of the subjects, and also on all rows without the random intercept.

    Returns
    -------
    FamilyRanking
        The fits, with the lowest AIC as `best`.

    References
    ----------
    Akaike, H. (1974). A new look at the statistical model identification. IEEE Transactions on
    Automatic Control, 19, 716-723.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7]})
    >>> len(an.compare_families("y ~ 1", data).tidy())
    38
    """
    is_default = families is None
    if families is None:
        has_skew = len(parse_parts(formula)[1]) > 2
        families = [name for name in FAMILIES if ("skew" in FAMILIES[name].parts) == has_skew]
    selected = get_families(families)
    options = weights, frequency_weights, hurdle, censor, random_intercept, cluster
    model = build_model(formula, data, selected, *options)
    is_overfitted = is_default and model.rows_per_coefficient < MULTIMODAL_RATIO
    heavy = [family.name for family in selected if family.tail_weight == HEAVY]
    skipped = dict.fromkeys(heavy if is_overfitted else [], _OVERFIT_MESSAGE)
    if screen and random_intercept is not None:
        codes, labels = model.factorize_column(random_intercept)
        stride = min(len(codes) // _SCREEN_ROWS, len(labels) // _SCREEN_SUBJECTS)
        if stride >= _MIN_SCREEN_STRIDE:
            with suppress(ValueError):  # the subset may lack a level, or rows at a hurdle
                subset = build_model(formula, model.data[codes % stride == 0], selected, *options)
                skipped |= dict.fromkeys(_screen_families(model, subset, selected), _SCREEN_MESSAGE)
    fitted, failures = _fit_families(model, [x for x in selected if x.name not in skipped])
    if not fitted:
        raise NoMaximum(f"No family has a maximum. {next(iter(failures.values()))}")
    # Rounding makes families that differ only in scale tie, so that they keep the given order.
    fits = sorted((create_fit(x, robust) for x in fitted.values()), key=lambda x: round(x.aic, 5))
    fits[0] = replace(fits[0], _family_count=len(fits))
    by_family = frozendict({fit.family: fit for fit in fits})
    return FamilyRanking(by_family, frozendict(failures | skipped))


def _fit_families(model: ProportionModel, families: list[Family]) -> tuple[Any, dict[str, str]]:
    """Return the fitted models by name, and the reasons why the others have no maximum."""
    fitted: dict[str, FittedModel] = {}
    failures = {}
    for family in create_progress_bar(len(families), "families", iterable=families):
        try:
            converted = convert_logistic_fit(fitted, family)
            fitted[family.name] = converted or maximize_likelihood(model, family)
        except NoMaximum as error:
            failures[family.name] = str(error)
    return fitted, failures


def _screen_families(
    model: ProportionModel, subset: ProportionModel, families: list[Family]
) -> Any:
    """Name the families that lose both on `subset`, and on all rows without a random intercept.

    The second comparison sees the outliers that the subset omits.
    """
    gaps = []
    for each in subset, replace(model, subject_name=None):
        llf = pd.Series({name: x.llf for name, x in _fit_families(each, families)[0].items()})
        gaps.append(2 * (llf.max() - llf) * len(subset.y) / len(each.y))
    return gaps[0].index[np.minimum(gaps[0], gaps[1].reindex(gaps[0].index)) > _SCREEN_AIC_GAP]


def lr_test(first: ProportionFit, second: ProportionFit) -> HypothesisTest:
    """Test two nested regressions for proportions by their likelihood ratio.

    If only one has a random intercept, the null hypothesis lies on a boundary, and the p-value is
    the mean of those for `df` and `df` - 1 degrees of freedom. If both have one, the p-value has
    the first-order correction of Rao and Scott (1984), so that it holds whatever else varies by
    subject; fits with `robust=False` give the uncorrected test.

    Parameters
    ----------
    first : ProportionFit
        The restricted or the full model, without clusters or sampling weights.
    second : ProportionFit
        The other model, fitted to the same rows.

    Returns
    -------
    HypothesisTest
        `statistic`, `df` and `p_value`.

    References
    ----------
    Rao, J. N. K. and Scott, A. J. (1984). On chi-squared tests for multiway contingency tables with
    cell proportions estimated from survey data. The Annals of Statistics, 12, 46-60.

    Self, S. G. and Liang, K.-Y. (1987). Asymptotic properties of maximum likelihood estimators and
    likelihood ratio tests under nonstandard conditions. Journal of the American Statistical
    Association, 82, 605-610.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0.2, 0.5, 0.3, 0.9, 0.6, 0.7], "x": [0, 0, 0, 1, 1, 1]})
    >>> test = an.lr_test(an.cdf_quantile("y ~ 1", data), an.cdf_quantile("y ~ x", data))
    >>> print(test.p_value < 0.05)
    True
    """
    check_type("first", first, ProportionFit, "a result of an.cdf_quantile")
    check_type("second", second, ProportionFit, "a result of an.cdf_quantile")
    restricted, full = sorted((first, second), key=lambda fit: len(fit.estimates))
    _check_nested(restricted, full)
    df = len(full.estimates) - len(restricted.estimates)
    statistic = max(2 * (full.llf - restricted.llf), 0.0)
    p_value = chdtrc(df, statistic)
    if restricted.model.subject_name != full.model.subject_name:
        p_value = (p_value + (chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-6)) / 2
    elif full.cov_type == "cluster":
        p_value = fdtrc(df, full.df_resid, statistic / _sum_design_effects(restricted, full))
    values = pd.Series({"statistic": statistic, "df": df, "p_value": p_value})
    return HypothesisTest("Likelihood-ratio test", values)


def _sum_design_effects(restricted: ProportionFit, full: ProportionFit) -> float:
    """Compute the likelihood ratio's mean under the null hypothesis, given `full.covariance`."""
    small, large = restricted._fitted, full._fitted
    embedding = np.zeros((len(large.terms), len(small.terms)))  # of the restricted coefficients
    embedding[large.get_indices("random"), small.get_indices("random")] = 1
    for part in small.parts:
        block, _ = _project_terms(small.model, large.model, part)
        embedding[np.ix_(large.get_indices(part), small.get_indices(part))] = block
    constraints, nonrobust = null_space(embedding.T), compute_covariance(large, "nonrobust")
    pair = (constraints.T @ matrix @ constraints for matrix in (nonrobust, full.covariance))
    return float(np.trace(np.linalg.solve(*pair)))


def _check_nested(restricted: ProportionFit, full: ProportionFit) -> None:
    a, b = restricted.model, full.model
    if not (np.array_equal(a.y, b.y) and np.array_equal(a.weights, b.weights)):
        raise ValueError(
            f"The fits must use the same rows, outcome and weights; they have {len(a.y):,} and "
            f"{len(b.y):,} rows. Drop incomplete rows before fitting both."
        )
    has_sampling_weights = a.has_sampling_weights or b.has_sampling_weights
    if a.cluster_names or b.cluster_names or has_sampling_weights or np.isnan(full.aic):
        raise ValueError(
            "A likelihood ratio is not chi-squared with clusters, sampling weights or the "
            "fractional logit. Use wald_test on the larger fit."
        )
    parts = *FAMILIES[restricted.family].parts, *a.hurdles.parts
    if not (
        len(restricted.estimates) < len(full.estimates)
        and f"{full.family}-".startswith(f"{restricted.family}-")
        and (a.censor, a.hurdles) == (b.censor, b.hurdles)
        and a.subject_name in (None, b.subject_name)
        and all(_project_terms(a, b, part)[1] < _SPAN_TOLERANCE for part in parts)
    ):
        raise ValueError("Neither fit is a special case of the other. Compare their AIC instead.")


def _project_terms(small: ProportionModel, large: ProportionModel, part: str) -> tuple[Any, float]:
    """Regress a part's orthogonal terms in `small` on `large`: coefficients, and mean residual²."""
    (a, _), (b, basis) = small.orthogonal_designs[part], large.orthogonal_designs[part]
    cross = to_dense(b @ a.T)
    coefficients = np.linalg.solve(to_dense(b @ b.T), cross)
    return basis @ coefficients, ((a * a).sum() - np.vdot(cross, coefficients)) / len(small.y)
