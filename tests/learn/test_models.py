import lightgbm
import numpy as np
import pytest

from perfcast.learn.linear import fit_rates
from perfcast.learn.scores import Scores, score
from perfcast.learn.trees import flatten


def test_rates_are_found_across_scales_despite_outliers():
    amounts = np.random.default_rng(0).uniform(0, 1, (400, 3)) * [1e9, 1e5, 1]
    costs = amounts @ [2e-11, 1e-7, 0]
    costs[::20] *= 3
    rates = fit_rates(amounts, costs, 1 / costs)
    assert rates[:2] == pytest.approx([2e-11, 1e-7], rel=0.03)
    assert 0 <= rates[2] < 5e-4


def test_flat_trees_predict_what_lightgbm_does():
    rng = np.random.default_rng(0)
    rows = np.exp(rng.uniform(-10, 20, (5000, 4))).astype(np.float32)
    targets = np.sin(np.log(rows[:, 0])) + (rows[:, 1] > rows[:, 2])
    booster = lightgbm.train(
        {"max_depth": 6, "num_leaves": 20, "verbose": -1}, lightgbm.Dataset(rows, targets), 25
    )
    assert flatten(booster).predict(rows.astype(float)) == pytest.approx(booster.predict(rows), abs=1e-5)


def test_errors_are_relative_to_the_measurement():
    assert score([1.05, 1.0], [1.0, 2.0]) == Scores(2, pytest.approx(27.5), 0.5)
