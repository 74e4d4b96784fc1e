"""A PDF's text holds what a person sees on the page, or says that the page is missing."""

import pytest

from fanfold import Invalid
from fanfold.data.files import parse_data, read_content
from tests.data.documents import SCAN, pdf

FORM = b"/AcroForm<</Fields[]/DR<</Font<</F 3 0 R>>>>>>"
UNMAPPED = (
    b"/Subtype/Type0/BaseFont/Sans/Encoding/Identity-H/DescendantFonts[<</Subtype/CIDFontType2"
    b"/BaseFont/Sans/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]"
)


def at(x, y, words):
    return b"BT /F 12 Tf %d %d Td (%b) Tj ET " % (x, y, words.encode())


def field(x, y, rest, width=100):
    return b"<</Subtype/Widget/Rect[%d %d %d %d]%b>>" % (x, y - 2, x + width, y + 10, rest)


def box(x, y, state, kind=b""):
    return field(x, y, b"/FT/Btn/T(b%d%d)/AS/%b%b" % (x, y, state, kind), 12)


def read(content, *annotations, catalog=FORM):
    page = b"/Annots[%b]" % b"".join(annotations)
    return parse_data("a.pdf", pdf(content, catalog=catalog, page=page))


def with_font(document, font, more=b""):
    """The document with a second font, G."""
    fonts = b"/Font<</F 3 0 R/G<</Type/Font%b>>>>" % font
    return document.replace(b"/Font<</F 3 0 R>>", fonts).replace(b"trailer", more + b"trailer")


@pytest.mark.parametrize("catalog", [FORM, b""], ids=["form", "merged"])
def test_a_tick_stands_beside_its_label(catalog):
    labels = at(90, 700, "Approved") + at(90, 670, "Rejected")
    found = read(labels, box(72, 670, b"Yes"), box(72, 700, b"Off"), catalog=catalog)
    assert found == "[ ] Approved\n[x] Rejected"


@pytest.mark.parametrize(
    ("marks", "text"),
    [
        (b"74 674 m 77 671 l 82 678 l S", "[ ] Approved\n[x] Rejected"),
        (b"75 701 6 6 re f", "[x] Approved\n[ ] Rejected"),
        (b"75 701 6 6 re f 75 671 6 6 re f", "Approved\nRejected"),
    ],
    ids=["a tick", "a dot", "two icons"],
)
def test_a_box_that_is_only_drawn_shows_its_mark(marks, text):
    labels = at(90, 700, "Approved") + at(90, 670, "Rejected")
    assert read(labels + b"72 698 12 12 re S 72 668 12 12 re S " + marks, catalog=b"") == text


def test_radio_buttons_in_a_line_keep_their_order():
    labels = at(50, 700, "Smoker?") + at(136, 700, "Yes") + at(186, 700, "No")
    buttons = box(170, 700, b"no", b"/Ff 32768"), box(120, 700, b"Off", b"/Ff 32768")
    assert read(labels, *buttons) == "Smoker? [ ] Yes [x] No"


def test_a_value_follows_its_own_label():
    labels = at(50, 700, "Name:") + at(300, 700, "Town:") + at(50, 650, "Size:") + at(50, 50, "End")
    assert (
        read(
            labels,
            field(340, 700, b"/FT/Tx/T(b)/V(Oslo)"),
            field(90, 700, b"/FT/Tx/T(a)/V(Ada)"),
            field(90, 650, b"/FT/Ch/Ff 131072/T(c)/V(2)/Opt[[(1)(Small)][(2)(Large)]]"),
            field(300, 650, b"/FT/Tx/T(d)/V(Hidden)/F 2"),
        )
        == "Name: Ada Town: Oslo\nSize: Large\nEnd"
    )


def test_a_value_under_its_label_follows_it_with_the_fields_name():
    labels = at(50, 700, "First") + at(300, 700, "Last")
    fields = field(50, 684, b"/FT/Tx/T(f)/V(Ada)"), field(300, 684, b"/FT/Tx/T(l)/V(King)")
    assert read(labels, *fields) == "First [f: Ada] Last [l: King]"


def test_what_is_typed_on_a_page_without_a_form_is_read():
    typed = b"<</Subtype/FreeText/Rect[90 698 200 712]/Contents(1 May)>>"
    assert read(at(50, 700, "Date:") + at(50, 50, "End"), typed, catalog=b"") == "Date: 1 May\nEnd"


def test_handwriting_is_a_gap_that_does_not_cost_the_printed_text():
    ink = b"<</Subtype/Ink/Rect[90 698 200 712]/InkList[[90 700 99 710]]>>"
    assert read("Signed:", ink) == "[Text is missing on page 1: it has handwriting.]\nSigned:"


@pytest.mark.parametrize(
    ("page", "why", "left"),
    [
        (SCAN, "a scan or a picture in place of text", ""),
        (SCAN + at(500, 20, "DOC-17"), "a scan or a picture in place of text", "\nDOC-17"),
        (b"9 9 5 5 re f " * 600 + at(500, 20, "2"), "drawings in place of text", "\n2"),
        (
            b"BT /G 9 Tf 50 700 Td <0037004B00480057> Tj ET",
            "a font whose letters are unknown",
            "\n\ufffd\ufffd\ufffd",
        ),
    ],
    ids=["scan", "stamped", "outlines", "unmapped"],
)
def test_a_page_that_its_text_cannot_stand_for_is_missing(page, why, left):
    found = read_content("a.pdf", with_font(pdf("One", page), UNMAPPED))
    assert found.value == f"One\f\n\n[Text is missing on page 2: it has {why}.]{left}"
    assert found.notes == [f"page 2 has {why}"]
    with pytest.raises(Invalid, match=f"no page can be read: it has {why}"):
        parse_data("a.pdf", with_font(pdf(page), UNMAPPED))


def test_a_logo_or_a_scan_that_had_ocr_is_no_gap():
    logo = SCAN.replace(b"612 0 0 792", b"90 0 0 90") + at(50, 700, "Title")
    found = read_content("a.pdf", pdf(logo, SCAN + b"3 Tr " + at(50, 700, "Paid")))
    assert (found.value, found.notes) == ("Title\f\n\nPaid", [])


def test_a_dynamic_forms_placeholder_is_refused():
    catalog = b"/NeedsRendering true/AcroForm<</Fields[]/XFA[]>>"
    with pytest.raises(Invalid, match="dynamic XFA form"):
        parse_data("a.pdf", pdf("Please wait...", catalog=catalog))


@pytest.mark.parametrize("ligature", [b"06440627", b"FEFB"])
def test_an_arabic_ligature_is_in_order(ligature):
    cmap = b"begincmap 3 beginbfchar <41> <0633> <42> <%b> <43> <0645> endbfchar endcmap" % ligature
    stream = b"9 0 obj\n<</Length %d>>stream\n%b\nendstream\nendobj\n" % (len(cmap), cmap)
    font = b"/Subtype/Type1/BaseFont/Helvetica/ToUnicode 9 0 R"
    document = with_font(pdf(b"BT /G 12 Tf 300 700 Td (CBA) Tj ET"), font, stream)
    assert parse_data("a.pdf", document) == "\u0633\u0644\u0627\u0645"
