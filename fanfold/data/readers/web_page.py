"""HTML as Markdown."""

from contextlib import suppress

from turbohtml import Markdown, parse

from fanfold.data.readers.document import Document, of_text

# Links' targets and escapes cost tokens, and would stand in the way of a quote.
_PLAIN = Markdown(
    inline=Markdown.Inline(sup="^"),
    links=Markdown.Links(ignore=True),
    images=Markdown.Images(mode="alt"),
    tables=Markdown.Tables(cell_blocks="text"),
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
)
_MEANINGFUL = ("colspan", "rowspan", "alt", "start")


def read_document(content: bytes) -> Document:
    # Without a declared encoding, the standard would take UTF-8 for Windows-1252.
    with suppress(UnicodeDecodeError):
        if b"\x1b" not in content:  # ISO-2022-JP is valid as UTF-8 too.
            return of_text(markdown(content.decode("utf-8-sig")))
    return of_text(markdown(content))


def markdown(html: str | bytes) -> str:
    page = parse(html, positions=False)
    for each in page.select("select, script, style"):
        each.extract()
    # A table that holds another is there for layout, and would flatten all that is in it.
    layout = "table:has(table)"
    rows = f"{layout} > * > tr"
    for each in page.select(f"{layout}, {layout} > *, {rows}, {rows} > *"):
        each.tag = "div"
    # A table with merged cells stays HTML, which must not bring its styles along.
    for each in page.select("table, table *"):
        for name in [name for name in each.attrs if name not in _MEANINGFUL]:
            del each.attrs[name]
    text = page.to_markdown(_PLAIN)
    title = " ".join(found.text.split()) if (found := page.select_one("head > title")) else ""
    return f"{title}\n\n{text}" if text and title not in text else text
