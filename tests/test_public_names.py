import fanfold


def test_every_public_name_is_found_where_it_is_said_to_live():
    assert [name for name in fanfold.__all__ if not hasattr(fanfold, name)] == []
