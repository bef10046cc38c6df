"""An ozone pipeline on a simulated plant and an injected clock, with a real library and history on disk."""

from functools import cache

import numpy as np

from config.loader import build_config
from daemon.cli.ozone_paper import simulated_samples
from daemon.core.messages import Event
from daemon.pipelines.ozone.messages import Concentration
from drivers.reading import Instant
from drivers.sim.discharge import RANGES, UNITS
from drivers.sim.generator import Analyser, Generator
from models.library import Library
from models.softsensor.model import Units
from models.softsensor.stored import save_model
from models.softsensor.training import Recipe, train
from tests.daemon.pipelines.ozone.rig import Rig

EPOCH = 1.8e9
ALL_UNITS = {**UNITS, "concentration": "g/Nm3", "power": "W"}


@cache
def commissioning_model():
    """As from a table that states no units."""
    return train(tuple(UNITS), "concentration", Units((None,) * 5), simulated_samples(4000, 99), Recipe()).model


class Plant(Rig):
    """Polls each `poll_s`. With `jumping`, every poll finds new inputs from anywhere in the operating range."""

    def __init__(self, folder, *, trained=True, jumping=True, lag_s=0.0, noise=1.5, seed=0, poll_s=1, **section):
        super().__init__(folder)
        self.section, self.jumping, self.poll_s = section, jumping, poll_s
        self.generator = Generator(seed, Analyser(lag_s=lag_s, noise=noise))
        self.random = np.random.default_rng(seed + 1000)
        self.library = Library(folder / "models" / "gen1")
        self.units = dict(ALL_UNITS)
        self.reading = lambda value: value  # what the analyser makes of the concentration; None is a fault
        self.sent = lambda values: values  # the same for the supply
        self.analyser_every = 1
        self.messages, self.events, self.truth = self.published[Concentration], self.published[Event], []
        self.link, self.time = {}, 0
        if trained:
            save_model(self.library, commissioning_model(), "test", {}, {})
        self.start()

    @property
    def now(self):
        return Instant(EPOCH + self.time, float(self.time))

    def status(self):
        return self.pipeline.status()[0]

    def make_config(self):
        def points(*names):
            return {name: {"address": index, "unit": self.units.get(name)} for index, name in enumerate(names)}

        inputs = {name: f"psu.{name}" for name in UNITS}
        config = {
            "site": "test",
            "state_dir": str(self.folder),
            "links": {"line": {"url": "tcp://127.0.0.1:5020", **self.link}},
            "devices": {
                "psu": {"link": "line", "period_s": self.poll_s, "points": points(*UNITS, "power", "on")},
                "uv": {
                    "link": "line",
                    "unit_id": 2,
                    "period_s": self.analyser_every * self.poll_s,
                    "points": points("concentration"),
                },
            },
            "ozone": {"gen1": {"inputs": inputs, "analyser": "uv.concentration", "running": "psu.on", **self.section}},
        }
        return build_config(config, self.folder)

    def run(self, polls, each=lambda: None):
        """Returns the messages of these polls."""
        generator, first = self.generator, len(self.messages)
        for _ in range(polls):
            self.time += self.poll_s
            if self.jumping:
                generator.inputs = {name: self.random.uniform(*limits) for name, limits in RANGES.items()}
            each()
            generator.step(self.poll_s)
            self.truth.append(generator.ozone)
            points = generator.points() | {"on": float(generator.running)}
            self.poll("psu", self.sent({name: points[name] for name in (*UNITS, "power", "on")}))
            if self.time % self.analyser_every == 0:
                self.poll("uv", {"concentration": self.reading(generator.analyser.reported)}, late_s=0.01)
            self.engine.tick()
        return self.messages[first:]

    def poll(self, device, values, late_s=0.0):
        self.feed(device, values, Instant(self.now.wall + late_s, self.now.mono + late_s), "flagged")

    def error(self, polls, each=lambda: None):
        """Run on, and give the mean error against the true concentration."""
        estimates = [message.estimate for message in self.run(polls, each)]
        return float(np.abs(np.array(estimates) - self.truth[-polls:]).mean())

    def blind_error(self, polls=300):
        """The error across the operating range, with the analyser switched off."""
        jumping, reading, self.jumping, self.reading = self.jumping, self.reading, True, lambda _: None
        inputs = self.generator.inputs.copy()
        error = self.error(polls)
        self.jumping, self.reading, self.generator.inputs = jumping, reading, inputs
        return error
