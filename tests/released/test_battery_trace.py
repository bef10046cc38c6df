"""The battery pipeline does with the fixed input what release 0.1.0 did, apart from the differences stated here."""

import msgspec

from daemon.core.engine import Engine
from daemon.core.messages import DeviceValues, encode_json
from daemon.registry import load_config
from daemon.storage.history import FILE_NAME, History
from drivers.reading import Instant, Readings
from tests.released.compare import compare
from tests.released.scenario import play, released

# The forecasts are better now, so other models are fitted from other misses. The cycles and their health are the same.
HELD_EVENTS = "end of life", "new cell"


class EngineDaemon:
    def __init__(self, config_path, recording, prognosd):
        self._path, self._recording, self._prognosd = config_path, recording, prognosd

    def start(self, *now):
        self._now, state_dir = Instant(*now), self._path.parent / "state"
        state_dir.mkdir(exist_ok=True)
        self._history = History(state_dir / FILE_NAME)
        self._engine = Engine(self._history, lambda: self._now, self._hear)
        self._engine.pipelines.apply(load_config(self._path))

    def poll(self, device, values, faults, *now):
        self._now = Instant(*now)
        self._engine.pipelines.on_readings(Readings(device, self._now, values, faults))

    def tick(self, *now):
        self._now = Instant(*now)
        self._engine.tick()

    def command(self, payload, *now):
        self._engine.commands.receive(payload, retained=False)

    def stop(self, *now):
        self._engine.pipelines.close()
        self._history.close()

    def cli(self, *words):
        return self._prognosd(*words)[1]

    def _hear(self, name, message, at):
        if not isinstance(message, DeviceValues):
            self._recording.publish(message.topic.format(name=name), msgspec.json.decode(encode_json(message)), at.wall)


def test_the_battery_trace(tmp_path, prognosd):
    old, new = released("battery"), play("battery", tmp_path, lambda *given: EngineDaemon(*given, prognosd))

    def held(recording):
        published = recording["published"]
        kept = {topic: messages for topic, messages in published.items() if topic.endswith("/cycle")}
        kept["events"] = [event for event in published["events"] if event["kind"] in HELD_EVENTS]
        kept["replies"] = [{"id": reply["id"], "ok": reply["ok"]} for reply in published["replies"]]
        for topic in (topic for topic in published if topic.endswith("/rul")):
            health = {(each["cell_id"], each["cycle"]): each["soh"] for each in published[topic]}
            kept[topic] = [{"cell_id": cell, "cycle": cycle, "soh": soh} for (cell, cycle), soh in health.items()]
        return {"published": kept, "written": [], "stored": {"export cycles": recording["stored"]["export cycles"]}}

    assert compare(held(old), held(new)) == []
