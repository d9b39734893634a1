"""Encoding of message and campaign rows as Parquet, in types that DuckDB, Spark and Hive all read."""

import io
from itertools import chain
from typing import Any

import arro3.core as arrow
import arro3.io
import numpy as np

from bulksift.features.core.table import Array, Table, compute_offsets
from bulksift.models.learn import output


def _build_arrow_array(values: Array, column_type: Any) -> arrow.Array:
    """Convert `values` to the Arrow array for `column_type`, a field annotation of `Row` or `CampaignRow`."""
    types = arrow.DataType
    if column_type is output.Time:
        microseconds = arrow.Array([seconds * 10**6 or None for seconds in values.tolist()], types.int64())
        return microseconds.cast(types.timestamp("us", tz="UTC"))

    formatted_values = list(map(column_type.__metadata__[0], values.tolist()))
    if column_type is output.TextList:
        offsets = compute_offsets(np.array(list(map(len, formatted_values)), np.int64)).astype(np.int32)
        return arrow.list_array(offsets, arrow.Array(list(chain.from_iterable(formatted_values)), types.string()))
    if column_type is output.Count:
        return arrow.Array(formatted_values, types.int64())
    if column_type is output.Measure:
        return arrow.Array(formatted_values, types.float64())
    return arrow.Array(formatted_values, types.string())


def encode_parquet(table: Table, row_type: type) -> bytes:
    """Return `table` encoded as Parquet. `row_type`, either `Row` or `CampaignRow`, defines the columns."""
    columns: dict[str, Any] = {
        name: _build_arrow_array(table[name], column_type) for name, column_type in row_type.__annotations__.items()
    }

    stream = io.BytesIO()
    arro3.io.write_parquet(arrow.Table.from_pydict(columns), stream, compression="snappy", skip_arrow_metadata=True)
    return stream.getvalue()
