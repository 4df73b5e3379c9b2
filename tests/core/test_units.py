import pytest

from perfcast.core import units
from perfcast.core.errors import InputError
from perfcast.core.units import format_bytes, format_time, parse_time_s


@pytest.mark.parametrize(("text", "time_s"), [("3m", 180), ("20ms", 0.02), ("1.5 S", 1.5), ("45", 45)])
def test_times_are_read_as_typed(text, time_s):
    assert parse_time_s(text) == pytest.approx(time_s)


@pytest.mark.parametrize("text", ["", "fast", "-1s", "0ms", "3 parsecs", "1e999s"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="not a time"):
        parse_time_s(text)


def test_rounding_moves_to_the_next_unit():
    assert [format_time(t) for t in (0.99999, 0.01234, 2e-7, 1500)] == ["1 s", "12.3 ms", "0.2 us", "1500 s"]
    assert format_bytes(999_999) == "1 MB"


def test_sizes_shares_rates_and_powers_are_typed_as_people_type_them():
    assert [*map(units.parse_size_bytes, ("2GiB", "1.5 mb", "7", "1,1kB"))] == [2**31, 1.5e6, 7, 1100]
    assert {*map(units.parse_share, ("25%", "0.25", "0,25", "25 %"))} == {0.25}
    assert {*map(units.parse_bytes_per_s, ("8Mbit", "8 mbps", "8Mb/s", "1MB/s", "0.008gbit/s"))} == {1e6}
    assert [*map(units.parse_power_w, ("150", "150 W", "500mW"))] == [150, 150, 0.5]


@pytest.mark.parametrize(
    ("kind", "text"), [("size_bytes", "1,000MB"), ("share", "10"), ("bytes_per_s", "100"), ("power_w", "0W")]
)
def test_a_doubtful_quantity_is_refused(kind, text):
    with pytest.raises(InputError, match="Write it like"):
        getattr(units, f"parse_{kind}")(text)
