"""Self-validating configuration sections. Each field's annotation declares its constraints, which msgspec enforces."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

from bulksift.features.core.errors import InputError


def require_range(minimum: float, maximum: float | None = None) -> msgspec.Meta:
    """Return an `Annotated` constraint for the inclusive range from `minimum` to `maximum`.

    A `maximum` of None means no upper bound. If `minimum` is an int, the constraint's description specifies an integer.
    """
    range_text = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    qualifier = "whole " if isinstance(minimum, int) else ""
    return msgspec.Meta(ge=minimum, le=maximum, description=f"a {qualifier}number {range_text}")


def require_choice(*choices: str) -> msgspec.Meta:
    """Return a constraint that restricts a string to `choices`. Validation is case-insensitive."""
    return msgspec.Meta(pattern=rf"\A(?:{'|'.join(choices)})\Z", description=f"one of {', '.join(choices)}")


Text = Annotated[str, msgspec.Meta(description="a string")]
WordList = Annotated[
    tuple[Annotated[str, msgspec.Meta(min_length=1)], ...], msgspec.Meta(description="a list of words")
]


def _validate_value(setting_name: str, value: Any, field_type: Any) -> Any:
    """Return `value` converted to `field_type`, or raise `InputError` for the setting `setting_name`."""
    if isinstance(field_type, type) and issubclass(field_type, Section):
        if isinstance(value, Mapping):
            return field_type.from_mapping(value, f"{setting_name}.")
        if isinstance(value, field_type):
            return value
        raise InputError(f"{setting_name} must be a table, not {value!r}")

    (meta,) = field_type.__metadata__
    normalized_value = value
    if meta.pattern and isinstance(value, str):
        normalized_value = value.lower()
    elif isinstance(value, float):
        normalized_value = float(value)

    try:
        return msgspec.convert(normalized_value, field_type)
    except msgspec.ValidationError:
        raise InputError(f"{setting_name} must be {meta.description}, not {value!r}") from None


@dataclasses.dataclass(frozen=True)
class Section:
    """A frozen dataclass that validates its fields on construction. An invalid value raises `InputError`.

    A subclass's module must not use `from __future__ import annotations`, which turns the types into strings.
    """

    def __post_init__(self) -> None:
        """Validate each field that differs from its default, and replace its value with the converted one."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if type(value) is not type(field.default) or value != field.default:
                object.__setattr__(self, field.name, _validate_value(field.name, value, field.type))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Build a section from `values`, whose keys are case-insensitive and may use `-` for `_`.

        Raises `InputError` for an unknown or duplicate key. The error message prepends `prefix` to that key.
        """
        field_names = [field.name for field in dataclasses.fields(cls)]
        field_values: dict[str, Any] = {}

        for raw_name, value in values.items():
            name = raw_name.lower().replace("-", "_")
            if name not in field_names:
                close_matches = difflib.get_close_matches(name, field_names, 1)
                hint = (
                    f"did you mean {close_matches[0]}?"
                    if close_matches
                    else "the settings are " + ", ".join(field_names)
                )
                raise InputError(f"unknown setting {prefix}{raw_name}; {hint}")
            if name in field_values:
                raise InputError(f"{prefix}{name} is set twice")
            field_values[name] = value

        return cls(**field_values)

    def to_mapping(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON-compatible values, by encoding to JSON and decoding the result."""
        return msgspec.json.decode(msgspec.json.encode(self, enc_hook=str))
