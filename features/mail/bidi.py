"""Restores the display order of text that is stored reversed under Unicode's direction overrides."""

import re
from typing import NamedTuple

_RIGHT_TO_LEFT, _LEFT_TO_RIGHT, _POP = "\u202e", "\u202d", "\u202c"
_ISOLATE, _END_OF_ISOLATE = "\u2068", "\u2069"
END_OF_OVERRIDE = _POP + _END_OF_ISOLATE
_ISOLATES = "\u2066\u2067\u2068"
_CONTROL = re.compile("([\u202a-\u202e\u2066-\u2069\n])")
# Spaces and punctuation between two reversed runs join them, so the order of the runs is reversed too.
_RUN_SEPARATOR = re.compile("\u202c([^\\w\n\u202a-\u202e\u2066-\u2069]{0,20}+)\u202e")
_RIGHT_TO_LEFT_SCRIPT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_MAX_DEPTH = 125  # as in Unicode's algorithm


def get_override_marker(is_right_to_left: bool) -> str:
    """Return the control characters that open a direction override in the direction that `is_right_to_left` selects."""
    return _ISOLATE + (_RIGHT_TO_LEFT if is_right_to_left else _LEFT_TO_RIGHT)


class _Run(NamedTuple):
    """The text so far of an open override, embedding or isolate."""

    control: str  # the character that opened it
    parts: list[str]


def has_bidi_overrides(text: str) -> bool:
    """Return whether `text` has a right-to-left override."""
    return not text.isascii() and _RIGHT_TO_LEFT in text


def apply_bidi_overrides(text: str, joins_runs: bool = True) -> str:
    """Return `text` with each right-to-left override run reversed into display order.

    Segments in a right-to-left script, such as Hebrew or Arabic, keep their character order. If `joins_runs` is false,
    adjacent runs keep their stored order, although a browser swaps them.
    """
    if not has_bidi_overrides(text):
        return text

    open_runs = [_Run("", [])]
    isolate_depths: list[int] = []  # the index in `open_runs` of each open isolate

    def close_runs(depth: int) -> None:
        """Pop the runs from the index `depth` on, and append the text of each, in display order, to its parent."""
        while len(open_runs) > depth:
            control, parts = open_runs.pop()
            open_runs[-1].parts.append("".join(parts[::-1] if control == _RIGHT_TO_LEFT else parts))

    for segment in _CONTROL.split((_RUN_SEPARATOR.sub(r"\1", text) if joins_runs else text) + "\n"):
        if segment == "\n":  # the end of a paragraph closes all runs
            close_runs(1)
            isolate_depths.clear()
            open_runs[0].parts.append(segment)
        elif segment == _END_OF_ISOLATE:
            if isolate_depths:
                close_runs(isolate_depths.pop())
        elif segment == _POP:
            if len(open_runs) - 1 > (isolate_depths[-1] if isolate_depths else 0):
                close_runs(len(open_runs) - 1)
        elif _CONTROL.fullmatch(segment):
            if len(open_runs) <= _MAX_DEPTH:
                if segment in _ISOLATES:
                    isolate_depths.append(len(open_runs))
                open_runs.append(_Run(segment, []))
        else:
            is_reversed = open_runs[-1].control == _RIGHT_TO_LEFT and not _RIGHT_TO_LEFT_SCRIPT.search(segment)
            open_runs[-1].parts.append(segment[::-1] if is_reversed else segment)

    return "".join(open_runs[0].parts)[:-1]
