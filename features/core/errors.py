"""Exception types."""


class InputError(Exception):
    """An invalid argument or input. The message is one line that names the file and the cause."""


class InputChangedError(InputError):
    """An input file was modified while it was read, so a retry may succeed."""


class CorruptTableError(InputError):
    """A stored table that a job takes as input cannot be read."""


# A task reports an error to the driver by its index here.
TASK_ERROR_TYPES = (InputError, InputChangedError, CorruptTableError)


class MessageParseError(Exception):
    """One message cannot be parsed. Its row gets this error's text as `problem`, and the run continues."""


class JobError(Exception):
    """A job failed for a reason other than its input. The message says where to find the details."""


class SchemaError(Exception):
    """A bug in bulksift: the use of a job or a table violates its declared schema."""
