import operator

import pytest
from dvfs.samples import kernel
from hypothesis import given
from hypothesis import strategies as st

from perfcast.dvfs.ptx.parser import parse_module
from perfcast.dvfs.ptx.summary import summarise

WORK = "fma.rn.f32 %f1, %f1, %f1, %f1;"
STEP = "add.s32 i, i, 1; setp.lt.s32 p, i, 10; @p bra L;"


def only(body):
    return summarise(parse_module(kernel(body), "a.ptx")).functions[0]


@given(
    st.integers(-20, 40),
    st.integers(-5, 5),
    st.integers(-20, 40),
    st.sampled_from(["eq", "ne", "lt", "le", "gt", "ge"]),
    st.sampled_from("su"),
    st.booleans(),
    st.booleans(),
)
def test_trips_equal_those_of_running_the_loop(first, step, bound, test, sign, negated, tests_first):
    def holds(value):
        sides = (value % 2**32, bound % 2**32) if sign == "u" else (value, bound)
        return getattr(operator, test)(*sides) != negated

    compare, advance = f"setp.{test}.{sign}32 p, i, {bound};", f"add.s32 i, i, {step};"
    if tests_first:
        body = f"L: {compare} @{'' if negated else '!'}p bra E; {WORK} {advance} bra.uni L; E: ret;"
    else:
        body = f"L: {WORK} {advance} {compare} @{'!' if negated else ''}p bra L;"
    trips = next((n for n in range(not tests_first, 200) if not holds(first + n * step)), None)
    found = only(f"mov.u32 i, {first}; {body}")
    if found.loops[0].trips is None:
        wraps = trips is not None and sign == "u" and (first < 0) != (first + (trips - 1) * step < 0)
        assert trips is None or wraps
    elif trips is None:
        assert found.loops[0].trips >= 200
    else:
        assert (found.loops[0].trips, found.executed_opcodes["fma"]) == (trips, trips)


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        ("mov.u32 i, 0x10; L: sub.s32 i, i, 2; setp.eq.s32 p, i, 0; @p bra E; bra.uni L; E: ret;", 8),
        ("mov.u32 i, 0; L: add.s32 j, i, 1; setp.lt.s32 p, j, 010; mov.u32 i, j; @p bra L;", 8),
        ("ld.param.u64 a, [x]; add.s64 e, a, 64; L: add.s64 a, a, 4; setp.ne.s64 p, a, e; @p bra L;", 16),
        (f"mov.u32 i, 0; L: @q bra S; {WORK} S: {STEP}", 10),
        (f"mov.u32 i, 0; L: @q bra E; {STEP} E: ret;", 10),
        (f"@q bra E; mov.u32 i, 0; L: {STEP} E: ret;", 10),
        (f"ld.param.u32 i, [n]; L: {STEP}", None),
        (f"mov.u32 i, 0; @q mov.u32 i, 5; L: {STEP}", None),
        (f"mov.u32 i, 0; @q bra S; mov.u32 i, 5; S: {WORK} L: {STEP}", None),
        (f"mov.u32 i, 0; L: @q bra S; add.s32 i, i, 1; S: {STEP}", None),
        ("mov.b32 i, 1003; L: add.s32 j, i, -5; add.s32 i, i, -4; setp.lt.u32 p, j, -3; @p bra L;", 251),
        ("mov.u32 i, 512; L: shr.u32 i, i, 1; setp.ne.s32 p, i, 0; @p bra L;", 10),
        ("mov.u32 i, 256; L: setp.gt.u32 p, i, 65; shr.u32 i, i, 1; @p bra L;", 3),
        ("mov.u32 i, 1; L: shl.b32 j, i, 2; setp.lt.u32 p, j, 1024; mov.u32 i, j; @p bra L;", 5),
        ("mov.u32 i, 1; L: mul.lo.s32 i, i, 3; setp.le.s32 p, i, 1000; @p bra L;", 7),
        ("mov.u32 i, 0; L: shl.b32 i, i, 1; setp.lt.u32 p, i, 8; @p bra L;", None),
        ("mov.u32 i, -8; L: shr.s32 i, i, 1; setp.ne.s32 p, i, 0; @p bra L;", None),
        ("mov.u32 i, %ntid.x; L: shr.u32 i, i, 1; setp.ne.s32 p, i, 0; @p bra L;", None),
        ("mov.u32 i, 1; L: shl.b32 i, i, 1; setp.lt.u32 p, i, n; @p bra L;", None),
        (f"mov.u32 i, 1; L: shl.b32 i, i, 1; {STEP}", None),
        (f"mov.u32 i, 0; @q bra M; L: {WORK} M: {STEP}", None),
        (f"mov.u32 i, 0; L: @q bra L; {STEP}", None),
        (f"mov.u32 i, 0; L: {WORK} M: add.s32 i, i, 1; @q bra M; {STEP}", None),
    ],
)
def test_only_constant_bounds_are_trusted(body, trips):
    assert only(body).loops[0].trips == trips


@pytest.mark.parametrize(
    ("close", "branches"), [("@p bra E; bra.uni L;", 1 + 251 + 250), ("@!p bra L;", 1 + 251)]
)
def test_a_loop_that_is_entered_in_the_middle_is_counted(close, branches):
    loop = f"bra.uni M; L: {WORK} add.s32 i, i, 4; M: {WORK * 3} setp.eq.s32 p, i, 1000; {close} E:"
    outer = "add.s32 j, j, 1; setp.lt.s32 q, j, 5; @q bra O;"
    found = only(f"mov.u32 j, 0; O: mov.u32 i, 0; {loop} {outer} ret;").executed_opcodes
    assert (found["fma"], found["bra"], found["ret"]) == (5 * 1003, 5 * (branches + 1), 1)


def test_a_triangle_has_an_unknown_inner_loop():
    inner = "mov.u32 j, 0; M: add.s32 j, j, 1; setp.lt.s32 q, j, i; @q bra M;"
    assert [loop.trips for loop in only(f"mov.u32 i, 0; L: {inner} {STEP}").loops] == [10, None]


@pytest.mark.parametrize(("depth", "runs"), [(3, 10**3), (30, 10**18), (40, 1)])
def test_nests_multiply_within_limits(depth, runs):
    body = WORK
    for at in range(depth):
        step = f"add.s32 i{at}, i{at}, 1; setp.lt.s32 p, i{at}, 10; @p bra L{at};"
        body = f"mov.u32 i{at}, 0; L{at}: {body} {step}"
    assert only(body).executed_opcodes["fma"] == runs
