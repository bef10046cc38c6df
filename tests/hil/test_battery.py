"""The real daemon counts cycles and forecasts life from a simulated cycler, over Modbus and MQTT."""

import gzip

import numpy as np
import pytest

from daemon.core.state import StateStore
from daemon.data import NASA_TABLES
from daemon.demo.cells import fading_channel, recorded_channel
from daemon.pipelines.battery.discharges import ChannelState
from daemon.storage.history import FILE_NAME, History
from drivers.sim.bench import Bench
from drivers.sim.cell import Sample
from drivers.sim.cycler import Channel, Cycler
from drivers.sim.sections import cycler_sections, link_section
from tests.hil.rig import wait_until
from tests.models.cycles.cells import Cycling

B0005 = NASA_TABLES / "B0005.csv"
CYCLE, RUL = "batteries/cell1/cycle", "batteries/cell1/rul"


def sections(bench, keys="", period_s=0.001, **settings):
    return link_section(bench) + cycler_sections(bench, period_s, **settings) + keys


def start(daemon, subscriber, channel):
    """The cell waits until the subscriber can hear the daemon."""
    channel.paused = True
    daemon.start()
    subscriber.wait_for("status", lambda word: word == "online")
    channel.paused = False


def nasa_table(public_data, cell):
    return np.loadtxt(public_data / "battery" / "cycles" / "nasa" / f"{cell}.csv", delimiter=",", skiprows=1)


def test_the_papers_indirect_method_runs_live(broker, subscriber, make_daemon, tmp_path):
    earlier = tmp_path / "earlier.csv"
    earlier.write_text("".join(B0005.read_text().splitlines(keepends=True)[:96]))
    channel = fading_channel(first_cycle=96)
    with Bench(Cycler([channel])) as bench:
        daemon = make_daemon(broker.port, sections(bench, 'method = "gaaa-elm"\nindicator = "window-time"\n'))
        channel.paused = True
        daemon.start()
        assert daemon.cli("send", "import-history", "cell1", earlier).returncode == 0
        channel.paused = False
        forecast = subscriber.wait_for(RUL, lambda payload: payload["cycle"] == 100, timeout_s=120)
    assert forecast["method"].startswith("gaaa-elm")
    # B0005 crossed the threshold at cycle 129.
    assert forecast["rul_cycles"] == pytest.approx(29, abs=10)
    assert forecast["rul_low"] <= forecast["rul_cycles"] <= forecast["rul_high"]
    window_time_s = np.loadtxt(B0005, delimiter=",", skiprows=1)[95:100, 2]
    assert [cycle["window_time_s"] for cycle in subscriber.payloads(CYCLE)[:5]] == pytest.approx(
        window_time_s, rel=0.01
    )


def test_recorded_nasa_samples_give_nasas_capacities(broker, subscriber, make_daemon, public_data, tmp_path):
    with gzip.open(public_data / "battery" / "samples" / "B0006.csv.gz", "rt") as file:
        header, *lines = file
    opening = tmp_path / "opening.csv"
    opening.write_text(header + "".join(line for line in lines if int(line.partition(",")[0]) <= 12))
    channel = recorded_channel(opening)
    with Bench(Cycler([channel])) as bench:
        start(make_daemon(broker.port, sections(bench)), subscriber, channel)
        forecast = subscriber.wait_for(RUL, lambda payload: payload["cycle"] == 12, timeout_s=120)
    cycles = subscriber.payloads(CYCLE)
    assert [cycle["capacity_ah"] for cycle in cycles] == pytest.approx(
        nasa_table(public_data, "B0006")[:12, 1], rel=0.01
    )
    assert all(cycle["valid"] for cycle in cycles)
    assert forecast["rul_cycles"] > 0


@pytest.mark.parametrize("upset", ["kill", "reload"])
def test_a_discharge_survives_a_kill_or_a_reload(broker, subscriber, make_daemon, upset):
    cell = Cycling().cycle().charge().rest().discharge(to=0.5)
    first_half, second_half = cell.take(), cell.discharge().rest().take()

    def samples():
        yield from map(Sample._make, first_half.tolist())
        channel.paused = True
        yield from map(Sample._make, second_half.tolist())

    channel = Channel(samples())
    with Bench(Cycler([channel])) as bench:
        daemon = make_daemon(broker.port, sections(bench))
        start(daemon, subscriber, channel)
        subscriber.wait_for(CYCLE)
        wait_until(lambda: channel.paused)
        if upset == "kill":
            wait_until(lambda: saved_time(daemon) > first_half[-8, 0], what="a checkpoint")
            daemon.kill()
            daemon.start()
        else:
            daemon.configure(sections(bench, cutoff_v=3.495))
            daemon.reload()
            subscriber.wait_for("events", lambda event: event["kind"] == "recomputed")
        channel.paused = False
        second = subscriber.wait_for(CYCLE, lambda payload: payload["cycle"] > 1)
    assert (second["cycle"], second["valid"]) == (2, True)
    assert second["capacity_ah"] == pytest.approx(2.0 if upset == "kill" else 1.8, rel=0.005)


def saved_time(daemon):
    """The instrument's time at the channel's last checkpoint."""
    saved = StateStore(History.read_only(daemon.state_dir / FILE_NAME)).get("channel cell1", ChannelState)
    return saved.discharge.last_time if saved else 0
