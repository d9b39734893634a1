"""The commands that read mail: `run`, `score`, `inspect` and `serve`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from bulksift.features.extract import batch_messages
from bulksift.features.mail import limits
from bulksift.features.mail.archives import PrefixedStream, is_compressed_or_archive
from bulksift.features.mail.mailboxes import PREFIX_BYTES
from bulksift.features.mail.mbox import has_from_line
from bulksift.models.learn.model import Model
from bulksift.models.learn.output import Row
from bulksift.mr.cli.output import (
    create_progress_reporter,
    print_json_lines,
    print_result,
    print_rows,
    print_stderr,
    print_summary,
)
from bulksift.mr.store.loader import load_model

if TYPE_CHECKING:
    from bulksift.mr.settings import Settings


def load_settings_from_options(options: Namespace) -> Settings:
    """Return the settings in the TOML file `options.config`, or the default settings if that option is not set."""
    from bulksift.mr.io.settings_file import load_settings
    from bulksift.mr.settings import Settings

    return load_settings(options.config) if options.config else Settings()


def get_job_options(options: Namespace) -> dict[str, Any]:
    """Return the `settings`, `runner` and `progress` keyword arguments of an API call, built from `options`."""
    settings = load_settings_from_options(options) if options.config else None
    return {"settings": settings, "runner": options.runner, "progress": create_progress_reporter(options)}


def handle_run(options: Namespace) -> None:
    """Handle `bulksift run`: cluster the mail in `options.inputs`, train a model and print the summary."""
    from bulksift.mr import api

    completed_run = api.run(
        options.inputs, options.output, labels=options.labels, model=options.model, **get_job_options(options)
    )
    print_result(options, completed_run.summary, partial(print_summary, run_path=options.output))


def _score_standard_input(model: Model) -> Iterator[Row]:
    """Score each message on standard input with `model`, and yield a `Row` per message.

    Input that is not compressed, not an archive and has no leading `From ` line is always parsed as one message,
    because a mail delivery filter expects exactly one row.
    """
    stream = sys.stdin.buffer
    prefix = stream.read(PREFIX_BYTES)
    if not (has_from_line(prefix) or is_compressed_or_archive(prefix)):
        yield model.score(prefix + stream.read(limits.MAX_MESSAGE_BYTES))
        return

    deliveries = model.parser.split_stream(PrefixedStream(prefix, stream), "-")  # type: ignore[arg-type]
    batches = batch_messages(map(model.parser.parse_delivery, deliveries))
    yield from model.iterate_rows(map(model.build_verdicts, batches))


def handle_score(options: Namespace) -> None:
    """Handle `bulksift score`: score `options.inputs`, and print the rows or write them to `options.output`."""
    model = load_model(options.model)
    column_names = list(Row.__annotations__)
    if options.inputs == ["-"] and not options.output:
        print_rows(_score_standard_input(model), column_names, options.format)
        return

    from bulksift.mr import api

    if options.output:
        completed_run = api.score_into(options.inputs, model, options.output, **get_job_options(options))
        print_result(options, completed_run.summary, partial(print_summary, run_path=options.output))
    else:
        print_rows(api.score(options.inputs, model, **get_job_options(options)), column_names, options.format)


def handle_inspect(options: Namespace) -> None:
    """Handle `bulksift inspect`: print each parsed message of `options.inputs` as JSON."""
    from bulksift.mr import queries

    for row in queries.inspect(options.inputs, settings=load_settings_from_options(options)):
        print_json_lines([row])


def handle_serve(options: Namespace) -> None:
    """Handle `bulksift serve`: run the spamd server with `options.model`."""
    from bulksift.mr.server import supervisor

    option_names = ("socket", "port", "host", "workers", "metrics_port")
    supervisor.serve(options.model, **{name: getattr(options, name) for name in option_names}, announce=print_stderr)
