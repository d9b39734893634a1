"""bulksift finds bulk-mail campaigns in unlabelled mail and scores every message.

This directory is installed as the package `bulksift` itself. Its names load on first use, so that a process
that only scores never imports mrjob or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bulksift.features.core.errors import InputError as InputError
    from bulksift.models.alternatives.canopies import CanopyDBSCAN as CanopyDBSCAN
    from bulksift.models.alternatives.classifiers import build_classifier as classifier  # noqa: F401
    from bulksift.models.alternatives.clusterers import build_clusterer as clusterer  # noqa: F401
    from bulksift.models.learn.model import Model as Model
    from bulksift.models.learn.output import Row as Row
    from bulksift.mr.api import diff as diff
    from bulksift.mr.api import export_parquet as export_parquet
    from bulksift.mr.api import forget as forget
    from bulksift.mr.api import ingest as ingest
    from bulksift.mr.api import label as label
    from bulksift.mr.api import labels as labels
    from bulksift.mr.api import reprocess as reprocess
    from bulksift.mr.api import rollback as rollback
    from bulksift.mr.api import run as run
    from bulksift.mr.api import score as score
    from bulksift.mr.api import score_into as score_into
    from bulksift.mr.api import status as status
    from bulksift.mr.io.runs import Run as Run
    from bulksift.mr.io.settings_file import load_settings as load_settings
    from bulksift.mr.queries import evaluate as evaluate
    from bulksift.mr.queries import explain as explain
    from bulksift.mr.queries import find as find
    from bulksift.mr.queries import inspect as inspect
    from bulksift.mr.queries import report as report
    from bulksift.mr.queries import rspamd_map as rspamd_map
    from bulksift.mr.server.supervisor import serve as serve
    from bulksift.mr.settings import Settings as Settings
    from bulksift.mr.store.loader import load_model as load_model
    from bulksift.mr.store.loader import open_results as open_results
    from bulksift.mr.workbench.compare import compare as compare
    from bulksift.mr.workbench.label_model import train_label_model as train_label_model
    from bulksift.mr.workbench.ranking import select as select
    from bulksift.mr.workbench.tune import tune as tune

_MODULES = {
    "InputError": "features.core.errors",
    "CanopyDBSCAN": "models.alternatives.canopies",
    "classifier": "models.alternatives.classifiers",
    "clusterer": "models.alternatives.clusterers",
    "Model": "models.learn.model",
    "Row": "models.learn.output",
    "ingest": "mr.api",
    "reprocess": "mr.api",
    "run": "mr.api",
    "score": "mr.api",
    "score_into": "mr.api",
    "Run": "mr.io.runs",
    "load_model": "mr.store.loader",
    "open_results": "mr.store.loader",
    "export_parquet": "mr.api",
    "status": "mr.api",
    "diff": "mr.api",
    "rollback": "mr.api",
    "label": "mr.api",
    "labels": "mr.api",
    "forget": "mr.api",
    "find": "mr.queries",
    "explain": "mr.queries",
    "evaluate": "mr.queries",
    "report": "mr.queries",
    "rspamd_map": "mr.queries",
    "inspect": "mr.queries",
    "serve": "mr.server.supervisor",
    "load_settings": "mr.io.settings_file",
    "Settings": "mr.settings",
    "compare": "mr.workbench.compare",
    "select": "mr.workbench.ranking",
    "train_label_model": "mr.workbench.label_model",
    "tune": "mr.workbench.tune",
}
_INTERNAL_NAMES = {"classifier": "build_classifier", "clusterer": "build_clusterer"}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Import and return the public attribute `name`, or raise `AttributeError`."""
    if name not in _MODULES:
        raise AttributeError(f"module 'bulksift' has no attribute {name!r}")

    module = import_module(f"bulksift.{_MODULES[name]}")
    return getattr(module, _INTERNAL_NAMES.get(name, name))


def __dir__() -> list[str]:
    """Return the public attribute names, including those that are not imported yet."""
    return __all__
