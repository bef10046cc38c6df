"""Reading the points of one text instrument."""

from config.devices import Device, Link, Point
from drivers.errors import LinkError, SilenceError
from drivers.reader import Exchange, ProbeTrace, RawPoll
from drivers.text.client import TextClient
from drivers.text.parse import LineParser, with_unit_id


class QueryReader:
    """Points with the same query share one exchange."""

    def __init__(self, client: TextClient, device: Device) -> None:
        self._client = client
        by_query: dict[str, dict[str, Point]] = {}
        for name, point in device.points.items():
            by_query.setdefault(with_unit_id(point.query or "", device), {})[name] = point
        self._queries = [(query + device.terminator).encode() for query in by_query]
        self._parsers = [LineParser(device, points) for points in by_query.values()]

    @property
    def discarded(self) -> int:
        return self._client.discarded

    async def read(self, trace: ProbeTrace | None = None) -> RawPoll:
        replies = await self._client.ask(self._queries)
        result = RawPoll({}, {}, replies[0].asked_at, replies[-1].answered_at)
        for query, parser, (line, asked_at, answered_at, has_end) in zip(
            self._queries, self._parsers, replies, strict=True
        ):
            parser.parse_into(result, line)
            if trace is not None:
                reply, trace.lacks_line_end = line.decode(errors="replace"), not has_end
                trace.exchanges.append(
                    Exchange(request=query.decode().strip(), reply=reply, seconds=answered_at - asked_at)
                )
        # A reply that makes no sense may be a message of the instrument's own, which has pushed the answers along.
        await self._client.confirm(replies, suspect=bool(result.faults))
        return result


class PushReader:
    """Each line with a reading is a poll. Other lines, such as menus and messages, are counted and passed over."""

    def __init__(self, client: TextClient, device: Device, link: Link) -> None:
        self._client = client
        self._parser = LineParser(device, device.points)
        # The first line after opening is dropped, so the first reading can be two periods away.
        self._patience_s = 2.5 * device.period_s + link.timeout_s
        self._passed_over = 0
        self._latest: tuple[bytes, float] | LinkError = SilenceError("no line has come yet")

    @property
    def discarded(self) -> int:
        return self._client.discarded + self._passed_over

    async def read(self, trace: ProbeTrace | None = None) -> RawPoll:
        deadline = self._client.port.loop.time() + self._patience_s
        seen = ""
        try:
            while line := await self._client.next_line(deadline):
                result = self._parse(*line, trace)
                if result.raw:
                    self._latest = line
                    return result
                self._passed_over += 1
                seen = f" ({next(iter(result.faults.values()))})"
            raise SilenceError(f"timeout: no reading within {self._patience_s:g} s{seen}")
        except LinkError as error:
            self._latest = error
            raise

    async def recall(self, trace: ProbeTrace) -> RawPoll:
        """The outcome of the last `read`, for a probe that must not take a line away from the poller."""
        if isinstance(self._latest, LinkError):
            raise LinkError(str(self._latest))
        return self._parse(*self._latest, trace)

    def _parse(self, line: bytes, heard_at: float, trace: ProbeTrace | None) -> RawPoll:
        result = RawPoll({}, {}, heard_at, heard_at)
        self._parser.parse_into(result, line)
        if trace is not None:
            trace.exchanges[:] = [Exchange(request="pushed line", reply=line.decode(errors="replace"))]
        return result
