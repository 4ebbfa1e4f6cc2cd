"""The families without a regression: as SciPy distributions, and their skewness and kurtosis."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import eval_sh_legendre, expit, log_expit, logit
from scipy.stats._distn_infrastructure import _ShapeInfo

from analysis.cdfq.families import base
from analysis.cdfq.families.registry import FAMILIES, get_family


class UnitDistribution(stats.rv_continuous):
    """A family as a `scipy.stats.rv_continuous`, with all of that class's methods.

    Examples
    --------
    >>> print(an.distribution("t2-t2")(mu=0, sigma=0.5).median())
    0.5
    """

    @np.errstate(all="ignore")
    def _evaluate(self, method: str, logit_value: Any, parameters: tuple[Any, ...]) -> Any:
        family = FAMILIES[self.name]
        return getattr(family, method)(logit_value, family.apply_links(*parameters))

    @np.errstate(all="ignore")
    def _argcheck(self, *parameters: Any) -> Any:
        return np.isfinite(sum(FAMILIES[self.name].apply_links(*parameters)))

    def _shape_info(self) -> list[Any]:
        """Return the parameters' domains, which `scipy.stats.fit` requires."""
        mu = {"beta": (0, 1), "kumaraswamy": (0, np.inf)}.get(self.name, (-np.inf, np.inf))
        domains = zip(self.shapes.split(", "), (mu, (0, np.inf), (-np.inf, np.inf)), strict=False)
        return [_ShapeInfo(name, False, domain, (False, False)) for name, domain in domains]

    def _logpdf(self, y: Any, *parameters: Any) -> Any:
        logit_y, is_boundary = base.compute_finite_logit(y), (y == 0) | (y == 1)
        value = self._evaluate("compute_log_density", logit_y, parameters)
        if not is_boundary.any():
            return value
        # A density that still changes beyond BOUNDARY_LOGIT tends to 0 or to infinity.
        change = self._evaluate("compute_log_density", 1.5 * logit_y, parameters) - value
        return np.where(is_boundary & (np.abs(change) > 1e-9), np.copysign(np.inf, change), value)

    def _pdf(self, y: Any, *parameters: Any) -> Any:
        return np.exp(self._logpdf(y, *parameters))

    def _cdf(self, y: Any, *parameters: Any) -> Any:
        return expit(self._evaluate("compute_logit_cdf", logit(y), parameters))

    def _sf(self, y: Any, *parameters: Any) -> Any:
        return expit(-self._evaluate("compute_logit_cdf", logit(y), parameters))

    def _logcdf(self, y: Any, *parameters: Any) -> Any:
        return log_expit(self._evaluate("compute_logit_cdf", logit(y), parameters))

    def _logsf(self, y: Any, *parameters: Any) -> Any:
        return log_expit(-self._evaluate("compute_logit_cdf", logit(y), parameters))

    def _ppf(self, p: Any, *parameters: Any) -> Any:
        return expit(self._evaluate("compute_logit_quantile", logit(p), parameters))

    def _isf(self, p: Any, *parameters: Any) -> Any:
        return expit(self._evaluate("compute_logit_quantile", -logit(p), parameters))

    def _rvs(self, *parameters: Any, size: Any = None, random_state: Any = None) -> Any:
        draws = self._ppf(random_state.uniform(size=size), *parameters)
        # Draws that round to 0 or 1 become the nearest floats inside the support.
        return np.clip(draws, np.finfo(float).tiny, np.nextafter(1, 0))


def distribution(family: str) -> UnitDistribution:
    """Return a family as a SciPy distribution.

    Parameters
    ----------
    family : str
        A name from `an.families()`.

    Returns
    -------
    UnitDistribution
        Its shape parameters are `mu`, `sigma` and, for a family with skew, `theta`. For "beta",
        `mu` and `sigma` are the mean and the precision; for "kumaraswamy", a and b.

    References
    ----------
    Smithson, M. and Shou, Y. (2017). CDF-quantile distributions for modelling random variables on
    the unit interval. British Journal of Mathematical and Statistical Psychology, 70, 412-438.

    Examples
    --------
    >>> an.distribution("t2-t2").ppf([0.25, 0.75], mu=0, sigma=1)
    array([0.25, 0.75])
    >>> draws = an.distribution("t2-t2-outer-w")(0, 0.7, -0.4).rvs(100, random_state=0)
    """
    selected = get_family(family)
    shapes = ", ".join(["mu", "sigma", "theta"][: len(selected.parts)])
    return UnitDistribution(a=0.0, b=1.0, name=selected.name, shapes=shapes)


@np.errstate(all="ignore")
def shape_measures(
    family: str, mu: ArrayLike, sigma: ArrayLike, theta: ArrayLike | None = None
) -> pd.DataFrame:
    """Compute quantile-based skewness and kurtosis for every combination of parameters.

    With octiles E1 to E7, Bowley's skewness is (E6 - 2 E4 + E2) / (E6 - E2) and Moors' kurtosis is
    (E7 - E5 + E3 - E1) / (E6 - E2). The r-th L-moment integrates the quantile function against the
    shifted Legendre polynomial of degree r - 1; L-skewness and L-kurtosis are the third and the
    fourth over the second.

    Parameters
    ----------
    family : str
        A name from `an.families()`.
    mu : float or array_like
        Values of the location, as in `an.distribution`.
    sigma : float or array_like
        Values of the scale.
    theta : float or array_like, optional
        Values of the skew, for a family that has one.

    Returns
    -------
    pandas.DataFrame
        The parameters, and the columns `bowley`, `moors`, `l_skew` and `l_kurtosis`.

    References
    ----------
    Bowley, A. L. (1920). Elements of Statistics. London: P. S. King and Son.

    Moors, J. J. A. (1988). A quantile alternative for kurtosis. The Statistician, 37, 25-32.

    Examples
    --------
    >>> an.shape_measures("t2-t2", mu=[0, 1], sigma=[0.5, 1]).shape
    (4, 6)
    """
    selected = get_family(family)
    if (theta is not None) != ("skew" in selected.parts):
        raise ValueError(f"The family {family!r} {'needs' if theta is None else 'has no'} theta.")
    parameters = {"mu": mu, "sigma": sigma} | ({} if theta is None else {"theta": theta})
    axes = [np.atleast_1d(values) for values in parameters.values()]
    for name, values in zip(parameters, axes, strict=True):
        if values.dtype.kind not in "iuf" or values.ndim > 1:
            raise TypeError(f"{name} must be a number or a list of numbers.")
    table = pd.MultiIndex.from_product(axes, names=list(parameters)).to_frame(index=False)
    eta = np.array(selected.apply_links(*table.to_numpy(float).T))
    if not np.isfinite(eta).all():
        raise ValueError(f"Some of these parameters lie outside the range of {family!r}.")
    blocks = np.array_split(eta, 1 + len(table) // base.QUADRATURE_BLOCK_ROWS, axis=1)
    measures = np.hstack([_compute_shape_measures(selected, block) for block in blocks])
    table[["bowley", "moors", "l_skew", "l_kurtosis"]] = measures.T
    return table


_SHAPE_NODES = np.r_[logit(np.arange(1, 8) / 8), base.QUADRATURE_NODES]  # the octiles come first
_LEGENDRE = eval_sh_legendre([[1], [2], [3]], expit(base.QUADRATURE_NODES))


def _compute_shape_measures(family: base.Family, eta: np.ndarray) -> list[np.ndarray]:
    logit_y = family.compute_logit_quantile(_SHAPE_NODES, list(eta[..., None]))
    # Near 1, y - 1 is more precise than y. The measures are translation invariant.
    sign = np.where(logit_y[:, 3:4] > 0, -1, 1)
    y = sign * expit(sign * logit_y)
    y -= y[:, 3:4].copy()
    e1, e2, e3, _, e5, e6, e7 = y[:, :7].T
    l2, l3, l4 = (_LEGENDRE * base.QUADRATURE_WEIGHTS) @ y[:, 7:].T
    return [(e6 + e2) / (e6 - e2), (e7 - e5 + e3 - e1) / (e6 - e2), l3 / l2, l4 / l2]
