"""What a split should cost as it is really driven, which may differ from the plan's chain."""

from collections.abc import Sequence

from perfcast.core.pools import all_cores
from perfcast.core.units import plural
from perfcast.split.exporting import stage_name
from perfcast.split.plans import Plan
from perfcast.split.serving.pipeline import Hop
from perfcast.split.values import Split, Transfer, assemble


def as_driven(plan: Plan, split: Split, hops: Sequence[Hop]) -> Split:
    """Return the split with the traffic that these hops really cause.

    A local stage uses no link. Where the driver relays between two servers, the tensors come all the way back
    to it and go out again.
    """
    sent = [transfer.sent_bytes or 0 for transfer in split.transfers] + [0]
    returned = [transfer.returned_bytes or 0 for transfer in split.transfers] + [0]
    calls: list[list[Transfer]] = [[] for _ in split.transfers]
    for hop in (hop for hop in hops if not hop.is_local):
        first, last = split.stages[hop.stages[0]].position, split.stages[hop.stages[-1]].position
        for link in range(last):
            cut = max(link, first - 1)
            back = returned[cut] - returned[last] + sent[last] - hop.reused_bytes
            calls[link].append(plan.links[link].carry(sent[cut], back))
    transfers = []
    for on_link, found in zip(calls, plan.links, strict=False):
        total = found.carry(
            sum(c.sent_bytes or 0 for c in on_link), sum(c.returned_bytes or 0 for c in on_link)
        )
        transfers.append(Transfer(sum(call.time_s for call in on_link), total.busy_s))
    return assemble(split.label, split.stages, transfers)


def about_placing(split: Split, hops: Sequence[Hop]) -> list[str]:
    """Return notices about where the stages ran."""
    notices = []
    if moved := [stage_name(h.stages[0]) for h in hops if h.is_local and split.stages[h.stages[0]].position]:
        notices.append(
            f"{', '.join(moved)} ran on this machine, not on the planned device, "
            "so the prediction leaves out the links. Give --address for real servers."
        )
    if (here := sum(hop.is_local for hop in hops)) >= (cores := all_cores()) and here > 1:
        notices.append(
            f"{here} stages and the driver shared {plural(cores, 'core')}, which slows the pipeline's pace."
        )
    if any(not hop.is_local and split.stages[hop.stages[0]].position for hop in hops[:-1]):
        notices.append(
            "Tensors between servers passed through this machine, and the prediction counts that. "
            "`split serve --next` sends them directly."
        )
    return notices
