"""Which address spaces a question is about, and when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...x86.modes import Paging

ALWAYS = range(2**62)


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def merged(spans: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(span.stop, joined[-1].stop))
        else:
            joined.append(span)
    return joined


@dataclass(frozen=True)
class Scope:
    """Values of CR3, each with the times at which it counts. None stands for all, always."""

    roots: tuple[tuple[int, range], ...] | None = None

    @property
    def hull(self) -> range:
        """From the first time that counts to the last."""
        spans = [ALWAYS] if self.roots is None else [span for _cr3, span in self.roots]
        return range(min(span.start for span in spans), max(span.stop for span in spans))

    def during(self, root: int, paging: Paging, span: range) -> Iterator[range]:
        """The parts of `span` in which a root counts."""
        for cr3, counting in ((root, ALWAYS),) if self.roots is None else self.roots:
            if paging.root_in(cr3) == root and (both := overlap(span, counting)):
                yield both
