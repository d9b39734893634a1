"""Reading of local mailboxes that a mail server or a mail client may be modifying concurrently."""

import fcntl
import io
import os
import time
from contextlib import suppress
from functools import lru_cache

import stringzilla

from bulksift.features.core.errors import InputChangedError, InputError
from bulksift.features.mail.mailboxes import is_mbox

SMALL_FILE_BYTES = 2**20  # a smaller file is read in one call
_POLL_INTERVAL_SECONDS = 0.1  # a writer that takes no lock is assumed to pause for less than this
_LOCK_TIMEOUT_SECONDS = 10  # longer than a delivery or a mailbox rewrite holds the lock
_STALE_LOCK_SECONDS = 300  # mail servers also ignore a dotlock older than this


def build_input_changed_error(source_name: str) -> InputChangedError:
    """Return the `InputChangedError` which reports that the file `source_name` was modified during a read."""
    return InputChangedError(f"{source_name}: changed while it was read; retry when no program is writing to it")


def compute_checksum(content: bytes | memoryview) -> int:
    """Return a 64-bit non-cryptographic hash of `content`."""
    return stringzilla.hash(content)


@lru_cache(maxsize=4)
def _index_maildir(maildir_path: str) -> dict[str, str]:
    """Return a dictionary from the unique name (without flags) of each file in `maildir_path` to the file's path.

    The `new` subdirectory is listed first, because files move from `new` to `cur`.
    """
    paths = {}
    for directory in (f"{maildir_path}/new", f"{maildir_path}/cur"):
        with suppress(FileNotFoundError):
            paths.update({name.partition(":")[0]: f"{directory}/{name}" for name in os.listdir(directory)})
    return paths


def open_mail_file(path: str) -> io.FileIO:
    """Open `path` for reading. If a Maildir file was moved to `cur` or renamed for new flags, open the new path."""
    try:
        return io.FileIO(path)
    except FileNotFoundError:
        directory, name = os.path.split(path)
        if os.path.basename(directory) not in ("new", "cur"):
            raise

    for _ in range(3):  # the cached listing may be stale, and a file may move again before it is opened
        with suppress(KeyError, FileNotFoundError):
            return io.FileIO(_index_maildir(os.path.dirname(directory))[name.partition(":")[0]])
        _index_maildir.cache_clear()
    return io.FileIO(path)


def _is_mbox_locked(mbox_file: io.FileIO) -> bool:
    """Return whether `mbox_file` has a dotlock, a lockf lock or a flock lock."""
    with suppress(FileNotFoundError):
        if time.time() - os.stat(f"{mbox_file.name!s}.lock").st_mtime < _STALE_LOCK_SECONDS:
            return True

    for lock_function in (fcntl.lockf, fcntl.flock):
        try:
            lock_function(mbox_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            lock_function(mbox_file, fcntl.LOCK_UN)
        except BlockingIOError, PermissionError:
            return True
        except OSError:  # the file system does not support this lock type
            continue
    return False


def wait_until_unlocked(mbox_file: io.FileIO, source_name: str) -> None:
    """Poll until `mbox_file` has no lock.

    Raises an `InputError` that names `source_name` after `_LOCK_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while _is_mbox_locked(mbox_file):
        if time.monotonic() > deadline:
            raise InputError(f"{source_name}: another program keeps it locked; retry when the lock is released")
        time.sleep(_POLL_INTERVAL_SECONDS)


def _is_message_boundary(mbox_file: io.FileIO, offset: int) -> bool:
    """Return whether `mbox_file` ends at `offset`, or the `From ` line of another message starts there."""
    next_bytes = os.pread(mbox_file.fileno(), 16, offset)
    return b"From ".startswith(next_bytes.lstrip(b"\r\n")[:5])


def read_verified_range(
    mbox_file: io.FileIO, source_name: str, start_offset: int, end_offset: int, expected_checksum: int
) -> bytes:
    """Return the content of `mbox_file` from `start_offset` to `end_offset`.

    Raises an `InputChangedError` that names `source_name` unless the content matches `expected_checksum` and ends at a
    message boundary.
    """
    content = os.pread(mbox_file.fileno(), end_offset - start_offset, start_offset)
    if compute_checksum(content) != expected_checksum or not _is_message_boundary(mbox_file, end_offset):
        raise build_input_changed_error(source_name)
    return content


def read_small_file(mail_file: io.FileIO, source_name: str, expected_size: int) -> bytes:
    """Return the whole content of `mail_file`, whose size was `expected_size` bytes when the input was listed.

    An mbox modified within `_STALE_LOCK_SECONDS` is read again, and accepted if the file then stays unchanged or only
    has messages appended. Raises an `InputChangedError` that names `source_name` if no consistent read succeeds.
    """
    start_time = time.time()
    content = mail_file.read(expected_size + 1)
    status = os.fstat(mail_file.fileno())
    may_be_in_use = start_time - status.st_ctime < _STALE_LOCK_SECONDS and (
        not content or is_mbox(content, source_name)
    )
    if len(content) == status.st_size and not may_be_in_use:
        return content

    while time.time() < start_time + _LOCK_TIMEOUT_SECONDS and status.st_size < 2 * SMALL_FILE_BYTES:
        wait_until_unlocked(mail_file, source_name)
        previous_status = os.fstat(mail_file.fileno())
        content = os.pread(mail_file.fileno(), previous_status.st_size, 0)
        time.sleep(min(max(previous_status.st_ctime + _POLL_INTERVAL_SECONDS - time.time(), 0), _POLL_INTERVAL_SECONDS))
        status = os.fstat(mail_file.fileno())
        if (status.st_ctime_ns, status.st_size) == (previous_status.st_ctime_ns, len(content)):
            return content

        was_only_appended = status.st_size > len(content) and content == os.pread(mail_file.fileno(), len(content), 0)
        if was_only_appended and content.endswith(b"\n") and _is_message_boundary(mail_file, len(content)):
            return content

    raise build_input_changed_error(source_name)


def get_size_and_mtime(mail_file: io.FileIO) -> tuple[int, int]:
    """Return the size in bytes and the modification time in nanoseconds of `mail_file`, to detect writes."""
    status = os.fstat(mail_file.fileno())
    return status.st_size, status.st_mtime_ns
