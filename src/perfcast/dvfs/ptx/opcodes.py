"""What each opcode is for."""

from functools import lru_cache

_GROUPS = {
    "arithmetic": "abs add addc bfe bfi bfind bmsk brev clz copysign div dp2a dp4a fma fns mad mad24 madc "
    "max min mul mul24 neg popc rem sad sub subc szext testp vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 "
    "vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4",
    "special": "cos ex2 lg2 rcp rsqrt sin sqrt tanh",
    "logic": "and cnot lop3 not or selp set setp shf shl shr slct xor",
    "move": "alloca createpolicy cvt cvta getctarank isspacep istypep mapa mov movmatrix prmt stackrestore "
    "stacksave",
    "memory": "ld ldu st",
    "shared": "ldmatrix stmatrix",
    "copy": "applypriority cp discard prefetch prefetchu tensormap",
    "atomic": "atom multimem red",
    "texture": "suld suq sured sust tex tld4 txq",
    "tensor": "mma tcgen05 wgmma wmma",
    "warp": "activemask elect match redux shfl vote",
    "barrier": "bar barrier clusterlaunchcontrol fence griddepcontrol mbarrier membar",
    "control": "bra brkpt brx call exit nanosleep pmevent ret setmaxnreg trap",
}
_CLASSES = {mnemonic: group for group, mnemonics in _GROUPS.items() for mnemonic in mnemonics.split()}
_NO_RESULT = frozenset(
    "applypriority bra brkpt brx cp discard exit fence griddepcontrol membar nanosleep pmevent prefetch "  # noqa: SIM905
    "prefetchu red ret setmaxnreg st stackrestore stmatrix sured sust trap".split()
)
UNKNOWN = "unknown"


@lru_cache(4096)
def instruction_class(opcode: str) -> str:
    """Return the part of the instruction mix that `opcode` counts in, such as `f32` or `global_load`."""
    mnemonic, *modifiers = (part.partition("::")[0] for part in opcode.split("."))
    group = _CLASSES.get(mnemonic, UNKNOWN)
    if group == "memory":
        space = next((name for name in ("shared", "local", "const", "param") if name in modifiers), None)
        # An address without a state space is generic, which nearly always means global.
        return space or ("global_store" if mnemonic == "st" else "global_load")
    if group == "arithmetic":
        kinds = {modifier.removeprefix("b").removesuffix("x2") for modifier in modifiers}
        return next((kind for kind in ("f64", "f32", "f16") if kind in kinds), "integer")
    return group


@lru_cache(4096)
def has_result(opcode: str) -> bool:
    """Return whether the first operand, unless it is an address, is written."""
    mnemonic = opcode.partition(".")[0]
    return ".red" in opcode if mnemonic in ("bar", "barrier") else mnemonic not in _NO_RESULT
