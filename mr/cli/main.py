"""The command-line parser and entry point. A command's module is imported lazily, which keeps start-up short."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from bulksift.features.core.errors import InputError, JobError
from bulksift.mr.cli.output import StderrLogHandler, print_stderr
from bulksift.mr.engines import ENGINES
from bulksift.mr.engines.tuning import tune_process

_INPUT_HELP = (
    "a message, an mbox, a Maildir, or a directory, tar or zip of these, also compressed; - for standard input"
)
_FIND_OPTION_METAVARS = {"message-id": "ID", "sender": "ADDRESS", "recipient": "ADDRESS", "domain": "DOMAIN"}
_FIND_OPTION_METAVARS |= {"ip": "ADDRESS_OR_NETWORK", "campaign": "ID", "operation": "ID"}
_LABELS_HELP = "with a label column and one of id, source, message_id"


class _ArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises `InputError` on a usage error."""

    def error(self, message: str) -> NoReturn:
        """Override of `argparse.ArgumentParser.error`: raise `InputError` with `message` instead of exiting."""
        raise InputError(f"{message} (see {self.prog} --help)")


class _VersionAction(argparse.Action):
    """The `--version` action, which imports the package metadata lazily."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        """Override of `argparse.Action.__call__`: print the version and exit through `parser`."""
        from importlib.metadata import version

        print("bulksift", version("bulksift"))
        parser.exit()


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    """Add `--runner`, `--config` and `--verbose` to `parser`."""
    parser.add_argument("-r", "--runner", choices=list(ENGINES), help="default: inline for small input, else local")
    parser.add_argument("--config", metavar="FILE", help="settings, in TOML")
    parser.add_argument("-v", "--verbose", action="store_true", help="also log the plan and each stage's figures")


def _add_format_option(parser: argparse.ArgumentParser, *extra_formats: str) -> None:
    """Add `--format` to `parser`, with the choices jsonl, csv and `extra_formats`."""
    parser.add_argument("--format", choices=("jsonl", "csv", *extra_formats), default="jsonl", help="default: jsonl")


def _add_store_commands(add_command: Callable[[str, str, str], argparse.ArgumentParser]) -> None:
    """Register the store subcommands and their options with `add_command`."""

    def add_store_command(command_name: str, help_text: str) -> argparse.ArgumentParser:
        """Register the subcommand `command_name` with `help_text` and a required `--store`, and return its parser."""
        subparser = add_command("store", command_name, help_text)
        subparser.add_argument("--store", required=True, metavar="STORE")
        return subparser

    ingest = add_store_command("ingest", "add mail to a weekly store")
    ingest.add_argument("inputs", nargs="*", metavar="INPUT", help=_INPUT_HELP)
    ingest.add_argument("--accept-loss", action="store_true", help="give up whatever stored mail is then still lost")
    _add_job_options(ingest)

    reprocess = add_store_command("reprocess", "bring a store's weeks up to date")
    reprocess.add_argument("--weeks", default="all", help="2002-W30, 2002-W30..2002-W35 or all (the default)")
    reprocess.add_argument("--dry-run", action="store_true", help="say what would run, and why")
    reprocess.add_argument("--release", action="store_true", help="also run weeks that were rolled back")
    _add_job_options(reprocess)

    status = add_store_command("status", "list a store's weeks, and whether each is stale")
    status.add_argument("--config", metavar="FILE", help="judge by these settings")
    status.add_argument("--check", action="store_true", help="first read and verify every stored file")

    diff = add_store_command("diff", "list what changed between two versions of a week")
    diff.add_argument("week", metavar="WEEK")
    diff.add_argument("versions", nargs="*", type=int, metavar="VERSION", help="default: the previous and the current")

    rollback = add_store_command("rollback", "publish an earlier version of a week again")
    rollback.add_argument("week", metavar="WEEK")
    rollback.add_argument("version", nargs="?", type=int, metavar="VERSION", help="default: the previous")

    label = add_store_command(
        "label", "say that a message, campaign, sender or domain is personal, bulk or of a category"
    )
    label.add_argument(
        "label",
        nargs="?",
        type=str.lower,
        choices=("bulk", "personal", "newsletter", "notification", "spam", "none"),
        help="none takes a label back",
    )
    for name, metavar in (("message", "ID"), ("campaign", "ID"), ("sender", "ADDRESS"), ("domain", "DOMAIN")):
        label.add_argument(f"--{name}", action="append", default=[], metavar=metavar)
    label.add_argument("--csv", metavar="FILE", help="labels, or with a user column votes; see docs/store.md")
    label.add_argument(
        "--mail",
        nargs="+",
        default=[],
        metavar="INPUT",
        help="votes: abuse reports, or with a label, the mail that users moved",
    )
    label.add_argument("--list", action="store_true", help="list the labels and votes")

    forget = add_store_command("forget", "erase an address's mail, and all that was derived from it")
    forget.add_argument("address", metavar="ADDRESS")
    forget.add_argument("--dry-run", action="store_true", help="list what would be erased, and change nothing")
    forget.add_argument("--unreadable", action="store_true", help="also erase whole unreadable files that contain it")
    _add_job_options(forget)


def _add_workbench_commands(add_command: Callable[[str, str, str], argparse.ArgumentParser]) -> None:
    """Register the workbench's subcommands and their options with `add_command`."""
    select = add_command("workbench", "select", "rank a run's features by every method")
    select.add_argument("--search", choices=("forward", "backward", "random"), default="forward", help="of the wrapper")
    select.add_argument("--relief", action="store_true", help="Relief, with one neighbour, in place of ReliefF")

    tune = add_command("workbench", "tune", "run the experiments on a sample, and print settings")
    tune.add_argument("--seed", type=int, default=0, metavar="N", help="of the sample")

    compare = add_command("workbench", "compare", "run every clusterer and classifier on one sample")
    compare.add_argument("--labels", metavar="CSV", help=_LABELS_HELP)
    compare.add_argument(
        "--methods", default="", metavar="A,B", help="short names, such as dbscan,kmeans,svm-rbf; default: all"
    )
    compare.add_argument(
        "--representation", type=str.lower, choices=("tfidf", "tfidf-classic", "boolean", "lsi", "pca")
    )
    compare.add_argument(
        "--distance", type=str.lower, choices=("cosine", "euclidean", "manhattan", "mahalanobis"), default="cosine"
    )
    compare.add_argument("--clusters", type=int, metavar="K", help="default: one more than the sample's campaigns")
    compare.add_argument("--config", metavar="FILE", help="settings for the methods; default: the run's")

    train = add_command("workbench", "train-label-model", "train a label model on labelled mail of your own")
    train.add_argument(
        "--corpus",
        nargs=2,
        action="append",
        required=True,
        metavar=("RUN", "CSV"),
        help="a run or a store, and its labels; may be repeated",
    )
    train.add_argument("-o", "--output", required=True, metavar="FILE", help="the .onnx file to write")
    train.add_argument("--seed", type=int, default=0, metavar="N")

    for parser in (select, tune, compare):
        parser.add_argument("run", metavar="RUN")
    for parser, sample_size in ((tune, 8000), (compare, 2000)):
        parser.add_argument(
            "--sample", type=int, default=sample_size, metavar="N", help=f"the most messages; default: {sample_size}"
        )
        parser.add_argument("--plots", metavar="DIRECTORY", help="default: RUN/workbench")


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser with all subcommands."""
    parser = _ArgumentParser(
        prog="bulksift", description="Find bulk-mail campaigns in unlabelled mail and score every message."
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def add_command(module_name: str, command_name: str, help_text: str) -> argparse.ArgumentParser:
        """Register the subcommand `command_name` with `help_text`, and return the subcommand's parser.

        The handler is the function `handle_<command_name>` in `bulksift.mr.cli.<module_name>`.
        """
        subparser = subparsers.add_parser(
            command_name, help=help_text, description=help_text[0].upper() + help_text[1:] + "."
        )
        subparser.set_defaults(module=module_name, command=command_name)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON Lines")
        subparser.add_argument("-q", "--quiet", action="store_true", help="no progress and no summary; only warnings")
        return subparser

    run = add_command("mail", "run", "find campaigns, train a forest and give every message a verdict")
    run.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT_HELP)
    run.add_argument("-o", "--output", required=True, metavar="RUN", help="the directory for the results")
    run.add_argument(
        "--labels", metavar="CSV", help="with a label column and one of id, source, message_id, campaign, sender"
    )
    run.add_argument("--model", metavar="RUN", help="start from this run's campaigns, senders, sample and model")
    _add_job_options(run)

    score = add_command("mail", "score", "score mail with a trained model")
    score.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT_HELP)
    score.add_argument("--model", required=True, metavar="MODEL", help="a run, a store or an .onnx file")
    score.add_argument("-o", "--output", metavar="RUN", help="write a run's directory instead of printing rows")
    _add_format_option(score)
    _add_job_options(score)

    inspect = add_command("mail", "inspect", "print each message as it is read, as JSON Lines")
    inspect.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT_HELP)
    inspect.add_argument("--config", metavar="FILE", help="settings, for a provider's records")

    serve = add_command("mail", "serve", "answer SpamAssassin's spamd protocol")
    serve.add_argument("--model", required=True, metavar="MODEL", help="a run, a store or an .onnx file")
    address_group = serve.add_mutually_exclusive_group(required=True)
    address_group.add_argument("--socket", metavar="PATH", help="a Unix socket, open to this user and group")
    address_group.add_argument("--port", type=int, metavar="N")
    serve.add_argument("--host", default="127.0.0.1", help="for --port and --metrics-port; default: loopback")
    serve.add_argument("--workers", type=int, default=0, metavar="N", help="default: one for each core")
    serve.add_argument("--metrics-port", type=int, metavar="N", help="for Prometheus")

    find = add_command("results", "find", "print the rows of a complaint's campaign, or those that match")
    find.add_argument("run", metavar="RUN", help="or a store")
    find.add_argument("file", nargs="?", metavar="FILE", help="a message, a forward of one, or an abuse report")
    for name, metavar in _FIND_OPTION_METAVARS.items():
        find.add_argument(f"--{name}", metavar=metavar)
    _add_format_option(find)

    _add_store_commands(add_command)
    _add_workbench_commands(add_command)

    export = add_command("results", "export", "print a row for each message or campaign of a run")
    export.add_argument("run", metavar="RUN")
    export.add_argument("--campaigns", action="store_true", help="a row for each campaign")
    _add_format_option(export, "parquet", "rspamd-domains", "rspamd-senders")
    export.add_argument("-o", "--output", metavar="DIRECTORY", help="for parquet")
    _add_job_options(export)
    export.add_argument("--kind", help="only campaigns of this kind, with --campaigns; the Rspamd maps need it")

    campaigns = add_command("results", "campaigns", "list a run's campaigns, or show one in full")
    campaigns.add_argument("run", metavar="RUN")
    campaigns.add_argument("campaign", nargs="?", metavar="ID", help="a campaign's id, or its start")
    campaigns.add_argument(
        "--kind", help="newsletter, notification, discussion list, suspected spam or unclassified; or a word of one"
    )
    campaigns.add_argument("--sender", metavar="TEXT", help="of which any sender contains this text")
    campaigns.add_argument("--min-size", type=int, default=0, metavar="N")
    campaigns.add_argument("--new", action="store_true", help="that began in this week, or near the end of this run")
    campaigns.add_argument("--limit", type=int, default=50, metavar="N", help="default: 50; 0 for all")

    explain = add_command("results", "explain", "say why a message got its verdict, or why two did or did not join")
    explain.add_argument("run", metavar="RUN")
    explain.add_argument("id", metavar="ID", help="a message's id or its start, its Message-ID, or a file")
    explain.add_argument("other", nargs="?", metavar="ID")

    evaluate = add_command("results", "evaluate", "measure a run's clusters and, with labels, its verdicts")
    evaluate.add_argument("run", metavar="RUN")
    evaluate.add_argument("--labels", metavar="CSV", help=_LABELS_HELP)
    evaluate.add_argument(
        "--alpha", type=float, default=1.0, help="the weight of recall in F (beta squared); default: 1"
    )

    report = add_command("results", "report", "write RUN/report.html")
    report.add_argument("run", metavar="RUN")
    report.add_argument("--labels", metavar="CSV", help=_LABELS_HELP)
    report.add_argument("--show-personal", action="store_true", help="also show subjects of mail that may be personal")
    return parser


def _raise_keyboard_interrupt(*_: Any) -> NoReturn:
    """Handle SIGTERM like SIGINT, by raising `KeyboardInterrupt`."""
    raise KeyboardInterrupt


def dispatch_command(arguments: Sequence[str]) -> int:
    """Parse the command-line `arguments`, call the subcommand's handler, and return the exit status.

    The status is 0 on success, 2 for an `InputError`, and 1 for a `JobError`, an `OSError` or an interrupt.
    """
    try:
        options = build_parser().parse_args(arguments)
        logging.getLogger("bulksift").setLevel(logging.INFO if getattr(options, "verbose", False) else logging.WARNING)
        command_module = import_module(f"bulksift.mr.cli.{options.module}")
        getattr(command_module, f"handle_{options.command.replace('-', '_')}")(options)
        sys.stdout.flush()
    except InputError as error:
        print_stderr(f"bulksift: {error}")
        return 2
    except BrokenPipeError:  # the consumer closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (JobError, OSError) as error:
        for line in f"bulksift: {error}".splitlines():
            print_stderr(line)
        return 1
    except KeyboardInterrupt:
        print_stderr("bulksift: interrupted")
        return 1
    return 0


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv` and exit with its status."""
    # Parallelism comes from tasks, and starting a BLAS thread pool costs more than any matrix product here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    tune_process()
    logging.getLogger("bulksift").addHandler(StderrLogHandler())

    # mrjob imports distutils, which setuptools' finder would redirect to its own modules at a cost of 0.1 s.
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "DistutilsMetaFinder"]
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)

    exit_status = dispatch_command(sys.argv[1:])
    if exit_status == 0:
        os._exit(0)  # all files are flushed and closed, and finalizing scikit-learn's modules is slow
    sys.exit(exit_status)
