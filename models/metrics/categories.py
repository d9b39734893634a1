"""Metrics of the categories of bulk mail against category labels."""

from typing import Any

import numpy as np

from bulksift.features.core.table import Array
from bulksift.models.categories import CATEGORIES, CATEGORY_LABELS, NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM, WANTED


def compute_category_metrics(category_labels: Array, categories: Array) -> dict[str, Any] | None:
    """Return the metrics of the `categories` that have one of `category_labels`, or None if none has.

    A message without a category is an error. `confusion` counts the messages by label and then by category.
    """
    is_labelled = category_labels != NO_CATEGORY
    if not is_labelled.any():
        return None

    counts = np.zeros((WANTED + 1, len(CATEGORIES)), np.int64)
    np.add.at(counts, (category_labels[is_labelled], categories[is_labelled]), 1)
    correct_count = counts.trace() + counts[WANTED, [NEWSLETTER, NOTIFICATION]].sum()
    wanted_counts = counts[[NEWSLETTER, NOTIFICATION, WANTED]].sum(axis=0)

    column_names = [category or "none" for category in CATEGORIES]
    return {
        "messages": int(counts.sum()),
        "accuracy": float(correct_count / counts.sum()),
        "wanted_called_spam": float(wanted_counts[SPAM] / wanted_counts.sum()) if wanted_counts.any() else None,
        "confusion": {
            label: dict(zip(column_names, counts[code].tolist(), strict=True))
            for label, code in CATEGORY_LABELS.items()
            if counts[code].any()
        },
    }
