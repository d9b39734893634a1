"""Signals for the subject. All ignore a `Re:` prefix, which anyone can forge."""

from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group

group = Group()


@group.register_numeric_signal(name="subject_chars", description="Characters in the subject")
def count_subject_chars(message: Message) -> int:
    """Return the number of characters in the subject of `message`."""
    return len(message.normalized_subject)


@group.register_numeric_signal(name="subject_shouts", description="The subject is all in capitals")
def is_subject_uppercase(message: Message) -> bool:
    """Return whether the subject of `message` is all uppercase."""
    return message.normalized_subject.isupper()


@group.register_numeric_signal(
    name="subject_gap", description="The subject has a run of spaces, behind which bulk mailers put a code"
)
def has_subject_space_padding(message: Message) -> bool:
    """Return whether the first line of the `Subject` header of `message` contains four consecutive spaces.

    Bulk mailers use such padding to hide a tracking identifier at the end of the subject.
    """
    return "    " in message.headers.get("subject", "").partition("\n")[0]


@group.register_numeric_signal(name="subject_exclamations", description="Exclamation marks in the subject")
def count_subject_exclamations(message: Message) -> int:
    """Return the number of exclamation marks in the subject of `message`."""
    return message.subject.count("!")
