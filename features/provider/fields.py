"""Converts the fields of a provider's record to `field=value` terms."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter, getitem
from typing import Any

from bulksift.features.core.caching import BoundedCache
from bulksift.features.core.hashing import hash_term

FieldPath = tuple[Any, ...]  # the descriptors that lead from a record to one of its fields

_MIN_BINNED_INTEGER = 64
_MIN_IDENTIFIER = 2**24
_BINS_PER_OCTAVE = 8
_CACHE_BYTES = 2**18  # of each field: about 1,000 short values
_ENTRY_OVERHEAD_BYTES = 96  # of a term, and the allocator's rounding


def is_repeated(field_descriptor: Any) -> bool:
    """Return whether `field_descriptor` is a repeated field. Use `label` if protobuf has no `is_repeated` attribute."""
    return bool(
        field_descriptor.is_repeated
        if hasattr(field_descriptor, "is_repeated")
        else field_descriptor.label == field_descriptor.LABEL_REPEATED
    )


def build_value_reader(field_path: FieldPath) -> Callable[[Any], Any]:
    """Return a function that returns the value at `field_path` in a record, or None if the field is unset.

    Protobuf returns a default for an unset field. For an enum that is the first value, which may have any meaning.
    """

    def read_value(message: Any) -> Any:
        """Return the value at `field_path` in the protobuf `message`, or None if a field on the path is unset."""
        for field in field_path:
            if field.is_extension:
                if field.has_presence and not message.HasExtension(field):
                    return None
                message = message.Extensions[field]
            elif field.has_presence and not message.HasField(field.name):
                return None
            else:
                message = getattr(message, field.name)
        return message

    return (
        read_value
        if any(field.is_extension or field.has_presence for field in field_path)
        else attrgetter(field_path[0].name)
    )


def _serialize_map_entry(key: Any, value: Any) -> tuple[Any, Any]:
    """Return `key` and `value`, with `value` serialized deterministically if it is a protobuf message."""
    return key, value.SerializeToString(deterministic=True) if hasattr(value, "DESCRIPTOR") else value


def _build_scalar_reducer(field_descriptor: Any) -> Callable[[Any], Any] | None:
    """Return a function that reduces a value of the map, repeated or message field `field_descriptor` to a scalar.

    Return None if the field is already a scalar.
    """
    if field_descriptor.message_type and field_descriptor.message_type.GetOptions().map_entry:
        return lambda entries: (
            repr([_serialize_map_entry(key, entries[key]) for key in sorted(entries)]) if entries else ""
        )
    if field_descriptor.message_type:
        return len if is_repeated(field_descriptor) else lambda message: message.ByteSize()
    return (lambda items: repr(sorted(items)[:20]) if items else "") if is_repeated(field_descriptor) else None


def _compute_field_term(field_name: str, field_value: Any) -> int:
    """Return the hash of `field_name=field_value`, or 0 if `field_value` is an empty string or None.

    Floats, and integers with a magnitude from `_MIN_BINNED_INTEGER` to below `_MIN_IDENTIFIER`, are first binned on a
    logarithmic scale. Smaller integers are assumed to be enum values and larger ones identifiers, so both are hashed
    exactly.
    """
    is_measurement = isinstance(field_value, float) or (
        type(field_value) is int and _MIN_BINNED_INTEGER <= abs(field_value) < _MIN_IDENTIFIER
    )
    term_value = (
        field_value + 0 if is_measurement else field_value
    )  # -0.0 and 0.0 share a cache key, so they need one term
    if is_measurement and field_value and math.isfinite(field_value):
        sign = "-" if field_value < 0 else ""
        term_value = f"{sign}2^{math.floor(_BINS_PER_OCTAVE * math.log2(abs(field_value)))}"

    return hash_term(f"{field_name}={term_value!a}") or 1 if field_value not in ("", b"", None) else 0


def _measure_cache_entry(field_value: Any, _term: int) -> int:
    """Return the size in bytes of the cache entry that maps `field_value` to `_term`.

    `field_value` is a scalar, so this is faster than the default size function of `BoundedCache`.
    """
    value_bytes: int = field_value.__sizeof__()
    return value_bytes + _ENTRY_OVERHEAD_BYTES


def build_term_reader(field_paths: Mapping[str, FieldPath]) -> Callable[[Any], list[int]]:
    """Return a function that computes a record's term for each field in `field_paths`, or 0 if it is empty or unset.

    `field_paths` maps each dotted field name to its `FieldPath`.
    """
    paths = list(field_paths.values())
    # Most fields have few values, so they cost only a cache lookup.
    term_caches = [
        BoundedCache(partial(_compute_field_term, name), _CACHE_BYTES, _measure_cache_entry) for name in field_paths
    ]
    readers = list(map(build_value_reader, paths))

    # One call gets all the fields that are never unset. It returns a tuple only for two names or more.
    is_always_set = [isinstance(reader, attrgetter) for reader in readers]
    get_values = attrgetter(
        *(path[0].name if is_direct else "DESCRIPTOR" for path, is_direct in zip(paths, is_always_set, strict=True)),
        "DESCRIPTOR",
        "DESCRIPTOR",
    )

    optional_readers = [(index, reader) for index, reader in enumerate(readers) if not is_always_set[index]]
    reducers = [
        (index, reduce_value) for index, path in enumerate(paths) if (reduce_value := _build_scalar_reducer(path[-1]))
    ]

    def read_terms(record: Any) -> list[int]:
        """Return one term of `record` for each field in `field_paths`, with 0 for an empty or unset field."""
        values = list(get_values(record))
        for index, reader in optional_readers:
            values[index] = reader(record)
        for index, reduce_value in reducers:
            values[index] = None if values[index] is None else reduce_value(values[index])
        return list(map(getitem, term_caches, values, strict=False))

    return read_terms
