"""Caches for values that are computed from untrusted input, each bounded in bytes."""

from collections.abc import Callable, Hashable
from typing import Any

_ENTRY_BYTES = 100  # size of a dict slot, including the table's spare capacity
_OBJECT_BYTES = 32  # garbage collector header and allocator rounding, which `__sizeof__` omits
_SCALAR_TYPES = frozenset([str, bytes, int, bool, float, type(None)])  # a fast path
_CONTAINER_TYPES = (tuple, list, set, frozenset, dict)


def measure_bytes(value: Any) -> int:
    """Return the memory size of `value` in bytes, including the items of nested tuples, lists, sets and dicts.

    An object that occurs twice counts twice. Any other type that refers to further objects must count them in its own
    `__sizeof__`.
    """
    byte_count: int = value.__sizeof__() + _OBJECT_BYTES
    if type(value) in _SCALAR_TYPES or not isinstance(value, _CONTAINER_TYPES):
        return byte_count

    for item in value.items() if isinstance(value, dict) else value:
        byte_count += item.__sizeof__() + _OBJECT_BYTES if type(item) in _SCALAR_TYPES else measure_bytes(item)
    return byte_count


def _measure_entry(key: Any, value: Any) -> int:
    """Return the memory, in bytes, that a cache entry with `key` and `value` retains."""
    if type(key) is str and type(value) in _SCALAR_TYPES:  # the usual entry, without two more calls
        return key.__sizeof__() + value.__sizeof__() + 2 * _OBJECT_BYTES
    return measure_bytes(key) + measure_bytes(value)


class BoundedCache[Key: Hashable, Value](dict[Key, Value]):
    """`cache[key]` is `compute_value(key)`. A hit costs one dict lookup.

    `measure_entry(key, value)` returns the bytes that an entry retains. The cache is cleared when its entries would
    exceed `max_bytes`, and an entry that exceeds `max_bytes` by itself is not stored.
    """

    def __init__(
        self,
        compute_value: Callable[[Key], Value],
        max_bytes: int = 4 * 2**20,
        measure_entry: Callable[[Key, Value], int] = _measure_entry,
    ) -> None:
        self._compute_value = compute_value
        self._max_bytes = max_bytes
        self._measure_entry = measure_entry
        self._byte_count = 0

    def __missing__(self, key: Key) -> Value:
        """Override of `dict.__missing__`: return the computed value for `key`, caching an entry up to `max_bytes`."""
        value = self._compute_value(key)
        entry_bytes = self._measure_entry(key, value) + _ENTRY_BYTES
        if entry_bytes > self._max_bytes:
            return value

        if self._byte_count + entry_bytes > self._max_bytes:
            self.clear()
            self._byte_count = 0

        self._byte_count += entry_bytes
        self[key] = value
        return value


class TextCache[Value](BoundedCache[str, Value]):
    """A `BoundedCache` whose keys are strings."""
