"""A MAC array and its memories."""

from msgspec import Struct, structs

from perfcast.core.errors import InputError

INPUTS, WEIGHTS, OUTPUTS = "I1", "I2", "O"
"""What a memory can hold, by zigzag-dse's names."""
TO_LOW, FROM_LOW, TO_HIGH, FROM_HIGH = DIRECTIONS = ("tl", "fl", "th", "fh")
READS = (TO_LOW, TO_HIGH)
LARGEST_MEMORY_BITS = 2**50


class Port(Struct, frozen=True):
    """One port of a memory. It moves `word_bits` a cycle, in steps of `granule_bits`."""

    name: str
    kind: str
    granule_bits: int
    word_bits: int
    carries: tuple[tuple[str, str], ...]
    """Pairs of operand and direction."""


class Memory(Struct, frozen=True):
    """One level of storage. The size is that of one copy; the energies are those of one word."""

    name: str
    size_bits: int
    read_pj: float
    write_pj: float
    latency_cycles: int
    operands: tuple[str, ...]
    served_axes: tuple[str, ...]
    ports: tuple[Port, ...]

    def port(self, operand: str, direction: str) -> Port:
        """Return the port of this traffic. A copy that no port names takes one that reads, or writes."""
        named = (port for port in self.ports if (operand, direction) in port.carries)
        able = (port for port in self.ports if port.kind != ("write" if direction in READS else "read"))
        return next(named, None) or next(able, self.ports[0])

    def word_pj(self, direction: str) -> float:
        """Return the energy of one word that moves in `direction`."""
        return self.read_pj if direction in READS else self.write_pj


class Accelerator(Struct, frozen=True):
    """An array of MAC units, and memories from the lowest to DRAM."""

    name: str
    mac_pj: float
    axes: tuple[tuple[str, int], ...]
    memories: tuple[Memory, ...]

    @property
    def dram(self) -> int:
        """The position of the memory that holds all operands between stacks."""
        return len(self.memories) - 1

    def chain(self, operand: str) -> tuple[int, ...]:
        """Return the positions of the memories that hold `operand`, lowest first."""
        return tuple(at for at, memory in enumerate(self.memories) if operand in memory.operands)

    def singles(self, *operands: str) -> tuple[int, ...]:
        """Return the positions of the memories that hold all `operands` and serve the whole array."""
        return tuple(
            at
            for at, memory in enumerate(self.memories)
            if len(memory.served_axes) == len(self.axes) and set(operands) <= set(memory.operands)
        )

    def on_chip_bits(self, *operands: str) -> int:
        """Return the size of the highest memory below DRAM that holds all `operands`, or 0."""
        sizes = [memory.size_bits for memory in self.memories[:-1] if set(operands) <= set(memory.operands)]
        return sizes[-1] if sizes else 0

    def resized(self, memory: str, size_bytes: int) -> "Accelerator":
        """Return this design with another size for one memory. Its energy per word stays as it is."""
        names = [one.name for one in self.memories]
        found = [name for name in names if name == memory] or [
            n for n in names if n.lower() == memory.lower()
        ]
        if not found:
            raise InputError(f"{self.name} has no memory {memory!r}. Choose from {', '.join(names)}.")
        if not 1 <= size_bytes <= LARGEST_MEMORY_BITS // 8:
            raise InputError(f"{memory}: {size_bytes} bytes cannot be used. Give from 1 byte to 128 TiB.")
        memories = tuple(
            structs.replace(one, size_bits=8 * size_bytes) if one.name == found[0] else one
            for one in self.memories
        )
        return structs.replace(self, memories=memories)
