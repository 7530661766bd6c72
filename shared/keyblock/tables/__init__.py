"""Reading delimited text and workbooks as people and spreadsheets save them, and writing CSV."""

from keyblock.tables.csv_output import format_csv_line

__all__ = ["format_csv_line"]
