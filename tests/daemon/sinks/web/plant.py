"""A made-up plant's status, behind the real server."""

import asyncio
import http.client
import math
import threading

from config.schema import Config
from config.service import Http
from daemon.core.messages import Alarm, timestamp
from daemon.core.sink import SinkPorts
from daemon.core.sources import DeviceSummary
from daemon.core.status import Chart, ChartLine, RecentEvent, Status
from daemon.core.tasks import cancel
from daemon.pipelines.battery.kind import BatteryStatus
from daemon.pipelines.ozone.messages import ControlStatus, OzoneStatus
from daemon.sinks.mqtt.status import BrokerStatus, OutboxStatus
from daemon.sinks.web.sink import WebSink
from tests.hil.rig import free_port, is_listening, wait_until

NOW = 1_800_000_000.0
MARKUP = '<img src=x onerror="document.title=1">'


def cell(name, rul):
    known = rul is not None
    return BatteryStatus(
        name=name,
        cell_id=MARKUP,
        type=None,
        activity="charging",
        cycle=100,
        capacity_ah=1.5,
        last_cycle_wall=NOW,
        last_cycle_reason=None,
        eol_ah=1.38,
        soh=0.81,
        method="auto",
        model_version=None,
        pinned=False,
        learning=True,
        misses=2,
        retrain_after=20,
        eol_cycle=100 + rul if known else None,
        rul_cycles=rul,
        age=100,
        eol_age=100 + rul if known else None,
        age_unit="cycles",
        **dict.fromkeys(("eol_date", "eol_date_low", "eol_date_high", "basis")),
        warnings=[],
        rul_low=rul - 5 if known else None,
        rul_high=rul + 9 if known else None,
        reason=None if known else "too few cycles",
    )


def alarm(source, code, severity, acknowledged=False):
    group, name = source.split("/")
    fields = {"active": True, "since": timestamp(NOW), "message": f"{code} {MARKUP}"}
    return Alarm(group=group, name=name, code=code, severity=severity, acknowledged=acknowledged, **fields)


def battery_chart(cycles=100):
    ahead = [cycles + step for step in range(0, 50, 5)]
    valid = [cycle for cycle in range(1, cycles + 1) if cycle != 50]
    lines = {
        role: ChartLine(ahead, [1.5 - fade * (cycle - cycles) for cycle in ahead])
        for role, fade in (("forecast", 0.004), ("low", 0.006), ("high", 0.003))
    }
    lines["history"] = ChartLine(valid, [1.85 - 0.35 * cycle / cycles for cycle in valid])
    return Chart(unit="Ah", by_time=False, lines=lines | {"invalid": ChartLine([50], [0.4])}, threshold=1.38)


def ozone_chart():
    times = [NOW - 600 + second for second in range(600)]
    estimate = [None if 200 < second < 230 else 150 + 20 * math.sin(second / 60) for second in range(600)]
    lines = {
        role: ChartLine(times, [value and value + shift for value in estimate])
        for role, shift in (("estimate", 0), ("low", -3), ("high", 3), ("measured", 1))
    }
    return Chart(unit="g/Nm3", by_time=True, lines=lines, marks=[(NOW - 99, "v2")])


def chart(source):
    return ozone_chart() if source.startswith("ozone/") else battery_chart()


def status(cells=3):
    lives = {"new": None, "weak": 12} | {f"cell{number}": 40 + number for number in range(cells - 2)}
    generator = OzoneStatus(
        name="gen1",
        method="auto",
        state="estimating",
        unit="g/Nm3",
        estimate=150.25,
        low=147.0,
        high=153.0,
        in_range=True,
        measured=None,
        reason=None,
        paused="the analyser is offline",
        recent_error=0.8,
        stored_error=1.1,
        model_version=2,
        pinned=False,
        tolerance=3.0,
        samples=900,
        misses=17,
        retrain_after=200,
        retrainings=1,
        rejections=0,
        loss=0.04,
        lag_s=12.0,
        valid_for_s=3.0,
    )
    control = ControlStatus(
        name="gen1",
        mode="write",
        target=150.0,
        hold="the analyser is offline",
        needs_resume=False,
        reachable=True,
        reason=None,
        setpoints={"voltage": 4.5},
        present={},
        departure=None,
        writes=3,
        valid_for_s=3.0,
    )
    return Status(
        site="plant1",
        wall=NOW,
        uptime_s=4000.0,
        clock_synced=True,
        healthy=False,
        faults=["uv is offline"],
        alarms=[alarm("devices/uv", "offline", "fault"), alarm("batteries/weak", "near_end", "warning", True)],
        parts={
            BrokerStatus: [BrokerStatus("127.0.0.1:1883", True, None)],
            OutboxStatus: [OutboxStatus(0, None, 10, 0, 0)],
            DeviceSummary: [
                DeviceSummary(
                    name="cycler", link="hall", online=True, reason=None, polls=9, latency_s=0.004, last_good=NOW
                ),
                DeviceSummary(name="uv", link="hall", reason=f"unexpected reply {MARKUP}", polls=9, failures=9),
            ],
            BatteryStatus: [cell(name, rul) for name, rul in lives.items()],
            OzoneStatus: [generator],
            ControlStatus: [control],
        },
        events=[RecentEvent(NOW - 99, "retrained", "ozone/gen1", MARKUP)],
    )


class Site:
    """Runs the server in a thread of its own. `status` and `chart` may be replaced at any time."""

    def __init__(self):
        self.status, self.chart = status(), chart
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        views = {"status": lambda: self.status, "chart": lambda source: self.chart(source)}
        self.sink = WebSink(SinkPorts(**dict.fromkeys(SinkPorts._fields) | views))
        self.sink.configure(Http(port=self.port), Config(site="plant1"))
        self.start()

    def start(self):
        async def begin():
            return asyncio.create_task(self.sink.run())

        self._task = self.call(begin())
        wait_until(lambda: is_listening(self.port))

    def stop(self):
        self.call(cancel(self._task))

    def close(self):
        self.stop()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    def request(self, path="/", method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
