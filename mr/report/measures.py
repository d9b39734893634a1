"""Formatting of evaluation metrics as table rows and page cards."""

from typing import Any

from bulksift.mr.report import charts
from bulksift.mr.report.cards import Card, build_chart_card

_METRIC_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "f_alpha": "F with alpha {alpha:g}",
    "e": "E",
    "personal_flagged": "Personal called bulk",
    "error_rate": "Error rate",
    "global_accuracy": "Global accuracy",
    "average_accuracy": "Average accuracy",
    "break_even": "Break-even point",
    "roc_area": "Area under ROC",
}
_CONFUSION_CELLS = (("Bulk found", 0, 0), ("Bulk missed", 0, 1), ("Personal flagged", 1, 0), ("Personal passed", 1, 1))


def _format_metric(metrics: dict[str, Any], metric_name: str) -> str:
    """Format `metrics[metric_name]` with its confidence interval, if any. Return "-" if the metric is undefined."""
    if metrics.get(metric_name) is None:
        return "-"

    interval = metrics["intervals"].get(metric_name) or metrics.get(f"{metric_name}_interval")
    return f"{metrics[metric_name]:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def format_metric_rows(metrics: dict[str, Any]) -> list[dict[str, str]]:
    """Return a row per confusion matrix cell and per metric in `metrics`, with a column per subset of the mail."""
    subsets = {
        "All mail": metrics,
        "Campaign members": metrics["campaign_members"],
        "Other mail": metrics["other_mail"],
    }
    rows = [
        {"Measure": title, **{name: f"{subset['confusion'][row][column]:,}" for name, subset in subsets.items()}}
        for title, row, column in _CONFUSION_CELLS
    ]

    for key, title in _METRIC_TITLES.items():
        if key != "f_alpha" or metrics["alpha"] != 1:
            cells = {name: _format_metric(subset, key) for name, subset in subsets.items()}
            rows.append({"Measure": title.format(**metrics), **cells})
    return rows


def format_category_rows(metrics: dict[str, Any]) -> list[dict[str, str]]:
    """Return a row for each label in the category `metrics`, with a column for each category that its messages got."""
    return [
        {"Labelled": label, **{category.title(): f"{count:,}" for category, count in counts.items()}}
        for label, counts in metrics["confusion"].items()
    ]


def describe_category_metrics(metrics: dict[str, Any]) -> str:
    """Return a sentence with the rates in the category `metrics`."""
    rate = metrics["wanted_called_spam"]
    return f"Of {metrics['messages']:,} bulk messages found, {metrics['accuracy']:.1%} have their labelled category" + (
        "." if rate is None else f", and {rate:.1%} of the wanted ones are called spam."
    )


def format_cluster_rows(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    """Return rows that compare the campaigns' cluster `metrics` with those of a random partition."""
    return [
        {"Clusters": name.title(), "Campaigns": metrics[name], "Random partition": metrics["random"][name]}
        for name in ("cohesion", "separation", "silhouette")
    ]


def build_evaluation_cards(metrics: dict[str, Any]) -> list[Card]:
    """Return a table card of `metrics`, followed by chart cards of the curves if `metrics` has the key "roc"."""
    rows = format_metric_rows(metrics)
    note = (
        f"{metrics['messages']:,} labelled messages, with 95% intervals. "
        f"{len(metrics['unmatched_labels']):,} labels match no message."
    )
    cards = [Card("Against the labels", note, rows=rows, numeric=list(rows[0])[1:], wide=True)]
    if metrics["categories"]:
        rows = format_category_rows(metrics["categories"])
        note = describe_category_metrics(metrics["categories"])
        cards.append(Card("Categories against the labels", note, rows=rows, numeric=list(rows[0])[1:], wide=True))
    if "roc" not in metrics:
        return cards

    deciles = [step / 10 for step in range(1, 11)]
    diagonal = [[0, 0], [1, 1]]
    decile_label = "share of mail seen, highest scores first"
    curves = {
        "ROC": ({"bulk found": metrics["roc"], "chance": diagonal}, "share of personal mail flagged"),
        "Precision and recall": ({"precision": metrics["precision_recall"]}, "recall"),
        "Cumulative gain": (
            {"bulk found": [(0, 0), *zip(deciles, metrics["gain"], strict=True)], "chance": diagonal},
            decile_label,
        ),
        "Lift": ({"lift": list(zip(deciles, metrics["lift"], strict=True)), "chance": [[0, 1], [1, 1]]}, decile_label),
    }
    return cards + [
        build_chart_card(title, charts.draw_line_chart(title, series, x_label))
        for title, (series, x_label) in curves.items()
    ]
