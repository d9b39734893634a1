"""Point keys. A message has up to two points; their keys are its message key with a `PointKind` in the lowest bit."""

from enum import IntEnum

from bulksift.features.core.key_kinds import NODE_KIND, KindField, NodeKind
from bulksift.features.core.table import Array


class PointKind(IntEnum):
    """Which vector of a message a point is. The key of a `TEXT` point equals the message key."""

    TEXT = 0
    TEMPLATE = 1


POINT_KIND = KindField(PointKind, bit_count=1)


def get_point_message_keys(point_keys: Array) -> Array:
    """Return the key of the message that each of `point_keys` belongs to."""
    return NODE_KIND.set_kind(point_keys, NodeKind.MESSAGE)
