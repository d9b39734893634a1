import subprocess
from pathlib import Path

import pytest

import bulksift
from fixtures.generator.corpus import generate_mixed_mail, write_mbox

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test that runs the pipeline on the SpamAssassin corpus as slow."""
    for item in items:
        if "spamassassin_run" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Return a function that extracts the public corpus `name` and returns its directory."""
    directory = tmp_path_factory.mktemp("corpora")

    def unpack(name):
        if not (DATA / f"{name}.tar.xz").exists():
            pytest.skip(f"../shared/data/{name}.tar.xz is absent")
        if not (directory / name).exists():
            subprocess.run(["tar", "-xf", DATA / f"{name}.tar.xz", "-C", directory], check=True)
        return directory / name

    return unpack


@pytest.fixture(scope="session")
def spamassassin_run(corpus, tmp_path_factory):
    return bulksift.run(corpus("spamassassin"), tmp_path_factory.mktemp("spamassassin") / "run")


@pytest.fixture(scope="session")
def mails():
    return list(generate_mixed_mail(900, seed=7))


@pytest.fixture(scope="session")
def mbox(mails, tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    return write_mbox(mails, directory / "mail.mbox", directory / "labels.csv")


@pytest.fixture(scope="session")
def example_run(mbox):
    return bulksift.run(mbox, mbox.parent / "run", runner="inline")
