"""Building minimal .xlsx and .ods workbooks from `{sheet name: rows}`."""

import io
import zipfile
from datetime import date, datetime
from xml.sax.saxutils import escape

_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = 'xmlns="http://schemas.openxmlformats.org/package/2006/relationships"'
_GENERAL_AND_DATE_STYLES = '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
_ODF = "urn:oasis:names:tc:opendocument:xmlns"


def build_xlsx(sheets, hidden=(), merged=""):
    """A sheet is a list of rows, or the XML of its rows. `merged` is a range such as `B2:B3`."""
    merge = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    entries, links, files = "", "", {}
    for number, (name, rows) in enumerate(sheets.items(), 1):
        state = "hidden" if name in hidden else "visible"
        entries += f'<sheet name="{name}" sheetId="{number}" state="{state}" r:id="r{number}"/>'
        links += f'<Relationship Id="r{number}" Type="{_RELATIONSHIPS}/worksheet" Target="worksheets/{number}.xml"/>'
        data = rows if isinstance(rows, str) else "".join(map(_format_xlsx_row, enumerate(rows, 1)))
        files[f"xl/worksheets/{number}.xml"] = (
            f"<worksheet {_MAIN}><sheetData>{data}</sheetData>{merge}</worksheet>"
        )
    root = f'<Relationship Id="r1" Type="{_RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>'
    return build_zip(
        files
        | {
            "_rels/.rels": f"<Relationships {_PACKAGE}>{root}</Relationships>",
            "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATIONSHIPS}"><sheets>{entries}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships {_PACKAGE}>{links}</Relationships>",
            "xl/styles.xml": f"<styleSheet {_MAIN}>{_GENERAL_AND_DATE_STYLES}</styleSheet>",
        }
    )


def build_ods(sheets):
    """A sheet is a list of rows, or the XML of its rows."""
    tables = "".join(
        f'<table:table table:name="{name}">'
        f"{rows if isinstance(rows, str) else ''.join(map(_format_ods_row, rows))}</table:table>"
        for name, rows in sheets.items()
    )
    namespaces = " ".join(f'xmlns:{prefix}="{_ODF}:{prefix}:1.0"' for prefix in ("office", "table", "text"))
    body = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
    return build_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{_ODF}:manifest:1.0"/>',
            "content.xml": f"<office:document-content {namespaces}>{body}</office:document-content>",
        }
    )


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _format_xlsx_row(numbered_row):
    line, values = numbered_row
    cells = (
        f'<c r="{chr(ord("A") + column)}{line}" {_format_xlsx_value(value)}</c>'
        for column, value in enumerate(values)
        if value is not None
    )
    return f'<row r="{line}">{"".join(cells)}</row>'


def _format_xlsx_value(value):
    if isinstance(value, date):
        days = (datetime.fromisoformat(value.isoformat()) - datetime(1899, 12, 30)).total_seconds() / 86400
        return f's="1"><v>{days}</v>'
    if isinstance(value, str):
        return f't="inlineStr"><is><t>{escape(value)}</t></is>'
    return f't="b"><v>{value:d}</v>' if isinstance(value, bool) else f"><v>{value}</v>"


def _format_ods_row(values):
    cells = "".join(f"<table:table-cell {_format_ods_value(value)}</table:table-cell>" for value in values)
    return f"<table:table-row>{cells or '<table:table-cell/>'}</table:table-row>"


def _format_ods_value(value):
    if value is None:
        return ">"
    if isinstance(value, str):
        return f'office:value-type="string"><text:p>{escape(value)}</text:p>'
    if isinstance(value, date):
        return f'office:value-type="date" office:date-value="{value.isoformat()}">'
    if isinstance(value, bool):
        return f'office:value-type="boolean" office:boolean-value="{str(value).lower()}">'
    return f'office:value-type="float" office:value="{value}">'
