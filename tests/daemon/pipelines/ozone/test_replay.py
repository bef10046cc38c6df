"""A file and a live generator with the same samples give the same answers."""

import json

import pytest

from daemon.cli.ozone_paper import simulated_samples
from daemon.core.engine import Engine
from daemon.core.ports import Reporter
from daemon.pipelines.ozone.alarms import SensorAlarms
from daemon.storage.history import NoHistory
from drivers.reading import Instant
from drivers.sim.discharge import UNITS
from models.library import Library
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER
from models.softsensor.replay import Replay
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.plant import Plant, commissioning_model


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_replay_gives_the_daemons_estimates(tmp_path, prognosd, method):
    rows = simulated_samples(600, 5, 0.85)[:, :POWER].tolist()
    rows[100][2] = None
    for row in rows[450:500]:
        row[-1] = None

    plant = Plant(tmp_path, method=method)
    for *inputs, reading in rows:
        plant.time += 1
        plant.poll("uv", {"concentration": reading})
        plant.poll("psu", {**dict(zip(UNITS, inputs, strict=True)), "on": 1.0})
        plant.engine.tick()

    table = tmp_path / "log.csv"
    lines = [[*UNITS, "concentration"], *rows]
    table.write_text("".join(",".join(str(cell or "") for cell in line) + "\n" for line in lines))
    save_model(Library(tmp_path / "copy"), commissioning_model(), "test", {}, {})
    _, out, _ = prognosd("ozone", "replay", table, "--library", tmp_path / "copy", "--method", method, "--json")
    replayed = [json.loads(line) for line in out.splitlines()]
    assert replayed[-1]["model_version"] == 2 and replayed[100]["estimate"] is None
    for field in ("estimate", "low", "high", "in_range"):
        assert [row[field] for row in replayed] == pytest.approx([getattr(each, field) for each in plant.messages])


def test_the_alarms_can_follow_a_replay():
    model, rows = commissioning_model(), simulated_samples(400, 5, 0.85)[:, :POWER]
    rows[150:, -1] = rows[150, -1]
    replay, clock = Replay(model, model, LearningSettings(), 1), [0.0]
    engine = Engine(NoHistory(), lambda: Instant(clock[0], clock[0]), lambda *_: None)
    alarms = SensorAlarms(Reporter(engine.ports, "ozone/file"), loss_limit=0.1, has_analyser=True)
    for sample in replay.samples(rows, delay=3):
        clock[0] = sample.time
        alarms.check(replay.loop, sample)
        engine.tick()
    assert {alarm.code for alarm in engine.alarms.active.values()} == {"output_loss", "analyser_fault"}
