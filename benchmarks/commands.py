"""Time and memory of the remaining commands, on small and large inputs of several kinds."""

import shutil
import sys
from itertools import islice
from random import Random

import bulksift
from benchmarks.measure import (
    BULKSIFT,
    ROOT,
    SCRATCH,
    get_generated_mbox,
    get_generated_mix,
    measure_command,
    print_machine_info,
    print_table,
)
from fixtures.generator import prose
from fixtures.generator.corpus import START, generate_campaign, generate_mixed_mail
from fixtures.generator.envelope import (
    MailFactory,
    encode_file_part,
    encode_multipart,
    encode_text_part,
    generate_person,
)
from fixtures.generator.records import generate_records, write_records

RUN = SCRATCH / "run"
STORE = SCRATCH / "store"
MODEL = SCRATCH / "model.onnx"


def generate_attachment_mail(message_count):
    """Yield `message_count` messages with a 2 MiB attachment each."""
    random = Random(0)
    for _ in range(message_count):
        body = encode_multipart(
            "mixed",
            [
                encode_text_part(prose.generate_chat(random, 3)),
                encode_file_part(random.randbytes(2**21), "image/jpeg", "a.jpg"),
            ],
        )
        yield MailFactory(random, START).create_message(generate_person(random), generate_person(random), "Photo", body)


def prepare_inputs():
    """Generate any missing inputs, and return the command-line arguments of each input by its description."""
    eml_directory = SCRATCH / "files"
    records_directory = SCRATCH / "records"
    if not eml_directory.exists():
        eml_directory.mkdir(parents=True)
        for index, mail in enumerate(generate_mixed_mail(100_000, seed=5)):
            (eml_directory / f"{index}.eml").write_bytes(mail.raw)
    if not records_directory.exists():
        write_records(generate_records(50_000, seed=5), records_directory)
    newsletters = (mail for seed in range(100) for mail in generate_campaign("newsletter", 20, seed, strength=40))
    return {
        "100 messages": [get_generated_mix(100)],
        "100,000 small files": [eml_directory],
        "2,000 newsletters of about 80 kB": [get_generated_mbox("newsletters", newsletters)],
        "200 messages with 2 MiB attached": [get_generated_mbox("attachments", generate_attachment_mail(200))],
        "50,000 provider records": [records_directory, "--config", ROOT / "fixtures" / "provider.toml"],
    }


def build_api_command(statement):
    """Return a command that runs the Python `statement` after importing `bulksift` and `pathlib`."""
    return [sys.executable, "-c", f"import bulksift, pathlib\n{statement}"]


def generate_mail_commands():
    """Yield a description and a command for each benchmark on raw mail. Run each before requesting the next."""
    for name, arguments in prepare_inputs().items():
        yield f"`run`, {name}", [*BULKSIFT, "run", *arguments, "-o", RUN]
        if not bulksift.Run(RUN).summary["no_model"]:
            shutil.copy(RUN / "model.onnx", MODEL)
        yield "`score` of the same", [*BULKSIFT, "score", *arguments, "--model", MODEL]

    mbox = get_generated_mix(10_000)
    yield "`run`, 10,000 messages", [*BULKSIFT, "run", mbox, "-o", RUN]
    yield "The same with `-r inline`", [*BULKSIFT, "run", mbox, "-o", RUN, "-r", "inline"]
    yield "The same by `bulksift.run`", build_api_command(f"bulksift.run({str(mbox)!r}, {str(RUN)!r})")
    yield "`score -o`, 10,000 messages", [*BULKSIFT, "score", mbox, "--model", RUN, "-o", SCRATCH / "scored"]
    yield "`inspect`, 10,000 messages", [*BULKSIFT, "inspect", mbox]
    messages_expression = f"map(pathlib.Path.read_bytes, pathlib.Path({str(SCRATCH / 'files')!r}).iterdir())"
    yield (
        "`Model.score_many`, 100,000 small files",
        build_api_command(f"for row in bulksift.load_model({str(RUN)!r}).score_many({messages_expression}): pass"),
    )


def generate_run_commands():
    """Create a run of 200,000 messages, and yield a description and a command for each benchmark on it."""
    run = bulksift.run(get_generated_mix(200_000), RUN)
    shutil.copy(RUN / "model.onnx", MODEL)
    first_id, second_id = islice((row["id"] for row in run.rows() if not row["campaign"]), 2)

    for arguments in (
        *(["export"], ["campaigns"], ["campaigns", "--new"], ["explain", first_id], ["explain", first_id, second_id]),
        *(["report"], ["evaluate"], ["select"], ["tune"], ["compare"]),
    ):
        name = " ".join("ID" if argument in (first_id, second_id) else argument for argument in arguments)
        yield f"`{name}`, a run of 200,000", [*BULKSIFT, arguments[0], RUN, *arguments[1:]]


def generate_store_commands():
    """Yield a description and a command for each benchmark on a new store. Run each before requesting the next."""

    def build_store_command(name, *arguments):
        return name, [*BULKSIFT, *arguments, "--store", STORE]

    shutil.rmtree(STORE, ignore_errors=True)
    yield build_store_command(
        "`ingest`, 52 weeks of 1,000",
        "ingest",
        get_generated_mbox("year", generate_mixed_mail(52_000, seed=5, weeks=52)),
    )
    yield build_store_command("`reprocess` of them all", "reprocess")
    yield build_store_command("`reprocess`, nothing stale", "reprocess")
    yield build_store_command("`status`", "status")
    week = "2027-W08"
    sender = bulksift.Run(STORE / "weeks" / week).campaigns()[0]["sender"]
    yield build_store_command("`label`, a sender of a late week", "label", "personal", "--sender", sender)
    yield build_store_command("`reprocess` after that", "reprocess")
    yield build_store_command("`diff`", "diff", week)
    yield build_store_command("`rollback`", "rollback", week)
    yield build_store_command("`forget`, that sender", "forget", sender)


if __name__ == "__main__":
    print_machine_info()
    for title, generate_commands in (
        ("On a run", generate_run_commands),
        ("On mail", generate_mail_commands),
        ("On a store", generate_store_commands),
    ):
        costs = ((name, measure_command(command)) for name, command in generate_commands())
        rows = [(name, f"{cost.wall:.1f}", f"{cost.megabytes:.0f}") for name, cost in costs]
        print_table(title, ("", "Wall s", "Largest process MB"), rows)
