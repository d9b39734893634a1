"""Group and join operations on sorted keys."""

import numpy as np

from bulksift.features.core.table import Array, Table


def mark_group_starts(*key_columns: Array) -> Array:
    """Return a boolean mask of the rows that start a group of consecutive equal values in all `key_columns`."""
    is_start = np.zeros(len(key_columns[0]), bool)
    is_start[:1] = True
    for key_column in key_columns:
        is_start[1:] |= key_column[1:] != key_column[:-1]
    return is_start


def find_group_bounds(*key_columns: Array) -> tuple[Array, Array]:
    """Return the start index and the length of each group of consecutive equal values in all `key_columns`."""
    starts = np.flatnonzero(mark_group_starts(*key_columns))
    lengths = np.empty_like(starts)
    lengths[:-1] = starts[1:] - starts[:-1]
    lengths[-1:] = len(key_columns[0]) - starts[-1:]
    return starts, lengths


def find_group_slices(keys: Array) -> list[slice]:
    """Return a slice for each group of consecutive equal values in `keys`."""
    starts, lengths = find_group_bounds(keys)
    return [slice(start, start + length) for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)]


def rank_within_group(keys: Array) -> Array:
    """Return each row's zero-based index within its group of consecutive equal values in `keys`."""
    starts, lengths = find_group_bounds(keys)
    return np.arange(len(keys)) - np.repeat(starts, lengths)


def sort_unique(values: Array) -> Array:
    """Return the distinct `values` in ascending order. For hashes, this is several times faster than `np.unique`."""
    sorted_values = np.sort(values)
    return sorted_values[mark_group_starts(sorted_values)]


def drop_duplicates[AnyTable: Table](table: AnyTable, *column_names: str) -> AnyTable:
    """Return one row of `table` for each combination of values in `column_names`, sorted by those columns."""
    table = table.sort_by_columns(*column_names)
    return table.take(mark_group_starts(*(table[name] for name in column_names)))


def take_bottom_k[AnyTable: Table](table: AnyTable, key_column: str, order_column: str, max_rows: int) -> AnyTable:
    """Group `table` by `key_column`, and return each group's rows with the `max_rows` lowest distinct `order_column`.

    Applying this function to every shard and then to the union of the results equals one pass over all rows. That
    bounds the shuffle size for a key shared by a million messages.
    """
    distinct_rows = drop_duplicates(
        Table(table.select_columns(key_column, order_column), row=np.arange(table.row_count)), key_column, order_column
    )
    return table.take(distinct_rows["row"][rank_within_group(distinct_rows[key_column]) < max_rows])


def estimate_distinct_counts(sorted_keys: Array, hashes: Array, query_keys: Array, sketch_size: int) -> Array:
    """Estimate the number of distinct values of each of `query_keys`, from bottom-k sketches of `sketch_size`.

    `sorted_keys` and the 64-bit `hashes` are the columns of a result of `take_bottom_k`. A count below `sketch_size` is
    exact.
    """
    starts, counts = find_equal_ranges(sorted_keys, query_keys)
    is_full = counts == sketch_size

    max_hash_fractions = np.maximum(hashes[starts[is_full] + sketch_size - 1] / 2**64, 1e-12)
    counts[is_full] = np.maximum(np.rint((sketch_size - 1) / max_hash_fractions), sketch_size)
    return counts


def aggregate_by_key(table: Table, key_column: str, **operations: np.ufunc) -> Table:
    """Group `table` by `key_column`, and reduce each column named in `operations` with its ufunc."""
    order = np.argsort(table[key_column])
    keys = table[key_column][order]
    starts = np.flatnonzero(mark_group_starts(keys))

    reduced_columns = {name: operation.reduceat(table[name][order], starts) for name, operation in operations.items()}
    return Table({key_column: keys[starts], **reduced_columns})


def search_sorted(sorted_keys: Array, query_keys: Array) -> tuple[Array, Array]:
    """Look up `query_keys` in the ascending array `sorted_keys`.

    Returns a boolean mask over `query_keys`, and an index into `sorted_keys` for each True in that mask.
    """
    indices = sorted_keys.searchsorted(query_keys)
    is_present = indices < len(sorted_keys)
    is_present[is_present] = sorted_keys[indices[is_present]] == query_keys[is_present]
    return is_present, indices[is_present]


def look_up_values(sorted_keys: Array, values: Array, query_keys: Array, default_values: Array) -> Array:
    """Return the entry of `values`, which is parallel to `sorted_keys`, for each of `query_keys`.

    A key that is not in `sorted_keys` gets its entry in `default_values`, which is parallel to `query_keys`.
    """
    is_present, indices = search_sorted(sorted_keys, query_keys)
    result = default_values.copy()
    result[is_present] = values[indices]
    return result


def take_by_key[AnyTable: Table](table: AnyTable, key_column: str, query_keys: Array) -> AnyTable:
    """Return the row of `table` whose `key_column` equals each of `query_keys`.

    The column may be unsorted, but must contain all `query_keys`.
    """
    order = np.argsort(table[key_column])
    return table.take(order[table[key_column][order].searchsorted(query_keys)])


def find_equal_ranges(sorted_keys: Array, query_keys: Array) -> tuple[Array, Array]:
    """Return the start index and the length of the range in `sorted_keys` that equals each of `query_keys`."""
    starts = sorted_keys.searchsorted(query_keys)
    return starts, sorted_keys.searchsorted(query_keys, "right") - starts
