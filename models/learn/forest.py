"""A random forest of scikit-learn's CART trees (Breiman), and its ONNX form."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from bulksift.features.core.table import Array
from bulksift.models.learn.onnx_graphs import Tree, build_tree_ensemble
from bulksift.models.learn.onnx_subset_pb2 import Model as OnnxModel
from bulksift.models.settings import AlgorithmSettings

_VOTE_FRACTION_BITS = 20
_SPLIT_FEATURE_FRACTION = 0.3  # then most splits can choose one of the three log odds columns
_MIN_IMPURITY_DECREASE = 2e-6  # otherwise a tree fits the probabilities' last digits, and is ten times as large


class Forest(NamedTuple):
    trees: list[DecisionTreeRegressor]
    out_of_bag: Array  # each row's score from the trees whose bootstrap sample excludes its group; NaN if there is none


def get_tree_options(settings: AlgorithmSettings) -> dict[str, Any]:
    """Return the keyword arguments of scikit-learn's decision trees for `settings`."""
    return {
        "max_depth": settings.max_depth or None,
        "min_samples_leaf": settings.min_leaf,
        "ccp_alpha": settings.pruning,
    }


def train_forest(
    feature_matrix: Array,
    probabilities: Array,
    group_ids: Array,
    tree_count: int,
    seed: int,
    thread_count: int,
    **tree_options: Any,
) -> Forest:
    """Fit `tree_count` trees to `feature_matrix` and the bulk `probabilities`, using `thread_count` threads.

    The bootstrap samples rows with equal `group_ids` together, so a tree is trained on all or none of a campaign, and
    the out-of-bag scores measure the forest on unseen campaigns. `seed` makes the result deterministic, and
    `tree_options` are passed to `DecisionTreeRegressor`, whose criterion equals Gini impurity for 0/1 labels.
    """
    _, group_indices = np.unique(group_ids, return_inverse=True)
    group_count = group_indices.max() + 1
    row_major = np.ascontiguousarray(feature_matrix, np.float32)
    column_major = np.asfortranarray(feature_matrix, np.float32)
    target = probabilities.astype(np.float64)

    def fit_tree(tree_index: int) -> tuple[DecisionTreeRegressor, Array]:
        """Fit the tree `tree_index` to a bootstrap sample, and return it with its out-of-bag scores (NaN if in bag)."""
        rng = np.random.default_rng([seed, tree_index])
        draw_counts = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        weights = draw_counts[group_indices].astype(np.float64)
        tree = DecisionTreeRegressor(
            max_features=_SPLIT_FEATURE_FRACTION,
            min_impurity_decrease=_MIN_IMPURITY_DECREASE,
            **tree_options,
            random_state=int(rng.integers(2**31)),
        )
        with config_context(assume_finite=True, skip_parameter_validation=True):
            tree.fit(column_major, target, weights, check_input=False)
        return tree, np.where(weights == 0, tree.tree_.value[tree.tree_.apply(row_major), 0, 0], np.nan)

    with ThreadPoolExecutor(thread_count) as pool:
        fitted_trees, votes = zip(*pool.map(fit_tree, range(tree_count)), strict=True)

    vote_counts = (~np.isnan(votes)).sum(axis=0)
    return Forest(list(fitted_trees), np.nansum(votes, axis=0) / np.where(vote_counts > 0, vote_counts, np.nan))


def convert_forest_to_onnx(trees: Sequence[Any]) -> OnnxModel:
    """Return an ONNX model for the mean bulk probability of `trees`, which are scikit-learn decision trees."""
    converted_trees = [
        Tree(
            is_leaf=nodes.children_left < 0,
            feature=nodes.feature,
            threshold=nodes.threshold,
            left=nodes.children_left,
            right=nodes.children_right,
            is_nan_left=np.zeros(nodes.node_count, bool),
            value=nodes.value[:, 0, -1] / len(trees),
        )
        for nodes in (tree.tree_ for tree in trees)
    ]
    return build_tree_ensemble("forest", [converted_trees], trees[0].n_features_in_, _VOTE_FRACTION_BITS)
