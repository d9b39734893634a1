"""The archive of bulksift and its installed dependencies, with which a bare interpreter can run the jobs."""

import hashlib
import py_compile
import sysconfig
import tarfile
import tempfile
from importlib import import_module, metadata
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bulksift.mr.engines.sources import compute_code_digest, list_source_files

_DRIVER_ONLY_PACKAGES = {"scikit-learn", "grpcio-tools", "jinja2", "rich", "prometheus-client"}


def _resolve_dependencies() -> list[metadata.Distribution]:
    """Return bulksift's installed transitive dependencies, except `_DRIVER_ONLY_PACKAGES`, sorted by name."""
    distributions: dict[str, metadata.Distribution] = {}
    pending_requirements = list(metadata.requires("bulksift") or ())
    while pending_requirements:
        requirement = Requirement(pending_requirements.pop())
        name = canonicalize_name(requirement.name)
        if (
            name not in distributions
            and name not in _DRIVER_ONLY_PACKAGES
            and (not requirement.marker or requirement.marker.evaluate({"extra": ""}))
        ):
            distributions[name] = metadata.distribution(name)
            pending_requirements += distributions[name].requires or ()
    return [distributions[name] for name in sorted(distributions)]


def get_bundle_name() -> str:
    """Return a file name that identifies the code, the dependency versions, the platform and the Python version."""
    versions = [f"{library.name} {library.version}" for library in _resolve_dependencies()]
    identity = repr([compute_code_digest(), versions, sysconfig.get_platform(), sysconfig.get_python_version()])
    return f"bulksift-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.tar.gz"


def _add_bytecode(archive: tarfile.TarFile, source_path: Path, member_name: str) -> None:
    """Add the bytecode of `source_path` to `archive`, as the cache file of `member_name`.

    Nodes unpack the archive read-only, so each task would otherwise recompile the source.
    """
    with tempfile.TemporaryDirectory() as directory:
        bytecode_path = f"{directory}/module"
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(str(source_path), bytecode_path, member_name, doraise=True, invalidation_mode=mode)
        archive.add(bytecode_path, cache_from_source(member_name))


def write_bundle(archive_path: str) -> None:
    """Write a gzipped tar archive of bulksift's source, its bytecode and the tasks' dependencies to `archive_path`."""
    source_files = [(Path(str(import_module("bulksift").__file__)), "bulksift/__init__.py"), *list_source_files()]
    with tarfile.open(archive_path, "w:gz", compresslevel=1, dereference=True) as archive:
        for source_path, member_name in source_files:
            archive.add(source_path, member_name)
            _add_bytecode(archive, source_path, member_name)

        for library in _resolve_dependencies():
            for file in library.files or ():
                if file.parts[0] != ".." and "tests" not in file.parts and Path(str(file.locate())).is_file():
                    archive.add(str(file.locate()), str(file))
