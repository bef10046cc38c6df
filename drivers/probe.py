"""Making a probe's report, with hints for the usual mistakes of commissioning."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from config.cautions import device_cautions, link_cautions
from config.devices import BIT_TABLES, CODED_TYPES, Link, Order, Point
from config.endpoint import SerialLine
from drivers.device import DeviceState
from drivers.errors import LinkError
from drivers.modbus.codec import decode
from drivers.quality import PointRule
from drivers.reader import ProbeTrace, RawPoll
from drivers.report import PointReport, ProbeReport, settings_digest

SMALLEST_FLOAT, LARGEST_FLOAT = 1e-6, 1e7  # that a plant instrument gives in a sensible unit

# Words in a reason or a fault: what to try.
HINTS = {
    "Permission denied": "add this user to the group that owns the port, usually dialout",
    "No such file": "the port is not there: check the cable, and look in /dev/serial/by-id/",
    "in use by another": "stop the other program; if it is prognosd, probe with the config that it runs",
    "Connection refused": "the host is there but nothing listens: check the port number, and that the server is on",
    "closed by the other end": "some devices take only one connection: is another client connected?",
    "exception 1,": 'the device lacks this table: try table = "input" in place of "holding", or the reverse',
    "exception 2,": "no such address: manuals often count from 1 and the wire from 0, so try one less, or `reference`",
    "exception 10,": "the gateway has no route for this unit_id",
    "exception 11,": "check unit_id, and the gateway's serial settings and wiring",
    "with another transaction id": 'if a longer timeout_s does not help, set tolerate = ["transaction-id"] on the link',
    "a reply with unit id": 'set tolerate = ["unit-id"] on the link',
    "than its header says": 'set tolerate = ["length"] on the link',
    "four bytes for each address": "it keeps 32 bits at each address: set enron = true, and use 32-bit types",
    "is not BCD": "check `order`, and that the register really holds BCD",
    "its exponent": 'a point that holds an exponent usually needs type = "int16"',
    "BadNodeIdUnknown": "copy the node's id from the list of nodes",
    "has come on": "check the topic's spelling and the broker's ACL, and that period_s is the sender's interval",
    "message's own time": "check both clocks and time zones; time_path = false ignores the sender's time",
    "no line end": "check the baud rate, and that the instrument ends its replies with CR or LF",
    "more lines came": "the instrument pushes lines or gives several for a query; for pushed lines, leave out `query`",
    "is not a number": "pick the number out of the reply with `field` or `pattern`",
    "not in the point's unit": "set `unit` to the one in the reply, or cut it off with `pattern`",
}


def build_report(state: DeviceState, link: Link, trace: ProbeTrace, outcome: RawPoll | LinkError) -> ProbeReport:
    device = state.device
    report = ProbeReport(
        device=state.name,
        link=device.link,
        url=link.url,
        settings=settings_digest(link, device),
        online=False,
        exchanges=trace.exchanges,
    )
    if isinstance(outcome, LinkError):
        report.reason = str(outcome)
        if report.reason.startswith("timeout") and not trace.quirks:
            report.hints.append(_silence_hint(state, link, trace))
    else:
        report.online, report.latency_s = True, sum(exchange.seconds or 0.0 for exchange in trace.exchanges)
        values = state.rules.apply(outcome.raw, outcome.faults)
        report.points = [
            _point_report(name, point, values[name], outcome.faults.get(name), trace.registers.get(name))
            for name, point in device.points.items()
        ]
        report.hints += _reading_hints(state, report, trace)
        if trace.lacks_line_end and not link.reply_gap_s:
            report.hints.append("its replies have no line end, so each costs timeout_s: set reply_gap_s on the link")
    causes = {report.reason or "", *trace.quirks, *(point.fault or "" for point in report.points)}
    report.hints += (hint for words, hint in HINTS.items() if any(words in cause for cause in causes))
    report.hints += (*link_cautions(device.link, link), *device_cautions(state.name, device))
    return report


def _point_report(name: str, point: Point, value: float | None, fault: str | None, data: bytes | None) -> PointReport:
    orders: dict[str, float | None] = {}
    if data is not None and not point.bit_field and not point.exponent:
        for order in get_args(Order) if point.width > 1 else ("ABCD", "BADC"):
            orders[order] = _value_as(data, replace(point, order=order, range=None, invalid=()))
    words = data.hex(" ", 2).upper() if data else None
    return PointReport(
        name=name, source=_source(point), words=words, value=value, unit=point.unit, fault=fault, orders=orders
    )


def _value_as(data: bytes, point: Point) -> float | None:
    value = PointRule(point).apply(decode(data, point, point.order))
    return None if isinstance(value, str) else value


def _other_codings(data: bytes, point: Point) -> Iterator[str]:
    """The keys that would bring an integer inside its range."""
    if point.is_float or not point.range:
        return
    point = replace(point, invalid=())
    codings = {
        f'type = "{kind}"': replace(point, type=kind) for kind in CODED_TYPES if kind.endswith(str(8 * len(data)))
    }
    if point.width == 1:
        codings |= {f"bits = [{low}, {low + 7}]": replace(point, bits=(low, low + 7)) for low in (0, 8)}
    for key, other in codings.items():
        if (value := _value_as(data, other)) is not None:
            yield f"{key} gives {value:.7g}"


def _source(point: Point) -> str:
    if point.node or point.topic:
        return " ".join(filter(None, [point.node, point.topic, point.path]))
    if point.address is None:
        return " ".join(filter(None, [point.query, "" if point.field is None else f"field {point.field}"])) or "line"
    if point.table in BIT_TABLES:
        return f"{point.table} {point.address}"
    part = "bits {}-{}".format(*point.bits) if point.bits else point.order if point.bit is None else f"bit {point.bit}"
    return f"{point.table} {point.address} {point.type} {part}"


def _silence_hint(state: DeviceState, link: Link, trace: ProbeTrace) -> str:
    protocol, carrier = link.endpoint
    if any(exchange.reply for exchange in trace.exchanges) and protocol != "text":
        return "it answers some requests and ignores this one: check its addresses, or lower max_registers"
    checks = ["the baud rate and format", "the wiring"] if isinstance(carrier, SerialLine) else []
    if state.device.pushes:
        checks.append("that period_s is the instrument's own interval")
    elif protocol == "text":
        checks += ["`terminator`", "the spelling of each query"]
    else:
        checks.insert(0, f"unit_id (now {state.device.unit_id})")
        if not isinstance(carrier, SerialLine):
            checks.append("whether it speaks tcp:// or rtu+tcp://")
    pause = "" if link.connect_delay_s else ", and one that is deaf just after connecting needs connect_delay_s"
    return f"check {', '.join(checks)}; a slow device needs a longer timeout_s{pause}"


def _reading_hints(state: DeviceState, report: ProbeReport, trace: ProbeTrace) -> Iterator[str]:
    for reading in report.points:
        point = state.device.points[reading.name]
        is_sentinel = "no data" in (reading.fault or "")
        if point.order not in reading.orders or is_sentinel or _plausible(reading.orders[point.order], point):
            continue
        if better := [
            f"{order} gives {value:.7g}" for order, value in reading.orders.items() if _plausible(value, point)
        ]:
            yield f"{reading.name} looks wrong in order {point.order}: {', '.join(better)}. Check `order`"
        else:
            yield f"{reading.name} looks wrong in every byte order: check `type` and `scale`, and try one address less"
        if codings := list(_other_codings(trace.registers[reading.name], point)):
            yield f"{reading.name} may be coded otherwise: {', '.join(codings)}"
        if not point.is_float:
            yield f"if another register holds a power of ten for {reading.name}, name its point in `exponent`"
    if state.health.polls and not state.health.online:
        yield f"it answered now, but the daemon has it as offline: {state.health.reason}"
    if report.latency_s and report.latency_s > state.device.period_s:
        yield f"one pass takes {report.latency_s:.3g} s, longer than period_s, so polls will be skipped"
    if any(exchange.error for exchange in report.exchanges) and not any(point.fault for point in report.points):
        yield "the device refused a long read and took its parts: set max_registers to its limit, or lower max_gap"


def _plausible(value: float | None, point: Point) -> bool:
    """A float with its bytes out of order is usually absurdly large or small."""
    if value is None or (point.is_float and 0 < abs(value) < SMALLEST_FLOAT):
        return False
    if point.range:
        return point.range[0] <= value <= point.range[1]
    return not point.is_float or abs(value) <= LARGEST_FLOAT
