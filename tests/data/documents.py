"""Small files in the binary formats, made as the tests need them."""

import io
import zipfile
import zlib

import duckdb
import openpyxl


def pdf(*pages, catalog=b"", page=b"", trailer=b""):
    """A page is its text, or the bytes of its content stream."""
    kids = b" ".join(b"%d 0 R" % (4 + 2 * i) for i in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%b>>" % catalog,
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (len(pages), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for content in pages:
        if isinstance(content, str):
            lines = b"".join(b"(%b)'" % line.encode("cp1252") for line in content.splitlines())
            content = b"BT /F 12 Tf 14 TL 50 750 Td %b ET" % lines
        stream = zlib.compress(content, 1)
        objects += [
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            b"/Contents %d 0 R%b>>" % (len(objects) + 2, page),
            b"<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (len(stream), stream),
        ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % each for each in enumerate(objects, 1))
    return b"%%PDF-1.4\n%btrailer\n<</Root 1 0 R%b>>\n%%%%EOF\n" % (body, trailer)


def xlsx(rows=(), change=lambda sheet: None, **other_sheets):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, others in other_sheets.items():
        sheet = book.create_sheet(name)
        for row in others:
            sheet.append(row)
    change(book.active)
    book.save(file := io.BytesIO())
    return file.getvalue()


def with_xml(workbook, old, new):
    """The workbook, with its first sheet as another program would have written it."""
    source = zipfile.ZipFile(io.BytesIO(workbook))
    assert old in source.read("xl/worksheets/sheet1.xml")
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


def parquet(folder, select):
    duckdb.connect().sql(select).write_parquet(str(path := folder / "made.parquet"))
    return path.read_bytes()
