"""A made-up plant's status, for the metrics."""

from daemon.core.messages import Alarm, timestamp
from daemon.core.sources import DeviceSummary
from daemon.core.status import RecentEvent, Status
from daemon.pipelines.battery.kind import BatteryStatus
from daemon.pipelines.ozone.messages import ControlStatus, OzoneStatus
from daemon.sinks.mqtt.status import BrokerStatus, OutboxStatus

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
