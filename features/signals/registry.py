"""Decorators that declare signals. `name` is the signal's stored name, and `description` is shown in reports.

Signals read only data written by the sender's side. Headers added by the collector's relays, filters and mailboxes
would make a model site-specific or leak the label. A model looks up its signals by `name`, which also salts term
hashes, so change `name` only when the signal's meaning changes.
"""

from collections.abc import Callable, Hashable
from typing import Any

from bulksift.features.core.table import Array
from bulksift.features.mail.message import Message
from bulksift.features.text.terms import Words

type NumberFormula = Callable[[Message], int]
type FieldFormula = Callable[[Message], Hashable]
type WordFormula = Callable[[Words], Array]


class Group:
    """The signals of one module, by stored name."""

    def __init__(self) -> None:
        self.numbers: dict[str, NumberFormula] = {}
        self.fields: dict[str, FieldFormula] = {}
        self.word_shares: dict[str, WordFormula] = {}
        self.descriptions: dict[str, str] = {}

    def register_numeric_signal[Formula: NumberFormula](
        self, *, name: str, description: str
    ) -> Callable[[Formula], Formula]:
        """Return a decorator that registers the numeric signal `name`, with `description` for reports.

        The decorated function returns a non-negative integer or a boolean.
        """
        return self._build_decorator(self.numbers, name, description)

    def register_field[Formula: FieldFormula](self, *, name: str, description: str) -> Callable[[Formula], Formula]:
        """Return a decorator that registers the categorical signal `name`, with `description` for reports.

        The decorated function returns a string or a tuple, which is hashed as the term `name=value`.
        """
        return self._build_decorator(self.fields, name, description)

    def register_word_percentage[Formula: WordFormula](
        self, *, name: str, description: str
    ) -> Callable[[Formula], Formula]:
        """Return a decorator that registers the word percentage signal `name`, with `description` for reports.

        The decorated function receives the words of a whole batch, and returns a mask of the words to count.
        """
        return self._build_decorator(self.word_shares, name, description)

    def _build_decorator[Formula](
        self, signal_functions: dict[str, Any], signal_name: str, description: str
    ) -> Callable[[Formula], Formula]:
        """Store `description`, and return a decorator that adds a function to `signal_functions` as `signal_name`.

        Raises `ValueError` if `signal_name` is already registered.
        """
        if signal_name in self.descriptions:
            raise ValueError(f"signal {signal_name!r} is already registered")
        self.descriptions[signal_name] = description

        def register_signal_function(signal_function: Formula) -> Formula:
            """Add `signal_function` to `signal_functions` as `signal_name`, and return the function unchanged."""
            signal_functions[signal_name] = signal_function
            return signal_function

        return register_signal_function
