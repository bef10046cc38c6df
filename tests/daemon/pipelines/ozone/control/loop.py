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

[devices.uv]
link = "sim"
period_s = {poll_s}
points.concentration = {{ address = 0, type = "float32", unit = "g/Nm3" }}

[devices.plc]
link = "sim"
period_s = {poll_s}
points.target = {{ address = 0, type = "float32" }}
points.dew_point = {{ address = 2, type = "float32" }}
points.water_flow = {{ address = 4, type = "float32" }}
points.resume = {{ address = 6 }}
points.permit = {{ address = 7 }}
unit_id = 3

[devices.psu]
link = "sim"
profile = "ozone-supply"
period_s = {poll_s}
unit_id = 2
points.power_set = {{ address = 20, type = "float32", unit = "W" }}
points.voltage_set = {{ {register} }}

[ozone.gen1]
inputs.temperature = "psu.temperature"
inputs.pressure = "psu.pressure"
inputs.flow = "psu.flow"
inputs.{drive} = "psu.{drive}"
inputs.frequency = "psu.frequency"
analyser = "uv.concentration"
{running}
power = "psu.power"
library = "library"
{ozone}
"""
CONTROL = """
[ozone.gen1.control]
mode = "{mode}"
{target_key} = {target}
outputs = {{ {outputs} }}
{control}
"""
SECTIONS = {"mode": "write", "target_key": "target", "target": 150, "outputs": VOLTAGE, "control": "", "poll_s": 1}
SECTIONS |= {"ozone": "analyser_lag_s = 12", "register": WHOLE_VOLTS, "drive": "voltage"}
SECTIONS |= {"running": 'running = "psu.output_on"'}
SHARED = 'permit = "psu.permit"\nheartbeat = "psu.heartbeat"\n'


def config_of(folder, **sections):
    """With `mode` None there is no control."""
    sections = SECTIONS | sections
    return build_config(tomli.loads((CONFIG + (CONTROL if sections["mode"] else "")).format(**sections)), folder)


class Loop(Rig):
    """The attributes in the second group put faults between plant and daemon. With a PLC, that holds the setpoints."""

    def __init__(self, folder, plant=None, model=None, **sections):
        super().__init__(folder)
        self.plant = plant or Generator()
        self.sections = SECTIONS | sections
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
        """Returns the true concentration at each poll."""
        return np.array([self.poll() for _ in range(round(seconds / self.sections["poll_s"]))])

    def store(self, name, value):
        if self.plant.plc:
            self.plant.write(f"{name}_set", value)
            return self.plant.points()[f"{name}_set"], None
        self.setpoints[name] = value
        return value, None

    def make_config(self):
        return config_of(self.folder, **self.sections)

    def poll(self):
        plant, poll_s = self.plant, self.sections["poll_s"]
        if not plant.plc:
            plant.inputs |= {name: self.follow(name, setpoint) for name, setpoint in self.setpoints.items()}
        plant.step(poll_s)
        self.now = Instant(self.now.wall + poll_s, self.now.mono + poll_s)
        points = plant.points() | {"heartbeat": 0.0}
        points |= {name: self.measure(name, points[name]) for name in plant.inputs}
        for name, setpoint in self.setpoints.items():
            held = points[f"{name}_set"] if plant.plc else setpoint
            points[f"{name}_set"] = held * self._units_per_plant_unit(name)
        plc = {name: points[name] for name in self.config.devices["plc"].points}
        for device, values in (("psu", points), ("uv", {"concentration": plant.analyser.reported}), ("plc", plc)):
            if device not in self.silent:
                values = {name: self.overrides.get(f"{device}.{name}", value) for name, value in values.items()}
                self.feed(device, values, self.now, "no reply")
        self.engine.tick()
        return plant.ozone

    def write(self, point, value, done):
        self.writes.append((point, value))
        name = point.removeprefix("psu.").removesuffix("_set")
        if name == "heartbeat":
            self.plant.write(name, value)
            return done(value, None)
        read_back, error = self.on_write(name, value / self._units_per_plant_unit(name))
        return done(read_back and read_back * self._units_per_plant_unit(name), error)

    def _units_per_plant_unit(self, name):
        return 1000 if self.config.point(f"psu.{name}_set").unit == "V" else 1
