import os
import subprocess
from itertools import count

import pytest

_DIRECTORY_COUNTER = count()


@pytest.fixture(name="hdfs")
def create_hdfs_directory():
    """Return a new directory on the test cluster. These tests kill processes, so they skip on any other cluster."""
    if not os.environ.get("BULKSIFT_TEST_CLUSTER"):
        pytest.skip("needs the test cluster: ./run.sh hadoop pytest tests/hadoop")
    directory = f"hdfs:///tests/{os.getpid()}-{next(_DIRECTORY_COUNTER)}"
    subprocess.run(["hadoop", "fs", "-mkdir", directory], check=True, capture_output=True)
    return directory
