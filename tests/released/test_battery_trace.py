"""The battery pipeline does with the fixed input what release 0.1.0 did, apart from the differences stated here."""

import msgspec

from daemon.core.engine import Engine
from daemon.core.messages import DeviceValues, encode_json
from daemon.registry import load_config
from daemon.storage.history import FILE_NAME, History
from drivers.reading import Instant, Readings
from tests.released.compare import compare
from tests.released.scenario import play, released

LIBRARY = "battery/nasa-1.4Ah-2.7V"
# Release 0.1.0 made version 5 live at this second, uncompared. It forecasts unseen cells worse than version 2.
REJECTED_AT = 2283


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
    published, stored = old["published"], old["stored"]
    forecasts = [f"batteries/cell{channel}/rul" for channel in (1, 2)]

    # So version 2 stays live, the forecasts that announced version 5 are not sent, and the last ones are version 2's.
    assert (published["events"].pop()["kind"], new["published"]["events"].pop()["kind"]) == ("retrained", "rejected")
    assert stored[f"library {LIBRARY}"].pop()["version"] == stored[f"index {LIBRARY}"][0]["trail"].pop() == 5
    stored[f"library {LIBRARY}"][1]["live"] = True
    for topic in forecasts:
        published[topic] = [message for message in published[topic] if message["at"] < REJECTED_AT]
        assert new["published"][topic].pop()["model_version"] == 2
    assert stored["export battery-errors"].pop()["cycle"] == new["stored"]["export battery-errors"].pop()["cycle"]

    # A fit now waits for the commit at the end of a tick, so a new version can be announced one second later.
    for message in published["events"]:
        message["at"] += message["kind"] == "retrained" and message["at"] == 1502
    for topic in forecasts:
        for message in published[topic]:
            message["at"] += message["at"] in (960, 1503)

    # Every pipeline now words a rollback and an unpin alike.
    for message in published["events"] + published["replies"]:
        message["message"] = message["message"].replace("is live, after", "is live, in place of")
        message["message"] = message["message"].replace(
            "no version is pinned", "no version is pinned, and version 2 is live"
        )

    assert compare(old, new) == []
