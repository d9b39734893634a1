"""A job that violates its declaration fails immediately, under the inline engine too."""

import pytest

import bulksift
from bulksift.features.core.errors import SchemaError
from bulksift.models.tables import Threads
from bulksift.mr import datasets as ds
from bulksift.mr.dataflow import render_page
from bulksift.mr.jobs.base import Job
from bulksift.mr.jobs.canopies import Canopies
from bulksift.mr.jobs.count import Count
from bulksift.mr.jobs.evidence import Evidence
from fixtures.generator.corpus import generate_campaign, write_mbox
from tests.helpers import ROOT


def exclude_item(declared, item):
    return tuple(candidate for candidate in declared if candidate is not item)


@pytest.mark.parametrize(
    ("job", "attribute", "value", "expected_error"),
    [
        (
            Evidence,
            "inputs",
            exclude_item(Evidence.inputs, ds.THREADS),
            "Evidence uses threads, which is not among its inputs",
        ),
        (
            Evidence,
            "inputs",
            (*Evidence.inputs, ds.Dataset("thraeds", Threads)),
            "needs thraeds, which no earlier stage",
        ),
        (Canopies, "needs", (), "Canopies uses frequencies, which is not among its needs"),
        (Count, "outputs", (), "Count uses holding_ties, which is not among its outputs"),
        (Count, "saves", (), "Count uses frequencies, which is not among its saves"),
        (Count, "needs", (ds.MODEL,), "Count needs model.onnx"),
    ],
)
def test_an_invalid_declaration_stops_the_run(tmp_path, monkeypatch, job, attribute, value, expected_error):
    monkeypatch.setattr(job, attribute, value)
    with pytest.raises(SchemaError, match=expected_error):
        bulksift.run(write_mbox(generate_campaign("exact", 4, 1), tmp_path / "box"), tmp_path / "run", runner="inline")


def test_a_string_is_rejected_as_a_dataset_declaration():
    with pytest.raises(SchemaError, match="'threads' is not declared"):
        type("Loose", (Job,), {"inputs": ("threads",)})


def test_the_dataflow_page_matches_the_declared_pipeline():
    assert (ROOT / "docs" / "dataflow.md").read_text() == render_page(), (
        "python -m bulksift.mr.dataflow > docs/dataflow.md"
    )
