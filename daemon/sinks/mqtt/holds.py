"""Which topics the broker will not take, and when each is worth another try. No socket and no clock."""

import random
from collections.abc import Collection

import msgspec

FIRST_PAUSE_S = 2.0
# A try that ends the connection disturbs every topic. In the end there is one in this time, among all such topics.
LONGEST_PAUSE_S = 300.0
CLOSED = "the connection closes on it"
UNANSWERED = "it is never acknowledged"


class Hold(msgspec.Struct):
    reason: str
    due_mono: float | None = 0.0  # None: nothing waits on the topic, so its next message is the try
    failures: int = 0
    lost_connections: int = 0  # in a row


class Holds:
    def __init__(self) -> None:
        self.by_topic: dict[str, Hold] = {}
        # Topics that were unanswered when a connection ended. The next message of each goes alone, to place the blame.
        self.suspects: set[str] = set()

    def is_held(self, topic: str) -> bool:
        return topic in self.by_topic and self.by_topic[topic].due_mono is not None

    def refused(self, topic: str, reason: str, mono: float) -> None:
        """Trying again costs one packet. The tries are spread to about one a second, however many topics are held."""
        hold = self._failed(topic, reason)
        hold.lost_connections = 0
        hold.due_mono = mono + FIRST_PAUSE_S + random.uniform(0, 2 * (len(self.by_topic) - 1))

    def lost_connection(self, topic: str, reason: str, mono: float, others_flow: bool) -> None:
        """While no other topic flows, a try disturbs nothing, so the pause stays short."""
        hold = self._failed(topic, reason)
        hold.lost_connections += 1
        longest_s = LONGEST_PAUSE_S * sum(each.lost_connections > 0 for each in self.by_topic.values())
        growth = 3 ** min(hold.lost_connections - 1, 12) if others_flow else 1
        hold.due_mono = mono + min(FIRST_PAUSE_S * growth, longest_s)

    def accepted(self, topic: str) -> None:
        """The broker may be mended for the other topics too. Only a lasting hold's end is worth a connection to see."""
        was_lasting = self.by_topic.pop(topic).failures > 1
        for hold in self.by_topic.values():
            if was_lasting or not hold.lost_connections:
                hold.due_mono = hold.due_mono and 0.0

    def next_due(self, mono: float) -> str | None:
        """Those that cost no connection come first."""
        due = [topic for topic, hold in self.by_topic.items() if hold.due_mono is not None and hold.due_mono <= mono]
        return min(due, key=lambda topic: self.by_topic[topic].lost_connections, default=None)

    def forget_idle(self) -> None:
        self.by_topic = {topic: hold for topic, hold in self.by_topic.items() if hold.due_mono is not None}

    def describe(self, topics: Collection[str]) -> str:
        named = [f"{topic} ({self.by_topic[topic].reason})" for topic in sorted(topics)[:3]]
        return ", ".join(named) + (f" and {len(topics) - 3} more" if len(topics) > 3 else "")

    def _failed(self, topic: str, reason: str) -> Hold:
        self.suspects.discard(topic)
        hold = self.by_topic.setdefault(topic, Hold(reason))
        hold.reason = reason
        hold.failures += 1
        return hold
