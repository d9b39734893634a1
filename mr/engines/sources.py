"""The source files of the installed bulksift package."""

import hashlib
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

_PACKAGES = ("features", "models", "mr")


def list_source_files() -> Iterator[tuple[Path, str]]:
    """Yield the path of each of bulksift's source files, with its path relative to the import root."""
    for package in _PACKAGES:
        directory = Path(import_module(f"bulksift.{package}").__path__[0])
        for path in sorted(directory.rglob("*.py")):
            yield path, f"bulksift/{package}/{path.relative_to(directory)}"


@cache
def compute_code_digest() -> str:
    """Return a SHA-256 digest of bulksift's source files."""
    return hashlib.sha256(b"".join(path.read_bytes() for path, _ in list_source_files())).hexdigest()
