"""A trial's reports, packed so that one more costs the same however many there are."""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

# A new report changes only the last block, in memory and in a store.
BLOCK_LENGTH = 200


@dataclass(frozen=True)
class Reports:
    """Rows of equally many numbers. Each begins with its step, and the steps increase.

    Attributes:
        width: How many numbers a row has.
        blocks: All but the last have `BLOCK_LENGTH` rows.
    """

    width: int = 1
    blocks: tuple[bytes, ...] = ()

    def __len__(self) -> int:
        if not self.blocks:
            return 0
        last = len(self.blocks[-1]) // (8 * self.width)
        return BLOCK_LENGTH * (len(self.blocks) - 1) + last

    def __getitem__(self, index: int) -> tuple[float, ...]:
        block, row = divmod(range(len(self))[index], BLOCK_LENGTH)
        offset = 8 * self.width * row
        return struct.unpack_from(f"<{self.width}d", self.blocks[block], offset)

    def __iter__(self) -> Iterator[tuple[float, ...]]:
        return struct.iter_unpack(f"<{self.width}d", b"".join(self.blocks))

    def step(self, index: int) -> int:
        """Return a row's step, or 0 if there is no such row."""
        return int(self[index][0]) if -len(self) <= index < len(self) else 0

    def first_from(self, step: int) -> tuple[float, ...]:
        """Return the first row at or past a step, which the last must have reached."""
        return self[bisect_left(self, step, key=itemgetter(0))]

    def with_row(self, row: Sequence[float]) -> Self:
        packed = struct.pack(f"<{len(row)}d", *row)
        if len(self) % BLOCK_LENGTH == 0:
            return type(self)(len(row), (*self.blocks, packed))
        return type(self)(len(row), (*self.blocks[:-1], self.blocks[-1] + packed))
