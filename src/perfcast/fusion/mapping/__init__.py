"""One layer on the array: unrolling, loop order, allocation to memories, energy and cycles."""
