"""Builders of the ONNX graphs that bulksift writes: a sum of trees, and a logistic function."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.learn.metadata import INPUT, OUTPUT
from bulksift.models.learn.onnx_subset_pb2 import Model as OnnxModel


class Tree(NamedTuple):
    """A binary decision tree, with one element per node in each array. Node 0 is the root."""

    is_leaf: Array
    feature: Array
    threshold: Array  # a feature value up to this selects `left`
    left: Array
    right: Array
    is_nan_left: Array  # whether NaN selects `left`
    value: Array  # of a leaf


def _build_attribute(name: str, values: Array) -> dict[str, Any]:
    """Return the fields of an ONNX attribute `name` that contains the list `values`."""
    field, type_code = {"f": ("floats", 6), "i": ("ints", 7), "S": ("strings", 8)}[values.dtype.kind]
    return {"name": name, "type": type_code, field: values.tolist()}


def _build_matrix_value_info(tensor_name: str, column_count: int) -> dict[str, Any]:
    """Return the ONNX value info of a float matrix `tensor_name` with `column_count` columns and any row count."""
    return {
        "name": tensor_name,
        "type": {"tensor_type": {"elem_type": 1, "shape": {"dim": [{}, {"dim_value": column_count}]}}},
    }


def _build_model(graph_name: str, nodes: list[dict[str, Any]], feature_count: int, output_count: int = 1) -> OnnxModel:
    """Return a model whose `nodes` map `INPUT`, with `feature_count` columns, to `OUTPUT`, with `output_count`."""
    return OnnxModel(
        ir_version=8,
        producer_name="bulksift",
        graph={
            "name": graph_name,
            "node": nodes,
            "input": [_build_matrix_value_info(INPUT, feature_count)],
            "output": [_build_matrix_value_info(OUTPUT, output_count)],
        },
        opset_import=[{"domain": "", "version": 17}, {"domain": "ai.onnx.ml", "version": 3}],
    )


def build_tree_ensemble(
    graph_name: str, trees_by_output: Sequence[Sequence[Tree]], feature_count: int, fraction_bits: int
) -> OnnxModel:
    """Return the model `graph_name`, which sums the leaves of each of `trees_by_output` for `feature_count` features.

    Leaf values are rounded down to `fraction_bits` binary places. float32 then adds them exactly, in any order, while
    the sums stay below 2 ** (24 - `fraction_bits`).
    """
    trees = [tree for output_trees in trees_by_output for tree in output_trees]
    tree_outputs = np.repeat(np.arange(len(trees_by_output)), list(map(len, trees_by_output)))
    nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    is_leaf = nodes.is_leaf
    tree_ids = np.repeat(np.arange(len(trees)), [len(tree.is_leaf) for tree in trees])
    node_ids = np.concatenate([np.arange(len(tree.is_leaf)) for tree in trees])

    # A float32 feature is at most a float64 threshold exactly when it is at most that threshold rounded down.
    thresholds = nodes.threshold.astype(np.float32)
    thresholds = np.where(thresholds > nodes.threshold, np.nextafter(thresholds, -np.inf), thresholds)

    columns = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": nodes.feature.astype(np.int64) * ~is_leaf,
        "nodes_values": thresholds,
        "nodes_truenodeids": nodes.left.astype(np.int64) * ~is_leaf,
        "nodes_falsenodeids": nodes.right.astype(np.int64) * ~is_leaf,
        "target_treeids": tree_ids[is_leaf],
        "target_nodeids": node_ids[is_leaf],
        "target_ids": tree_outputs[tree_ids[is_leaf]],
        "target_weights": np.floor(nodes.value[is_leaf] * 2**fraction_bits) / 2**fraction_bits,
    }
    if nodes.is_nan_left.any():
        columns["nodes_missing_value_tracks_true"] = nodes.is_nan_left.astype(np.int64)

    node = {
        "op_type": "TreeEnsembleRegressor",
        "domain": "ai.onnx.ml",
        "input": [INPUT],
        "output": [OUTPUT],
        "attribute": [
            {"name": "n_targets", "type": 2, "i": len(trees_by_output)},
            *(_build_attribute(name, values) for name, values in columns.items()),
        ],
    }
    return _build_model(graph_name, [node], feature_count, len(trees_by_output))


def build_logistic_function(coefficients: Array) -> OnnxModel:
    """Return a model that applies the logistic function to the dot product of a row and `coefficients`."""
    linear_node = {
        "op_type": "LinearRegressor",
        "domain": "ai.onnx.ml",
        "input": [INPUT],
        "output": ["log_odds"],
        "attribute": [_build_attribute("coefficients", coefficients)],
    }
    sigmoid_node = {"op_type": "Sigmoid", "input": ["log_odds"], "output": [OUTPUT]}
    return _build_model("logistic", [linear_node, sigmoid_node], len(coefficients))
