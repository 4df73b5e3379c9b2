"""Boosted trees: grown by LightGBM, kept as plain arrays, evaluated with NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.core.errors import PerfcastError
from perfcast.learn.linear import Floats

_DEPTH = 6
_BRANCHES = 2**_DEPTH - 1
_ROWS_AT_ONCE = 2048


class Forest(Struct, frozen=True):
    """Complete binary trees, one to a row, each stored level by level."""

    features: NDArray[np.int16]
    thresholds: NDArray[np.float32]
    leaves: NDArray[np.float32]

    @classmethod
    def empty(cls, trees: int = 0) -> "Forest":
        """Return a forest that predicts zero."""
        return cls(
            np.zeros((trees, _BRANCHES), np.int16),
            np.full((trees, _BRANCHES), np.inf, np.float32),
            np.zeros((trees, _BRANCHES + 1), np.float32),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], feature_count: int) -> "Forest":
        """Return the forest in `arrays`. Raises ValueError unless they hold one over so many features."""
        forest = cls(arrays["features"], arrays["thresholds"], arrays["leaves"])
        model = cls.empty(len(forest.leaves)).arrays()
        if any((a.shape, a.dtype) != (model[k].shape, model[k].dtype) for k, a in forest.arrays().items()):
            raise ValueError("its trees have the wrong shape")
        if ((forest.features < 0) | (forest.features >= feature_count)).any() or not np.isfinite(
            forest.leaves
        ).all():
            raise ValueError("its trees hold impossible values")
        return forest

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"features": self.features, "thresholds": self.thresholds, "leaves": self.leaves}

    def predict(self, rows: Floats) -> Floats:
        """Return the sum of the leaves that each row reaches."""
        parts = [self._predict(rows[at : at + _ROWS_AT_ONCE]) for at in range(0, len(rows), _ROWS_AT_ONCE)]
        return np.concatenate(parts) if parts else np.zeros(0)

    def _predict(self, rows: Floats) -> Floats:
        trees = np.arange(len(self.leaves))
        cells, row_starts = rows.astype(np.float32).ravel(), np.arange(len(rows))[:, None] * rows.shape[1]
        node = np.zeros((len(rows), len(trees)), np.intp)
        for _ in range(_DEPTH):
            at = node + trees * _BRANCHES
            node = 2 * node + 1 + (cells.take(row_starts + self.features.take(at)) > self.thresholds.take(at))
        total: Floats = self.leaves.take(node + trees * (_BRANCHES + 1) - _BRANCHES).sum(1, dtype=np.float64)
        return total


class Boosting(Struct, frozen=True):
    """How trees are grown. Errors past `linear_past` count linearly, so that outliers pull less."""

    trees: int
    learning_rate: float
    linear_past: float
    least_rows: int
    penalty: float


def require_booster() -> Any:
    """Return the lightgbm module, or raise an error that says how to get it working."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise PerfcastError(
            f"LightGBM does not load ({error}). It needs OpenMP: "
            "`apt install libgomp1` or `brew install libomp`."
        ) from None
    return lightgbm


def fit_forest(rows: Floats, targets: Floats, weights: Floats, how: Boosting) -> Forest:
    """Return trees that predict `targets`."""
    lightgbm = require_booster()
    settings = {
        "objective": "huber",
        "alpha": how.linear_past,
        "learning_rate": how.learning_rate,
        "max_depth": _DEPTH,
        "num_leaves": 32,
        "min_data_in_leaf": how.least_rows,
        "lambda_l2": how.penalty,
        "feature_fraction": 0.8,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    data = lightgbm.Dataset(
        rows.astype(np.float32), targets, weight=weights / weights.mean(), params=settings
    )
    return flatten(lightgbm.train(settings, data, how.trees))


def flatten(booster: Any) -> Forest:
    """Return the trees of a LightGBM booster as arrays."""
    grown = booster.dump_model()["tree_info"]
    forest = Forest.empty(len(grown))
    for tree, info in enumerate(grown):
        pending = [(0, info["tree_structure"])]
        while pending:
            at, node = pending.pop()
            if "split_feature" in node:
                threshold = np.float32(np.clip(node["threshold"], -3e38, 3e38))
                # Rounding the threshold up to single precision would send the next value the wrong way.
                exact = float(threshold) <= node["threshold"]
                forest.thresholds[tree, at] = (
                    threshold if exact else np.nextafter(threshold, np.float32(-np.inf))
                )
                forest.features[tree, at] = node["split_feature"]
                pending += [(2 * at + 1, node["left_child"]), (2 * at + 2, node["right_child"])]
            elif at < _BRANCHES:  # an early leaf: the infinite thresholds below it send every row left
                pending.append((2 * at + 1, node))
            else:
                forest.leaves[tree, at - _BRANCHES] = node["leaf_value"]
    return forest
