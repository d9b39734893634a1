from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Column(_message.Message):
    __slots__ = ("dtype", "values", "width", "lengths", "strings")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    values: bytes
    width: int
    lengths: bytes
    strings: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, dtype: _Optional[str] = ..., values: _Optional[bytes] = ..., width: _Optional[int] = ..., lengths: _Optional[bytes] = ..., strings: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("columns",)
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Column
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Column, _Mapping]] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.MessageMap[str, Column]
    def __init__(self, columns: _Optional[_Mapping[str, Column]] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("id", "node", "source", "message_id", "received", "problem", "terms", "counts", "places", "template", "ending", "opening", "words", "signals", "fields", "thread", "parent", "author", "mailbox", "marks", "subject", "sender", "hosts", "dkim", "attachments", "text", "cut")
    ID_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    OPENING_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    SIGNALS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    THREAD_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    MAILBOX_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    DKIM_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENTS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    id: Column
    node: Column
    source: Column
    message_id: Column
    received: Column
    problem: Column
    terms: Column
    counts: Column
    places: Column
    template: Column
    ending: Column
    opening: Column
    words: Column
    signals: Column
    fields: Column
    thread: Column
    parent: Column
    author: Column
    mailbox: Column
    marks: Column
    subject: Column
    sender: Column
    hosts: Column
    dkim: Column
    attachments: Column
    text: Column
    cut: Column
    def __init__(self, id: _Optional[_Union[Column, _Mapping]] = ..., node: _Optional[_Union[Column, _Mapping]] = ..., source: _Optional[_Union[Column, _Mapping]] = ..., message_id: _Optional[_Union[Column, _Mapping]] = ..., received: _Optional[_Union[Column, _Mapping]] = ..., problem: _Optional[_Union[Column, _Mapping]] = ..., terms: _Optional[_Union[Column, _Mapping]] = ..., counts: _Optional[_Union[Column, _Mapping]] = ..., places: _Optional[_Union[Column, _Mapping]] = ..., template: _Optional[_Union[Column, _Mapping]] = ..., ending: _Optional[_Union[Column, _Mapping]] = ..., opening: _Optional[_Union[Column, _Mapping]] = ..., words: _Optional[_Union[Column, _Mapping]] = ..., signals: _Optional[_Union[Column, _Mapping]] = ..., fields: _Optional[_Union[Column, _Mapping]] = ..., thread: _Optional[_Union[Column, _Mapping]] = ..., parent: _Optional[_Union[Column, _Mapping]] = ..., author: _Optional[_Union[Column, _Mapping]] = ..., mailbox: _Optional[_Union[Column, _Mapping]] = ..., marks: _Optional[_Union[Column, _Mapping]] = ..., subject: _Optional[_Union[Column, _Mapping]] = ..., sender: _Optional[_Union[Column, _Mapping]] = ..., hosts: _Optional[_Union[Column, _Mapping]] = ..., dkim: _Optional[_Union[Column, _Mapping]] = ..., attachments: _Optional[_Union[Column, _Mapping]] = ..., text: _Optional[_Union[Column, _Mapping]] = ..., cut: _Optional[_Union[Column, _Mapping]] = ...) -> None: ...
