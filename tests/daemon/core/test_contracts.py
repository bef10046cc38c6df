"""One set of checks for every kind of pipeline and sink. A new kind adds its section to SECTIONS."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import msgspec
import numpy as np
import pytest
import tomli

from config.loader import build_config
from config.meaning import meanings
from daemon import registry
from daemon.core.alarms import INTERNAL, STORAGE
from daemon.core.clock import Clock
from daemon.core.display import Span
from daemon.core.engine import Engine
from daemon.core.exports import Selection
from daemon.core.messages import Alarm, DeviceValues, Event, encode_json
from daemon.core.ports import Reporter
from daemon.service import Service
from daemon.storage import mirror
from daemon.storage.history import History
from drivers.reading import Instant, Readings
from tests.daemon.storage.test_backup import back_up
from tests.hil.rig import free_port

BASE = """
site = "test"
state_dir = "."
links.line.url = "tcp://127.0.0.1:{device_port}"
devices.meter = {{ link = "line", points = {{ a.address = 0, b.address = 1, c.address = 2 }} }}
"""
SECTIONS = {
    "batteries": 'batteries.thing = {{ voltage = "meter.a", current = "meter.b", eol_ah = 1 }}',
    "ozone": 'ozone.thing = {{ inputs = {{ a = "meter.a", b = "meter.b" }}, analyser = "meter.c" }}',
    "mqtt": "mqtt = {{ port = {port}, home_assistant = true }}",
    "mqtt.sparkplug": 'mqtt = {{ port = {port}, sparkplug.group = "plant" }}',
    "http": "mqtt.enabled = false\nhttp.port = {port}",
    "modbus_server": "mqtt.enabled = false\nmodbus_server.port = {port}\n"
    'modbus_server.registers = [{{ address = 0, value = "ozone/thing.estimate" }}]',
}
every_pipeline = pytest.mark.parametrize("group", registry.PIPELINES)
every_sink = pytest.mark.parametrize("key", registry.SINKS)


def config_text(*keys):
    return "\n".join([BASE, *(SECTIONS[key] for key in keys)]).format(port=free_port(), device_port=free_port())


class PipelineRun:
    def __init__(self, group, folder):
        self.mono, self.sent, self.writes = 0.0, [], []
        self.config = build_config(tomli.loads(config_text(group)), folder)
        self.history = History(folder / "history.sqlite")
        self.engine = Engine(
            self.history,
            lambda: Instant(1.8e9 + self.mono, self.mono),
            lambda name, message, at: self.sent.append(message),
            write=lambda *request: self.writes.append(request),
        )
        self.engine.pipelines.apply(self.config)

    def feed(self, rows):
        for row in rows:
            self.mono += 1
            values = dict(zip("abc", row, strict=True))
            faults = {name: "no reply" for name, value in values.items() if value is None}
            self.engine.pipelines.on_readings(Readings("meter", self.engine.ports.now(), values, faults))
            self.engine.tick()

    def crashes(self):
        return [alarm.message for alarm in self.engine.alarms.active.values() if alarm.code == INTERNAL.code]


def rough_rows(count):
    """Plausible values, with gaps, zeros and absurd ones among them."""
    random = np.random.default_rng(0)
    odd = [None, 0.0, -1e30, 1e30, 1e-300]
    usual = random.normal([3.7, -1, 100], [0.1, 1, 5], (count, 3)).tolist()
    return [[odd[random.integers(5)] if random.random() < 0.05 else value for value in row] for row in usual]


@every_pipeline
def test_a_pipeline_takes_any_readings_and_sends_only_what_its_kind_declares(group, tmp_path):
    run, kind = PipelineRun(group, tmp_path), registry.pipeline_kinds()[group]
    run.feed(rough_rows(400) + [[None] * 3] * 700)
    assert not run.crashes() and not run.writes
    for message in run.sent:
        assert type(message) in (*kind.messages.values(), Alarm, Event, DeviceValues)
        msgspec.json.decode(encode_json(message), type=type(message))
        if isinstance(message, Alarm) and message.group == group:
            assert message.code in {rule.code for rule in kind.alarms}
    (pipeline,) = run.engine.pipelines.running.values()
    assert {type(part) for part in pipeline.status()} <= set(kind.statuses)
    assert all(encode_json([part, part.row(), part.urgency(), pipeline.charts(Span())()]) for part in pipeline.status())


@every_pipeline
def test_a_pipeline_answers_each_command_once_with_or_without_data(group, tmp_path):
    run, replies = PipelineRun(group, tmp_path), []
    fields = {"value": 1.0, "sampled_at": "2027-01-15T08:00:00Z", "file": str(tmp_path / "missing.csv")}
    for number, command in enumerate(run.engine.commands.types * 2):
        needed = {field.name: fields.get(field.name) for field in msgspec.structs.fields(command) if field.required}
        run.engine.commands.execute(
            msgspec.convert(needed | {"id": str(number), "name": "thing"}, command), replies.append
        )
        run.feed(rough_rows(5))
        assert len(replies) == number + 1 and replies[-1].message
    assert not run.crashes()


@every_pipeline
def test_a_pipeline_is_kept_by_a_reload_unless_something_that_it_rests_on_changes(group, tmp_path):
    run = PipelineRun(group, tmp_path)
    pipelines = run.engine.pipelines
    run.feed(rough_rows(50))
    first = pipelines.running[f"{group}/thing"]
    pipelines.apply(run.config)
    assert pipelines.running[f"{group}/thing"] is first
    slower = msgspec.structs.replace(run.config.links["line"], timeout_s=30)
    pipelines.apply(msgspec.structs.replace(run.config, links={"line": slower}))
    assert pipelines.running[f"{group}/thing"] is not first
    run.feed([[3.7, -1, 100]])
    assert run.engine.ports.latest.read("meter.a", run.mono + 20).value == 3.7
    pipelines.close()
    run.history.create(mirror.TABLES)
    back_up(run.history)
    assert run.history.fault is None
    assert not run.crashes()
    for export in registry.pipeline_kinds()[group].exports.values():
        header, rows = export(History.read_only(run.history.path), Selection("thing", 0, 4e9))
        assert all(len(row) == len(header) for row in rows)


@every_pipeline
def test_each_field_of_a_message_says_what_it_means(group):
    for message in registry.pipeline_kinds()[group].messages.values():
        assert message.topic.startswith(f"{group}/{{name}}/")
        assert set(meanings(message)) == set(message.__struct_fields__)


def emptiest(message_type):
    """With null wherever that is allowed, and text that would break a topic, a page or a query."""

    def value(kind):
        info = msgspec.inspect.type_info(kind)
        info = getattr(info, "type", info)
        if getattr(info, "includes_none", False):
            return None
        return (
            info.values[0]
            if hasattr(info, "values")
            else "<'\"#+\n"
            if get_args(kind)[0] is str
            else get_args(kind)[0]()
        )

    return message_type(**{field.name: value(field.type) for field in msgspec.structs.fields(message_type)})


@every_sink
def test_a_sink_takes_every_message_comes_and_goes_by_reload_and_leaves_nothing_behind(key, tmp_path):
    path = tmp_path / "prognosd.toml"
    with_sink, without = config_text(*registry.PIPELINES, key), config_text() + "\nmqtt.enabled = false"

    async def scenario():
        path.write_text(without)
        service = Service(path, registry.load_config(path), Clock())
        running, engine = asyncio.create_task(service.run()), service._engine

        async def reload(text):
            path.write_text(text)
            await service._reload()
            assert engine.events[0].kind != "config refused", engine.events[0].message
            await asyncio.sleep(0.3)
            return len(asyncio.all_tasks()), sorted(str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir())

        await asyncio.sleep(0)
        await reload(with_sink)
        tasks_before, files_before = await reload(without)
        await reload(with_sink)
        assert key in service._sinks.active
        for subject in (*engine.pipelines.subjects(), *service._sources.subjects()):
            reporter = Reporter(engine.ports, f"{subject.group}/{subject.name}")
            for message_type in subject.messages:
                reporter.publish(emptiest(message_type))
            reporter.check(STORAGE, "<b>\n")
        service._sinks.tick(engine.ports.now())
        assert {type(part) for part in service._sinks.active[key].status()} == set(
            resolve_name(registry.SINKS[key]).statuses
        )
        tasks, files = await reload(without)
        assert tasks <= tasks_before and len(files) <= len(files_before)
        assert not [alarm for alarm in engine.alarms.active.values() if alarm.group == "system"]
        os.kill(os.getpid(), signal.SIGTERM)
        assert await running == 0

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}
    try:
        asyncio.run(scenario())
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_the_service_imports_no_sink_no_protocol_and_no_numerics_until_they_are_configured():
    program = "import sys, daemon.service, daemon.registry as r; r.pipeline_kinds(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not [
        name for name in modules if name.startswith(("daemon.sinks", "numpy", "paho", "aiohttp", "pymodbus", "google"))
    ]
