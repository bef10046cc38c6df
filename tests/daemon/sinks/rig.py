"""The core with no sources, on a clock that the test moves. The test hands it readings and messages."""

from types import SimpleNamespace

import tomli

from config.loader import build_config
from daemon import registry
from daemon.core.current import CurrentValues
from daemon.core.engine import Engine
from daemon.core.messages import DeviceStatus
from daemon.core.sink import SinkPorts
from daemon.core.subjects import ConfiguredSubjects
from daemon.storage.history import History
from drivers.reading import Instant, Readings

PLANT = """
site = "test"
state_dir = "."
mqtt.enabled = false
links.line = { url = "tcp://127.0.0.1:1", timeout_s = 1 }
[devices.psu]
link = "line"
period_s = 1
[devices.psu.points]
flow = { address = 0, unit = "Nm3/h" }
volts = { address = 1, unit = "kV" }
volts_set = { address = 2, unit = "kV" }
ozone = { address = 3, unit = "g/Nm3" }
reason = { address = 4, unit = "=1+1" }
power = { address = 5, unit = "kW" }
[batteries."cell{n}"]
channels = 3
voltage = "cycler.v"
current = "cycler.i"
type = "kind{n}"
eol_ah = 1
[ozone.gen1]
inputs = { flow = "psu.flow", voltage = "psu.volts" }
analyser = "psu.ozone"
power = "psu.power"
control = { target = 100, outputs.voltage = { point = "psu.volts_set", min = 1, max = 9, max_step = 1 } }
[devices.cycler]
link = "line"
unit_id = 2
points = { v.address = 0, i.address = 1 }
"""


class StillPlant:
    def __init__(self, folder, more=""):
        self.mono, self.listener = 100.0, lambda name, message, at: None
        self.config = build_config(tomli.loads(PLANT + more), folder, registry.config_type())
        history = History(folder / "history.sqlite")
        self.engine = engine = Engine(history, self.now, self._emit)
        engine.ports.latest.configure(self.config)
        self.values, subjects = CurrentValues(engine.ports), ConfiguredSubjects(self.config)
        self.values.on_subjects([subjects.get(source) for source in subjects.sources()])
        given = {"clock": SimpleNamespace(now=self.now), "system": engine.system, "values": self.values}
        self.ports = SinkPorts(**dict.fromkeys(SinkPorts._fields) | given)

    def now(self):
        return Instant(1.8e9 + self.mono, self.mono)

    def poll(self, **values):
        self._emit("psu", DeviceStatus(True, None), self.now())
        values = dict.fromkeys(self.config.devices["psu"].points, 0.0) | values
        self.engine.pipelines.on_readings(Readings("psu", self.now(), values, {}))

    def publish(self, name, message_type, at=None, **fields):
        """Fields that are not given are null."""
        self._emit(name, message_type(**dict.fromkeys(message_type.__struct_fields__) | fields), at or self.now())

    def _emit(self, name, message, at):
        self.values.take(name, message, at)
        self.listener(name, message, at)
