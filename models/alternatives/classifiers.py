"""Builds classifiers by name, and converts those other than the forest to ONNX."""

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bulksift.features.core.errors import InputError
from bulksift.features.core.table import Array
from bulksift.features.thresholds import Verdict
from bulksift.models.alternatives.bayes import DensityNB
from bulksift.models.learn.forest import convert_forest_to_onnx, get_tree_options
from bulksift.models.learn.metadata import INPUT, OUTPUT
from bulksift.models.learn.term_score import assign_folds
from bulksift.models.settings import CLASSIFIERS, AlgorithmSettings

DENSE_INPUT_CLASSIFIERS = tuple(name for name in CLASSIFIERS if "bayes" in name)
_KERNELS = {"svm-linear": "linear", "svm-rbf": "rbf", "svm-poly": "poly", "svm-tanh": "sigmoid"}


def build_classifier(name: str, settings: AlgorithmSettings | None = None, distance: str = "euclidean") -> Any:
    """Return the unfitted scikit-learn estimator for the classifier `name`, configured by `settings`.

    The estimator has `predict_proba`. `distance` is the metric of the k-NN classifiers.
    """
    settings = settings or AlgorithmSettings()
    priors = [1 - settings.bulk_prior, settings.bulk_prior] if settings.bulk_prior else None
    tree_options = {**get_tree_options(settings), "random_state": settings.seed}

    if name not in CLASSIFIERS:
        raise InputError(f"{name}: not a classifier; valid names are {', '.join(CLASSIFIERS)}")
    if name == "forest":
        return RandomForestClassifier(settings.trees, **tree_options)
    if name.startswith("tree"):
        return DecisionTreeClassifier(criterion="entropy" if name == "tree-entropy" else "gini", **tree_options)
    if name.startswith("naive-bayes-"):
        return DensityNB(name.removeprefix("naive-bayes-"), priors=priors)

    if name.startswith("knn"):
        weights = "distance" if name == "knn-weighted" else "uniform"
        estimator = KNeighborsClassifier(settings.neighbours, weights=weights, metric=distance, algorithm="brute")
    elif name in _KERNELS:
        svm = SVC(kernel=_KERNELS[name], coef0={"svm-poly": 1, "svm-tanh": -1}.get(name, 0))
        estimator = CalibratedClassifierCV(svm, cv=3, ensemble=False)
    elif name == "naive-bayes":
        estimator = GaussianNB(priors=priors, var_smoothing=0.01)
    else:
        estimator = QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.05, priors=priors)
    return make_pipeline(MaxAbsScaler(), estimator)


def convert_classifier_to_onnx(estimator: Any, feature_count: int) -> Any:
    """Convert the fitted `estimator` to ONNX, with the tensors `INPUT` (`feature_count` columns) and `OUTPUT`."""
    if isinstance(estimator, DecisionTreeClassifier):
        return convert_forest_to_onnx([estimator])

    from onnx import TensorProto, helper, numpy_helper
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType

    options = {"zipmap": False, **({"optim": "cdist"} if isinstance(estimator[-1], KNeighborsClassifier) else {})}
    input_types = [(INPUT, FloatTensorType([None, feature_count]))]
    opsets = {"": 17, "ai.onnx.ml": 3}
    model = convert_sklearn(
        estimator, "classifier", input_types, target_opset=opsets, options={id(estimator[-1]): options}
    )

    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.array([1]), "bulk_column"))
    graph.node.append(helper.make_node("Gather", [graph.output[1].name, "bulk_column"], [OUTPUT], axis=1))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [None, 1]))
    return model


def fit_alternative_classifier(
    feature_matrix: Array, probabilities: Array, group_ids: Array, settings: AlgorithmSettings
) -> tuple[Any, Array]:
    """Fit `settings.classifier` to `feature_matrix` and return its ONNX model and held-out scores.

    A row is bulk if its element of `probabilities` exceeds `Verdict.MIN_THRESHOLD`. Cross-validation assigns rows with
    equal `group_ids` to the same fold. The signature matches the `Fit` type.
    """
    estimator = build_classifier(settings.classifier, settings)
    is_bulk = probabilities > Verdict.MIN_THRESHOLD
    target = is_bulk.astype(np.int64)

    folds = PredefinedSplit(assign_folds(group_ids, is_bulk))
    held_out_scores = cross_val_predict(estimator, feature_matrix, target, cv=folds, method="predict_proba")[:, 1]
    return convert_classifier_to_onnx(estimator.fit(feature_matrix, target), feature_matrix.shape[1]), held_out_scores
