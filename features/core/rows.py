"""Tables that declare their columns, so that mypy checks every use of one and the engines check every exchange.

    class Edges(Rows):
        low: U64
        distance: F32

`Edges(low=..., distance=...)` constructs one, and `edges.low` is a column. A subclass has its bases' columns too, so
it can be passed wherever they are expected.
"""

from operator import itemgetter
from typing import Annotated, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from bulksift.features.core.errors import SchemaError
from bulksift.features.core.table import Array, Ragged, Table


class ColumnType(NamedTuple):
    """The NumPy dtype and the shape of a column."""

    dtype: type
    shape: str = ""  # "list" for a `Ragged`, "matrix" for a fixed number of values in each row

    def __str__(self) -> str:
        return f"{'bytes' if self.dtype is object else np.dtype(self.dtype).name} {self.shape}".strip()

    @classmethod
    def from_column(cls, column: Any) -> ColumnType:
        """Return the type of `column`, which is an array or a `Ragged`."""
        values = column.values if isinstance(column, Ragged) else column
        shape = "list" if isinstance(column, Ragged) else "matrix" if values.ndim == 2 else ""
        return cls(object if values.dtype == object else np.dtype(values.dtype.str).type, shape)

    def create_empty_column(self) -> Any:
        """Return a column of this type with no rows."""
        values: Array = np.empty((0, 0) if self.shape == "matrix" else 0, self.dtype)
        return Ragged(values, np.zeros(1, np.int64)) if self.shape == "list" else values


Bool = Annotated[Array, ColumnType(np.bool_)]
U8 = Annotated[Array, ColumnType(np.uint8)]
U16 = Annotated[Array, ColumnType(np.uint16)]
U32 = Annotated[Array, ColumnType(np.uint32)]
U64 = Annotated[Array, ColumnType(np.uint64)]
I64 = Annotated[Array, ColumnType(np.int64)]
F32 = Annotated[Array, ColumnType(np.float32)]
F64 = Annotated[Array, ColumnType(np.float64)]
Bytes = Annotated[Array, ColumnType(object)]
U8Lists = Annotated[Ragged, ColumnType(np.uint8, "list")]
U16Lists = Annotated[Ragged, ColumnType(np.uint16, "list")]
U32Lists = Annotated[Ragged, ColumnType(np.uint32, "list")]
U64Lists = Annotated[Ragged, ColumnType(np.uint64, "list")]
F32Lists = Annotated[Ragged, ColumnType(np.float32, "list")]
U8Matrix = Annotated[Array, ColumnType(np.uint8, "matrix")]
U16Matrix = Annotated[Array, ColumnType(np.uint16, "matrix")]
U32Matrix = Annotated[Array, ColumnType(np.uint32, "matrix")]
U64Matrix = Annotated[Array, ColumnType(np.uint64, "matrix")]
F32Matrix = Annotated[Array, ColumnType(np.float32, "matrix")]


@dataclass_transform(kw_only_default=True, eq_default=False)
class Rows(Table):
    """A table whose columns are its class's annotations."""

    columns: ClassVar[dict[str, ColumnType]] = {}

    def __init_subclass__(cls) -> None:
        """Collect the subclass's declared and inherited columns, and define a property for each declared column."""
        declared_columns = {name: annotation.__metadata__[0] for name, annotation in cls.__annotations__.items()}
        inherited_columns = {
            name: column_type for base in cls.__bases__ for name, column_type in getattr(base, "columns", {}).items()
        }
        cls.columns = inherited_columns | declared_columns

        for name in declared_columns:
            if hasattr(Rows, name):
                raise SchemaError(f"{cls.__name__}.{name}: every table has a method of that name")
            setattr(cls, name, property(itemgetter(name)))

    @classmethod
    def empty(cls) -> Self:
        """Return a table with the declared columns and no rows."""
        return cls.from_columns({name: column_type.create_empty_column() for name, column_type in cls.columns.items()})

    @classmethod
    def from_tables(cls, *source_tables: Table, **columns: Any) -> Self:
        """Build a table of this class from `source_tables`, which have the same rows, and from `columns`.

        A keyword in `columns` overrides the column of that name in `source_tables`. Raises `SchemaError` if a column is
        missing or undeclared, or if two `source_tables` contain different objects for a column that is not overridden.
        """
        if unknown_names := columns.keys() - cls.columns.keys():
            raise SchemaError(f"{cls.__name__} has no column {min(unknown_names)}")

        available_columns: dict[str, Any] = {}
        for source_table in source_tables:
            for name in available_columns:
                if (
                    name in source_table
                    and source_table[name] is not available_columns[name]
                    and name in cls.columns
                    and name not in columns
                ):
                    raise SchemaError(f"{cls.__name__}.{name} is in several sources; select one with {name}=")
            available_columns.update(source_table)
        available_columns.update(columns)

        try:
            return cls.from_columns({name: available_columns[name] for name in cls.columns})
        except KeyError as error:
            raise SchemaError(f"{cls.__name__} lacks its column {error.args[0]}") from None

    @classmethod
    def validate_schema(cls, table: Table) -> Self:
        """Validate `table`, a job's input or output, and return its declared columns as an instance of this class.

        Raises `SchemaError` unless every column has its declared type and all columns have the same length.
        """
        rows = cls.from_tables(table)
        for name, column in rows.items():
            actual_type = ColumnType.from_column(column)
            if actual_type != cls.columns[name] or len(column) != rows.row_count:
                expected = f"{rows.row_count} of {cls.columns[name]}"
                raise SchemaError(f"{cls.__name__}.{name} has {len(column)} rows of {actual_type}, not {expected}")
        return rows

    @classmethod
    def from_row(cls, **column_values: Any) -> Self:
        """Return a one-row table from `column_values`, which has one value for each column name."""
        return cls.from_tables(
            **{name: np.array([value], cls.columns[name].dtype) for name, value in column_values.items()}
        )
