import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.data.splitting import split
from fanfold.errors import Failure

texts = st.lists(st.sampled_from(["word", " ", ". ", "\n", "\n\n", "\r\n", "日本", "é", "x" * 30]))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(texts.map("".join), st.integers(1, 20))
def test_pieces_fit_lose_nothing_and_know_their_line(text, tokens):
    pieces, before = list(split([text], "text", tokens)), ""
    for part, piece in enumerate(pieces, 1):
        assert len(piece["text"].encode()) <= 4 * tokens
        assert (piece["part"], piece["parts"]) == (part, len(pieces))
        assert piece["line"] == before.count("\n") + 1
        before += piece["text"]
    assert before == text


def test_a_piece_ends_at_a_paragraph_where_it_can():
    paragraph = "One sentence. And then another one.\n\n"
    pieces = split([paragraph * 9], "text", 25)
    assert all(piece["text"].strip().endswith("another one.") for piece in pieces)


@pytest.mark.parametrize("row", [{"body": "x"}, {"text": []}, 5, {"text": "x", "line": "Shoes"}])
def test_a_row_without_text_or_with_a_field_to_lose_is_refused(row):
    with pytest.raises(Failure, match="item 1"):
        list(split(["fine", row], "text", 10))


def test_a_piece_of_a_pdf_or_a_deck_knows_its_first_page():
    text = "One.\f\n\nTwo.\f\n\nThe third page.\f\n\nThe fourth page."
    rows = [{"path": "a.PDF", "text": text}, {"path": "b.pptx", "text": "Only."}]
    pieces = split([*rows, {"path": "c.c", "text": "a\fb"}, {"text": "a\fb", "page": 9}], "text", 5)
    assert [(piece["text"].strip(), piece["page"]) for piece in pieces] == [
        ("One.\f\n\nTwo.", 1),
        ("The third page.", 3),
        ("The fourth page.", 4),
        ("Only.", 1),
        ("a\fb", None),
        ("a\fb", 9),
    ]


def test_a_piece_that_is_split_again_still_names_its_own_pages():
    file, text = f"pdf:{'0' * 32}", "\f\n\nPage five.\f\n\nThe sixth page."
    row = {"path": "a.pdf", "text": text, "file": f"{file}#5-6"}
    assert [piece["file"] for piece in split([row], "text", 5)] == [f"{file}#5-5", f"{file}#6-6"]


def test_a_piece_that_begins_with_a_page_break_is_on_the_page_after_it():
    row = {
        "path": "a.pdf",
        "text": "This page is filled.\f\n\nThe next.",
        "file": f"pdf:{'0' * 32}",
    }
    pieces = [(each["text"], each["page"], each["file"][-4:]) for each in split([row], "text", 5)]
    assert pieces == [("This page is filled.", 1, "#1-1"), ("\f\n\nThe next.", 2, "#2-2")]
