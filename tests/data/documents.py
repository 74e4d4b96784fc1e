"""Small files in the binary formats, made as the tests need them."""

import io
import zipfile
import zlib
from email.message import EmailMessage

import duckdb
import openpyxl
from PIL import Image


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


SCAN = b"q 612 0 0 792 0 0 cm BI /W 1/H 1/CS/G/BPC 8 ID \x80 EI Q "
"""The content of a page that is one picture."""
SCHEMAS = "http://schemas.openxmlformats.org"
RELATION = f"{SCHEMAS}/officeDocument/2006/relationships"


def package(main, parts, links=()):
    def relations(links):
        each = (f'<Relationship Id="{i}" Type="{RELATION}/{k}" Target="{t}"/>' for i, k, t in links)
        xmlns = f"{SCHEMAS}/package/2006/relationships"
        return f'<Relationships xmlns="{xmlns}">{"".join(each)}</Relationships>'

    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", relations([("r", "officeDocument", main)]))
        archive.writestr(main.replace("/", "/_rels/") + ".rels", relations(links))
        for name, body in parts.items():
            archive.writestr(name, body)
    return file.getvalue()


def docx(heading, *paragraphs, table=()):
    def paragraph(text, style=""):
        return f"<w:p><w:pPr>{style}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"

    rows = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in table)
    body = paragraph(heading, '<w:outlineLvl w:val="0"/>') + "".join(map(paragraph, paragraphs))
    body += f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>" if table else ""
    xmlns = f"{SCHEMAS}/wordprocessingml/2006/main"
    document = f'<w:document xmlns:w="{xmlns}"><w:body>{body}</w:body></w:document>'
    return package("word/document.xml", {"word/document.xml": document})


def pptx(*slides):
    """A slide is its title, and then its other lines."""
    xmlns = (
        f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:r="{RELATION}" '
        f'xmlns:a="{SCHEMAS}/drawingml/2006/main"'
    )
    parts, links = {}, []
    for number, slide in enumerate(slides):
        shapes = "".join(
            "<p:sp><p:nvSpPr><p:nvPr>{}</p:nvPr></p:nvSpPr><p:txBody><a:p><a:r><a:t>{}</a:t></a:r>"
            "</a:p></p:txBody></p:sp>".format("" if index else '<p:ph type="title"/>', line)
            for index, line in enumerate(slide.splitlines())
        )
        # The parts' names run backwards, as they may once slides have been moved.
        name = f"slides/slide{len(slides) - number}.xml"
        tree = f"<p:cSld><p:spTree>{shapes}</p:spTree></p:cSld>"
        parts[f"ppt/{name}"] = f"<p:sld {xmlns}>{tree}</p:sld>"
        links.append((f"r{number}", "slide", name))
    ids = "".join(f'<p:sldId id="{256 + n}" r:id="r{n}"/>' for n in range(len(slides)))
    main = f"<p:presentation {xmlns}><p:sldIdLst>{ids}</p:sldIdLst></p:presentation>"
    return package("ppt/presentation.xml", parts | {"ppt/presentation.xml": main}, links)


def eml(subject, text, html=None, attached=()):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.com>", subject
    message.set_content(text)
    if html:
        message.add_alternative(html, subtype="html")
    for name, content in dict(attached).items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return bytes(message)


def picture(size=(8, 8), colour="white", format="PNG", turned=False):
    """A `turned` one says in its EXIF data that the camera was on its side."""
    (exif := Image.Exif())[0x0112] = 6 if turned else 1
    image = Image.new("RGBA" if isinstance(colour, tuple) else "RGB", size, colour)
    image.save(file := io.BytesIO(), format, exif=exif)
    return file.getvalue()
