"""A job that fails on a node that could not run the other jobs."""

from collections.abc import Iterable
from importlib import import_module

from bulksift.mr.datasets import SPLITS, Splits
from bulksift.mr.io.hdfs import Hdfs
from bulksift.mr.jobs.base import Job
from bulksift.mr.jobs.protocol import Pair


class Probe(Job):
    """Check a node's imports and HDFS access. The input is one split whose path is a directory on HDFS."""

    stage = "probe"
    inputs = (SPLITS,)

    def map_block(self, shard: int, table: Splits) -> Iterable[Pair]:
        """Import the modules that tasks need, and list the HDFS directory in `table`, the split numbered `shard`.

        Raise `ImportError` if a module is missing, or `FileNotFoundError` if the directory is not found.
        """
        for module_name in (
            "bulksift.models.learn.inference",
            "scipy.sparse",
            "turbohtml",
            "publicsuffixlist",
            "bulksift.features.mail.attached.opener",
        ):
            import_module(module_name)

        directory = table.path[0].decode()
        if Hdfs().list_names(directory) is None:
            raise FileNotFoundError(f"a node's hadoop command cannot find {directory}")
        return ()
