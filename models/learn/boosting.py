"""Gradient-boosted trees over behavioural features, and their ONNX file."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from bulksift.features.core.table import Array
from bulksift.models.learn.behaviour import BEHAVIOUR_FEATURES, find_feature_columns
from bulksift.models.learn.metadata import LABEL_MODEL_KEY, LabelModelMetadata
from bulksift.models.learn.onnx_graphs import Tree, build_tree_ensemble

_SHARED_OPTIONS = {"max_features": 0.2, "l2_regularization": 5, "min_samples_leaf": 40, "early_stopping": False}
_LEAF_FRACTION_BITS = 16


def hide_features(matrix: Array, feature_names: Sequence[str], probability: float, rng: np.random.Generator) -> None:
    """Set `feature_names` to NaN in each row of the behaviour `matrix` with `probability`, drawn from `rng`."""
    rows = np.flatnonzero(rng.random(len(matrix)) < probability)
    matrix[np.ix_(rows, find_feature_columns(feature_names))] = np.nan


def convert_boosted_trees(classifier: HistGradientBoostingClassifier) -> list[Tree]:
    """Return trees whose leaf values sum to the `decision_function` of the fitted `classifier`.

    scikit-learn has no public interface to these trees, so this is the only function that reads its private attributes.
    """
    trees = [
        Tree(
            is_leaf=nodes["is_leaf"].astype(bool),
            feature=nodes["feature_idx"],
            threshold=nodes["num_threshold"],
            left=nodes["left"],
            right=nodes["right"],
            is_nan_left=nodes["missing_go_to_left"].astype(bool),
            value=nodes["value"],
        )
        for nodes in (predictor.nodes for (predictor,) in classifier._predictors)
    ]
    return [trees[0]._replace(value=trees[0].value + classifier._baseline_prediction.item()), *trees[1:]]


def fit_boosted_trees(matrix: Array, is_positive: Array, directions: Mapping[str, int], **options: Any) -> list[Tree]:
    """Return trees for the log odds of `is_positive` given the behaviour `matrix`, which may be modified.

    `directions` maps a feature name to its monotonic constraint, 1 or -1. `options` go to scikit-learn's classifier.
    """
    matrix[0, np.isnan(matrix).all(axis=0)] = 0  # scikit-learn cannot bin a feature that has no value
    constraints = np.zeros(len(BEHAVIOUR_FEATURES), int)
    constraints[find_feature_columns(directions)] = list(directions.values())

    classifier = HistGradientBoostingClassifier(**_SHARED_OPTIONS, **options, monotonic_cst=constraints)
    return convert_boosted_trees(classifier.fit(matrix, is_positive))


def serialize_boosted_trees(trees_by_output: Sequence[list[Tree]], matrix: Array, category_model: bytes = b"") -> bytes:
    """Return the file of a `LabelModel` with one output for each of `trees_by_output`.

    It records the medians of the training `matrix`, and embeds the file `category_model`.
    """
    medians = dict(zip(BEHAVIOUR_FEATURES, np.nanmedian(matrix, axis=0).tolist(), strict=True))
    model = build_tree_ensemble("label model", trees_by_output, len(medians), _LEAF_FRACTION_BITS)
    metadata_json = msgspec.json.encode(LabelModelMetadata(medians, category_model)).decode()
    model.metadata_props.add(key=LABEL_MODEL_KEY, value=metadata_json)
    return model.SerializeToString()
