import numpy as np
import pytest
from models import parse

import perfcast


def relu(*declared):
    inputs = ", ".join(f"float[{sizes}] x{at}" for at, sizes in enumerate(declared))
    return parse(f"g ({inputs}) => (float y) {{ y = Relu(x0) }}")


@pytest.mark.parametrize("batch", ["N", "batch_size", "unk__607", "?"])
def test_a_free_batch_is_one_with_a_notice_and_can_be_set(batch):
    result = perfcast.inspect(relu(f"{batch},3"))
    assert result.inputs == {"x0": (1, 3)}
    assert "batch" in result.notices[0]
    result = perfcast.inspect(relu(f"{batch},3"), dims={"batch": 8})
    assert (result.inputs, result.notices) == ({"x0": (8, 3)}, ())


def test_a_length_is_never_guessed_even_in_first_place():
    with pytest.raises(perfcast.PerfcastError, match=r"input 'x0' has a free dimension 'seq'.*--dim seq=128"):
        perfcast.inspect(relu("seq,batch,4"))
    assert perfcast.inspect(relu("seq,batch,4"), dims={"seq": 5}).inputs == {"x0": (5, 1, 4)}


@pytest.mark.parametrize("declared", [("1,N,3",), ("audio",), ("queries,64", "documents,64")])
def test_other_free_dimensions_are_not_taken_for_the_batch(declared):
    with pytest.raises(perfcast.PerfcastError, match="free dimension"):
        perfcast.inspect(relu(*declared))


def test_a_shape_sets_the_names_that_other_inputs_share():
    result = perfcast.inspect(relu("b,tokens", "b,tokens"), shapes={"x0": np.array([2, 9])})
    assert result.inputs["x1"] == (2, 9)


def test_sums_of_dimensions_and_the_start_of_a_name():
    model = relu("1,sequence_length", "1,past", '1,"past + sequence_length"')
    assert perfcast.inspect(model, dims={"seq": 3, "past": 10}).inputs["x2"] == (1, 13)


def test_a_fixed_size_can_be_changed_with_a_notice():
    result = perfcast.inspect(relu("1,3"), shapes={"x0": (4, 3)})
    assert result.outputs == {"y": (4, 3)}
    assert "1x3 in the file" in result.notices[0]


@pytest.mark.parametrize(
    ("declared", "settings", "message"),
    [
        ("1,?", {}, "--shape x0=1x128"),
        ("1,n2", {"dims": {"width": 4}}, "no free dimension 'width'.*'n2'"),
        ("1,3", {"shapes": {"image": (1, 3)}}, "no input 'image'.*'x0'"),
        ("1,3", {"shapes": {"x0": (1, 3, 4)}}, "Give 2 sizes"),
        ("b,3", {"shapes": {"x0": (2, 3)}, "dims": {"b": 4}}, "both 4 and 2"),
        ("b,3", {"dims": {"b": -1}}, "whole numbers"),
        ("b,3", {"dims": {"b": 0}}, "1 or more"),
        ("b,3", {"shapes": {"x0": "1x3"}}, "whole numbers"),
    ],
)
def test_bad_sizes_name_the_next_step(declared, settings, message):
    with pytest.raises(perfcast.PerfcastError, match=message):
        perfcast.inspect(relu(declared), **settings)
