"""Reading and writing the points of one Modbus device."""

import math

from config.devices import BIT_TABLES, Device
from drivers.errors import LinkError, RefusedError
from drivers.modbus.client import ModbusClient
from drivers.modbus.codec import encode
from drivers.modbus.plan import ReadBlock, choose_fence, plan_blocks, point_block
from drivers.modbus.requests import BAD_ADDRESS, BAD_VALUE, ModbusRequest, write_request
from drivers.reader import Exchange, ProbeTrace, RawPoll

REPLAN_S = 60.0  # how long a refused block stays in parts: the refusal may pass, as when a PLC has finished starting


class ModbusReader:
    def __init__(self, client: ModbusClient, device: Device) -> None:
        self._client = client
        self._device = device
        self._blocks = plan_blocks(device)
        self._planned = [self._with_fence(block) for block in self._blocks]
        self._steps = list(self._planned)
        self._replan_at = 0.0

    @property
    def discarded(self) -> int:
        return self._client.discarded[self._device.unit_id]

    async def read(self, trace: ProbeTrace | None = None) -> RawPoll:
        """A block refused for its addresses or length is halved until only the points at fault are null."""
        result = RawPoll({}, {})
        if (now := self._client.port.loop.time()) > self._replan_at:
            self._steps, self._replan_at = list(self._planned), now + REPLAN_S
        steps = self._steps if trace is None else list(self._planned)
        if trace is not None:
            trace.quirks = self._client.quirks_seen = set()
        index = 0
        while index < len(steps):
            block, fence = steps[index]
            try:
                await self._read_block(block, fence, result, trace)
            except RefusedError as refusal:
                if refusal.code in (BAD_ADDRESS, BAD_VALUE) and (halves := block.halves()):
                    steps[index : index + 1] = map(self._with_fence, halves)
                    continue
                result.faults.update((span.name, str(refusal)) for span in block.spans)
            result.asked_at = result.asked_at or self._client.asked_at
            index += 1
        if not result.raw:
            raise LinkError(f"it refuses every read: {next(iter(result.faults.values()))}")
        result.answered_at = self._client.answered_at
        return result

    async def write(self, name: str, value: float) -> RawPoll:
        """Write a point once, whatever comes of it, and read it back."""
        data = encode(value, self._device.points[name])
        block, fence = self._with_fence(point_block(self._device, name))
        request = write_request(self._device.unit_id, block.start, data, multiple=self._device.write_multiple)
        if not (self._client.port.is_open and self._client.in_step):
            await self._client.read(block.request, fence)
        result = RawPoll({}, {})
        try:
            await self._client.write(request, block.request)
        except RefusedError:
            raise
        except LinkError as error:
            raise LinkError(f"the write was not acknowledged, and may or may not have taken effect: {error}") from None
        try:
            await self._read_block(block, fence, result, None)
        except LinkError as error:
            raise LinkError(f"written, but not read back: {error}") from None
        return result

    def _with_fence(self, block: ReadBlock) -> tuple[ReadBlock, ModbusRequest]:
        return block, choose_fence(block, self._blocks)

    async def _read_block(
        self, block: ReadBlock, fence: ModbusRequest, result: RawPoll, trace: ProbeTrace | None
    ) -> None:
        try:
            replies = await self._client.read(block.request, fence)
        except LinkError as error:
            if trace is not None:
                trace.exchanges.append(Exchange(request=block.request.label, error=str(error)))
            raise
        if len(replies) == 1:
            block.decoder.decode_into(result.raw, replies[0])
        else:
            result.raw.update(_medians(block, replies))
        if trace is not None:
            self._record(block, replies[-1], trace)

    def _record(self, block: ReadBlock, data: bytes, trace: ProbeTrace) -> None:
        seconds = self._client.answered_at - self._client.asked_at
        words = data.hex(" ", 1 if block.table in BIT_TABLES else 2).upper()
        trace.exchanges.append(Exchange(request=block.request.label, reply=words, seconds=seconds))
        if block.table not in BIT_TABLES:
            for span in block.spans:
                trace.registers[span.name] = data[2 * block.offset(span.start) : 2 * block.offset(span.end)]


def _medians(block: ReadBlock, replies: list[bytes]) -> dict[str, float]:
    votes: list[dict[str, float]] = [{} for _ in replies]
    for vote, data in zip(votes, replies, strict=True):
        block.decoder.decode_into(vote, data)
    return {
        name: sorted((vote[name] for vote in votes), key=lambda raw: (math.isnan(raw), raw))[len(votes) // 2]
        for name in votes[0]
    }
