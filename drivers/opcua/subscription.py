"""One subscription to all of a link's nodes, for as long as it is provably alive and complete."""

import asyncio
import time
from collections.abc import Callable, Mapping

from asyncua import Client, ua

from config.devices import Link
from drivers.errors import LinkError
from drivers.opcua.session import node_id, raw_number, status_text
from drivers.pushed import PointKey

# Every value that is known, and for how long they can be believed. Called at each sign of life.
OnValues = Callable[[dict[PointKey, float | str], float], object]

SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 0.01, 1.0
LIFETIME_S = 30
ITEMS_AT_ONCE = 100  # small PLCs refuse longer requests


class NodeSubscription:
    def __init__(self, client: Client, link: Link, nodes: Mapping[PointKey, str], on_values: OnValues) -> None:
        self._client, self._link, self._nodes, self._on_values = client, link, nodes, on_values
        self._keys = list(nodes)  # an item's handle is its place in here, from 1
        self._values: dict[PointKey, float | str] = {}
        self._ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._next_number: int | None = None
        self._heard_at = time.monotonic()
        self._silence_s = float(LIFETIME_S)

    async def follow(self, period_s: float) -> None:
        """Raises LinkError when it ends. A refused node is asked for again, as a PLC may still be starting."""
        interval_s = min(max(period_s / 2, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)
        wanted = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * interval_s,
            RequestedLifetimeCount=round(LIFETIME_S / interval_s),
            RequestedMaxKeepAliveCount=1,
            PublishingEnabled=True,
        )
        granted = await self._client.uaclient.create_subscription(wanted, self._on_message)
        # Servers differ by an interval or two in when they send a keep-alive.
        keep_alive_s = (granted.RevisedMaxKeepAliveCount + 2) * granted.RevisedPublishingInterval / 1000
        self._silence_s, self._heard_at = keep_alive_s + max(self._link.timeout_s, 1.0), time.monotonic()
        refused, retry_at = list(range(len(self._keys))), 0.0
        while not self._ended.done():
            if refused and time.monotonic() > retry_at:
                refused = await self._monitor(granted.SubscriptionId, refused, interval_s)
                retry_at = time.monotonic() + self._link.retry_max_s
            await asyncio.wait([self._ended], timeout=self._silence_s / 4)
            self._check_silence()
        raise LinkError(self._ended.result())

    async def _monitor(self, subscription: int, places: list[int], interval_s: float) -> list[int]:
        """Returns those that were refused."""
        items, refusals = {}, {}
        for place in places:
            try:
                node = await node_id(self._client, self._nodes[self._keys[place]])
            except ValueError as error:
                refusals[place] = str(error)
                continue
            sampling = ua.MonitoringParameters(place + 1, 1000 * interval_s, QueueSize=1, DiscardOldest=True)
            items[place] = ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node, ua.AttributeIds.Value), ua.MonitoringMode.Reporting, sampling
            )
        for start in range(0, len(items), ITEMS_AT_ONCE):
            batch = list(items)[start : start + ITEMS_AT_ONCE]
            request = ua.CreateMonitoredItemsParameters(
                subscription, ua.TimestampsToReturn.Neither, [items[place] for place in batch]
            )
            results = await self._client.uaclient.create_monitored_items(request)
            for place, result in zip(batch, results, strict=False):
                if not result.StatusCode.is_good():
                    refusals[place] = status_text(result.StatusCode)
        self._values.update((self._keys[place], reason) for place, reason in refusals.items())
        return list(refusals)

    def _on_message(self, result: ua.PublishResult) -> None:
        self._check_silence()  # what comes after a stall may be as old as the stall
        message = result.NotificationMessage
        # A keep-alive bears the number of the next message. After a gap, a change may have been missed for good.
        if self._next_number is not None and message.SequenceNumber > self._next_number:
            self._end("a message of the subscription was lost")
        for notification in message.NotificationData or ():
            self._next_number = message.SequenceNumber + 1
            if isinstance(notification, ua.StatusChangeNotification):
                self._end(f"the subscription has ended ({notification.Status.name})")
            elif isinstance(notification, ua.DataChangeNotification):
                for item in notification.MonitoredItems or ():
                    if 1 <= item.ClientHandle <= len(self._keys):
                        self._values[self._keys[item.ClientHandle - 1]] = raw_number(item.Value)
            else:
                self._end("a message of the subscription could not be read")
        if not self._ended.done():
            self._heard_at = time.monotonic()
            self._on_values(dict(self._values), self._silence_s)

    def _check_silence(self) -> None:
        if time.monotonic() - self._heard_at > self._silence_s:
            self._end(f"the subscription gave no sign of life for {self._silence_s:.3g} s")

    def _end(self, reason: str) -> None:
        if not self._ended.done():
            self._ended.set_result(reason)
