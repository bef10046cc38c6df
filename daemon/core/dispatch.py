"""Carries out commands, each at most once."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from daemon.core import commands
from daemon.core.messages import Event, Reply
from daemon.core.pipelines import Pipelines
from daemon.core.ports import Publish
from daemon.errors import USER_ERRORS, InputError
from daemon.storage.history import History
from drivers.reading import Instant

T = TypeVar("T")
LARGEST_COMMAND = 4096
# Enough for a new cell on every channel at once. Past it, commands get no reply, since replies would fill the outbox.
MOST_PER_MINUTE = 600
REMEMBERED_IDS = 10_000

log = logging.getLogger(__name__)


class _WithId(msgspec.Struct):
    id: commands.CommandId


class Dispatcher:
    def __init__(self, pipelines: Pipelines, history: History, publish: Publish, now: Callable[[], Instant]) -> None:
        self._pipelines = pipelines
        self._history = history
        self._publish = publish
        self._now = now
        self._inbox: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue()
        self._arrivals: deque[float] = deque(maxlen=MOST_PER_MINUTE)
        self._flooded = False
        history.create("CREATE TABLE IF NOT EXISTS commands (id TEXT)")
        self._seen = dict.fromkeys(row[0] for row in history.query("SELECT id FROM commands ORDER BY rowid"))

    def receive(self, payload: bytes, retained: bool) -> None:
        """Take a message from the command topic."""
        if not payload:  # someone is clearing a retained command
            return
        mono = self._now().mono
        flooded = len(self._arrivals) == MOST_PER_MINUTE and mono - self._arrivals[0] < 60
        if flooded and not self._flooded:
            log.warning("more than %d commands a minute: ignoring the rest", MOST_PER_MINUTE)
        self._flooded = flooded
        if not flooded:
            self._arrivals.append(mono)
            self._inbox.put_nowait((payload[: LARGEST_COMMAND + 1], retained))

    async def run(self) -> None:
        while True:
            reply = await self._answer(*await self._inbox.get())
            if not reply.ok:
                log.warning("command %r refused: %s", reply.id, reply.message)
            self._publish("", reply, self._now())

    async def execute(self, command: commands.AnyCommand) -> str:
        """Returns what was done, or raises one of USER_ERRORS."""
        if command.id in self._seen:
            raise InputError("this id was used before, so the command was not run again")
        self._remember(command.id)
        source = self._pipelines.source_named(command.name)
        outcome = await self._apply(command, source)
        self._publish("", Event("command", source, f"{command.__struct_config__.tag}: {outcome}"), self._now())
        return outcome

    async def _answer(self, payload: bytes, retained: bool) -> Reply:
        if len(payload) > LARGEST_COMMAND:
            return Reply(None, False, f"a command may be at most {LARGEST_COMMAND} bytes")
        command_id = None
        try:
            command_id = msgspec.json.decode(payload, type=_WithId).id
            if retained:
                raise InputError("a retained command is never run: publish it without retain")
            return Reply(command_id, True, await self.execute(_REMOTE.decode(payload)))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return Reply(command_id, False, f"not a valid command: {error}")
        except USER_ERRORS as error:
            return Reply(command_id, False, str(error))

    def _remember(self, command_id: str) -> None:
        self._seen[command_id] = None
        self._history.write("INSERT INTO commands VALUES (?)", (command_id,), urgent=True)
        if len(self._seen) > REMEMBERED_IDS:
            del self._seen[next(iter(self._seen))]
            self._history.write("DELETE FROM commands WHERE rowid = (SELECT min(rowid) FROM commands)")

    async def _apply(self, command: commands.AnyCommand, source: str) -> str:
        pipelines, now = self._pipelines, self._now()
        learner = pipelines.learner(source)
        match command:
            case commands.NewCell(cell_id=cell_id):
                return _pick(pipelines.batteries, source, "a battery").new_cell(now, cell_id)
            case commands.ImportHistory(file=file):
                return _pick(pipelines.batteries, source, "a battery").import_history(Path(file), now)
            case commands.LabValue(value=value, sampled_at=sampled_at):
                return _pick(pipelines.ozone, source, "a generator").lab_value(value, sampled_at.timestamp(), now)
            case commands.SetTarget(value=value):
                return _pick(pipelines.control, source, "under control").set_target(value, now)
            case commands.ResumeControl():
                return _pick(pipelines.control, source, "under control").resume(now)
            case commands.PauseLearning() | commands.ResumeLearning():
                return learner.set_learning(isinstance(command, commands.ResumeLearning), now)
            case commands.Retrain():
                return learner.retrain(now)
            case commands.Pin(version=version):
                return f"version {await asyncio.to_thread(learner.library.pin, version)} is pinned"
            case commands.Unpin():
                await asyncio.to_thread(learner.library.unpin)
                return "no version is pinned"
            case commands.Rollback(version=version):
                return f"version {await asyncio.to_thread(learner.library.rollback, version)} is live"


_REMOTE: msgspec.json.Decoder[commands.RemoteCommand] = msgspec.json.Decoder(commands.RemoteCommand)


def _pick(by_source: Mapping[str, T], source: str, what: str) -> T:
    if source not in by_source:
        raise InputError(f"{source} is not {what}")
    return by_source[source]
