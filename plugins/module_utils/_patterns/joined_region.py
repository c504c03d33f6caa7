"""The memory of all of a card's partitions, tested as one range."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .kernels import MAX_SAMPLES
from .region import Backend, Chunk, ErrorTally, Pass, Region


class JoinedRegion:
    """A `Region` on each partition, with offsets that follow each other. Its methods are those of `Region`.

    All are held at once. Partitions can draw on the same memory, so one after another they might all get the same part.
    """

    def __init__(self, sizes: Sequence[tuple[Backend, int]]) -> None:
        self._regions: list[Region] = []
        self.size_bytes = 0
        for backend, size_bytes in sizes:
            self._regions.append(Region(backend, size_bytes, first_offset=self.size_bytes))
            self.size_bytes += self._regions[-1].size_bytes
        self.chunks = [chunk for region in self._regions for chunk in region.chunks]

    def release(self) -> None:
        for region in self._regions:
            region.release()

    def sweep(self, step: Pass, chunks: Sequence[Chunk] | None = None) -> float:
        """The partitions work side by side, so a pass takes as long as the slowest needs."""

        def sweep_one(region: Region) -> float:
            own = [chunk for chunk in region.chunks if not chunks or chunk in chunks]
            return region.sweep(step, own) if own else 0

        with ThreadPoolExecutor(len(self._regions)) as threads:
            return max(threads.map(sweep_one, self._regions))

    def flip(self, offset: int, bit: int) -> None:
        next(region for region in reversed(self._regions) if region.chunks[0].offset <= offset).flip(offset, bit)

    def collect(self) -> ErrorTally:
        tallies = [region.collect() for region in self._regions]
        return ErrorTally(
            [sum(counts) for counts in zip(*(tally.by_bit for tally in tallies))],
            sum(tally.words for tally in tallies),
            [sample for tally in tallies for sample in tally.samples][:MAX_SAMPLES],
        )
