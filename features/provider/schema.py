"""Parses a provider's record into a message, using the roles that the user assigned to its fields."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from bulksift.features.core.errors import InputError
from bulksift.features.mail.addresses import parse_addresses
from bulksift.features.mail.dates import is_plausible_time, parse_date
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.message import Message, Record
from bulksift.features.mail.ownership import SenderAndRecipients
from bulksift.features.mail.parsing import compute_digest, read_decoded_fields
from bulksift.features.provider.enum_matching import match_enum_values
from bulksift.features.provider.fields import FieldPath, build_term_reader, build_value_reader, is_repeated

ROLES = ("id", "time", "sender", "recipient", "subject", "text", "text_hash", "state", "feedback")
MAX_FIELDS = 230  # a field's index must fit in a term position, after the signals and the fields of raw mail
_TEXT_TYPES = (FieldDescriptor.CPPTYPE_STRING,)
_NON_TIME_TYPES = (FieldDescriptor.CPPTYPE_BOOL, FieldDescriptor.CPPTYPE_ENUM)
_TIMESTAMP = "google.protobuf.Timestamp"


def _iterate_leaf_fields(
    message_descriptor: Any, name_prefix: str = "", parent_path: FieldPath = ()
) -> Iterator[tuple[str, FieldPath]]:
    """Yield the dotted name and the `FieldPath` of each leaf field of `message_descriptor`.

    An extension has its full name in brackets, as in protobuf's text format. A repeated field, a Timestamp or a
    recursive message is one leaf. `name_prefix` and `parent_path` are the name and the path of the enclosing field.
    """
    extensions = sorted(message_descriptor.file.pool.FindAllExtensions(message_descriptor), key=attrgetter("number"))
    for field in (*message_descriptor.fields, *extensions):
        name = name_prefix + (f"[{field.full_name}]" if field.is_extension else field.name)
        path = (*parent_path, field)
        nested_type = field.message_type
        enclosing_types = [step.containing_type.full_name for step in path]

        if nested_type and not is_repeated(field) and nested_type.full_name not in (*enclosing_types, _TIMESTAMP):
            yield from _iterate_leaf_fields(nested_type, f"{name}.", path)
        else:
            yield name, path


def _load_message_type(descriptor_set: bytes, type_name: str) -> Any:
    """Return the descriptor of the message type `type_name` from the serialized `descriptor_set`.

    If `type_name` is empty, select the top-level type of the last .proto file that is not the type of a field in that
    file. Raise `InputError` unless exactly one type matches.
    """
    pool = descriptor_pool.DescriptorPool()
    try:
        files = [
            pool.AddSerializedFile(file.SerializeToString())
            for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
        ]
    except (DecodeError, TypeError) as error:
        raise InputError(
            f"records.schema is not a whole descriptor set; make one with --include_imports ({error})"
        ) from error

    types = [
        descriptor
        for file in (files if type_name else files[-1:])
        for descriptor in file.message_types_by_name.values()
    ]
    message_factory.GetMessageClassesForFiles([file.name for file in files], pool)  # which registers extensions

    nested_types = {
        field.message_type
        for descriptor in types
        for field in (*descriptor.fields, *pool.FindAllExtensions(descriptor))
    }
    matches = [
        descriptor
        for descriptor in types
        if (type_name in (descriptor.name, descriptor.full_name) if type_name else descriptor not in nested_types)
    ]
    if len(matches) != 1:
        raise InputError(f"records.message must name one of: {', '.join(descriptor.full_name for descriptor in types)}")
    return matches[0]


def _parse_epoch_seconds(time_value: Any) -> int:
    """Convert `time_value` to Unix seconds. Return 0 if it is unparsable or fails `is_plausible_time`.

    `time_value` is a Timestamp, a date string, or a count of seconds, milliseconds, microseconds or nanoseconds.
    """
    if isinstance(time_value, (bytes, str)):
        text = _convert_to_text(time_value)
        return _parse_epoch_seconds(int(text)) if text.isdecimal() and len(text) < 20 else parse_date(text)

    number = getattr(time_value, "seconds", time_value)
    for scale in (1, 10**3, 10**6, 10**9):
        if is_plausible_time(number / scale):
            return int(number / scale)
    return 0


def _convert_to_text(field_value: Any) -> str:
    """Convert `field_value` to a string. Bytes are decoded as UTF-8 with `surrogateescape`."""
    return field_value.decode("utf-8", "surrogateescape") if isinstance(field_value, bytes) else str(field_value)


class Schema:
    """A protobuf message type and the mapping of its fields to message roles."""

    def __init__(
        self,
        descriptor_set: bytes,
        message_type_name: str,
        field_names_by_role: Mapping[str, str],
        ignored_fields: Sequence[str],
        positive_values: Mapping[str, Sequence[str]],
    ) -> None:
        """Load `message_type_name` from the serialized `descriptor_set`, and validate the configured field names.

        `field_names_by_role` maps roles in `ROLES` to dotted field names. `ignored_fields` names the fields that
        produce no terms. `positive_values` maps the role `state` to the values that indicate a conversation, and the
        role `feedback` to the values that report bulk mail. Raise `InputError` if a field is unknown or has an invalid
        type, or if more than `MAX_FIELDS` fields are unmapped.
        """
        descriptor = _load_message_type(descriptor_set, message_type_name)
        type_name = descriptor.full_name
        self._class = message_factory.GetMessageClass(descriptor)
        self._leaf_paths = leaf_paths = dict(_iterate_leaf_fields(descriptor))

        for role, field_name in [
            *field_names_by_role.items(),
            *(("ignore", field_name) for field_name in ignored_fields),
        ]:
            if field_name not in leaf_paths and not (
                role == "ignore" and any(leaf.startswith(f"{field_name}.") for leaf in leaf_paths)
            ):
                suggestion = "".join(
                    f"; did you mean {name}?" for name in difflib.get_close_matches(field_name, leaf_paths, 1)
                )
                raise InputError(f"records.{role}: {type_name} has no field {field_name}{suggestion}")
        for role, field_name in field_names_by_role.items():
            self._check_field_type(role, field_name)

        self._readers = {
            role: build_value_reader(leaf_paths[field_name]) for role, field_name in field_names_by_role.items()
        }
        self._repeated_roles = {
            role for role, field_name in field_names_by_role.items() if is_repeated(leaf_paths[field_name][-1])
        }

        self._positive_values = {role: {value.lower() for value in values} for role, values in positive_values.items()}
        for role, words in self._positive_values.items():
            if role in field_names_by_role and (field := leaf_paths[field_names_by_role[role]][-1]).enum_type:
                self._positive_values[role] = set(map(str, match_enum_values(field, words)))

        excluded_prefixes = tuple(f"{field_name}." for field_name in (*ignored_fields, *field_names_by_role.values()))
        self.fields = tuple(
            field_name for field_name in leaf_paths if not f"{field_name}.".startswith(excluded_prefixes)
        )
        if len(self.fields) > MAX_FIELDS:
            raise InputError(
                f"{type_name} has {len(self.fields)} unmapped fields; put all but {MAX_FIELDS} in records.ignore"
            )
        self._read_terms = build_term_reader({field_name: leaf_paths[field_name] for field_name in self.fields})

    def _check_field_type(self, role: str, field_name: str) -> None:
        """Raise `InputError` if the type of the field `field_name` is invalid for `role`."""
        field = self._leaf_paths[field_name][-1]
        nested_type_name = field.message_type.full_name if field.message_type else ""

        is_invalid = field.cpp_type not in _TEXT_TYPES if role in ("subject", "text") else nested_type_name != ""
        if role == "time":
            is_invalid = field.cpp_type in _NON_TIME_TYPES or nested_type_name not in ("", _TIMESTAMP)
        if is_invalid:
            raise InputError(f"records.{role}: the type of {field_name} cannot hold a {role.replace('_', ' ')}")

    def _get_role_values(self, record: Any, role: str) -> Sequence[Any]:
        """Return the values of the field of `record` that is mapped to `role`.

        The result is empty if `role` is unmapped or the field is unset, and has one item unless the field is repeated.
        """
        value = self._readers[role](record) if role in self._readers else None
        return () if value is None else value if role in self._repeated_roles else (value,)

    def _get_first_value(self, record: Any, role: str) -> Any:
        """Return the first value of the field of `record` that is mapped to `role`, or "" if there is no value."""
        return next(iter(self._get_role_values(record, role)), "")

    def _has_positive_value(self, record: Any, role: str) -> bool:
        """Return whether the field of `record` that is mapped to `role` has a value in `_positive_values[role]`."""
        return any(
            _convert_to_text(value).lower() in self._positive_values[role]
            for value in self._get_role_values(record, role)
        )

    def read_sender_and_recipients(self, delivery: Delivery) -> SenderAndRecipients | None:
        """Return the sender and the recipients of the record in `delivery`, or None if the record cannot be parsed.

        The sender and each recipient is an email address or an opaque account id.
        """
        message = self.parse_record(delivery)
        if message.problem:
            return None

        recipients = map(_convert_to_text, self._get_role_values(self._class.FromString(delivery.raw), "recipient"))
        addresses = [
            address for recipient in recipients for address in list(parse_addresses(recipient)) or [recipient.lower()]
        ]
        return SenderAndRecipients({message.sender}, {message.mailbox}, [message.mailbox, *addresses])

    def parse_record(self, delivery: Delivery) -> Message:
        """Return the `Message` for the protobuf record in `delivery`.

        If the record does not match the schema, the `problem` field of the message describes the error.
        """
        message = Message(
            compute_digest(delivery), delivery.source, delivery.problem, record=Record([0] * len(self.fields))
        )
        try:
            record = self._class.FromString(delivery.raw)
            if not record.ListFields():
                raise DecodeError("it has none of the schema's fields")
        except DecodeError as error:
            message.problem = message.problem or f"not a record of the schema: {error}"
            return message

        message.size = len(delivery.raw)
        identifier, sender, recipient, subject, text, text_hash = [
            _convert_to_text(self._get_first_value(record, role) or "") if role in self._readers else ""
            for role in ("id", "sender", "recipient", "subject", "text", "text_hash")
        ]
        message.received = _parse_epoch_seconds(self._get_first_value(record, "time"))
        message.message_id = identifier[:1000]
        read_decoded_fields(message, sender, recipient, subject, text)

        has_personal_state = self._has_positive_value(record, "state")
        has_bulk_feedback = self._has_positive_value(record, "feedback")
        message.record = Record(self._read_terms(record), text_hash, has_personal_state, has_bulk_feedback)
        return message
