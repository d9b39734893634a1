"""The `[records]` table of the settings. docs/records.md documents each key."""

import base64
from dataclasses import dataclass

from bulksift.features.core.config_validation import Section, Text, WordList
from bulksift.features.parser import MessageParser


@dataclass(frozen=True)
class Records(Section):
    """Settings for a provider's protobuf records. Each role is a field name, dotted for a nested field."""

    schema: Text = ""  # a .proto file or a descriptor set
    descriptors: Text = ""  # the compiled `schema` in base64, as passed to tasks, stores and models
    message: Text = ""
    id: Text = ""
    time: Text = ""
    sender: Text = ""
    recipient: Text = ""
    subject: Text = ""
    text: Text = ""
    text_hash: Text = ""
    state: Text = ""
    feedback: Text = ""
    ignore: WordList = ()
    personal_states: WordList = ("sent", "reply", "replied", "answered")
    bulk_feedback: WordList = ("spam", "junk", "bulk", "true")

    def create_parser(self) -> MessageParser:
        """Return a `MessageParser` for the configured protobuf schema, or for raw mail if `descriptors` is empty."""
        if not self.descriptors:
            return MessageParser()

        from bulksift.features.provider.schema import ROLES, Schema

        roles = {role: getattr(self, role) for role in ROLES if getattr(self, role)}
        positive_values = {"state": self.personal_states, "feedback": self.bulk_feedback}
        return MessageParser(
            Schema(base64.b64decode(self.descriptors), self.message, roles, self.ignore, positive_values)
        )
