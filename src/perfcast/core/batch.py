"""Work over many items that goes on past a bad one."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.pools import SERIAL, Pool
from perfcast.core.values import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


class Failure(Struct, frozen=True):
    """An item that could not be used, and why."""

    item: str
    error: str


def attempt(function: Callable[[Item], Result], item: Item) -> Result | Failure:
    """Return what `function` makes of `item`, or why it refused it."""
    try:
        return function(item)
    except InputError as error:
        return Failure(str(item), str(error))


def map_items(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    strict: bool,
    progress: Progress | None = None,
    pool: Pool = SERIAL,
) -> tuple[list[Result], list[Failure]]:
    """Return the results in order, and the items that were refused.

    Raises at the first refusal if `strict`, and at the end if nothing was left.
    """
    results: list[Result] = []
    failures = []
    with closing(pool.map(partial(attempt, function), items)) as outcomes:
        for done, outcome in enumerate(outcomes, 1):
            if not isinstance(outcome, Failure):
                results.append(outcome)
            elif strict:
                raise InputError(outcome.error)
            else:
                failures.append(outcome)
            if progress:
                progress(done / len(items))
    if failures and not results:
        raise InputError("\n".join(dict.fromkeys(failure.error for failure in failures)))
    return results, failures
