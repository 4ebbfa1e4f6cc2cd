import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from analysis.cdfq.families.classical import differentiate_log_gamma
from analysis.cdfq.families.registry import FAMILIES

TWO_PARAMETER_FAMILIES = [name for name, family in FAMILIES.items() if len(family.parts) == 2]


@pytest.mark.parametrize("name", TWO_PARAMETER_FAMILIES)
def test_analytic_derivatives_match_differences(name):
    family = FAMILIES[name]
    response, _ = family.transform_outcome(np.linspace(-2.5, 3, 9))
    eta = [np.full(9, 0.4), np.full(9, 0.3)]
    exact = family.compute_derivatives(response, eta)
    numeric = family.differentiate(lambda shifted: family.compute_kernel(response, shifted), eta)
    assert exact.keys() == numeric.keys()
    for key in exact:
        assert_allclose(exact[key], numeric[key], 1e-5, 1e-6 if len(key) < 2 else 1e-5)


def test_log_gamma_and_its_derivatives_agree_with_scipy():
    x = np.geomspace(1e-4, 1e6, 50)
    log_gamma, digamma, trigamma = differentiate_log_gamma(x)
    assert_allclose(log_gamma, special.gammaln(x), 1e-13, 1e-11)
    assert_allclose(digamma, special.digamma(x), 1e-13, 2e-11)
    assert_allclose(trigamma, special.polygamma(1, x), 1e-10)
