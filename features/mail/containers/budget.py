"""Resource limits for parsing the containers of one message."""

from dataclasses import dataclass

from bulksift.features.mail import limits


class ContainerError(Exception):
    """A container is malformed, or its message's `Budget` is exhausted."""


@dataclass(slots=True)
class Budget:
    """Counters that all containers of one message share, so that many small ones cost no more than a large one."""

    remaining_elements: int = limits.MAX_REPAIRS  # BER elements, TNEF attributes and MAPI values
    remaining_rtf_bytes: int = limits.MAX_MARKUP_CHARS  # after decompression

    def consume_element(self) -> None:
        """Decrement `remaining_elements`. Raise `ContainerError` if it is already 0."""
        if self.remaining_elements <= 0:
            raise ContainerError(f"more than {limits.MAX_REPAIRS:,} container elements")
        self.remaining_elements -= 1
