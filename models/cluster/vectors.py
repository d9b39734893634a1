"""The points that are clustered: a vector for each message's text, and one for its template."""

from collections.abc import Sequence

import numpy as np

from bulksift.features.core.table import Ragged
from bulksift.features.signals.binning import compute_signal_terms
from bulksift.features.signals.catalogue import SIGNALS
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import Texts, Vectors
from bulksift.features.text.tfidf import Vocabulary, blend_vectors, normalize_rows
from bulksift.models.cluster.points import POINT_KIND, PointKind
from bulksift.models.settings import AlgorithmSettings
from bulksift.models.tables import Points


def build_text_vectors(
    texts: Texts, vocabulary: Vocabulary, best_signal_indices: Sequence[int], settings: AlgorithmSettings
) -> Vectors:
    """Return the TF-IDF vector of each of `texts`, weighted by `vocabulary`. A message without terms has an empty one.

    The signals at `best_signal_indices` are added to each vector with the weight `settings.signal_share`.
    """
    is_textless_record = texts.message_flags & MessageFlag.TEXTLESS_RECORD > 0
    if is_textless_record.any():
        positions = texts.term_positions
        is_retained = np.repeat(~is_textless_record, positions.lengths) | np.isin(
            positions.values, np.array(best_signal_indices) - len(SIGNALS)
        )
        texts = texts.with_columns(
            **{name: texts[name].filter_values(is_retained) for name in ("terms", "counts", "term_positions")}
        )

    vectors = vocabulary.build_vectors(texts, settings.weighting)
    if not settings.signal_share:
        return vectors

    signal_terms = compute_signal_terms(texts)[:, best_signal_indices]
    terms = Ragged(signal_terms.ravel(), np.arange(texts.row_count + 1) * signal_terms.shape[1])
    terms = terms.filter_values(((signal_terms != 0) & (vectors.terms.lengths > 0)[:, None]).ravel())
    return blend_vectors(
        vectors, Vectors(terms=terms, weights=terms.with_values(np.ones(len(terms.values)))), settings.signal_share
    )


def build_template_vectors(texts: Texts) -> Vectors:
    """Return the template vector of each of `texts`, with equal weights for all terms."""
    tags = texts.template
    return Vectors(terms=tags, weights=normalize_rows(tags.with_values(np.ones(len(tags.values)))))


def build_points(
    texts: Texts, vocabulary: Vocabulary, best_signal_indices: Sequence[int], settings: AlgorithmSettings
) -> Points:
    """Return the non-empty text vectors of `texts`, followed by their template vectors, keyed by `point`.

    `vocabulary`, `best_signal_indices` and `settings` are passed to `build_text_vectors`. Template vectors are omitted
    if `settings.series_eps` is 0.
    """
    point_tables = [
        Points.from_tables(
            build_text_vectors(texts, vocabulary, best_signal_indices, settings), point=texts.message_key
        )
    ]
    if settings.series_eps:
        template_keys = POINT_KIND.set_kind(texts.message_key, PointKind.TEMPLATE)
        point_tables.append(Points.from_tables(build_template_vectors(texts), point=template_keys))
    return Points.concat(points.take(points.terms.lengths > 0) for points in point_tables)
