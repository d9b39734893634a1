"""The report's card of the messages that scored nearest to the threshold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.models.learn.verdicts import MAX_BORDERLINE_ROWS, VERDICTS
from bulksift.models.tables import Borderline
from bulksift.mr import datasets as ds
from bulksift.mr.io.result_set import ResultSet, load_latest_forest
from bulksift.mr.io.runs import Run
from bulksift.mr.report.cards import Card
from bulksift.mr.report.score_effects import compute_score_effects

_MAX_MARGIN = 0.2  # a score further from the threshold is no close call


class _Candidate(NamedTuple):
    margin: float
    run: Run
    record: Borderline


def _find_candidates(result_set: ResultSet) -> list[_Candidate]:
    """Return the messages of all runs of `result_set` that scored nearest to their own run's threshold."""
    candidates: list[_Candidate] = []
    threshold = None
    for run in result_set.runs:
        if not (run.manifest.has_model and run.has_dataset(ds.BORDERLINE)):
            continue

        # A week that trained no model has kept that of the week before.
        training = run.manifest.training
        threshold = (training and training.threshold) or threshold or load_latest_forest(run).threshold
        records = run.read_table(ds.BORDERLINE).sort_by_columns("message_key")
        margins = np.abs(records.score - threshold)
        candidates += [
            _Candidate(float(margins[row]), run, records.take(slice(row, row + 1)))
            for row in np.argsort(margins, kind="stable")[:MAX_BORDERLINE_ROWS].tolist()
            if margins[row] <= _MAX_MARGIN
        ]
        candidates = sorted(candidates, key=lambda candidate: candidate.margin)[:MAX_BORDERLINE_ROWS]
    return candidates


def build_borderline_cards(result_set: ResultSet, show_personal: bool) -> Iterator[Card]:
    """Yield the card of the messages in `result_set` that scored nearest the threshold, if there are any.

    Subjects are included only if `show_personal` is set.
    """
    candidates = _find_candidates(result_set)
    models = {run: load_latest_forest(run) for run in {candidate.run for candidate in candidates}}

    rows = []
    for _, run, record in candidates:
        row = {
            "Id": record.id.tobytes().hex()[:15],
            **({"Week": run.week.name} if run is not result_set else {}),
            "Score": f"{record.score[0]:.2f}",
            "Threshold": f"{models[run].threshold:.2f}",
            "Verdict": VERDICTS[record.verdict[0]],
        }
        if show_personal:
            row["Subject"] = decode_utf8_lossy(run.read_features(int(record.message_key[0])).subject[0])

        # `record` has no text column, so no reason can reveal a word of the message.
        effects = compute_score_effects(record, record, models[run], redacted=not show_personal)[:3]
        reasons = "; ".join(f"{label} ({effect:+.2f})" for label, effect in effects)
        rows.append({**row, "What moved the score (+ towards bulk)": reasons})

    if rows:
        note = "The model's closest calls. To read one: bulksift explain RUN ID."
        yield Card("Borderline messages", note, rows=rows, numeric=["Score", "Threshold"], wide=True)
