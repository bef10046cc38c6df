"""A made-up plant's status, behind the real server."""

import asyncio
import http.client
import math
import threading

from config.service import Http
from daemon.core.status import RecentEvent, Status
from daemon.pipelines.battery.status import BatteryChart, BatteryStatus
from daemon.pipelines.ozone.control.status import ControlStatus
from daemon.pipelines.ozone.status import OzoneChart, OzoneStatus
from daemon.sinks.mqtt.status import BrokerStatus, OutboxStatus
from daemon.sinks.web.server import serve
from drivers.health import DeviceHealth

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
        rul_low=rul - 5 if known else None,
        rul_high=rul + 9 if known else None,
        reason=None if known else "too few cycles",
    )


def battery_chart(name, cycles=100):
    ahead = [cycles + step for step in range(0, 50, 5)]
    return BatteryChart(
        cycle=list(range(1, cycles + 1)),
        capacity_ah=[0.4 if cycle == 50 else 1.85 - 0.35 * cycle / cycles for cycle in range(cycles)],
        valid=[cycle != 50 for cycle in range(cycles)],
        eol_ah=1.38,
        band_cycle=ahead,
        band_ah=[1.5 - 0.004 * (cycle - cycles) for cycle in ahead],
        band_low_ah=[1.5 - 0.006 * (cycle - cycles) for cycle in ahead],
        band_high_ah=[1.5 - 0.003 * (cycle - cycles) for cycle in ahead],
    )


def ozone_chart(name):
    estimate = [None if 200 < second < 230 else 150 + 20 * math.sin(second / 60) for second in range(600)]
    low, high, measured = ([value and value + shift for value in estimate] for shift in (-3, 3, 1))
    return OzoneChart(
        "g/Nm3", [NOW - 600 + second for second in range(600)], estimate, low, high, measured, [(NOW - 99, 2)]
    )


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
    )
    return Status(
        site="plant1",
        wall=NOW,
        uptime_s=4000.0,
        clock_synced=True,
        broker=BrokerStatus("127.0.0.1:1883", True, None),
        outbox=OutboxStatus(0, None, 10, 0, 0),
        faults=[],
        devices=[
            DeviceHealth(name="cycler", link="hall", online=True, reason=None, polls=9, latency_s=0.004, last_good=NOW),
            DeviceHealth(name="uv", link="hall", reason=f"unexpected reply {MARKUP}", polls=9, failures=9),
        ],
        batteries={name: cell(name, rul) for name, rul in lives.items()},
        ozone={"gen1": generator},
        control={"gen1": control},
        events=[RecentEvent(NOW - 99, "retrained", "ozone/gen1", MARKUP)],
    )


class Site:
    """Runs the server in a thread of its own. `status` may be replaced at any time."""

    def __init__(self):
        self.status = status()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.port = 0
        self.start()

    def start(self):
        self._runner = self.call(serve(Http(port=self.port), lambda: self.status, battery_chart, ozone_chart))
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/"

    def stop(self):
        self.call(self._runner.cleanup())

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
