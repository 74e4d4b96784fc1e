import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.errors import Failure
from fanfold.policy.durations import seconds
from fanfold.policy.templates import Reference, Template, parse

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
noise = st.lists(
    st.sampled_from(["$", "{", "}", "${", ".", "input", "a", "result", "0", "²", "\n"])
)


def fill(source, input):
    template = Template(source)
    return template.fill({reference: reference.follow(input) for reference in template.references})


@pytest.mark.parametrize(
    ("source", "filled"),
    [
        ("${input.rows}", [{"b": 1, "a": "é"}]),
        ("see ${input.rows.0}", 'see {"a": "é", "b": 1}'),
        ({"k": ["${ input.rows.0.b }"], "${key}": 1}, {"k": [1], "${key}": 1}),
        ("${input.Имя клиента}!", "null!"),
        ("$${input} ${{ secrets.X }} $input {input}", "${input} ${{ secrets.X }} $input {input}"),
    ],
)
def test_references_are_filled(source, filled):
    assert fill(source, {"rows": [{"b": 1, "a": "é"}], "Имя клиента": None}) == filled


def test_a_template_that_multiplies_its_input_is_refused():
    with pytest.raises(Failure, match="add up"):
        fill("${input}" * 1000, "x" * 1_000_000)


@seeded
@given(noise.map("".join))
def test_any_text_parses_or_is_refused_and_data_is_never_scanned(text):
    try:
        parts = parse(text)
    except ValueError:
        parts = []
    assert all(parse(str(part)) == [part] for part in parts if isinstance(part, Reference))
    assert fill("<${input}>", text) == f"<{text}>"


@seeded
@given(noise.map("".join))
def test_escaped_text_comes_out_as_it_went_in(text):
    assert fill(text.replace("${", "$${"), None) == text


@seeded
@given(*[st.integers(0, 500)] * 4)
def test_durations_add_up(days, hours, minutes, secs):
    total = ((days * 24 + hours) * 60 + minutes) * 60 + secs + 0.5
    assert seconds(f"P{days}DT{hours}H{minutes}M{secs}.5S") == total


@seeded
@given(st.text("PTDHMS0159.-e٣ ", max_size=10))
def test_any_text_is_a_duration_or_is_refused(text):
    try:
        assert 0 <= seconds(text) < float("inf")
    except ValueError as refusal:
        assert "PT30S" in str(refusal)
