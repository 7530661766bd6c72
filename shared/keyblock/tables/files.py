"""Reading a table file of any supported format."""

from dataclasses import dataclass

from keyblock.tables.decoding import decode_text, get_legacy_encoding
from keyblock.tables.delimited import TableHints, parse_delimited
from keyblock.tables.rows import Sheet

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP, and the container of .xls.


@dataclass(frozen=True)
class TableFile:
    """A workbook's sheets, or a text file as one sheet. `legacy_encoding` is None for UTF and for workbooks."""

    sheets: list[Sheet]
    legacy_encoding: str | None = None


def is_workbook(data: bytes) -> bool:
    return data.startswith(_WORKBOOK_SIGNATURES)


def read_table_file(data: bytes, hints: TableHints, encoding: str | None = None) -> TableFile:
    """The first bytes determine the format. `encoding` overrides the detected encoding of a text file."""
    if is_workbook(data):
        from keyblock.tables.workbooks import read_workbook

        return TableFile(read_workbook(data))
    text, encoding = decode_text(data, encoding)
    return TableFile([Sheet("", parse_delimited(text, hints))], get_legacy_encoding(encoding))
