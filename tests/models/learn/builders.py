"""Builders of label model files and of tables."""

import msgspec
import numpy as np

from bulksift.features.core.table import Ragged
from bulksift.models.learn.metadata import LABEL_MODEL_KEY, LabelModelMetadata
from bulksift.models.learn.onnx_graphs import Tree, build_tree_ensemble


def build_stump_label_model(feature_name, low_log_odds, high_log_odds):
    """Return a label model file: `low_log_odds` if `feature_name` is at most 0.5, else (or if NaN) `high_log_odds`."""
    stump = Tree(
        is_leaf=np.array([False, True, True]),
        feature=np.zeros(3, int),
        threshold=np.array([0.5, 0, 0]),
        left=np.array([1, 0, 0]),
        right=np.array([2, 0, 0]),
        is_nan_left=np.zeros(3, bool),
        value=np.array([0, low_log_odds, high_log_odds], float),
    )
    model = build_tree_ensemble("stump", [[stump]], 1, 16)
    metadata_json = msgspec.json.encode(LabelModelMetadata({feature_name: 0})).decode()
    model.metadata_props.add(key=LABEL_MODEL_KEY, value=metadata_json)
    return model.SerializeToString()


def build_table(table_class, row_count, **columns):
    """Return a `table_class` of `row_count` rows with `columns`. Its other columns are zero or empty."""
    defaults = {
        name: Ragged.from_empty_rows(row_count, dtype)
        if shape == "list"
        else np.zeros((row_count, 1) if shape == "matrix" else row_count, dtype)
        for name, (dtype, shape) in table_class.columns.items()
    }
    typed_columns = {
        name: column if isinstance(column, Ragged) else np.asarray(column, table_class.columns[name].dtype)
        for name, column in columns.items()
    }
    return table_class.from_tables(**defaults | typed_columns)
