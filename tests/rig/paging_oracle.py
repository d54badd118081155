"""A CPU's paging, written from chapter 4 of volume 3 of Intel's manual. It imports no Backwalk.

The numbers in the comments are the manual's sections. Where the manual leaves a CPU free, this one
chooses as docs/recording.md says that Backwalk does. It has supervisor mode only, with EFER.NXE on.
"""

from dataclasses import dataclass

P, RW, US, A, D, PS, G, XD = 1, 2, 4, 0x20, 0x40, 0x80, 0x100, 1 << 63
WP, NW, CD, PG = 1 << 16, 1 << 29, 1 << 30, 1 << 31
PSE, PAE, PGE, LA57, PCIDE, SMEP, SMAP = (1 << bit for bit in (4, 5, 7, 12, 17, 20, 21))
NO_FLUSH = 1 << 63
MAXPHYADDR = 40
GP, PF = 13, 14


def field(value, high, low):
    return (value & (1 << high + 1) - 1) >> low << low


class FaultError(Exception):
    """Its arguments are the vector, the error code and CR2."""


@dataclass(frozen=True)
class Cached:
    """It serves the addresses whose bits from `shift` up equal those of `base`."""

    base: int
    shift: int
    pcid: int | None  # None for a global page
    frame: int
    writable: bool = True
    user: bool = True
    no_execute: bool = False
    dirty: bool = False

    def covers(self, address):
        return address >> self.shift == self.base >> self.shift


class Cpu:
    def __init__(self, long_mode, cr0, cr4):
        self.long_mode, self.cr0, self.cr3, self.cr4 = long_mode, cr0, 0, cr4
        self.memory = {}
        self.pages, self.tables, self.pdptes = set(), set(), []
        self.roots = {}

    @property
    def pcid(self):
        return self.cr3 & 0xFFF if self.cr4 & PCIDE else 0

    @property
    def shifts(self):
        """The lowest address bit of each level's index, from the top. PAE's PDPTEs are apart."""
        if self.long_mode:
            return [48, 39, 30, 21, 12] if self.cr4 & LA57 else [39, 30, 21, 12]
        return [21, 12] if self.cr4 & PAE else [22, 12]

    # 4.10.4.1: what invalidates.

    def _forget(self, pages, tables):
        self.pages = {one for one in self.pages if not pages(one)}
        self.tables = {one for one in self.tables if not tables(one)}

    def _forget_all(self, unwanted):
        self._forget(unwanted, unwanted)

    def _serves(self, address):
        return lambda one: one.covers(address) and one.pcid in (self.pcid, None)

    def invlpg(self, address):
        self._forget(self._serves(address), lambda one: one.pcid == self.pcid)

    def invpcid(self, kind, pcid, address):
        if kind > 3 or pcid > 0xFFF or (kind < 2 and pcid and not self.cr4 & PCIDE):
            raise FaultError(GP, 0, 0)
        if kind == 0 and address >> 56 not in (0, 0xFF):
            raise FaultError(GP, 0, 0)
        self._forget_all(
            [
                lambda one: one.pcid == pcid and one.covers(address),
                lambda one: one.pcid == pcid,
                lambda _one: True,
                lambda one: one.pcid is not None,
            ][kind]
        )

    def _load_pdptes(self, cr0, cr3, cr4, is_due):
        """4.4.1, and table 4-8 for the reserved bits."""
        if self.long_mode or not (cr0 & PG and cr4 & PAE):
            self.pdptes = []
        elif is_due:
            fresh = [self.memory.get(field(cr3, 31, 5) + 8 * i, 0) for i in range(4)]
            reserved = field(-1, 2, 1) | field(-1, 8, 5) | field(-1, 63, MAXPHYADDR)
            if any(one & P and one & reserved for one in fresh):
                raise FaultError(GP, 0, 0)
            self.pdptes = fresh

    def write_cr0(self, value):
        if self.cr4 & PCIDE and not value & PG:
            raise FaultError(GP, 0, 0)
        self._load_pdptes(value, self.cr3, self.cr4, (value ^ self.cr0) & (CD | NW | PG))
        if self.cr0 & PG and not value & PG:
            self._forget_all(lambda _one: True)
        self.cr0 = value

    def write_cr3(self, value):
        keeps = self.cr4 & PCIDE and value & NO_FLUSH
        value -= NO_FLUSH if keeps else 0
        if value >> MAXPHYADDR:
            raise FaultError(GP, 0, 0)
        self._load_pdptes(self.cr0, value, self.cr4, True)
        self.cr3 = value
        self.roots[self.pcid] = field(value, 51, 12)
        if not keeps:
            self._forget_all(lambda one: one.pcid == self.pcid)

    def write_cr4(self, value):
        changed = value ^ self.cr4
        if changed & value & PCIDE and (not self.long_mode or self.cr3 & 0xFFF):  # 4.10.1
            raise FaultError(GP, 0, 0)
        if self.long_mode and changed & (PAE | LA57):  # 4.1.2
            raise FaultError(GP, 0, 0)
        self._load_pdptes(self.cr0, self.cr3, value, changed & (PAE | PGE | PSE | SMEP))
        if changed & (PGE | PSE) or changed & self.cr4 & PCIDE:
            self._forget_all(lambda _one: True)
        elif changed & PAE or changed & value & SMEP:
            self._forget_all(lambda one: one.pcid in (self.pcid, None))
        self.cr4 = value
        self.roots[self.pcid] = field(self.cr3, 51, 12)

    # 4.3 to 4.8: an access.

    def _allows(self, page, access):
        """4.6.1"""
        if access == "fetch":
            return not page.no_execute and not (page.user and self.cr4 & SMEP)
        if page.user and self.cr4 & SMAP:
            return False
        return access == "load" or page.writable or not self.cr0 & WP

    def _page_fault(self, address, access, code):
        """4.7"""
        self._forget_all(self._serves(address))
        code |= 2 * (access == "store")
        code |= 16 * (access == "fetch" and bool(self.cr4 & (SMEP | PAE)))
        return FaultError(PF, code, address)

    def _is_page(self, entry, shift):
        if shift == 22:
            return bool(entry & PS and self.cr4 & PSE)
        return shift == 12 or bool(entry & PS and shift <= 30)

    def _has_reserved_bit(self, entry, shift):
        if not self.cr4 & PAE:
            return False
        if shift > 30:
            return entry & PS
        return shift > 12 and entry & PS and field(entry, shift - 1, 13)

    def _start(self, address, access):
        """4.10.3.2"""
        if cached := list(filter(self._serves(address), self.tables)):
            return min(cached, key=lambda one: one.shift)
        if not self.pdptes:
            return Cached(0, 64, self.pcid, field(self.cr3, 51, 12))
        if not self.pdptes[address >> 30] & P:
            raise self._page_fault(address, access, 0)
        return Cached(0, 30, self.pcid, field(self.pdptes[address >> 30], 51, 12))

    def _walk(self, address, access):
        size = 8 if self.cr4 & PAE else 4
        above, tables = self._start(address, access), []
        for shift in [shift for shift in self.shifts if shift < above.shift]:
            place = above.frame + (address >> shift) % (4096 // size) * size
            entry = self.memory.get(place, 0)
            if not entry & P:
                raise self._page_fault(address, access, 0)
            if self._has_reserved_bit(entry, shift):
                raise self._page_fault(address, access, 9)
            is_page = self._is_page(entry, shift)
            above = Cached(
                base=address >> shift << shift,
                shift=shift,
                pcid=None if is_page and entry & G and self.cr4 & PGE else self.pcid,
                frame=field(entry, 51, shift if is_page else 12),
                writable=above.writable and bool(entry & RW),
                user=above.user and bool(entry & US),
                no_execute=above.no_execute or bool(entry & XD),
                dirty=is_page and bool(entry & D or access == "store"),
            )
            if is_page:
                break
            self.memory[place] |= A
            tables.append(above)
        if not self._allows(above, access):
            raise self._page_fault(address, access, 1)
        self.memory[place] |= A | D * (access == "store")
        self._forget(self._serves(address), lambda _one: False)
        self.pages.add(above)
        self.tables.update(tables)
        return above

    def translate(self, address, access):
        held = filter(self._serves(address), self.pages)
        page = min(held, key=lambda one: (one.shift, one.pcid is None), default=None)
        if not (page and self._allows(page, access) and (page.dirty or access != "store")):
            page = self._walk(address, access)
        return page.frame + address % (1 << page.shift)
