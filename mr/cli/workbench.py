"""The workbench commands: `select`, `tune`, `compare` and `train-label-model`."""

import io
from argparse import Namespace
from contextlib import redirect_stdout

from bulksift.mr.cli.output import create_progress_reporter, print_json_lines, print_result, print_stderr, print_table
from bulksift.mr.io.paths import get_filesystem
from bulksift.mr.io.publishing import WORKBENCH_DIRECTORY
from bulksift.mr.io.settings_file import format_settings_toml, load_settings
from bulksift.mr.workbench import compare as comparison
from bulksift.mr.workbench import ranking
from bulksift.mr.workbench import tune as tuning
from bulksift.mr.workbench.label_model import train_label_model


def _export_experiment_results(results: tuning.ExperimentResults, options: Namespace) -> str:
    """Write the plots and decision rules of `results` to files, and return `results.notes` and tables as text.

    The output directory is `options.plots`, or by default the `WORKBENCH_DIRECTORY` of `options.run`.
    """
    directory = options.plots or f"{options.run.rstrip('/')}/{WORKBENCH_DIRECTORY}"
    files = {f"{name}.svg": svg for name, svg in results.plots.items()}
    files |= {f"{name}.txt": rules for name, rules in results.rules.items()}
    for name, content in files.items():
        get_filesystem(directory).write(f"{directory}/{name}", content.encode())
    if files and not options.quiet:
        print_stderr(f"wrote {', '.join(files)} in {directory}")

    with redirect_stdout(io.StringIO()) as buffer:
        print(*results.notes, sep="\n")
        for title, rows in results.tables.items():
            print(f"\n{title}")
            print_table(rows)
    return buffer.getvalue()


def handle_select(options: Namespace) -> None:
    """Handle `bulksift select`: print the feature rankings of `options.run`."""
    rows = ranking.select(
        options.run, search=options.search, neighbours=not options.relief, progress=create_progress_reporter(options)
    )
    (print_json_lines if options.json else print_table)(rows)


def handle_tune(options: Namespace) -> None:
    """Handle `bulksift tune`: run the experiments on `options.run`, and print the recommended settings."""
    results = tuning.tune(
        options.run, sample=options.sample, seed=options.seed, progress=create_progress_reporter(options)
    )
    assert results.settings is not None
    if options.json:
        _export_experiment_results(results, options)
        print_json_lines(
            [{"tables": results.tables, "notes": results.notes, "settings": results.settings.get_result_settings()}]
        )
        return

    comment_lines = [f"# {line}".rstrip() for line in _export_experiment_results(results, options).splitlines()]
    print(*comment_lines, "", format_settings_toml(results.settings), sep="\n")


def handle_compare(options: Namespace) -> None:
    """Handle `bulksift compare`: print the metrics of each clusterer and classifier on a sample of `options.run`."""
    compare_options = {
        name: getattr(options, name) for name in ("labels", "representation", "distance", "sample", "clusters")
    }
    settings = load_settings(options.config) if options.config else None
    methods = options.methods.lower().replace(",", " ").split()
    results = comparison.compare(
        options.run, methods=methods, settings=settings, progress=create_progress_reporter(options), **compare_options
    )

    results_text = _export_experiment_results(results, options)
    if options.json:
        print_json_lines([{"tables": results.tables, "notes": results.notes}])
    else:
        print(results_text, end="")


def handle_train_label_model(options: Namespace) -> None:
    """Handle `bulksift train-label-model`: train on `options.corpus`, and print each corpus's label counts."""
    rows = train_label_model(
        options.corpus, options.output, seed=options.seed, progress=create_progress_reporter(options)
    )
    print_result(options, rows, print_table)
