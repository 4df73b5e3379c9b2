"""Loops that are entered in the middle, as nvcc leaves one whose trips do not divide by its unrolling."""

from itertools import pairwise

from msgspec.structs import replace

from perfcast.dvfs.ptx.module import Function


def upright(function: Function) -> tuple[Function, dict[int, int], set[int]]:
    """Return `function` with each such innermost loop turned round to start where it is entered.

    Also where each moved instruction came from, and where the branches that entered the loops now are.
    Those close their loops, though they run once.
    """
    backs = sorted((source, target) for source, target in function.jumps.items() if target <= source)
    tops = {target for _, target in backs}
    turned = [
        (start - 1, function.jumps[start - 1], end)
        for (previous_end, _), (end, start) in pairwise([(-1, -1), *backs])
        if previous_end < start - 1
        and start < function.jumps.get(start - 1, 0) <= end
        and not function.body[start - 1].guard
        and start - 1 not in tops
    ]
    if not turned:
        return function, {}, set()
    body = list(function.body)
    moved: dict[int, int] = {}
    for entry, middle, end in turned:
        order = [*range(middle, end + 1), *range(entry + 1, middle), entry]
        moved.update(enumerate(order, entry))
    places = {origin: at for at, origin in moved.items()}
    # A branch to the one that entered a loop goes on to the loop's new top.
    targets = places | {entry: entry for entry, _, _ in turned}
    jumps = {
        places.get(source, source): targets.get(target, target) for source, target in function.jumps.items()
    }
    for entry, middle, end in turned:
        body[entry : end + 1] = [function.body[moved[at]] for at in range(entry, end + 1)]
        for source in range(entry + 1, middle):
            if function.jumps.get(source) == middle:  # on to the next pass
                jumps[places[source]] = end
        if guard := function.body[end].guard:  # it went round again or fell out: now it falls on or leaves
            opposite = guard[1:] if guard.startswith("!") else f"!{guard}"
            body[places[end]], jumps[places[end]] = replace(function.body[end], guard=opposite), end + 1
    return replace(function, body=body, jumps=jumps), moved, {end for _, _, end in turned}
