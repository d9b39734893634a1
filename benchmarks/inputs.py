"""Readers of .eml directories and plain mbox files for the baseline scripts, independent of bulksift."""

import mmap
import os


def _split_mbox(mbox_path):
    """Yield byte ranges of about 4 MiB of the file `mbox_path`, each with the position of its first message."""
    with open(mbox_path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        first_position = 1
        while start < len(data):
            end = data.find(b"\nFrom ", start + 2**22) + 1 or len(data)
            yield mbox_path, start, end, first_position
            start, first_position = end, first_position + data[start:end].count(b"\nFrom ") + 1


def split_input(input_paths):
    """Split `input_paths` into tasks for a process pool: lists of files, and byte ranges of an mbox.

    Inside a directory, a file is an mbox if its name ends in `.mbox`.
    """
    mbox_paths = [path for path in input_paths if not os.path.isdir(path)]
    files = []
    for input_path in input_paths:
        for directory, _, names in os.walk(input_path):
            for name in sorted(names):
                (mbox_paths if name.endswith(".mbox") else files).append(os.path.join(directory, name))

    splits = [split for path in mbox_paths if os.path.getsize(path) for split in _split_mbox(path)]
    return splits + [files[start : start + 500] for start in range(0, len(files), 500)]


def read_raw_messages(split):
    """Yield the source name and the bytes of each message in `split`, a task from `split_input`."""
    if isinstance(split, list):
        for path in split:
            with open(path, "rb") as stream:
                raw = stream.read()
            yield path, raw.partition(b"\n")[2] if raw.startswith(b"From ") else raw
        return
    path, start, end, first_position = split
    with open(path, "rb") as stream:
        stream.seek(start)
        for position, entry in enumerate(stream.read(end - start).split(b"\nFrom "), first_position):
            yield f"{path}#{position}", entry.partition(b"\n")[2]
