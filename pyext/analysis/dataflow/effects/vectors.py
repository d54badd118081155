"""Moves and shuffles of MMX, SSE and AVX. Each works out where every byte of its result is from."""

from collections.abc import Callable, Sequence

from ..cells import VECTORS, Cell, cells_of, low_bytes
from ..step import Step
from .table import Effect, computed, copied, rule

# None stands for a byte of zero.
Bytes = Sequence[Cell | None]
Shuffle = Callable[[Step], Bytes | None]

_LANE = 16
_SIZES = {"b": 1, "w": 2, "d": 4, "q": 8}
_FLOAT_SIZES = {"s": 4, "d": 8}


def _is_vex(step: Step) -> bool:
    return step.instruction.name.startswith("v")


def _result(step: Step, sources: Bytes) -> list[Effect]:
    """The bytes that an instruction of SSE takes from its target's own place are not written."""
    targets = step.target(0)
    if targets[0][0] in VECTORS and _is_vex(step):
        return [copied(low_bytes(targets[0][0], 32), sources[: len(targets)])]
    whole = copied(targets, sources)
    pairs = [pair for pair in zip(whole.targets, whole.sources, strict=True) if pair[0] != pair[1]]
    return [whole._replace(targets=[t for t, _ in pairs], sources=[s for _, s in pairs])]


def _shuffle(names: str) -> Callable[[Shuffle], Shuffle]:
    """Each name also stands for its form with a V."""

    def register(shuffle: Shuffle) -> Shuffle:
        @rule(prefix + name for name in names.split() for prefix in ("", "v"))
        def effects(step: Step) -> list[Effect] | None:
            sources = shuffle(step)
            return None if sources is None else _result(step, sources)

        return shuffle

    return register


def _name(step: Step) -> str:
    return step.instruction.name.removeprefix("v")


def _last_two(step: Step) -> tuple[list[Cell], list[Cell]]:
    """The sources of an instruction that has two, with or without a target of its own."""
    arguments = step.instruction.arguments
    last = len(arguments) - 1 - (arguments[-1].number is not None)
    return step.source(last - 1), step.source(last)


def _immediate(step: Step) -> int:
    return (step.instruction.arguments[-1].number or 0) & 0xFF


def _element(cells: Bytes, number: int, size: int) -> list[Cell | None]:
    return list(cells[number * size : (number + 1) * size])


def _by_lanes(step: Step, lane: Callable[[int, Bytes, Bytes], Bytes]) -> Bytes:
    first, second = _last_two(step)
    lanes = range(max(len(step.target(0)) // _LANE, 1))
    parts = (lane(n, _element(first, n, _LANE), _element(second, n, _LANE)) for n in lanes)
    return [cell for part in parts for cell in part]


@_shuffle("movaps movups movapd movupd movdqa movdqu movntps movntpd movntdq movntdqa lddqu movntq")
def _whole(step: Step) -> Bytes:
    return step.source(1)


@_shuffle("movd movq movq2dq movdq2q movntss movntsd")
def _low_part(step: Step) -> Bytes:
    # capstone calls some 64-bit forms MOVD too.
    others = (one for one in step.instruction.arguments if "mm" not in (one.register or ""))
    is_wide = any(one.size == 8 for one in others)
    return step.source(1)[: 4 if _name(step) == "movd" and not is_wide else 8]


@_shuffle("movss movsd")
def _scalar(step: Step) -> Bytes:
    first, second = _last_two(step)
    size = _FLOAT_SIZES[_name(step)[-1]]
    in_registers = not any(one.is_memory for one in step.instruction.arguments)
    return second[:size] + (first[size:] if in_registers else [])


@_shuffle("movlps movlpd movhps movhpd movhlps movlhps")
def _half(step: Step) -> Bytes:
    name, (first, second) = _name(step), _last_two(step)
    if step.instruction.arguments[0].is_memory:
        return second[8:] if name[3] == "h" else second[:8]
    if name == "movhlps":
        return second[8:] + first[8:]
    return second[:8] + first[8:] if name[3:5] == "lp" else first[:8] + second[:8]


@_shuffle("movddup movsldup movshdup")
def _duplicate(step: Step) -> Bytes:
    size, odd = {"movddup": (8, 0), "movsldup": (4, 0), "movshdup": (4, 1)}[_name(step)]
    numbers = (n & ~1 | odd for n in range(len(step.target(0)) // size))
    return [cell for n in numbers for cell in _element(step.source(1), n, size)]


@_shuffle("broadcastss broadcastsd broadcastf128 broadcasti128")
@_shuffle("pbroadcastb pbroadcastw pbroadcastd pbroadcastq")
def _broadcast(step: Step) -> Bytes:
    name = _name(step)
    size = _LANE if "128" in name else (_SIZES if name[0] == "p" else _FLOAT_SIZES)[name[-1]]
    return step.source(1)[:size] * (32 // size)


@_shuffle("pinsrb pinsrw pinsrd pinsrq insertf128 inserti128")
def _insert(step: Step) -> Bytes:
    (first, second), size = _last_two(step), _SIZES.get(_name(step)[-1], _LANE)
    start = _immediate(step) * size % len(first)
    return first[:start] + second[:size] + first[start + size :]


@_shuffle("insertps")
def _insert_single(step: Step) -> Bytes:
    (first, second), choice = _last_two(step), _immediate(step)
    elements = [_element(first, n, 4) for n in range(4)]
    elements[choice >> 4 & 3] = _element(second, choice >> 6 if len(second) > 4 else 0, 4)
    return [None if choice >> n & 1 else cell for n in range(4) for cell in elements[n]]


@_shuffle("pextrb pextrw pextrd pextrq extractps extractf128 extracti128")
def _extract(step: Step) -> Bytes:
    name, source = _name(step), step.source(1)
    size = 4 if name == "extractps" else _SIZES.get(name[-1], _LANE)
    return _element(source, _immediate(step) % (len(source) // size), size)


@_shuffle(" ".join(f"punpck{half}{size}" for half in "lh" for size in ("bw", "wd", "dq", "qdq")))
@_shuffle("unpcklps unpcklpd unpckhps unpckhpd")
def _unpack(step: Step) -> Bytes:
    name = _name(step)
    size = _SIZES[name[7]] if name[0] == "p" else _FLOAT_SIZES[name[-1]]

    def lane(_number: int, first: Bytes, second: Bytes) -> Bytes:
        count = len(first) // size // 2
        numbers = range(count, 2 * count) if "ckh" in name else range(count)
        return [cell for n in numbers for one in (first, second) for cell in _element(one, n, size)]

    return _by_lanes(step, lane)


@_shuffle("pshufd pshufw pshuflw pshufhw shufps shufpd permilps")
def _shuffle_by_immediate(step: Step) -> Bytes | None:
    name, choice = _name(step), _immediate(step)
    picks = [choice >> 2 * n & 3 for n in range(4)]

    def lane(number: int, first: Bytes, second: Bytes) -> Bytes:
        if name == "shufpd":
            low, high = choice >> 2 * number & 1, choice >> 2 * number + 1 & 1
            return _element(first, low, 8) + _element(second, high, 8)
        if name == "pshufhw":
            return [*second[:8], *(cell for n in picks for cell in _element(second, 4 + n, 2))]
        size = 2 if name[-1] == "w" else 4
        sources = [first, first, second, second] if name == "shufps" else [second] * 4
        picked = [c for one, n in zip(sources, picks, strict=True) for c in _element(one, n, size)]
        return [*picked, *second[len(picked) :]]

    return None if step.instruction.arguments[-1].number is None else _by_lanes(step, lane)


@_shuffle("pshufb")
def _shuffle_bytes(step: Step) -> Bytes:
    def lane(_number: int, table: Bytes, control: Bytes) -> Bytes:
        picks = (step.old_byte(cell) or 0 for cell in control if cell)
        return [None if pick & 0x80 else table[pick % len(table)] for pick in picks]

    return _by_lanes(step, lane)


@_shuffle("palignr pslldq psrldq")
def _shift_bytes(step: Step) -> Bytes:
    name, count = _name(step), _immediate(step)

    def lane(_number: int, first: Bytes, second: Bytes) -> Bytes:
        zeros = [None] * 256
        if name == "pslldq":
            return [*zeros[:count], *second][:_LANE]
        return [*second, *(first if name == "palignr" else ()), *zeros][count : count + len(second)]

    return _by_lanes(step, lane)


@_shuffle("blendps blendpd pblendw pblendd")
def _blend(step: Step) -> Bytes:
    name, sources = _name(step), _last_two(step)
    size = (_SIZES if name[0] == "p" else _FLOAT_SIZES)[name[-1]]
    return [sources[_immediate(step) >> n // size % 8 & 1][n] for n in range(len(sources[0]))]


@_shuffle("permq permpd")
def _permute_quadwords(step: Step) -> Bytes:
    picks = (_immediate(step) >> 2 * n & 3 for n in range(4))
    return [cell for n in picks for cell in _element(step.source(1), n, 8)]


@_shuffle("perm2f128 perm2i128")
def _permute_lanes(step: Step) -> Bytes:
    first, second = _last_two(step)
    picks = _immediate(step) & 0xF, _immediate(step) >> 4
    return [None if n & 8 else c for n in picks for c in _element(first + second, n & 3, _LANE)]


@rule(
    f"{prefix}pmov{kind}x{sizes}"
    for prefix in ("", "v")
    for kind in "zs"
    for sizes in ("bw", "bd", "bq", "wd", "wq", "dq")
)
def _extend(step: Step) -> list[Effect]:
    name, targets = _name(step), step.target(0)
    narrow, wide = _SIZES[name[-2]], _SIZES[name[-1]]
    found = [computed(low_bytes(targets[0][0], 32))] if _is_vex(step) else []
    for n in range(len(targets) // wide):
        element = _element(step.source(1), n, narrow)
        found.append(copied(targets[n * wide : (n + 1) * wide], element, name[4] == "s"))
    return found


@rule("vzeroupper vzeroall")
def _zero(step: Step) -> list[Effect]:
    start = _LANE if step.instruction.name == "vzeroupper" else 0
    # QEMU clears all 16 in every mode.
    return [computed(cells_of(name, start, 32 - start)) for name in VECTORS]
