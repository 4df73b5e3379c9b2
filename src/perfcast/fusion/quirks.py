"""Every way in which DeFiNES and ACCO differ from the default model. `--reference` turns all of them on."""

from typing import NamedTuple


class Quirks(NamedTuple):
    """One switch for each difference, so that benchmarks/fusion.py can measure each alone."""

    rounded_footprints: bool = False
    """Footprints are rounded down where the unrolling does not divide a size, and per axis up for time."""
    dilation_holes: bool = False
    """A dilated window takes its whole span, and not only its taps."""
    first_sum_read: bool = False
    """A partial sum is read back before its first term too."""
    blind_allocation: bool = False
    """A memory is filled with no regard for a smaller one above it, for sums that meet above it, or, where
    nothing else fits, for its other operands."""
    one_shared_hop: bool = False
    """Of the hops that share one port between inputs and weights, only the highest counts as load."""
    overbooked_ports: bool = False
    """A layer may end before a port has had the time for its traffic."""
    first_tie: bool = False
    """Of the loop orders of least energy the first is kept, and not the fastest."""
    whole_words: bool = False
    """Bytes are reported rounded up to a port's granule, as energy always is."""
    unpadded_tiles: bool = False
    """Sizes, tiles, caches and copies are those of tiling/reference.py."""
    acco_cuts: bool = False
    """Substacks are sized on their own, large tiles are skipped, and the offload delta is too small."""

    @classmethod
    def of(cls, reference: bool) -> "Quirks":
        """Return all the quirks, or none."""
        return cls(*[bool(reference)] * len(cls._fields))
