"""The read-only functions of `import bulksift`, which start no job. Each takes a run or a store."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import decode_utf8_lossy, encode_utf8
from bulksift.features.mail.boundary import TrustBoundary
from bulksift.features.mail.dates import format_iso_time
from bulksift.features.mail.message import Message
from bulksift.models.learn.output import Row, format_rows
from bulksift.mr import search
from bulksift.mr.io.label_files import read_labels
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.publishing import REPORT_FILE
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.settings_file import compile_settings
from bulksift.mr.report import explain as explaining
from bulksift.mr.report import maps
from bulksift.mr.report.campaigns import parse_kind
from bulksift.mr.settings import Settings
from bulksift.mr.store.loader import load_model, open_results

PathLike = str | os.PathLike[str]


def _resolve_results(results: ResultSet | PathLike) -> ResultSet:
    """Return `results` if it is a `ResultSet`, or else the run or store opened from the path `results`."""
    return results if isinstance(results, ResultSet) else open_results(results)


def find(
    results: ResultSet | PathLike,
    file: PathLike | None = None,
    *,
    message_id: str | None = None,
    sender: str | None = None,
    recipient: str | None = None,
    domain: str | None = None,
    ip: str | None = None,
    campaign: str | None = None,
    operation: str | None = None,
) -> Iterator[Row]:
    """Return an iterator over the rows of `results` that match every filter argument that is not None.

    `file` is the path of a message. It selects the campaign that the message belongs to or would join, or else the
    copies of the message.
    """
    filters = {"message_id": message_id, "sender": sender, "recipient": recipient, "domain": domain, "ip": ip}
    path = None if file is None else os.fspath(file)
    blocks = search.find_results(
        _resolve_results(results), file=path, campaign=campaign, operation=operation, **filters
    )
    return chain.from_iterable(map(format_rows, blocks))


def explain(results: ResultSet | PathLike, message: PathLike, other: PathLike | None = None) -> dict[str, Any]:
    """Return an explanation of the verdict of `message` in `results`.

    If `other` is a second message, explain instead why the two were or were not clustered together. `message` and
    `other` are each a bulksift id, a Message-ID or a file path.
    """
    run = _resolve_results(results)
    resolved_messages = [search.resolve_message(run, os.fspath(name)) for name in (message, other) if name is not None]
    stored_messages = [resolved for resolved in resolved_messages if not isinstance(resolved, Message)]

    if other is not None:
        if len(stored_messages) < 2:
            raise InputError(f"{run.path}: does not contain both messages, so they were never compared")
        return explaining.explain_pair(run, stored_messages)

    if isinstance(resolved_messages[0], Message):
        return explaining.explain_new_message(run, resolved_messages[0], load_model(run.path))
    return explaining.explain_stored_message(run, resolved_messages[0])


def evaluate(results: ResultSet | PathLike, labels: PathLike | None = None, alpha: float = 1) -> dict[str, Any]:
    """Return the classification metrics of `results` against the CSV file `labels`, if that is not None.

    The key `clusters` contains the partition metrics of the campaigns. `alpha` is the weight of recall in the
    F-measure.
    """
    run = _resolve_results(results)
    label_file = labels and read_labels(os.fspath(labels))
    from bulksift.mr.report.evaluation import compute_cluster_metrics, evaluate_against_labels

    metrics = evaluate_against_labels(run, label_file, alpha) if label_file else {}
    return {**metrics, "clusters": compute_cluster_metrics(run)}


def report(
    results: ResultSet | PathLike, labels: PathLike | None = None, *, show_personal: bool = False
) -> dict[str, Any]:
    """Write `report.html` into the run or store `results`, and return a dict of its `path` and `unmatched_labels`.

    If `labels` is the path of a CSV file, the report includes classification metrics against those labels. Private
    content is masked unless `show_personal` is true.
    """
    from bulksift.mr.report.page import render_report

    run = _resolve_results(results)
    metrics = None
    if labels:
        from bulksift.mr.report.evaluation import evaluate_against_labels

        metrics = evaluate_against_labels(run, read_labels(os.fspath(labels)))

    path = f"{run.path}/{REPORT_FILE}"
    get_filesystem(run.path).write(path, render_report(run, metrics, show_personal))
    return {"path": path, "unmatched_labels": metrics["unmatched_labels"] if metrics else []}


def rspamd_map(results: ResultSet | PathLike, kind: str, of: Literal["domains", "senders"] = "domains") -> list[str]:
    """Return the sorted Rspamd map entries for the campaigns of `kind` in `results`.

    The entries are link hosts if `of` is "domains", and authenticated sender addresses if `of` is "senders".
    """
    return maps.build_rspamd_map(_resolve_results(results), parse_kind(kind), "hosts" if of == "domains" else "sender")


def _format_message(message: Message) -> dict[str, Any]:
    """Return the parsed fields of `message` as a JSON-serializable dict."""

    def sanitize_text(text: str) -> str:
        """Return `text` with its undecodable bytes replaced by U+FFFD."""
        return decode_utf8_lossy(encode_utf8(text))

    return {
        "id": message.id.hex(),
        "source": sanitize_text(message.source),
        "message_id": sanitize_text(message.message_id) or None,
        "received": format_iso_time(message.received),
        "sender": sanitize_text(message.sender),
        "mailbox": sanitize_text(message.mailbox),
        "in_reply_to": sanitize_text(message.parent) or None,
        "subject": sanitize_text(message.subject),
        "text": sanitize_text(message.text),
        "own_text": sanitize_text(message.authored.text),
        "links": [sanitize_text(link.host + link.path) for link in message.links],
        "client_ip": message.client_ip or None,
        "authenticated": message.authenticated,
        "envelope_sender": sanitize_text(message.envelope_sender) or None,
        "reply_to": sanitize_text(message.reply_to) or None,
        "contacts": [contact.name for contact in message.contacts],
        "attachments": [{"type": kind, "sha256": digest} for kind, digest in message.attachments],
        "problem": sanitize_text(message.problem) or None,
    }


def _read_messages(input_paths: list[str], settings: Settings) -> Iterator[Message]:
    """Yield the messages in `input_paths`, parsed with the trust boundary that a run with `settings` would learn."""
    parser = settings.records.create_parser()
    if input_paths == ["-"]:
        parser = parser.with_boundary(settings.override_boundary(TrustBoundary()))
        yield from map(parser.parse_delivery, parser.split_stream(sys.stdin.buffer, "-"))
        return

    from bulksift.mr.boundary import learn_site_boundary
    from bulksift.mr.engines.planning import make_plan
    from bulksift.mr.io.splits import read_split

    plan = make_plan(input_paths, parser, 1)
    parser = parser.with_boundary(learn_site_boundary(plan, settings))
    for split in plan.splits:
        yield from map(parser.parse_delivery, read_split(split, parser))


def inspect(inputs: PathLike | Iterable[PathLike], *, settings: Settings | None = None) -> Iterator[dict[str, Any]]:
    """Return an iterator with a dict of the fields of each message in `inputs`, parsed with `settings`."""
    paths = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    return map(_format_message, _read_messages(paths, compile_settings(settings or Settings())))
