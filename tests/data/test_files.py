import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold import Invalid, limits
from fanfold.data.files import parse_data, read_data

ROWS = [{"id": "007", "title": "Café, again"}, {"id": "1.10", "title": "two\nlines"}]
BOMB = "a0: &a0 [xxxxxxxxxx]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.JSON", json.dumps(ROWS, ensure_ascii=False)),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.yaml", "---\n- id: 007\n  title: Café, again\n- {id: '1.10', title: \"two\\nlines\"}"),
        ("a.csv", 'id,title\n007, "Café, again"\n,\n\n1.10,"two\nlines"\n'),
        ("a.csv", '\nid; title;\n007;Café, again;\n1.10;"two\nlines";'),
        ("a.tsv", 'id\ttitle\n007\tCafé, again\n1.10\t"two\nlines"'),
    ],
)
def test_each_format_gives_the_same_rows_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_data(tmp_path / name) == parse_data(name, text.encode()) == ROWS


def test_yaml_reads_as_text_whatever_json_has_no_word_for():
    words = ["no", "on", "2030-01-02", "12:30", "010", "0x1F", "12345e7", "+4412345", "1_000"]
    text = f"on: [{', '.join(words)}]\n1: [true, ~, -3, 1.5, 1e-3, !!str 5]"
    assert parse_data("a.yml", text.encode()) == {
        "on": words,
        "1": [True, None, -3, 1.5, 1e-3, "5"],
    }


def test_yaml_anchors_and_merges_work():
    text = b"base: &base {a: 1, b: 2}\nother: {b: 3, <<: *base}"
    assert parse_data("a.yaml", text)["other"] == {"a": 1, "b": 3}


@pytest.mark.parametrize(
    ("place", "text", "words"),
    [
        ("a.json:2", '{"a": "NaN",\n"b": NaN}', "not a finite number"),
        ("a.json:2", "[1,\n-1e999]", "not a finite number"),
        ("a.json:3", '{"a": {"b": 1},\n"b": 2,\n"a": 3}', "'a' appears twice"),
        ("a.json:2", '[\n"\\ud83d"]', "half of a character"),
        ("a.json:1", "[" * 65 + "1" + "]" * 65, "nested"),
        ("a.json:1", "[" * 100_000, "nested"),
        ("a.json:1", "9" * 5000, "too long"),
        ("a.json:2", "{}\n{}", ".jsonl"),
        ("a.jsonl:3", "{}\n\n{oops}", "not valid JSON"),
        ("a.yaml:2", "a: 1\na: 2", "appears twice"),
        ("a.yaml:1", "a: -.inf", "not a finite number"),
        ("a.yaml:1", "[" * 100 + "]" * 100, "nested"),
        ("a.yaml:64", CHAIN, "nested"),
        ("a.yaml:8", BOMB, "aliases expand"),
        ("a.yaml:1", "a: &a [*a]", "no earlier anchor"),
        ("a.yaml:1", "a: !!python/name:os.getcwd", "tag"),
        ("a.yaml:3", "a: 1\n---\nb: 2", "second YAML document"),
        ("a.yaml:2", "a: 1\nb: \x00", "U+0000"),
        ("a.yaml:1", "a: {b: ${input}}", "quote"),
        ("a.yaml:2", "a: 1 # fine\né: Review #${item.number}", "as a comment"),
        ("a.yaml:2", "a:\n\xa0\xa0b: 1", "no-break space"),
        ("a.json:1", "```json\n{}\n```", "Markdown fence"),
        ("a.csv:1", "```csv\nname\nAnn\n```", "Markdown fence"),
        ("a.csv:1", "```csv\na,b\nx,y\n```", "Markdown fence"),
        ("a.csv:4", 'a,b\n1,"x\ny"\n1,2,3', "3 values"),
        ("a.csv:2", 'a,b\n1,"open\n2,3', "quotes"),
        ("a.csv:2", "a\nCaf\udce9", "--encoding"),
        ("a.csv", " \n", "empty"),
        ("a.pages", "PK", ".csv"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_file_is_refused_with_its_line(place, text, words):
    with pytest.raises(Invalid) as refusal:
        parse_data(place.split(":")[0], text.encode(errors="surrogateescape"))
    (problem,) = refusal.value.problems
    assert problem.path == place
    assert words in problem.message


def test_a_missing_or_oversized_file_is_refused(tmp_path):
    with pytest.raises(Invalid, match="No such file"):
        read_data(tmp_path / "a.yaml")
    (tmp_path / "a.yaml").write_bytes(b"#" * (limits.YAML_BYTES + 1))
    with pytest.raises(Invalid, match="8 MB"):
        read_data(tmp_path / "a.yaml")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e20, 1e20) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(VALUES)
def test_what_the_standard_writers_write_is_read_back(value):
    assert parse_data("a.json", json.dumps([value]).encode()) == [value]
    assert parse_data("a.yaml", yaml.safe_dump([value]).encode()) == [value]


def test_a_quoted_key_may_start_with_a_no_break_space():
    assert parse_data("a.yaml", '"\xa0a": 1'.encode()) == {"\xa0a": 1}
