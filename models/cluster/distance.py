"""Cosine similarity between sparse unit vectors, stored as `terms` and `weights`."""

from typing import Any

import numpy as np

from bulksift.features.core.groups import search_sorted
from bulksift.features.core.hashing import TERM_BITS
from bulksift.features.core.table import Array, Ragged
from bulksift.features.tables import Vectors

_PAIR_BATCH_SIZE = 2048
TOLERANCE = 1e-5  # of float32 sums, so that a distance of exactly eps counts as near


def build_sparse_matrix(vectors: Vectors) -> Any:
    """Return `vectors` as a SciPy matrix with a column for every possible term."""
    from scipy.sparse import csr_array

    terms = vectors.terms
    columns = np.minimum(terms.values, 2**TERM_BITS - 2).astype(np.int32)
    return csr_array(
        (vectors.weights.values, columns, terms.offsets.astype(np.int32)), shape=(len(terms), 2**TERM_BITS - 1)
    )


def compute_similarities(left_matrix: Any, left_rows: Array, right_matrix: Any, right_rows: Array) -> Array:
    """Return the dot product of `left_matrix[left_rows[i]]` and `right_matrix[right_rows[i]]` for each `i`."""
    similarities = np.empty(len(left_rows), np.float32)
    for start in range(0, len(left_rows), _PAIR_BATCH_SIZE):
        batch = slice(start, start + _PAIR_BATCH_SIZE)
        left_batch = left_matrix[left_rows[batch]]
        right_batch = right_matrix[right_rows[batch]]
        left_batch.has_canonical_format = right_batch.has_canonical_format = True
        product = left_batch.multiply(right_batch)
        similarities[batch] = Ragged(product.data, product.indptr).reduce_rows(np.add)
    return similarities


def build_compact_matrix(vectors: Vectors) -> Any:
    """Return `vectors` as a SciPy matrix with a column for each term in use, which scikit-learn accepts."""
    from scipy.sparse import csr_array

    terms, columns = np.unique(vectors.terms.values, return_inverse=True)
    offsets = vectors.terms.offsets.astype(np.int32)
    return csr_array(
        (vectors.weights.values, columns.astype(np.int32), offsets), (vectors.row_count, max(len(terms), 1))
    )


def compute_distances(query_vector: Vectors, candidate_vectors: Vectors) -> Array:
    """Return the cosine distance from the single row of `query_vector` to each row of `candidate_vectors`."""
    is_shared, indices = search_sorted(query_vector.terms.values, candidate_vectors.terms.values)
    products = np.zeros(len(is_shared))
    products[is_shared] = candidate_vectors.weights.values[is_shared] * query_vector.weights.values[indices]
    return np.maximum(1 - candidate_vectors.terms.with_values(products).reduce_rows(np.add), 0)
