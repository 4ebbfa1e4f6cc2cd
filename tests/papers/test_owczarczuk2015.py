import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.discrete_model import Probit

import analysis as an
from analysis.core import paths
from analysis.papers.owczarczuk2015.coverage import fit_probit_ratios
from analysis.papers.owczarczuk2015.design import DISTRIBUTIONS, ERROR_SCALES

TAUS = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("scale", ERROR_SCALES)
def test_design_has_its_share_and_probability_one_half_on_the_boundary(name, scale):
    design = an.BinaryDesign(share=0.3, regressors=name, errors=name, error_scale=scale)
    data = design.sample(200_000, seed=1)
    boundary = (design.intercept + data.x1 + data.x2).abs() < 0.03
    assert data.y.mean() == pytest.approx(0.3, abs=0.006)
    assert data.y[boundary].mean() == pytest.approx(0.5, abs=2 / boundary.sum() ** 0.5)


@pytest.mark.slow
def test_standard_deviations_match_asymptotic_theory(reference):
    theory = pd.read_csv(reference / "maxscore_asymptotic_sd.csv")
    study = an.tau_study(sizes=[1500], shares=theory.share.unique(), taus=TAUS, replications=500)
    cells = study.tidy()
    assert cells.failed.sum() == 0
    assert ((cells.sd - theory.asymptotic_sd).abs() < 4 * cells.sd_error).all()
    assert ((cells["mean"] - 1).abs() < 0.003 + 4 * cells.mean_error).all()
    np.testing.assert_allclose(cells.sd_error, cells.sd / np.sqrt(2 * 500), rtol=0.3)
    assert len(study.plot().axes) == 5


@pytest.mark.slow
def test_only_the_constrained_estimator_is_inconsistent_under_heteroskedasticity():
    design = an.BinaryDesign(share=0.2, error_scale="exp(x1/2)")
    study = an.tau_study(design, sizes=[200_000], taus=[0.5], bandwidth=0.1, replications=4)
    assert study.estimates.mean().tolist() == pytest.approx([1, 0.61], abs=0.05)


def test_results_do_not_depend_on_the_thread_count():
    def run_study(jobs):
        with an.workers(jobs=jobs):
            return an.tau_study(sizes=[300, 200], taus=[0.5, 0.3], replications=25, seed=3)

    pd.testing.assert_frame_equal(run_study(1).estimates, run_study(2).estimates, check_exact=True)


def test_table_cells_match_the_estimates():
    study = an.tau_study(sizes=[3000, 100], shares=[0.6, 0.3], taus=[0.7, 0.4], replications=20)
    cell = study.estimates.sort_index().xs((100, 0.6))["τ = 0.4"]
    assert study.table("sd").loc[(100, 0.6), "τ = 0.4"] == pytest.approx(cell.std())
    assert study.tidy().query("estimator == 'τ = 0.4'").tau.eq(0.4).all()
    assert (study.table("sd").loc[3000] < study.table("sd").loc[100]).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taus": [0.1]}, "only taus between 0.159 and 0.841"),
        ({"taus": []}, "taus must be a list"),
        ({"sizes": [100, 100]}, "different numbers"),
        ({"shares": [1.2]}, "share must be"),
        ({"bandwidth": 0}, "bandwidth must be"),
    ],
)
def test_invalid_settings_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        an.tau_study(**{"sizes": [100], "taus": [0.5], **options})


def test_probit_ratios_match_statsmodels():
    data = an.BinaryDesign(share=0.3).sample(500).assign(one=1.0)
    expected = Probit(data.y, data[["one", "x1", "x2"]]).fit(disp=False)
    actual = fit_probit_ratios(expected.model.exog, expected.model.endog, 0.95)
    _, b1, b2 = expected.params
    gradient = np.array([0, -b2 / b1**2, 1 / b1])
    margin = 1.959964 * np.sqrt(gradient @ expected.cov_params() @ gradient)
    np.testing.assert_allclose(actual[2], b2 / b1 + margin * np.array([0, -1, 1]), rtol=1e-4)


@pytest.mark.slow
def test_default_intervals_cover_where_probit_does_not():
    designs = {
        "heavy": an.BinaryDesign(errors="t3", regressors=["normal", "exponential"]),
        "varying": an.BinaryDesign(share=0.2, error_scale="exp(x1/2)"),
    }
    study = an.coverage_study(designs, replications=300, seed=1)
    table = study.tidy().set_index(["method", "design", "term"])
    assert table.coverage["smoothed"].between(0.91, 0.995).all()
    assert table.unbounded.max() < 15  # infinite intervals do not explain the coverage
    assert table.coverage["probit", "varying", "x2"] < 0.4
    assert len(study.plot().axes) == 2


@pytest.mark.slow
def test_balanced_and_bootstrap_intervals_cover():
    designs = {"rare": an.BinaryDesign(share=0.3)}
    balanced = an.coverage_study(designs, rows=500, methods=["balanced"], replications=300).tidy()
    bootstrap = an.coverage_study(
        designs, rows=500, methods=["bootstrap-t"], replications=60
    ).tidy()
    assert balanced.term.tolist() == ["x2"]
    assert 0.91 < balanced.coverage[0] < 0.995
    assert (bootstrap.coverage > 0.86).all() and (bootstrap.width < 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: an.BinaryDesign(regressors=2), "regressors must be a distribution's name"),
        (lambda: an.BinaryDesign().sample(10, seed="1"), "seed must be an integer"),
        (lambda: an.tau_study("normal", sizes=[100], taus=[0.5]), "design must be a BinaryDesign"),
        (lambda: an.tau_study(sizes=[100], taus=0.5), "taus must be a list"),
        (lambda: an.coverage_study(an.BinaryDesign()), "designs must be a dict"),
        (lambda: an.coverage_study({"a": "normal"}), r"designs\['a'\] must be a BinaryDesign"),
        (lambda: an.coverage_study({"a": an.BinaryDesign()}, methods=1), "methods must be a list"),
    ],
)
def test_wrong_argument_type_raises_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("exhibit", "constant"), [("table_01", 1), ("table_01_by_size", 1), ("gain", 0)]
)
def test_the_stored_tolerances_reject_a_constant_result(exhibit, constant):
    ledger = pd.read_csv(paths.get_bundled_directory() / "figures" / "ledger.csv")
    rows = ledger[(ledger.paper == "owczarczuk2015") & (ledger.exhibit == exhibit)]
    assert ((rows.published.astype(float) - constant).abs() > rows.tolerance).any()
