"""The engine with one generator, `gen1`, on an injected clock and with a real history on disk."""

from collections import defaultdict
from itertools import count

from daemon.core.engine import Engine
from daemon.core.messages import Alarm, Event
from daemon.core.ports import Executors, run_inline
from daemon.errors import InputError
from daemon.storage.history import History
from drivers.reading import Readings


class Rig:
    """A subclass gives `now`, `write` and `make_config`."""

    def __init__(self, folder):
        self.folder, self.history = folder, History(folder / "history.sqlite")
        self.published = defaultdict(list)
        self.worker = run_inline
        self._ids = count()

    @property
    def pipeline(self):
        return self.engine.pipelines.running["ozone/gen1"]

    @property
    def live(self):
        return self.pipeline.live

    @property
    def alarms(self):
        """The active ones, by code."""
        return {alarm.code: alarm for alarm in self.engine.alarms.active.values()}

    def raised(self):
        return {alarm.code for alarm in self.published[Alarm]}

    def kinds(self):
        """Of the events, apart from those that only echo a command or an alarm."""
        return [each.kind for each in self.published[Event] if each.kind not in ("command", "alarm", "alarm cleared")]

    def start(self):
        """Without a `close` first, this is a restart after kill -9."""
        executors = Executors(train=lambda *job: self.worker(*job))
        self.engine = Engine(self.history, lambda: self.now, self._publish, executors, self.write)
        self.reload()

    def reload(self):
        self.config = self.make_config()
        self.engine.pipelines.apply(self.config)
        self.history.commit()

    def close(self):
        self.engine.pipelines.close()

    def send(self, command, **fields):
        """Raises InputError if the command is refused."""
        replies = []
        self.engine.commands.execute(command(id=str(next(self._ids)), name="gen1", **fields), replies.append)
        self.history.commit()
        if not replies[0].ok:
            raise InputError(replies[0].message)

    def feed(self, device, values, at, fault):
        faults = {name: fault for name, value in values.items() if value is None}
        self.engine.pipelines.on_readings(Readings(device, at, values, faults))

    def write(self, point, value, done):
        raise AssertionError(f"{point} was written")

    def _publish(self, name, message, at):
        assert getattr(message, "code", None) != "internal_error", message.message
        self.published[type(message)].append(message)
