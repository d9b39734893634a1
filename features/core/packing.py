"""Bit packing of several fields into one integer, which sorts much faster than several columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Packing:
    """A layout of bit fields in an int64. `bit_widths` lists their sizes, most significant field first."""

    def __init__(self, *bit_widths: int) -> None:
        """Store the layout `bit_widths`. Raise `OverflowError` if their sum exceeds 63."""
        if sum(bit_widths) > 63:
            raise OverflowError(f"widths={bit_widths} sum to more than 63 bits")
        self._widths = bit_widths

    def pack_fields(self, *field_columns: NDArray[Any]) -> NDArray[np.int64]:
        """Pack `field_columns` into one integer per row, preserving their lexicographic order.

        Raises `OverflowError` if a value exceeds its field's width.
        """
        for values, width in zip(field_columns, self._widths, strict=True):
            if int(np.bitwise_or.reduce(values)) >> width:
                raise OverflowError(f"a field value exceeds its width of {width} bits")

        packed = field_columns[0].astype(np.int64)
        for values, width in zip(field_columns[1:], self._widths[1:], strict=True):
            packed <<= width
            packed |= values
        return packed

    def get_leading_fields(self, packed_values: NDArray[np.int64], field_count: int) -> NDArray[np.int64]:
        """Return the first `field_count` fields of `packed_values` as one integer per row."""
        return packed_values >> sum(self._widths[field_count:])

    def get_field(self, packed_values: NDArray[np.int64], field_index: int) -> NDArray[np.int64]:
        """Return field `field_index` of each of `packed_values`. A negative `field_index` counts from the end."""
        is_last = field_index in (-1, len(self._widths) - 1)
        shifted = packed_values if is_last else self.get_leading_fields(packed_values, field_index + 1)
        return shifted & (2 ** self._widths[field_index] - 1)
