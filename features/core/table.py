"""Columns of equal length: the unit of work in every stage."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bulksift.features.core.packing import Packing

Array = NDArray[Any]
_MIN_PACKED_SORT_ROWS = 4000  # from this row count, ranking the columns is faster than np.lexsort
_MAX_GATHER_ROW_LENGTH = 48  # above this mean length, copying whole rows is faster than indexing their values


def compute_offsets(lengths: Array) -> Array:
    """Return the start offset of each segment with these `lengths`, followed by the end offset of the last."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(start, start + length)` for each pair of `starts` and `lengths`."""
    offsets = compute_offsets(lengths)
    return (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])


def build_string_column(byte_strings: Sequence[bytes]) -> Array:
    """Return `byte_strings` as an object array. Text columns contain bytes because mail may be invalid UTF-8."""
    column = np.empty(len(byte_strings), object)
    column[:] = byte_strings
    return column


@dataclass(slots=True)
class Ragged:
    """A list of numbers for each row: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], dtype: DTypeLike) -> Ragged:
        """Build a `Ragged` of `dtype` with one row for each sequence in `rows`."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.fromiter(chain.from_iterable(rows), dtype), compute_offsets(lengths))

    @classmethod
    def from_empty_rows(cls, row_count: int, dtype: DTypeLike) -> Ragged:
        """Return a `Ragged` of `row_count` empty rows."""
        return cls(np.empty(0, dtype), np.zeros(row_count + 1, np.int64))

    @classmethod
    def from_row_indices(cls, values: Array, row_indices: Array, row_count: int) -> Ragged:
        """Group `values` into `row_count` rows. `row_indices` is ascending and contains each value's row index."""
        return cls(values, row_indices.searchsorted(np.arange(row_count + 1, dtype=row_indices.dtype)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_indices(self) -> Array:
        """The row index of each entry in `values`."""
        return np.arange(len(self)).repeat(self.lengths)

    def get_row(self, row_index: int) -> Array:
        """Return the values of the row at `row_index`."""
        return self.values[self.offsets[row_index] : self.offsets[row_index + 1]]

    def with_values(self, values: Array) -> Ragged:
        """Return a `Ragged` of `values` with the same row offsets."""
        return Ragged(values, self.offsets)

    def filter_values(self, mask: Array) -> Ragged:
        """Return a `Ragged` with the same row count and only the values for which `mask` is true."""
        retained_indices = mask.nonzero()[0]
        return Ragged(self.values[retained_indices], retained_indices.searchsorted(self.offsets))

    def reduce_rows(self, operation: np.ufunc, default: float = 0) -> Array:
        """Reduce each row to one value with `operation`. An empty row yields `default`."""
        is_nonempty = self.offsets[1:] > self.offsets[:-1]
        result = np.full(len(self), default, self.values.dtype)
        result[is_nonempty] = operation.reduceat(self.values, self.offsets[:-1][is_nonempty])
        return result

    def __getitem__(self, row_selector: Array | slice) -> Ragged:
        """Return the rows selected by `row_selector`: an index array, a boolean mask or a slice."""
        if isinstance(row_selector, slice):
            start, stop, _ = row_selector.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

        starts = self.offsets[:-1][row_selector]
        ends = self.offsets[1:][row_selector]
        offsets = compute_offsets(ends - starts)
        if offsets[-1] <= _MAX_GATHER_ROW_LENGTH * len(starts):
            return Ragged(self.values[concatenate_ranges(starts, ends - starts)], offsets)

        view = np.ascontiguousarray(self.values).data
        joined = b"".join([view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])
        return Ragged(np.frombuffer(joined, self.values.dtype), offsets)


def interleave_rows(*ragged_arrays: Ragged) -> Ragged:
    """Return a `Ragged` whose row `i` is the concatenation of row `i` of all `ragged_arrays`."""
    if len(ragged_arrays[0]) == 1:
        values = np.concatenate([ragged_array.values for ragged_array in ragged_arrays])
        return Ragged(values, np.array([0, len(values)]))

    lengths = [ragged_array.lengths for ragged_array in ragged_arrays]
    offsets = compute_offsets(np.add.reduce(lengths))
    values = np.empty(offsets[-1], ragged_arrays[0].values.dtype)

    starts = offsets[:-1]
    for ragged_array, length in zip(ragged_arrays, lengths, strict=True):
        values[concatenate_ranges(starts, length)] = ragged_array.values
        starts = starts + length
    return Ragged(values, offsets)


def _measure_column_bytes(column: Any) -> int:
    """Return the total size of the values in `column`, in bytes."""
    if isinstance(column, Ragged):
        return column.values.nbytes
    return sum(map(len, column.tolist())) if column.dtype == object else column.nbytes


def _concatenate_columns(columns: Sequence[Any]) -> Any:
    """Concatenate the rows of `columns`, which are all arrays or all `Ragged`."""
    if isinstance(columns[0], Ragged):
        lengths = np.concatenate([column.lengths for column in columns])
        return Ragged(np.concatenate([column.values for column in columns]), compute_offsets(lengths))
    return np.concatenate(columns)


class Table(dict[str, Any]):
    """Named columns, each an array (first axis: rows) or a `Ragged`.

    Use this for intermediate results within a function. Between functions or jobs, pass a subclass of `Rows`, which
    declares its columns.
    """

    @classmethod
    def from_columns(cls, columns: Any) -> Self:
        """Return a table from the name-to-column mapping `columns`, without validation."""
        table = cls.__new__(cls)
        table.update(columns)
        return table

    @classmethod
    def empty(cls) -> Self:
        """Return a table with no columns and no rows."""
        return cls.from_columns({})

    @classmethod
    def concat(cls, tables: Iterable[Self]) -> Self:
        """Concatenate the rows of `tables`, which must have the same columns."""
        nonempty_tables = [table for table in tables if table.row_count]
        if len(nonempty_tables) <= 1:
            return nonempty_tables[0] if nonempty_tables else cls.empty()
        return cls.from_columns(
            {name: _concatenate_columns([table[name] for table in nonempty_tables]) for name in nonempty_tables[0]}
        )

    @property
    def row_count(self) -> int:
        """The number of rows, or 0 if the table has no columns."""
        return len(next(iter(self.values()), ()))

    def take(self, row_selector: Array | slice) -> Self:
        """Return the rows selected by `row_selector`: an index array, a boolean mask or a slice."""
        return self.from_columns({name: column[row_selector] for name, column in self.items()})

    def select_columns(self, *column_names: str) -> Table:
        """Return a table with only the columns in `column_names`."""
        return Table({name: self[name] for name in column_names})

    def with_columns(self, **columns: Any) -> Self:
        """Return a shallow copy with `columns` replaced. Raises `KeyError` for an unknown column name."""
        if unknown_names := columns.keys() - self.keys():
            raise KeyError(f"{type(self).__name__} has no column {min(unknown_names)}")
        return self.from_columns({**self, **columns})

    def sort_by_columns(self, *column_names: str) -> Self:
        """Return the table sorted by the columns in `column_names`, primary sort key first."""
        primary_column = self[column_names[0]]
        if (primary_column[1:] > primary_column[:-1]).all():
            return self
        return self.take(self.argsort(*column_names))

    def argsort(self, *column_names: str) -> Array:
        """Return the row indices that sort the table by the columns in `column_names`, primary sort key first.

        `np.lexsort` is slow on 64-bit keys, so for a large table each column is converted to ranks, which are packed
        with the row index into one integer.
        """
        index_bits = self.row_count.bit_length()
        if self.row_count < _MIN_PACKED_SORT_ROWS or index_bits * (len(column_names) + 1) > 63:
            return np.lexsort([self[name] for name in reversed(column_names)])

        packing = Packing(*[index_bits] * (len(column_names) + 1))
        ranks = (np.unique(self[name], return_inverse=True)[1] for name in column_names)
        return packing.get_field(np.sort(packing.pack_fields(*ranks, np.arange(self.row_count))), -1)

    def split_rows(self, max_rows: int) -> Iterator[Self]:
        """Yield consecutive chunks of at most `max_rows` rows."""
        for start in range(0, self.row_count, max_rows):
            yield self.take(slice(start, start + max_rows))

    def split_by_byte_size(self, chunk_bytes: int) -> Iterator[Self]:
        """Return an iterator over consecutive chunks of about `chunk_bytes` bytes."""
        total_bytes = sum(map(_measure_column_bytes, self.values()))
        return self.split_rows(max(1, chunk_bytes * self.row_count // max(total_bytes, 1)))
