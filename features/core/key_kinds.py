"""Enums that are stored in the lowest bits of 64-bit keys, so that one key column can contain several kinds."""

from enum import IntEnum

import numpy as np

from bulksift.features.core.table import Array


class KindField[Kind: IntEnum]:
    """The lowest `bit_count` bits of a key, which contain a member of `kind_enum`.

    Keys are stored in runs and models, so `bit_count` and the members' values are part of the file formats.
    """

    def __init__(self, kind_enum: type[Kind], bit_count: int) -> None:
        """Build a mask of `bit_count` bits. Raise `ValueError` if a member of `kind_enum` needs more bits."""
        if max(kind_enum) >= 2**bit_count:
            raise ValueError(f"{kind_enum.__name__} does not fit in bit_count={bit_count}")
        self._mask = np.uint64(2**bit_count - 1)

    def clear_kind(self, keys: Array) -> Array:
        """Return `keys` with the bits of this field set to 0."""
        return keys & ~self._mask

    def set_kind(self, keys: Array, kind: Kind | Array) -> Array:
        """Return `keys` with `kind` in this field. `kind` is one member, or an array with a member for each key."""
        return self.clear_kind(keys) | np.asarray(kind, np.uint64)

    def has_kind(self, keys: Array, kind: Kind) -> Array:
        """Return a boolean mask of the `keys` that have `kind` in this field."""
        is_match: Array = keys & self._mask == np.uint64(kind)
        return is_match


class NodeKind(IntEnum):
    """What a node of the cluster graph represents."""

    MESSAGE = 0
    VIRTUAL = 1  # a shared indicator or a prior campaign, whose edges connect its messages


NODE_KIND = KindField(NodeKind, bit_count=1)
