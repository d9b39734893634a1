"""mrjob may drop a private member in any release, and an override of a dropped method would fail silently."""

import ast
from pathlib import Path

import pytest
from mrjob.hadoop import HadoopJobRunner

from bulksift.mr.engines.hadoop import mrjob_adapter
from bulksift.mr.engines.hadoop.probe import Probe

ADAPTER_PATH = Path(mrjob_adapter.__file__)
JOB_MEMBERS = {"_runner_kwargs"}
RUNNER_MEMBERS = {
    "_args_for_streaming_step",
    "_create_setup_wrapper_scripts",
    "_default_opts",
    "_hadoop_streaming_commands",
    "_input_paths",
    "_opts",
    "_script_args_for_step",
    "_script_path",
    "_step_input_uris",
    "_task_python_bin",
    "_upload_args",
    "_working_dir_mgr",
}


def find_private_members(path):
    """Return the private attributes that the module at `path` accesses and the private functions that it defines."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


@pytest.fixture(scope="module")
def job():
    return Probe(["-r", "hadoop", "--no-conf", "--cleanup", "LOCAL_TMP", "-"])


def test_mrjob_has_every_private_job_member(job):
    assert JOB_MEMBERS - set(dir(job)) == set()


def test_mrjob_has_every_private_runner_member(job):
    with HadoopJobRunner(**mrjob_adapter.get_runner_options(job)) as runner:
        assert RUNNER_MEMBERS - set(dir(runner)) == set()


def test_every_private_member_in_the_adapter_is_listed():
    assert find_private_members(ADAPTER_PATH) == JOB_MEMBERS | RUNNER_MEMBERS


def test_no_other_engine_or_job_module_uses_a_listed_member():
    package_directory = ADAPTER_PATH.parents[2]
    paths = {*package_directory.glob("engines/**/*.py"), *package_directory.glob("jobs/*.py")}
    assert ADAPTER_PATH in paths

    for path in paths - {ADAPTER_PATH}:
        assert not find_private_members(path) & (JOB_MEMBERS | RUNNER_MEMBERS), path
