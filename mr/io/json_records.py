"""Encoding of the typed records that runs and stores keep as JSON."""

import json
from typing import Any

import msgspec


def _convert_to_base_type(value: Any) -> Any:
    """Return `value` converted to its base type, `str`, `int` or `float`. Raise `TypeError` for any other type.

    msgspec rejects subclasses of the scalar types, such as `numpy.float64` in a caller's settings.
    """
    for base_type in (str, int, float):
        if isinstance(value, base_type):
            return base_type(value)
    raise TypeError(f"cannot store a value of type {type(value).__name__} as JSON")


def encode_record(record: Any, indent: int | None = None) -> bytes:
    """Return `record` as ASCII JSON, indented by `indent` spaces.

    Unlike `msgspec.json`, this accepts the surrogates of undecodable file names.
    """
    return json.dumps(msgspec.to_builtins(record, enc_hook=_convert_to_base_type), indent=indent).encode()
