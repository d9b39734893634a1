"""Writes docs/dataflow.md from the jobs' declarations: `python -m bulksift.mr.dataflow > docs/dataflow.md`."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bulksift.mr import datasets as ds
from bulksift.mr import pipeline
from bulksift.mr.jobs.base import Job

_INTRODUCTION = """\
# The dataflow

This page is generated from `mr/datasets.py` and the jobs' declarations. The [glossary](glossary.md) explains its words.

An arrow is a table that one job sends and a later one reads. Between `count` and `canopies` the driver shares the
term frequencies with all tasks, and before `score` it trains the model. If the shared table cannot hold all terms,
`rare terms`, `nominate` and `elect` take the place of `canopies`. The edges go through `merge` or, if one reducer
cannot hold them, through `cores`, `borders` and the merge rounds.
"""


def _list_jobs() -> list[type[Job]]:
    """Return the pipeline's jobs, ordered by the declaration index of the last table that each reads."""
    declarations = list(vars(ds).values())

    def get_declaration_index(dataset: ds.Dataset[Any]) -> int:
        """Return the index of `dataset` among the globals of `datasets.py`, or their count if `dataset` is not one."""
        return declarations.index(dataset) if dataset in declarations else len(declarations)

    jobs = [
        job for job in vars(pipeline).values() if inspect.isclass(job) and issubclass(job, Job) and "stage" in vars(job)
    ]
    return sorted(jobs, key=lambda job: max(map(get_declaration_index, (*job.inputs, *job.shuffles))))


def _format_names(declarations: Iterable[Any]) -> str:
    """Return the names of the dataset or shared file `declarations` as comma-separated Markdown code spans."""
    return ", ".join(f"`{declaration.name}`" for declaration in declarations)


def _render_diagram(jobs: Sequence[type[Job]]) -> Iterator[str]:
    """Yield the lines of a Mermaid flowchart of `jobs` and the tables that pass between them."""
    yield "```mermaid\nflowchart TD"
    yield from (f'    {job.__name__}["{job.stage}"]' for job in jobs)
    for producer, consumer in itertools.product(jobs, jobs):
        table_names = [dataset.name for dataset in producer.outputs if dataset in consumer.inputs]
        if table_names:
            yield f'    {producer.__name__} -- "{", ".join(table_names)}" --> {consumer.__name__}'
    yield "```"


def _render_lines() -> Iterator[str]:
    """Yield the Markdown lines of the page: the diagram, the job table and the dataset table."""
    jobs = _list_jobs()
    yield _INTRODUCTION
    yield from _render_diagram(jobs)

    yield "\n## Jobs\n\n| Stage | Does | Shared files | Saves |\n| --- | --- | --- | --- |"
    for job in jobs:
        description = " ".join(str(job.__doc__).split())
        yield f"| {job.stage} | {description} | {_format_names(job.needs)} | {_format_names(job.saves)} |"

    yield "\n## Tables\n\n| Table | Goes to the shard of its | Columns |\n| --- | --- | --- |"
    for dataset in dict.fromkeys(
        dataset for job in jobs for dataset in (*job.inputs, *job.shuffles, *job.outputs, *job.saves)
    ):
        if dataset.key is None:
            key = "(only saved)"
        elif dataset.key.column:
            key = f"`{dataset.key.column}`"
        else:
            key = "(named by the sender)"

        columns = ", ".join(f"`{name}` {column_type}" for name, column_type in dataset.rows.columns.items())
        yield f"| `{dataset.name}` | {key} | {columns} |"


def render_page() -> str:
    """Return the contents of docs/dataflow.md."""
    return "\n".join(_render_lines()) + "\n"


if __name__ == "__main__":
    print(render_page(), end="")
