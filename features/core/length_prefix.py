"""Length-prefixed framing of byte blocks in files and pipes."""

import struct
from collections.abc import Iterator
from typing import IO, Any, Literal

_BYTE_ORDER_CODES = {"little": "<", "big": ">"}


class TruncatedFrameError(EOFError):
    """A stream ended inside the header or the payload of a frame."""

    def __init__(self, message: str = "it ends inside a block") -> None:
        super().__init__(message)


def read_payload(stream: IO[bytes], payload_length: int) -> bytes:
    """Read exactly `payload_length` bytes from `stream`, or raise `TruncatedFrameError`."""
    payload = stream.read(payload_length)
    if len(payload) < payload_length:
        raise TruncatedFrameError
    return payload


class FrameFormat:
    """A frame is a fixed-size header, then a payload. The header has any metadata fields, then the payload's length.

    `metadata_format` and `length_format` are `struct` format characters. A stream may end only between frames;
    otherwise the read methods raise `TruncatedFrameError`.
    """

    def __init__(
        self, byte_order: Literal["little", "big"], *, metadata_format: str = "", length_format: str = "I"
    ) -> None:
        self._header = struct.Struct(_BYTE_ORDER_CODES[byte_order] + metadata_format + length_format)

    def encode_header(self, payload_length: int, *metadata: float) -> bytes:
        """Return the frame header with `metadata` for a payload of `payload_length` bytes.

        The caller can then write the payload separately, which avoids a copy.
        """
        return self._header.pack(*metadata, payload_length)

    def encode_frame(self, payload: bytes, *metadata: float) -> bytes:
        """Return a header with `metadata`, followed by `payload`."""
        return self._header.pack(*metadata, len(payload)) + payload

    def read_headers(self, stream: IO[bytes]) -> Iterator[tuple[Any, ...]]:
        """Yield `(*metadata, length)` for each frame. The caller must read or skip each payload in `stream`."""
        while header := stream.read(self._header.size):
            if len(header) < self._header.size:
                raise TruncatedFrameError
            yield self._header.unpack(header)

    def read_payloads(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yield the payload of each frame in `stream`, without reading ahead."""
        for header in self.read_headers(stream):
            yield read_payload(stream, header[-1])
