"""Where a reduce's chunks end. That depends on the items near the end, and not on those before.

A full chunk is cut back to the item with the lowest hash in its last part. When rows come or go
above it, the same item is most likely there still, and every later chunk stays as it was.
"""

from collections.abc import AsyncIterator
from zlib import crc32

LEAST_FILL = 0.6
MEAN_FILL = (1 + LEAST_FILL) / 2


def size_of(line: str) -> int:
    return len(line.encode()) + 2


async def chunks(lines: AsyncIterator[str], room: int) -> AsyncIterator[list[str]]:
    """There is always one, and each is within `room` bytes unless it is a single line."""
    held: list[str] = []
    used = 0
    async for line in lines:
        size = size_of(line)
        while held and used + size > room:
            count = _cut(held, used - room * LEAST_FILL)
            chunk, held = held[:count], held[count:]
            used -= sum(map(size_of, chunk))
            yield chunk
        held.append(line)
        used += size
    yield held


def _cut(lines: list[str], spare: float) -> int:
    """How many lines stay. Two do if there are two, or a level might merge nothing."""
    counts = [len(lines)]
    while counts[-1] > 2 and (spare := spare - size_of(lines[counts[-1] - 1])) >= 0:
        counts.append(counts[-1] - 1)
    return min(counts, key=lambda count: crc32(lines[count - 1].encode()))
