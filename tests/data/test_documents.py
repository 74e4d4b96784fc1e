import psutil
import pytest

from fanfold import Invalid, limits
from fanfold.data.files import parse_data, read_content
from tests.data.documents import pdf

LOCKED = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%b)/U(%b)>>" % ((b"x" * 32,) * 2)


@pytest.mark.parametrize("name", ["a.txt", "A.MD"])
def test_a_text_file_is_one_text(name):
    assert parse_data(name, '# Café\r\n\r\n{"a": 1}'.encode("utf-8-sig")) == '# Café\n\n{"a": 1}'


def test_a_pdf_is_one_text_that_names_a_page_without_any():
    found = read_content("a.pdf", pdf("Café\nis well-\nknown", "", "End"))
    gap = "[Page 2 has no text. It may be a picture or a scan.]"
    assert found.value == f"Café\nis well-known\n\n{gap}\n\nEnd"
    assert found.notes == ["no text on 1 page of 3: 2"]


def test_what_was_typed_into_a_form_is_read():
    field = (
        b"/Annots[<</Subtype/Widget/FT/Tx/T(name)/V(Typed in)/Rect[50 600 300 620]/DA(/F 9 Tf)>>]"
    )
    form = b"/AcroForm<</Fields[]/DR<</Font<</F 3 0 R>>>>>>"
    assert parse_data("a.pdf", pdf("Name:", catalog=form, page=field)) == "Name:\nTyped in"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pdf("", ""), "run OCR"),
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
