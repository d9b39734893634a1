import subprocess
import sys

# pytest records warnings itself, which would hide the fault, so the job runs in a subprocess.
PROGRAM = """
import warnings
from bulksift.mr.datasets import SPLITS
from bulksift.mr.engines.engine import Step
from bulksift.mr.engines.inline import InlineEngine
from bulksift.mr.engines.planning import build_whole_file_split
from bulksift.mr.jobs.base import Job

class Warns(Job):
    inputs = (SPLITS,)

    def map_block(self, shard, table):
        warnings.warn("a library will change", FutureWarning)
        return ()

if __name__ == "__main__":
    engine = InlineEngine(None, print)
    engine.write_splits([build_whole_file_split([("a", 1)])], "in")
    engine.run_step(Step(Warns, ["in"], "out", ".", 1))
"""


def test_a_warning_in_a_task_is_shown_and_does_not_end_the_run(tmp_path):
    (tmp_path / "warns.py").write_text(PROGRAM)
    process = subprocess.run([sys.executable, "warns.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "a library will change" in process.stderr
