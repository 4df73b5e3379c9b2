"""A program written against a release keeps working."""

import pytest
from promises import offered, recorded


@pytest.fixture(scope="module")
def today():
    return offered()


def test_every_promise_is_kept(today):
    # An argument that had to be given may since have got a default.
    assert sorted(recorded() - today - {(owner, word.rstrip("=")) for owner, word in today}) == []


def test_nothing_becomes_a_promise_unnoticed(today):
    assert sorted(today - recorded()) == [], "If these are meant to stay, run `python tests/promises.py`."
