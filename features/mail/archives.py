"""Detects compressed streams, tar and zip archives by their content, and unpacks them as streams."""

import bz2
import gzip
import io
import lzma
import math
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack
from typing import IO, Any

from bulksift.features.core.errors import InputError
from bulksift.features.mail import limits

Member = tuple[str, IO[bytes] | None]  # name and content; the content is None for a link or a device

CORRUPTION_ERRORS = (
    EOFError,
    OSError,
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    zstd.ZstdError,
)
_CHUNK_BYTES = 2**22
_TAR_BUFFER_BYTES = 2**16
_DOVECOT_LZ4_MAGIC = b"Dovecot-LZ4\x0d\x2a\x9b\xc5"
_MAX_DOVECOT_CHUNK_BYTES = 2**20  # the maximum that Dovecot accepts
# Office files are also zip archives. The name of their first member identifies them.
_ZIP_SIGNATURE = re.compile(rb"PK\x03\x04(?!.{26}(?:\[Content_Types\]\.xml|mimetype|_rels/|docProps/))", re.S)


class ChunkStream(io.RawIOBase):
    """A readable stream over the iterator `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current_chunk = io.BytesIO()

    def readable(self) -> bool:
        """Override of `io.RawIOBase.readable`: return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Override of `io.RawIOBase.readinto`: copy the next bytes into `buffer` and return the byte count."""
        while not (size := self._current_chunk.readinto(buffer)) and (chunk := next(self._chunks, None)) is not None:
            self._current_chunk = io.BytesIO(chunk)
        return size


class PrefixedStream(io.RawIOBase):
    """A stream that returns `prefix`, the bytes already read from `stream`, and then the rest of `stream`."""

    def __init__(self, prefix: bytes, stream: IO[bytes]) -> None:
        self._prefix = io.BytesIO(prefix)
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        """Override of `io.RawIOBase.read`: return up to `size` bytes, starting with the unread prefix."""
        data = self._prefix.read(size)
        return data + self._stream.read(size - len(data)) if data else self._stream.read(size)

    def readable(self) -> bool:
        """Override of `io.RawIOBase.readable`: return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Override of `io.RawIOBase.readinto`: copy the next bytes into `buffer` and return the byte count."""
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _decompress_dovecot_lz4(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the decompressed chunks of `stream`.

    Dovecot's framing is a magic number, the uncompressed chunk size, and length-prefixed LZ4 blocks.
    """
    import cramjam

    stream.read(len(_DOVECOT_LZ4_MAGIC))
    output_buffer = bytearray(min(int.from_bytes(stream.read(4), "big"), _MAX_DOVECOT_CHUNK_BYTES))

    while length_bytes := stream.read(4):
        length = int.from_bytes(length_bytes, "big")
        if len(length_bytes) < 4 or len(block := stream.read(min(length, 2 * _MAX_DOVECOT_CHUNK_BYTES))) < length:
            raise EOFError("it ends inside an LZ4 block")
        try:
            yield bytes(output_buffer[: cramjam.lz4.decompress_block_into(block, output_buffer, len(output_buffer))])
        except cramjam.DecompressionError as error:
            raise EOFError(str(error)) from error


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # a skippable frame, with which pzstd starts
    _DOVECOT_LZ4_MAGIC: lambda stream: io.BufferedReader(ChunkStream(_decompress_dovecot_lz4(stream))),
}
_COMPRESSION_MAGICS = tuple(_DECOMPRESSORS)


def is_compressed(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` starts with the magic number of a supported compression format."""
    return file_prefix.startswith(_COMPRESSION_MAGICS)


def is_tar(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` is the start of a tar archive."""
    return file_prefix[257:263] in (b"ustar\0", b"ustar ")


def is_zip(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` is the start of a zip archive other than an Office file."""
    return _ZIP_SIGNATURE.match(file_prefix) is not None


def is_compressed_or_archive(file_prefix: bytes) -> bool:
    """Return whether `file_prefix` is the start of a compressed stream, a tar archive or a zip archive."""
    return is_compressed(file_prefix) or is_tar(file_prefix) or is_zip(file_prefix)


def open_decompressed_stream(file_prefix: bytes, stream: IO[bytes]) -> IO[bytes]:
    """Return a decompressing stream over the file that consists of `file_prefix` followed by `stream`."""
    open_stream = next(opener for magic, opener in _DECOMPRESSORS.items() if file_prefix.startswith(magic))
    return open_stream(PrefixedStream(file_prefix, stream))


class _LimitedStream(PrefixedStream):
    """A stream that raises `EOFError` once more than `remaining_bytes` are read.

    `tarfile` skips data and reads member headers of any size that the archive declares.
    """

    remaining_bytes = math.inf

    def read(self, size: int = -1) -> bytes:
        """Override of `io.RawIOBase.read`: return up to `size` bytes and subtract them from `remaining_bytes`."""
        data = super().read(size)
        self.remaining_bytes -= len(data)
        if self.remaining_bytes < 0:
            raise EOFError("a tar header or padding exceeds the size limit")
        return data


class _StrictTarInfo(tarfile.TarInfo):
    """Accepts only zeros as the end of an archive. `tarfile` also accepts a missing or corrupt member header."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """Override of `tarfile.TarInfo.fromtarfile`: read the next member header of `archive`.

        Raise `EOFError` if the header is missing or corrupt.
        """
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError(f"{error} in tar") from error


def iterate_tar_members(file_prefix: bytes, source_stream: IO[bytes], source_name: str) -> Iterator[Member]:
    """Yield `(name, content)` for each non-directory member of the tar archive `file_prefix` plus `source_stream`.

    `content` is None for a link or a device, and must be read before the next member is requested. `source_name` is
    used in error messages.
    """
    stream: Any = _LimitedStream(file_prefix, source_stream)
    stream.remaining_bytes = limits.MAX_TAR_HEADER_BYTES

    archive: Any
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictTarInfo, bufsize=_TAR_BUFFER_BYTES) as archive:
        while member := archive.next():
            archive.members.clear()
            stream.remaining_bytes = math.inf
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isfile() else None

            unread_bytes = archive.offset - archive.fileobj.tell()
            if unread_bytes > limits.MAX_SKIPPED_BYTES:
                raise InputError(
                    f"{source_name}#{member.name}: over {limits.MAX_SKIPPED_BYTES >> 30} GiB that is no mail"
                )
            stream.remaining_bytes = unread_bytes + limits.MAX_TAR_HEADER_BYTES

        # Reading to the end also verifies the checksum of a compressed stream.
        stream.remaining_bytes = limits.MAX_SKIPPED_BYTES
        while padding := archive.fileobj.read(_CHUNK_BYTES):
            if padding.strip(b"\0"):
                raise InputError(f"{source_name}: more follows the end of this tar; unpack it with tar --ignore-zeros")


def iterate_zip_members(
    file_prefix: bytes, source_stream: IO[bytes], source_name: str, is_seekable: bool
) -> Iterator[Member]:
    """Yield `(name, content)` for each non-directory member of the zip archive `file_prefix` plus `source_stream`.

    `content` is None for a symbolic link. The central directory is at the end, so if `is_seekable` is false, the
    archive is first copied to an anonymous temporary file, which cannot outlive the process. `source_name` is used in
    error messages.
    """
    with ExitStack() as stack:
        if not is_seekable:
            temporary_file = stack.enter_context(tempfile.TemporaryFile())
            temporary_file.write(file_prefix)
            while chunk := source_stream.read(_CHUNK_BYTES):
                if temporary_file.write(chunk) and temporary_file.tell() > limits.MAX_COPIED_ZIP_BYTES:
                    raise InputError(
                        f"{source_name}: a zip of over {limits.MAX_COPIED_ZIP_BYTES >> 30} GiB; unpack it first"
                    )
            source_stream = temporary_file

        try:
            archive = stack.enter_context(zipfile.ZipFile(source_stream))
            for member in archive.infolist():
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield member.filename, None
                elif not member.filename.endswith("/"):
                    with archive.open(member) as content:
                        yield member.filename, content
        except (RuntimeError, ValueError) as error:  # encryption, an unsupported method, or an invalid name
            cause = "it is encrypted" if "password" in str(error) else str(error)
            raise InputError(f"{source_name}: a zip that cannot be read ({cause}); unpack it first") from error
