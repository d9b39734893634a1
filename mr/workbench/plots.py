"""SVG plots of fitted clusterers."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import dendrogram, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import pairwise_distances

from bulksift.features.core.table import Array
from bulksift.mr.report.charts import COLOURS, render_svg, render_text

_MAX_LEAVES = 70


def _interpolate_colour(bulk_labels: Array) -> str:
    """Return a hex colour between the personal and the bulk colour, interpolated by the mean of `bulk_labels`.

    NaN means unlabelled. If all values are NaN, the colour for unknown is returned.
    """
    if np.isnan(bulk_labels).all():
        return COLOURS["unknown"]

    endpoints = np.array([list(bytes.fromhex(COLOURS[name][1:])) for name in ("personal", "bulk")])
    return (
        "#"
        + bytes(np.rint(endpoints[0] + np.nanmean(bulk_labels) * (endpoints[1] - endpoints[0])).astype(np.uint8)).hex()
    )


def draw_dendrogram(feature_matrix: Any, metric: str, linkage_method: str, bulk_labels: Array, group_ids: Array) -> str:
    """Return an SVG dendrogram of the rows of `feature_matrix`, with `linkage_method` and the distance `metric`.

    For legibility, at most `_MAX_LEAVES` rows are drawn, selected in groups of equal `group_ids`. Leaves are coloured
    by `bulk_labels`.
    """
    _, group_indices, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    row_indices = np.flatnonzero((sizes[group_indices] > 1) & (sizes[group_indices] < 12))
    row_indices = np.append(
        row_indices[np.argsort(group_indices[row_indices], kind="stable")][: _MAX_LEAVES - 20],
        np.flatnonzero(sizes[group_indices] == 1)[:20],
    )
    row_indices = row_indices if len(row_indices) > 2 else np.arange(min(_MAX_LEAVES, len(group_ids)))

    tree = dendrogram(
        linkage(
            squareform(pairwise_distances(feature_matrix[row_indices], metric=metric), checks=False), linkage_method
        ),
        no_plot=True,
    )
    max_height = max(np.max(tree["dcoord"]), 1e-9)
    x_scale = 41 / len(row_indices)

    paths = (
        "M" + " ".join(f"{42 + x * x_scale:.1f} {205 - 185 * y / max_height:.1f}" for x, y in zip(xs, ys, strict=True))
        for xs, ys in zip(tree["icoord"], tree["dcoord"], strict=True)
    )
    dots = (
        f'<circle cx="{42 + (10 * position + 5) * x_scale:.1f}" cy="210" r="2.6" '
        f'fill="{_interpolate_colour(bulk_labels[row_indices[[leaf]]])}"/>'
        for position, leaf in enumerate(tree["leaves"])
    )
    labels = (
        render_text(36, 24, f"{max_height:.2f}", "end")
        + render_text(36, 209, "0", "end")
        + render_text(240, 234, f"{linkage_method} linkage; red is bulk, blue personal")
    )
    return render_svg("Dendrogram", f'<path d="{"".join(paths)}" fill="none" stroke="#56606b"/>{"".join(dots)}{labels}')


def draw_self_organising_map(estimator: Any, bulk_labels: Array) -> str:
    """Return an SVG of the fitted map `estimator`, with cells sized by message count and coloured by `bulk_labels`."""
    positions = estimator.positions_ - estimator.positions_.min(axis=0)
    cell_spacing = 250 / (positions.max() + 1)
    sizes = np.bincount(estimator.labels_, minlength=len(positions))

    cells = (
        f'<circle cx="{105 + (x + 0.5) * cell_spacing:.1f}" cy="{5 + (y + 0.5) * cell_spacing:.1f}" '
        f'r="{cell_spacing * (0.08 + 0.4 * np.log1p(size) / np.log1p(sizes.max())):.1f}" '
        f'fill="{_interpolate_colour(bulk_labels[estimator.labels_ == cell])}"/>'
        for cell, ((x, y), size) in enumerate(zip(positions, sizes, strict=True))
    )
    return render_svg(
        "Self-organising map",
        "".join(cells) + render_text(230, 274, "red is bulk, blue personal; a larger cell holds more"),
        height=280,
    )
