import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import analysis as an

T2_T2 = an.distribution("t2-t2")


def test_predictions_on_new_data(simulate_data):
    data = simulate_data().astype({"group": pd.CategoricalDtype(["c", "b", "a", "unused"])})
    fit = an.cdf_quantile("y ~ center(x) * group | x", data)
    assert_allclose(fit.predict(data[:1]), fit.predict()[:1])
    predicted = fit.predict(pd.DataFrame({"x": [0, np.nan], "group": "a"}), quantiles=[0.2, 0.8])
    assert predicted.estimate.isna().tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="'d', new to the model"):
        fit.predict(pd.DataFrame({"x": [0], "group": "d"}))


def test_median_interval_equals_the_transformed_location_interval(simulate_data):
    fit = an.cdf_quantile("y ~ 1", simulate_data())
    expected = T2_T2.median(fit.conf_int().iloc[0], 1)
    assert_allclose(fit.predict().iloc[0][["lower", "upper"]], expected, 1e-7)


def test_predictions_with_a_hurdle(simulate_data, add_zeros):
    data = add_zeros(simulate_data())
    fit = an.cdf_quantile("y ~ 1", data, hurdle="zero")
    p_zero, distribution = (data.y == 0).mean(), T2_T2(fit.estimates[0], np.exp(fit.estimates[1]))
    predicted = fit.predict(data[:1], quantiles=[0.05, p_zero - 0.01, 0.5])
    assert_allclose(
        predicted.estimate, [0, 0, distribution.ppf((0.5 - p_zero) / (1 - p_zero))], 1e-6
    )
    assert predicted.upper.iloc[0] == 0 < predicted.upper.iloc[1]
    row = fit.predict_parameters().iloc[0]
    assert row["mean"] == pytest.approx((1 - p_zero) * distribution.mean(), rel=1e-5)
    assert row.sd**2 + row["mean"] ** 2 == pytest.approx(
        (1 - p_zero) * distribution.moment(2), rel=1e-5
    )


def test_beta_quantiles_of_many_rows_agree_with_scipy(simulate_data):
    fit = an.cdf_quantile("y ~ x", simulate_data(2000, "logit-logistic"), family="beta")
    rows = fit.predict_parameters()
    a, b = np.exp(rows.dispersion) * rows["mean"], np.exp(rows.dispersion) * (1 - rows["mean"])
    for p in 0.01, 0.9:
        assert_allclose(fit.predict(quantiles=p).estimate, stats.beta.ppf(p, a, b), 1e-9)
