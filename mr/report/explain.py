"""Explanations of a message's verdict, and of why two messages were or were not clustered together."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from bulksift.features.core.errors import InputError
from bulksift.features.core.hashing import decode_utf8_lossy
from bulksift.features.extract import extract_features
from bulksift.features.mail.message import Message
from bulksift.features.tables import Features, ModelInput
from bulksift.features.text.tfidf import NO_CUT
from bulksift.models.campaigns.classification import CAMPAIGN, CLUSTER_CLASS_DESCRIPTIONS
from bulksift.models.campaigns.sender_profiles import build_unknown_senders, look_up_profiles
from bulksift.models.campaigns.senders import match_correspondents
from bulksift.models.campaigns.threads import RelationFlag
from bulksift.models.cluster.canopy import compute_canopy_keys
from bulksift.models.cluster.distance import compute_distances
from bulksift.models.cluster.vectors import build_template_vectors
from bulksift.models.learn.behaviour import build_behaviour_matrix
from bulksift.models.learn.category_scores import SPAM_COLUMN, compute_authentication_log_odds
from bulksift.models.learn.model import Model
from bulksift.models.learn.output import format_campaign_id, format_rows
from bulksift.models.tables import Keys, Results, SenderContext, SenderProfiles
from bulksift.mr import datasets as ds
from bulksift.mr.io.model_files import load_forest
from bulksift.mr.io.result_set import ResultSet
from bulksift.mr.io.runs import Run
from bulksift.mr.report.chains import find_chain
from bulksift.mr.report.score_effects import (
    compute_score_effects,
    compute_term_effects,
    describe_sender,
    get_feature_values,
)
from bulksift.mr.report.text import escape_control_characters
from bulksift.mr.weeks import compute_week_numbers

_THREAD_DESCRIPTIONS = {
    RelationFlag.ANSWERS: "it answers a stored message",
    RelationFlag.ANSWERED: "someone answered it",
    RelationFlag.CONTINUES: "its sender wrote more in its thread",
}
_REPUTATION_DESCRIPTIONS = {
    RelationFlag.RECIPROCATED: "its reader has written to them",
    RelationFlag.CORRESPONDENT: "corresponds with people",
    RelationFlag.REPLIER: "writes replies",
    RelationFlag.ONE_WAY: "sends much, and neither answers nor is written to",
}


def _describe_cluster(result_row: Results) -> str:
    """Return a description of the cluster or campaign membership of the message in `result_row`."""
    if result_row.campaign[0]:
        return f"in campaign {format_campaign_id(int(result_row['campaign'][0]))}"
    if not result_row.cluster[0]:
        return "in no cluster"
    return f"in a cluster that is no campaign: {CLUSTER_CLASS_DESCRIPTIONS[result_row['cluster_class'][0]]}"


def _explain_score(record: ModelInput, senders: SenderContext, model: Model) -> dict[str, Any]:
    """Return the threshold of `model`, and the feature and term contributions to its score for `record`.

    `senders` is the context of `record`.
    """
    return {
        "threshold": model.threshold,
        "score_effects": compute_score_effects(record, senders, model),
        "term_effects": compute_term_effects(record, model),
        **_explain_category(record, senders, model),
    }


def _explain_category(record: ModelInput, senders: SenderContext, model: Model) -> dict[str, Any]:
    """Return the parts of the log odds of spam that `model` gives `record`, and its log odds of a notification.

    `senders` is the context of `record`. The result is empty if `model` has no category model.
    """
    matrix = build_behaviour_matrix(record, senders)
    spam_log_odds, notification_log_odds = model.compute_category_log_odds(record, matrix)[0].tolist()
    if not model.label_model or np.isnan(spam_log_odds):
        return {}

    unadapted = float(model.label_model.compute_category_log_odds(matrix, record.message_flags)[0, SPAM_COLUMN])
    authentication = float(compute_authentication_log_odds(record.message_flags)[0])
    log_odds = {
        "spam": spam_log_odds,
        "behaviour": unadapted - authentication,
        "authentication": authentication,
        "words": spam_log_odds - unadapted,
        "notification": notification_log_odds,
    }
    return {"category_log_odds": {name: round(value, 2) for name, value in log_odds.items()}}


def _describe_category(explanation: dict[str, Any]) -> str:
    """Return the category in `explanation` with the message's own evidence, or "" unless its verdict is bulk."""
    if explanation["verdict"] != "bulk" or "category_log_odds" not in explanation:
        return explanation["category"] or ""

    evidence_text = (
        "its own log odds of spam are {spam:+.1f} (behaviour {behaviour:+.1f}, authentication {authentication:+.1f}, "
        "words {words:+.1f}), and of a notification {notification:+.1f}"
    ).format(**explanation["category_log_odds"])
    note = "; a label or its campaign's kind can outweigh them" if explanation["basis"] != "model" else ""
    return f"{explanation['category'] or 'uncertain'}; {evidence_text}{note}"


def _explain_text(result_set: ResultSet, record: Features) -> dict[str, Any]:
    """Return the authored and removed text of `record`, and the fractions of leading and trailing boilerplate.

    Boilerplate is detected with the vocabulary of `result_set`.
    """
    start, end = result_set.vocabulary.find_authored_range(
        record, result_set.vocabulary.get_frequencies(record.terms.values)
    )
    return {
        "text": decode_utf8_lossy(record.text[0]),
        "cut": decode_utf8_lossy(record.removed_text[0]),
        "boilerplate": {"first": float(start[0] / NO_CUT), "last": float(1 - end[0] / NO_CUT)},
    }


def _find_containing_run(result_set: ResultSet, result_row: Results) -> Run:
    """Return the weekly run of `result_set` in which `result_row` was received, or else `result_set.runs[0]`."""
    week_number = compute_week_numbers(int(result_row.received[0]))
    matches = (
        week_run for week_run in result_set.runs if week_run.get_week_run() and week_run.week.number == week_number
    )
    return next(matches, result_set.runs[0])


def _read_sender_context(run: Run, record: Features, relation_flags: int) -> tuple[Features, SenderContext]:
    """Return `record` and its sender context as `run` scored them, given the `relation_flags` of its result."""
    if not run.has_dataset(ds.SENDER_PROFILES):
        return record, build_unknown_senders(1)

    blocks = run.read_blocks(ds.SENDER_PROFILES)
    profiles = SenderProfiles.concat(block.take(block.key == record.account[0]) for block in blocks)
    pair_blocks = run.read_blocks(ds.CORRESPONDENT_PAIRS)
    authenticating_keys = Keys.concat(block.take(block.key == record.account[0]) for block in pair_blocks)
    _, message_flags = match_correspondents(authenticating_keys.key, record)

    return record.with_columns(message_flags=message_flags), SenderContext(
        sender_profile=look_up_profiles(profiles, record.account, message_flags),
        is_reciprocated=np.array([relation_flags & RelationFlag.RECIPROCATED > 0]),
    )


def _describe_reputation(record: Features, senders: SenderContext, relation_flags: int) -> list[str]:
    """Return sentences about the sender of `record`, from its context `senders` and its `relation_flags`."""
    history = describe_sender(get_feature_values(build_behaviour_matrix(record, senders)))
    flag_descriptions = [text for flag, text in _REPUTATION_DESCRIPTIONS.items() if relation_flags & flag]
    return [history, *flag_descriptions] if history else flag_descriptions


def explain_stored_message(result_set: ResultSet, result_row: Results) -> dict[str, Any]:
    """Return the output row for `result_row` of `result_set`, extended with the evidence for the verdict."""
    explanation: dict[str, Any] = dict(next(format_rows(result_row)))
    if explanation["problem"]:
        return explanation

    result_set = _find_containing_run(result_set, result_row)
    record = result_set.read_features(int(result_row.message_key[0]))
    relation_flags = result_row.relation_flags[0]
    explanation["thread"] = [text for flag, text in _THREAD_DESCRIPTIONS.items() if relation_flags & flag]
    record, senders = _read_sender_context(result_set, record, relation_flags)
    explanation["standing"] = _describe_reputation(record, senders, relation_flags)
    explanation["traces"] = decode_utf8_lossy(result_row.observables[0]).split()

    if result_set.is_clustered:
        vector = result_set.build_vectors(record)
        representatives = result_set.read_table(ds.REPRESENTATIVES)
        explanation["cluster"] = _describe_cluster(result_row)
        if not vector.terms.lengths[0]:
            explanation["cluster"] += "; it has too little text of its own to be clustered by"
        elif representatives.row_count and result_row.cluster_class[0] != CAMPAIGN:
            distances = compute_distances(vector, result_set.build_vectors(representatives))
            explanation["nearest"] = {
                "campaign": format_campaign_id(int(representatives.campaign[distances.argmin()])),
                "distance": float(distances.min()),
                "eps": result_set.settings.eps,
            }

    if explanation["score"] is not None:
        explanation |= _explain_score(record, senders, load_forest(result_set.path))
    return explanation | _explain_text(result_set, record)


def explain_new_message(result_set: ResultSet, message: Message, model: Model) -> dict[str, Any]:
    """Return the output row and the evidence for a `message` that is not in `result_set`, scored by `model`."""
    record = extract_features([message], model.suspect_words)
    row = next(format_rows(model.build_verdicts([message])))
    senders = build_unknown_senders(1)
    if model.scoring_index:
        record, senders = model.scoring_index.look_up_senders(record)
    membership = f"it would join campaign {row['campaign']}" if row["campaign"] else "it is near no campaign"
    return {
        **row,
        "traces": decode_utf8_lossy(record.observables[0]).split(),
        "cluster": f"not in this mail; {membership}",
        "standing": _describe_reputation(record, senders, 0),
        **_explain_score(record, senders, model),
        **_explain_text(result_set, record),
    }


def _format_text_block(title: str, text: str) -> Iterator[str]:
    """Yield `title`, followed by the non-blank lines of `text`, indented."""
    yield f"\n{title}:" + ("" if text.strip() else " none")
    yield from (f"  | {line.expandtabs().strip()}" for line in text.split("\n") if line.strip())


def format_explanation(explanation: dict[str, Any]) -> Iterator[str]:
    """Yield the terminal output for an `explanation` from `explain_stored_message` or `explain_new_message`."""
    basis = explanation["basis"]
    reason = explanation["problem"] or (f"on the basis of the {basis}" if basis else "there is no evidence")
    nearest = ""
    if "nearest" in explanation:
        nearest = "campaign {campaign}, at distance {distance:.2f} (eps is {eps})".format(**explanation["nearest"])

    fields = {
        "message": explanation["id"],
        "source": explanation["source"],
        "received": explanation["received"] or "unknown",
        "from": explanation["sender"],
        "to": explanation["recipient"],
        "client": explanation["client_ip"],
        "subject": explanation["subject"],
        "verdict": f"{explanation['verdict']}{', ' if basis else ': '}{reason}",
        "category": _describe_category(explanation),
        "thread": "; ".join(explanation.get("thread", ())),
        "sender": "; ".join(explanation.get("standing", ())),
        "traces": " ".join(explanation.get("traces", ())),
        "cluster": explanation.get("cluster"),
        "nearest": nearest,
    }
    yield from (f"{name:9} {escape_control_characters(value)}" for name, value in fields.items() if value)

    if "threshold" in explanation and explanation["score"] is not None:
        yield (
            f"score     {explanation['score']:.2f} (bulk above {explanation['threshold']:.2f})\n\n"
            "What moved the score (+ towards bulk):"
        )
        yield from (f"  {effect:+.2f}  {label}" for label, effect in explanation["score_effects"])
        if explanation["term_effects"]:
            yield "\nThe words and fields that weigh most, in log odds:"
        yield from (f"  {effect:+.2f}  {label}" for label, effect in explanation["term_effects"])

    if "text" in explanation:
        yield from _format_text_block("Text used", explanation["text"])
        yield from _format_text_block("Text cut (quotes, signature, footer, patch)", explanation["cut"])
        for side, fraction in explanation["boilerplate"].items():
            if fraction:
                yield (
                    f"\nThe {side} {fraction:.0%} of the text used is boilerplate that other messages share, "
                    "and was not clustered."
                )


def _describe_chain(chain: Sequence[dict[str, Any]]) -> str:
    """Return a clause about `chain`, the result of `find_chain` for two messages that are no neighbours."""
    if not chain:
        return "an earlier week's representatives join them, or members beyond those that were searched."
    if len(chain) == 1:
        return f"they have {chain[0]['reason']}."
    return f"a chain of {len(chain)} steps joins them."


def _format_conclusion(
    is_joined: bool, comparisons: Collection[dict[str, Any]], chain: Sequence[dict[str, Any]], min_points: int
) -> str:
    """Return a sentence that explains why two messages were clustered together, if `is_joined`, or why not.

    `comparisons` contains their distance in each vector space, `chain` the steps between them, and `min_points` is the
    DBSCAN core point threshold.
    """
    within_eps = [comparison for comparison in comparisons if 0 < comparison["eps"] >= comparison["distance"]]
    if is_joined:
        return "They joined: " + (
            "they are neighbours." if within_eps else f"they are not neighbours, but {_describe_chain(chain)}"
        )

    if not within_eps:
        return "They did not join: they are too far apart, and no chain of core messages links them."
    if not any(comparison["shared_canopies"] for comparison in within_eps):
        return "They did not join: they are near, but share no canopy, so they were never compared."
    return (
        "They did not join: they are near, but a cluster grows only through messages that were found to have "
        f"{min_points - 1} neighbours."
    )


def explain_pair(result_set: ResultSet, result_rows: Sequence[Results]) -> dict[str, Any]:
    """Return the distances between the two `result_rows` of `result_set`, and why they do or do not share a cluster."""
    rows = [next(format_rows(result)) for result in result_rows]
    for row in rows:
        if row["problem"] or not result_set.is_clustered:
            raise InputError(f"{row['id']} was not clustered: {row['problem'] or 'this run only scored its mail'}")

    records = Features.concat(
        _find_containing_run(result_set, result).read_features(int(result.message_key[0])) for result in result_rows
    )
    result_set = _find_containing_run(result_set, result_rows[1])
    chain = []
    first, second = result_rows
    if first.cluster[0] == second.cluster[0] != 0 and result_set.read_features(int(first.message_key[0])).row_count:
        chain = find_chain(result_set, int(first.cluster[0]), records.message_key)
    settings = result_set.settings

    comparisons: dict[str, Any] = {}
    for name, vectors, eps in (
        ("texts", result_set.build_vectors(records), settings.eps),
        ("templates", build_template_vectors(records), settings.series_eps),
    ):
        if vectors.terms.lengths.all():
            comparisons[name] = {
                "distance": float(compute_distances(vectors.take(slice(0, 1)), vectors.take(slice(1, 2)))[0]),
                "eps": eps,
                "terms": vectors.terms.lengths.tolist(),
                "shared_terms": len(np.intersect1d(vectors.terms.get_row(0), vectors.terms.get_row(1))),
                "shared_canopies": int(np.equal(*compute_canopy_keys(vectors, settings.canopy_keys)).sum()),
            }

    messages = [
        {"id": row["id"], "cluster": _describe_cluster(result)} for row, result in zip(rows, result_rows, strict=True)
    ]
    is_joined = any(first[name][0] == second[name][0] != 0 for name in ("cluster", "campaign"))
    conclusion = _format_conclusion(is_joined, comparisons.values(), chain, settings.min_points)
    return {"messages": messages, **comparisons, "chain": chain, "conclusion": conclusion}


def format_pair_explanation(explanation: dict[str, Any]) -> Iterator[str]:
    """Yield the terminal output for an `explanation` from `explain_pair`."""
    yield from ("{id}  {cluster}".format(**message) for message in explanation["messages"])

    line_format = (
        "distance {distance:.2f} (eps is {eps}); {shared_terms} shared terms of {terms[0]} and {terms[1]}; "
        "{shared_canopies} shared canopies"
    )
    for name in ("texts", "templates"):
        line = line_format.format(**explanation[name]) if name in explanation else "not compared: one or both have none"
        yield f"{name:10} " + line
    yield explanation["conclusion"]
    if len(explanation["chain"]) > 1:
        yield from (f"  {step['from'][:15]} and {step['to'][:15]}: {step['reason']}" for step in explanation["chain"])
