"""One first-in, first-out queue of the outbox."""

import math
from collections import deque

from daemon.sinks.mqtt.spool import Entry, LaneMark

MOST_READY = 1000


class Lane:
    """Entries pass from `ready` to `taken`, and are settled in order. Until then they are in the spool or `unsaved`."""

    def __init__(self, lane_id: int, mark: LaneMark) -> None:
        self.id, self.topic, self.delivery = lane_id, mark.topic, mark.delivery
        self.settled, self.backlog, self.newest = mark.settled, mark.backlog, mark.newest
        self.unsaved: deque[Entry] = deque()
        self.unsaved_at: deque[float] = deque()
        self.ready: deque[Entry] = deque()
        self.taken: deque[Entry] = deque()
        self.answered: set[int] = set()  # taken entries that wait for an earlier one to be settled
        self.allowance = math.inf  # how many more may be taken
        self.caught_up = False  # whether every unsettled entry is in `ready` or `taken`
        self.loaded_up_to = mark.settled
        self.oldest_wall: float | None = None  # for while nothing is loaded
        self.smallest_payload = math.inf

    def mark(self) -> LaneMark:
        return LaneMark(self.delivery, self.topic, self.settled, self.backlog, self.newest)

    def append(self, entry: Entry, mono: float) -> bool:
        """Returns whether it can be taken at once."""
        self.newest = entry.number
        self.backlog += 1
        self.unsaved.append(entry)
        self.unsaved_at.append(mono)
        if self.caught_up and len(self.ready) < MOST_READY:
            self.ready.append(entry)
            self.loaded_up_to = entry.number
        else:
            self.caught_up = False
        return self.caught_up

    def settle_oldest(self) -> None:
        self.settled = self.taken.popleft().number
        self.backlog -= 1
        self.release_unsaved(self.settled)

    def rewind(self) -> None:
        """Start again from the first entry that is not settled."""
        self.oldest_wall = self.oldest()
        self.ready.clear()
        self.taken.clear()
        self.answered.clear()
        self.caught_up, self.loaded_up_to = False, self.settled

    def oldest(self) -> float | None:
        head = self.taken or self.ready
        return head[0].wall if head else self.oldest_wall if self.backlog else None

    def release_unsaved(self, up_to: int) -> None:
        while self.unsaved and self.unsaved[0].number <= up_to:
            self.unsaved.popleft()
            self.unsaved_at.popleft()

    def shed_unsaved(self, numbers: set[int]) -> int:
        kept = [pair for pair in zip(self.unsaved, self.unsaved_at, strict=True) if pair[0].number not in numbers]
        count = len(self.unsaved) - len(kept)
        self.unsaved, self.unsaved_at = deque(entry for entry, _ in kept), deque(at for _, at in kept)
        return count
