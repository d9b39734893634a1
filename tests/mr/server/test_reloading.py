"""`ModelReloader` on a simulated clock."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from bulksift.mr.io.manifest import RUN_FILE
from bulksift.mr.server import reloading


@pytest.fixture
def clock(monkeypatch):
    """`seconds` is the time. Each load advances it by `load_seconds` and increments `load_count`."""
    clock = SimpleNamespace(seconds=0, load_seconds=0, load_count=0)
    load_model = reloading.load_model

    def load_and_count(path):
        clock.seconds += clock.load_seconds
        clock.load_count += 1
        return load_model(path)

    monkeypatch.setattr(reloading, "monotonic", lambda: clock.seconds)
    monkeypatch.setattr(reloading, "load_model", load_and_count)
    return clock


@pytest.fixture
def model_path(example_run, tmp_path):
    return Path(shutil.copy(f"{example_run.path}/model.onnx", tmp_path))


def count_reloads(reloader, clock, seconds):
    end_time = clock.seconds + seconds
    reload_count = 0

    while clock.seconds < end_time:
        reload_count += reloader.reload_model_if_changed()
        clock.seconds += 0.5

    return reload_count


@pytest.mark.parametrize("is_truncated", [False, True], ids=["missing", "truncated"])
@pytest.mark.parametrize("pattern", ["model.onnx", "signatures/part-*"])
def test_a_run_whose_manifest_was_copied_first_is_loaded_once_complete(
    example_run, tmp_path, clock, caplog, pattern, is_truncated
):
    run_directory = Path(shutil.copytree(example_run.path, tmp_path / "run"))
    reloader = reloading.ModelReloader(str(run_directory))

    late_file = max(run_directory.rglob(pattern), key=lambda path: path.stat().st_size)
    data = late_file.read_bytes()
    late_file.unlink()
    if is_truncated:
        late_file.write_bytes(data[: len(data) // 2])
    (run_directory / RUN_FILE).write_bytes((run_directory / RUN_FILE).read_bytes() + b"\n")
    count_reloads(reloader, clock, 5)
    old_model = reloader.model

    late_file.write_bytes(data)
    assert count_reloads(reloader, clock, 5) == 1 and reloader.model is not old_model
    assert len(caplog.records) <= 1


@pytest.mark.parametrize(("load_seconds", "max_load_count"), [(0, 16), (20, 3)])
def test_a_corrupt_model_is_retried_with_backoff(model_path, clock, caplog, load_seconds, max_load_count):
    reloader = reloading.ModelReloader(str(model_path))
    data = model_path.read_bytes()
    clock.load_seconds = load_seconds
    clock.load_count = 0

    model_path.write_bytes(b"corrupt")
    assert count_reloads(reloader, clock, 590) == 0
    assert 1 < clock.load_count <= max_load_count and len(caplog.records) == 1

    model_path.write_bytes(data)
    assert count_reloads(reloader, clock, 1) == 1


def test_a_growing_file_is_not_loaded_at_every_poll(model_path, clock, caplog):
    reloader = reloading.ModelReloader(str(model_path))
    clock.load_count = 0

    for length in range(1, 61):
        model_path.write_bytes(bytes(length))
        assert count_reloads(reloader, clock, 0.5) == 0

    assert clock.load_count <= 5 and len(caplog.records) == 1


def test_an_unreadable_path_is_reported_once(model_path, clock, caplog, monkeypatch):
    reloader = reloading.ModelReloader(str(model_path))
    monkeypatch.setattr(reloading, "_read_model_version", lambda _: (model_path / "absent").stat())

    assert count_reloads(reloader, clock, 60) == 0 and len(caplog.records) == 1
