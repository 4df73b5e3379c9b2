from hypothesis import given
from hypothesis import strategies as st

from perfcast.core.pareto import pareto_front


@given(st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 5)] * n), max_size=20)))
def test_the_front_is_what_nothing_beats(points):
    unbeaten = {p for p in points if not any(q != p and all(map(int.__le__, q, p)) for q in points)}
    assert pareto_front(points, lambda point: point) == tuple(sorted(unbeaten))
