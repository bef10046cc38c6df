"""The JSON topics: every message goes through the outbox to the broker, and commands come back."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from config.schema import Config
from config.service import Mqtt
from daemon.core.alarms import STORAGE, AlarmRule
from daemon.core.messages import Alarm, Message, timestamp
from daemon.core.pipeline import Subject
from daemon.core.sink import Sink
from daemon.core.status import PartStatus
from daemon.core.tasks import cancel
from daemon.sinks.mqtt.outbox import Outbox
from daemon.sinks.mqtt.publisher import Publisher
from daemon.sinks.mqtt.status import BrokerStatus, OutboxStatus
from daemon.sinks.mqtt.uplink import Uplink
from daemon.storage.housekeeping import REPORT_EVERY_S, DropReport
from drivers.mqtt.credentials import Credentials
from drivers.reading import Instant

BROKER = AlarmRule("broker", "fault", "Broker offline or refusing", raise_after_s=5, clear_after_s=2)
BACKLOG = AlarmRule("backlog", "fault", "Messages are late or lost", raise_after_s=2, clear_after_s=5)
LATE_S = 300.0


class MqttSink(Sink):
    section = Mqtt
    alarms = BROKER, BACKLOG
    statuses = BrokerStatus, OutboxStatus
    _uplink: Uplink | None = None
    _subjects: Sequence[Subject] = ()

    def configure(self, settings: Mqtt, config: Config) -> object:
        settings = replace(settings, sparkplug=None)  # it has a connection of its own
        credentials, cap_bytes = Credentials(settings), int(config.storage.outbox_mb * 1e6)
        if self._uplink is None:
            self._open(config, cap_bytes)
        self._outbox.spool.cap_bytes, self._publisher.site = cap_bytes, config.site
        self._next_uplink = Uplink(
            settings, credentials, config.site, self._outbox, self._greetings, self.ports.commands.receive
        )
        self._uplink = self._uplink or self._next_uplink
        if self._uplink.settings == settings:
            self._uplink.credentials = credentials  # a renewed certificate or password serves the next connect
        return super().configure(settings, config)

    def on_subjects(self, subjects: Sequence[Subject]) -> None:
        stems = {f"{root}{each.group}/{each.name}" for each in subjects for root in ("", "alarms/")}
        self._outbox.forget_retained_outside({f"prognosd/{self.config.site}/{stem}" for stem in stems})
        new, self._subjects = set(subjects) - set(self._subjects), subjects
        if self._uplink:
            self._uplink.sender.holds.forget_idle()
        if self._uplink and self._uplink.is_online:
            self._uplink.greet(self._greetings(list(new)))

    def take(self, name: str, message: Message, at: Instant) -> None:
        self._publisher.publish(name, message, at)

    async def run(self) -> None:
        self._uplink = self._next_uplink
        parts = [asyncio.create_task(part.run()) for part in (self._uplink, self._outbox)]
        try:
            failed, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_EXCEPTION)
            await failed.pop()
        finally:
            self._drops.tell(self.ports.clock.now().mono, is_last=True)  # the next run takes them as told
            self.ports.history.commit()
            for part in parts:  # the uplink signs off while the outbox still feeds it
                await cancel(part)

    def tick(self, now: Instant) -> None:
        system, (broker, outbox) = self.ports.system, self._statuses(now)
        self._publisher.forget_safe()
        self._drops.tell(now.mono)
        system.check(STORAGE, self._outbox.fault, cause="outbox")
        offline = f"The broker {broker.address} cannot be reached: {broker.reason}. Messages wait in the outbox"
        if broker.reason != Uplink.CONNECTING:
            system.check(BROKER, None if broker.online else offline)
        uplink = self._uplink or self._next_uplink
        system.check(BROKER, uplink.command_problem(), cause="commands")
        system.check(BACKLOG, uplink.delivery_problem(), cause="topics")
        if now.mono - self._drops.told_at <= REPORT_EVERY_S:
            problem = "Messages are being dropped or refused: see the `data dropped` events"
        elif (outbox.oldest_age_s or 0) > LATE_S:
            problem = f"Messages have waited for over {LATE_S / 60:g} minutes: check the broker and the way to it"
        else:
            problem = None
        system.check(BACKLOG, problem)

    def status(self) -> Sequence[PartStatus]:
        return self._statuses(self.ports.clock.now())

    async def close(self) -> None:
        await self._outbox.close()
        self._publisher.forget_safe()

    def _statuses(self, now: Instant) -> tuple[BrokerStatus, OutboxStatus]:
        return (self._uplink or self._next_uplink).status(), self._outbox.status(now.wall)

    def _open(self, config: Config, cap_bytes: int) -> None:
        outbox = self._outbox = Outbox(Path(config.state_dir), cap_bytes)
        self._publisher = Publisher(config.site, outbox, self.ports.history, self.ports.clock, self._send_now)
        self._drops = DropReport(self.ports.system, "outbox", outbox.spool.losses, self._losses)

    def _losses(self) -> dict[str, int]:
        return {
            "messages dropped, for lack of room or through damage": self._outbox.progress.dropped,
            "messages refused by the broker and set aside": self._outbox.progress.refused,
        }

    def _send_now(self, topic: str, payload: bytes, retain: bool) -> None:
        if self._uplink:
            self._uplink.sender.send_now(topic, payload, retain)

    def _greetings(self, subjects: Sequence[Subject] | None = None) -> Iterator[tuple[str, bytes]]:
        """For Home Assistant: its entities, and a state for each alarm that it would otherwise show as unknown."""
        if not self.settings.home_assistant:
            return
        from daemon.sinks.mqtt.discovery import discovery_messages

        subjects = self._subjects if subjects is None else subjects
        yield from discovery_messages(self.config.site, subjects)
        now = self.ports.clock.now()
        for subject in subjects:
            for rule in subject.alarms:
                calm = Alarm(subject.group, subject.name, rule.code, False, rule.severity, timestamp(now.wall))
                topic = f"prognosd/{self.config.site}/alarms/{calm.key}"
                if not (calm.key in self.ports.alarms.active or self._outbox.has_retained(topic)):
                    yield self._publisher.encode(calm.key, calm, now)
