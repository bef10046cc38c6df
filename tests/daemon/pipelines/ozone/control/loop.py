"""The real pipeline, with control, around the simulated plant, on a simulated clock. Also used by a benchmark."""

import numpy as np
import tomli

from config.loader import build_config
from daemon.pipelines.ozone.messages import Advice
from drivers.reading import Instant
from drivers.sim.generator import Generator
from models.library import Library
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.rig import Rig
from tests.models.softsensor.swept import swept_model

VOLTAGE = 'voltage = { point = "psu.voltage_set", min = 3.9, max = 5.2, max_step = 0.05 }'
FREQUENCY = 'frequency = { point = "psu.frequency_set", min = 10, max = 20, max_step = 0.25 }'
WHOLE_VOLTS = 'type = "uint16", scale = 0.001'

CONFIG = """
site = "test"
state_dir = "."
links.sim.url = "tcp://127.0.0.1:1"
devices.uv = {{ link = "sim", points.concentration = {{ address = 0, type = "float32", unit = "g/Nm3" }} }}

[devices.psu]
link = "sim"
profile = "ozone-supply"
points.voltage_set = {{ {register} }}

[ozone.gen1]
inputs.temperature = "psu.temperature"
inputs.pressure = "psu.pressure"
inputs.flow = "psu.flow"
inputs.voltage = "psu.voltage"
inputs.frequency = "psu.frequency"
analyser = "uv.concentration"
running = "psu.output_on"
power = "psu.power"
library = "library"
{ozone}

[ozone.gen1.control]
mode = "{mode}"
target = {target}
outputs = {{ {outputs} }}
{control}
"""


class Loop(Rig):
    """Polls once a simulated second. The attributes in the second group put faults between plant and daemon."""

    def __init__(self, folder, plant=None, model=None, **sections):
        super().__init__(folder)
        self.plant = plant or Generator()
        self.sections = {"mode": "write", "target": 150, "outputs": VOLTAGE, "ozone": "analyser_lag_s = 12"}
        self.sections |= {"register": WHOLE_VOLTS, "control": ""} | sections
        self.setpoints = {name: self.plant.inputs[name] for name in ("voltage", "frequency")}
        self.messages = self.published
        self.writes = []
        self.now = Instant(1.8e9, 1000.0)

        self.overrides = {}  # "device.point": what is read instead
        self.silent = set()  # devices
        self.on_write = self.store  # returns (read back, error)
        self.follow = lambda name, setpoint: setpoint  # from a setpoint to the plant's input
        self.measure = lambda name, value: value

        save_model(Library(folder / "library"), model or swept_model(), "sweep", {}, {})
        self.start()

    @property
    def advice(self):
        return self.messages[Advice][-1]

    @property
    def control(self):
        return self.pipeline.control

    def written(self, name="voltage_set"):
        return [value for point, value in self.writes if point == f"psu.{name}"]

    def restart(self, **sections):
        """As after a kill: nothing gets the chance to save."""
        self.sections |= sections
        self.start()

    def run(self, seconds):
        """Returns the true concentration of each second."""
        return np.array([self._second() for _ in range(seconds)])

    def store(self, name, value):
        self.setpoints[name] = value
        return value, None

    def make_config(self):
        return build_config(tomli.loads(CONFIG.format(**self.sections)), self.folder)

    def _second(self):
        plant = self.plant
        plant.inputs |= {name: self.follow(name, setpoint) for name, setpoint in self.setpoints.items()}
        plant.step()
        self.now = Instant(self.now.wall + 1, self.now.mono + 1)
        supply = {name: self.measure(name, value) for name, value in plant.inputs.items()}
        supply |= {"power": plant.power, "output_on": float(plant.running), "permit": 1.0}
        for name, setpoint in self.setpoints.items():
            supply[f"{name}_set"] = setpoint * self._units_per_plant_unit(name)
        for device, values in (("psu", supply), ("uv", {"concentration": plant.analyser.reading})):
            if device not in self.silent:
                values = {name: self.overrides.get(f"{device}.{name}", value) for name, value in values.items()}
                self.feed(device, values, self.now, "no reply")
        self.engine.tick()
        return plant.ozone

    def write(self, point, value, done):
        self.writes.append((point, value))
        name = point.removeprefix("psu.").removesuffix("_set")
        if name == "heartbeat":
            return done(value, None)
        read_back, error = self.on_write(name, value / self._units_per_plant_unit(name))
        return done(read_back and read_back * self._units_per_plant_unit(name), error)

    def _units_per_plant_unit(self, name):
        return 1000 if self.config.point(f"psu.{name}_set").unit == "V" else 1
