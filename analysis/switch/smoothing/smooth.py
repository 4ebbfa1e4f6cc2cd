"""`smooth`, the entry point of every smoother."""

from typing import Literal, overload

from analysis.core.validation import check_option
from analysis.switch.choices import Choices, check_choices
from analysis.switch.smoothing.bandwidths import Selection
from analysis.switch.smoothing.base import EmpiricalResults, SmootherResults
from analysis.switch.smoothing.kernel import BandwidthLike, Distance, KernelResults, fit_kernel
from analysis.switch.smoothing.kernel_sums import Kernel
from analysis.switch.smoothing.parametric import CovarianceType, ParametricResults

type SmoothingMethod = Literal["empirical", "probit", "logit", "kernel"]


@overload
def smooth(
    choices: Choices,
    method: Literal["kernel"] = ...,
    *,
    kernel: Kernel | None = ...,
    select: Selection | None = ...,
    bandwidth: BandwidthLike | None = ...,
    distance: Distance | None = ...,
) -> KernelResults: ...
@overload
def smooth(
    choices: Choices,
    method: Literal["probit", "logit"],
    *,
    interaction: bool | None = ...,
    cov_type: CovarianceType | None = ...,
) -> ParametricResults: ...
@overload
def smooth(choices: Choices, method: Literal["empirical"]) -> EmpiricalResults: ...
def smooth(
    choices: Choices,
    method: SmoothingMethod = "kernel",
    *,
    kernel: Kernel | None = None,
    select: Selection | None = None,
    bandwidth: BandwidthLike | None = None,
    distance: Distance | None = None,
    interaction: bool | None = None,
    cov_type: CovarianceType | None = None,
) -> SmootherResults:
    """Estimate the probability of the event along x in each group.

    An option that belongs to another method raises ValueError.

    Parameters
    ----------
    choices : Choices
        The data.
    method : {"kernel", "probit", "logit", "empirical"}
        A local average; a regression with an intercept for each group; or the share of events at
        each observed x.
    kernel : {"epanechnikov", "gaussian"}, optional
        For "kernel": the weight function along x; Epanechnikov by default.
    select : {"ls", "ml"}, optional
        For "kernel": cross-validate by least squares (the default) or by likelihood.
    bandwidth : Bandwidth, mapping or float, optional
        For "kernel": fixed bandwidths, such as `{"x": 3, "group": 0.5}` or another fit's.
    distance : {"value", "rank", "unordered"}, optional
        For "kernel": the distance between groups. The default is "value" for numbers, "rank" for
        ordered categories, and otherwise "unordered".
    interaction : bool, optional
        For "probit" and "logit": give each group its own slope.
    cov_type : {"cluster", "nonrobust"}, optional
        For "probit" and "logit": the covariance; "cluster" by default if `choices` has clusters.

    Returns
    -------
    KernelResults, ParametricResults or EmpiricalResults
        The fitted curves.

    References
    ----------
    Hall, Racine and Li (2004). Cross-validation and the estimation of conditional probability
    densities. Journal of the American Statistical Association 99, 1015-1026.

    Thomas (2016). Playing by the rules? McMaster University working paper 2016-12, section 4.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.smooth(choices, "kernel").predict().columns.tolist()
    ['group', 'x', 'probability', 'gradient']
    """
    check_choices(choices)
    check_option("method", method, SmoothingMethod)
    _check_method(method, ["kernel"], kernel=kernel, select=select, bandwidth=bandwidth)
    _check_method(method, ["kernel"], distance=distance)
    _check_method(method, ["probit", "logit"], interaction=interaction, cov_type=cov_type)
    if method == "empirical":
        return EmpiricalResults(choices, method)
    if method == "kernel":
        return fit_kernel(choices, kernel, select, bandwidth, distance)
    check_option("interaction", interaction, (False, True, None))
    if interaction and not choices.grouped:
        raise ValueError("interaction has no effect without a group.")
    if cov_type is None:
        cov_type = "cluster" if choices.clustered else "nonrobust"
    check_option("cov_type", cov_type, CovarianceType)
    if cov_type == "cluster" and not choices.clustered:
        raise ValueError("cov_type='cluster' needs a cluster: pass one to an.Choices.")
    return ParametricResults(choices, method, bool(interaction), cov_type)


def _check_method(method: str, valid_methods: list[str], **options: object) -> None:
    """Raise if an option is not None, and `method` would ignore it."""
    for name, value in options.items():
        if value is not None and method not in valid_methods:
            valid = " or ".join(map(repr, valid_methods))
            raise ValueError(f"{name} has no effect with method={method!r}; it is for {valid}.")
