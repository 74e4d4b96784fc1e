import psutil
import pytest

from fanfold import Invalid, limits
from fanfold.data.files import parse_data, read_content
from tests.data.documents import SCAN, docx, eml, pdf, pptx

HTML = "<table><tr><th>Month<th>Rent<tr><td>May<td>1,250</table>"
TABLE = "| Month | Rent |\n| --- | --- |\n| May | 1,250 |"
LOCKED = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%b)/U(%b)>>" % ((b"x" * 32,) * 2)


@pytest.mark.parametrize("name", ["a.txt", "A.MD"])
def test_a_text_file_is_one_text(name):
    assert parse_data(name, '# Café\r\n\r\n{"a": 1}'.encode("utf-8-sig")) == '# Café\n\n{"a": 1}'


def test_a_pdf_is_one_text_with_a_form_feed_between_pages():
    found = read_content("a.pdf", pdf("Café\nis well-\nknown", "", "End"))
    assert found.value == "Café\nis well-known\f\n\n[Page 2 is blank.]\f\n\nEnd"
    assert found.notes == []


def test_a_word_file_keeps_its_headings_and_tables():
    found = parse_data("a.docx", docx("Lease", "Café", table=[("Month", "Rent"), ("May", "1,250")]))
    assert found == f"# Lease\n\nCafé\n\n{TABLE}"


def test_each_slide_is_a_page_in_the_order_shown():
    found = read_content("a.pptx", pptx("Plan\nGrow", "", "End"))
    gap = "[Text is missing on page 2: it has no text.]"
    assert found.value == f"## Plan\n\nGrow\f\n\n{gap}\f\n\n## End"
    assert found.notes == ["page 2 has no text"]


@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8"), ("", "utf-16"), ("<meta charset=macintosh>", "mac-roman")]
)
def test_a_web_page_is_what_its_reader_sees(head, encoding):
    html = f"{head}<title>Flat</title><script>x()</script><h1>Café</h1><a href=/x>a_b</a>{HTML}"
    assert parse_data("a.html", html.encode(encoding)) == f"Flat\n\n# Café\n\na_b\n\n{TABLE}"


def test_a_table_for_layout_does_not_flatten_what_it_holds():
    html = f"<table><tr><td><h1>Flat</h1>{HTML}<td>Footer</table>"
    assert parse_data("a.html", html.encode()) == f"# Flat\n\n{TABLE}\n\nFooter"


def test_an_e_mail_has_its_headers_and_attachments_and_names_what_it_lacks():
    attached = {"a.pdf": pdf("Terms", SCAN), "b.zip": b"PK"}
    found = read_content("a.eml", eml("Café", "Plain", HTML, attached))
    assert found.value.startswith(
        f"From: Zoë <zoe@example.com>\nSubject: Café\n\n{TABLE}\n\n[Attachment a.pdf]\n\nTerms"
    )
    assert found.notes == [
        "in its attachment a.pdf, page 2 has a scan or a picture in place of text",
        "its attachment b.zip is missing: files of its kind are not read",
    ]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.docx", docx("Cut")[:99], "damaged"),
        ("a.docx", pdf(SCAN), "this is a PDF"),
        ("a.pptx", b"", "damaged"),
        ("a.html", b"<script>draw()</script>", "no text"),
        ("a.eml", b"Hello", "not an e-mail"),
    ],
    ids=["truncated", "misnamed", "empty", "script", "plain"],
)
def test_an_unreadable_document_is_refused_with_the_cause(name, content, words):
    with pytest.raises(Invalid, match=words):
        parse_data(name, content)


def test_what_was_typed_into_a_form_is_read():
    field = (
        b"/Annots[<</Subtype/Widget/FT/Tx/T(name)/V(Typed in)/Rect[50 600 300 620]/DA(/F 9 Tf)>>]"
    )
    form = b"/AcroForm<</Fields[]/DR<</Font<</F 3 0 R>>>>>>"
    assert parse_data("a.pdf", pdf("Name:", catalog=form, page=field)) == "Name: [name: Typed in]"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pdf(SCAN, ""), "run OCR"),
        (pdf("Secret", trailer=LOCKED), "without a password"),
        (pdf("Cut")[:60], "damaged"),
        (b"", "damaged"),
    ],
    ids=["scanned", "encrypted", "truncated", "empty"],
)
def test_an_unreadable_pdf_is_refused_with_the_cause(content, words):
    with pytest.raises(Invalid, match=words):
        parse_data("a.pdf", content)


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("SANDBOX_BYTES", 100 * limits.MB, "100 MB of memory"), ("SANDBOX_SECONDS", 0.2, "0.2 s")],
)
def test_a_reader_that_passes_a_limit_is_ended(monkeypatch, limit, value, words):
    monkeypatch.setattr(limits, limit, value)
    before = psutil.Process().children()
    with pytest.raises(Invalid, match=words):
        parse_data("a.pdf", pdf(b"BT /F 9 Tf " + b"(x)Tj " * 5_000_000))
    assert set(psutil.Process().children()) <= set(before)
