import pytest

from fanfold.orchestration.node_id import NodeId


@pytest.mark.parametrize(
    ("text", "id"),
    [
        ("review", NodeId("review")),
        ("review[0]", NodeId("review", 0)),
        ("digest.2", NodeId("digest", level=2)),
        ("my-digest.2[40]", NodeId("my-digest", 40, 2)),
        ("review[x]", NodeId("review[x]")),
    ],
)
def test_an_id_is_the_same_as_text_and_back(text, id):
    assert (NodeId.parse(text), str(id)) == (id, text)
