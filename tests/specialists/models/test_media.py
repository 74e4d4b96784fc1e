"""A request's identity and its size cover what is not text."""

import pytest
from agent_framework import Content, Message

from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models.request import MEDIA_BYTES, Request, identity_of

FORMS = [
    lambda name: Content.from_data(name.encode(), "image/png"),
    lambda name: Content.from_uri(f"https://example.com/{name}.png", media_type="image/png"),
    lambda name: Content.from_hosted_file(name),
    lambda name: Content.from_function_result(
        "call", result=[Content.from_data(name.encode(), "image/png")]
    ),
]


def size(*parts):
    return Request([Message("user", parts)], Configuration()).size


@pytest.mark.parametrize("image", FORMS)
def test_two_images_are_two_requests(image):
    assert identity_of(image("cat")) == identity_of(image("cat")) != identity_of(image("dog"))


@pytest.mark.parametrize("image", FORMS)
def test_an_image_counts_as_the_most_that_one_is_billed(image):
    assert size("What is it?", image("cat")) == len("What is it?") + MEDIA_BYTES


def test_a_document_counts_by_its_length():
    assert size(Content.from_data(bytes(300_000), "application/pdf")) > 300_000
