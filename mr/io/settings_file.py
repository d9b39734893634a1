"""Loading and formatting of settings as TOML."""

import base64
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path

from bulksift.features.core.errors import InputError
from bulksift.features.provider.settings import Records
from bulksift.models.learn.label_model import load_label_model
from bulksift.mr.settings import Settings


def _load_descriptor_set(schema_path: Path) -> bytes:
    """Return the serialized `FileDescriptorSet` of `schema_path`. A `.proto` file is compiled with `protoc`."""
    if not schema_path.is_file():
        raise InputError(f"records.schema: {schema_path}: no such file")
    if schema_path.suffix.lower() != ".proto":
        return schema_path.read_bytes()

    with tempfile.NamedTemporaryFile() as output_file:
        options = [
            f"-I{schema_path.parent}",
            "--include_imports",
            f"--descriptor_set_out={output_file.name}",
            str(schema_path),
        ]
        result = subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], capture_output=True, text=True)
        if result.returncode:
            raise InputError(f"records.schema: {result.stderr.strip().splitlines()[0]}")
        return Path(output_file.name).read_bytes()


def compile_settings(settings: Settings, base_directory: Path = Path()) -> Settings:
    """Return `settings` with the `records.schema` file loaded into `records.descriptors`.

    A relative schema or `label_model` path is resolved against `base_directory`. Raises `InputError` if the `records`
    field mapping does not match the schema, or if `label_model` is not a label model.
    """
    if settings.label_model:
        settings = replace(settings, label_model=os.path.abspath(base_directory / settings.label_model))
        load_label_model(settings.label_model)

    records = settings.records
    if records.schema:
        descriptors = base64.b64encode(_load_descriptor_set((base_directory / records.schema).absolute())).decode()
        records = replace(records, schema="", descriptors=descriptors)

    if records != Records() and not records.descriptors:
        raise InputError("[records] needs a schema")
    records.create_parser()
    return replace(settings, records=records)


def format_settings_toml(settings: Settings) -> str:
    """Return `settings` as TOML: `eps`, `min_points`, `features`, `trees` and all non-default result settings."""
    values = settings.get_result_settings()
    defaults = Settings().get_result_settings()
    records = values.pop("records")
    tuned_names = ("eps", "min_points", "features", "trees")

    lines = [
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
        if name in tuned_names or value != defaults[name]
    ]
    if settings.records.descriptors:
        lines += [
            "",
            "[records]",
            *(
                f"{name} = {json.dumps(value, ensure_ascii=False)}"
                for name, value in records.items()
                if value != defaults["records"][name]
            ),
        ]
    return "\n".join(lines)


def load_settings(path: str | os.PathLike[str]) -> Settings:
    """Return the settings in the TOML file `path`. Raise `InputError` if the file is unreadable or invalid."""
    try:
        values = tomllib.loads(Path(path).read_text("utf-8-sig"))
        return compile_settings(Settings.from_mapping(values), Path(path).parent)
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{os.fspath(path)}: not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{os.fspath(path)}: {error}") from error
