import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import analysis as an
from analysis.maxscore.sample import BinarySample
from analysis.maxscore.smoothed import fit_smoothed_score

FORMULA = "y ~ x1 + x2"


@pytest.mark.parametrize("seed", range(5))
def test_search_matches_a_grid_of_starts(seed):
    # Two populations with different rules give the score more than one local maximum.
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, 2))
    y = np.where(rng.random(400) < 0.55, x[:, 0] > 0.5, x[:, 1] - x[:, 0] > 0.3)
    fit = fit_smoothed_score(
        BinarySample(np.column_stack([np.ones(400), x]), y * 1.0), bandwidth=0.3
    )
    starts = itertools.product(np.linspace(-1.5, 1.5, 7), np.linspace(0, 2 * np.pi, 24))
    best = max(
        fit.problem.maximize_score(np.array([a, np.cos(angle), np.sin(angle)]), fit.spec)[1]
        for a, angle in starts
    )
    assert fit.problem.maximize_score(fit.beta, fit.spec)[1] >= best - 1e-8


def test_bandwidth_tracks_the_error_scale_and_exceeds_the_resolution():
    data = an.BinaryDesign().sample(20_000)
    noise = np.random.default_rng(1).normal(size=len(data))
    sharp = data.assign(y=data.x1 + data.x2 + noise / 5 > 0.5)
    assert an.max_score(FORMULA, sharp).bandwidth < an.max_score(FORMULA, data).bandwidth / 2
    assert an.max_score("y ~ x1", sharp.assign(x1=(data.x1 + data.x2).round())).bandwidth > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"method": "balanced"}, {"cluster": "person"}])
def test_sparse_factor_gives_the_fit_of_its_dense_dummies(options):
    rng = np.random.default_rng(0)
    data = an.BinaryDesign().sample(9000).assign(level=rng.integers(40, size=9000))
    data["y"] = data.x1 + data.x2 + data.level / 80 + rng.normal(size=9000) > 0
    dummies = pd.get_dummies(data.level, "d", drop_first=True, dtype=float)
    data = data.join(dummies).assign(person=data.index // 10)
    sparse_model, dense_model = (
        an.max_score(f"{FORMULA} + {terms}", data, bandwidth=0.8, **options)
        for terms in ("C(level)", " + ".join(dummies))
    )
    assert sparse.issparse(sparse_model._inputs.sample.regressors)
    np.testing.assert_allclose(sparse_model.params, dense_model.params, atol=1e-3)
    np.testing.assert_allclose(sparse_model.conf_int(), dense_model.conf_int(), atol=0.01)
    assert sparse_model.predict(data).equals(sparse_model.predict())
    assert len(sparse_model.plot().axes) == 3 and "Intervals" in repr(sparse_model)
    assert len(sparse_model.parametric().params) == 42
