"""Subscribes to the demo's daemon, as any client would, and tells what it publishes in readable lines."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import msgspec
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from daemon.errors import InputError

SITE = "demo"
SUBSCRIBE_TIMEOUT_S = 10


class Narrator:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._latest: dict[str, SimpleNamespace] = {}  # payloads, by the last level of their topic
        self._alarm_text = ""

    def say(self, subject: str, text: str) -> None:
        print(f"{time.monotonic() - self._started:5.1f} s  {subject:<7}  {text}", flush=True)

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[None]:
        loop, subscribed = asyncio.get_running_loop(), asyncio.Event()
        topics = [(f"prognosd/{SITE}/{topic}", 0) for topic in ("events", "alarms/#", "batteries/cell1/#", "ozone/#")]
        client = paho.Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: _ignore(client.subscribe(topics))
        client.on_subscribe = lambda *_: _ignore(loop.call_soon_threadsafe(subscribed.set))
        client.on_message = lambda _client, _data, message: _ignore(loop.call_soon_threadsafe(self._hear, message))
        try:
            await asyncio.to_thread(client.connect, host, port)
            client.loop_start()
            await asyncio.wait_for(subscribed.wait(), SUBSCRIBE_TIMEOUT_S)
        except (OSError, UnicodeError) as error:
            client.loop_stop()
            cause = str(error) or "it did not accept an anonymous subscriber"
            raise InputError(f"cannot use the broker at {host}:{port}: {cause}") from error
        try:
            yield
        finally:
            client.disconnect()
            await asyncio.to_thread(client.loop_stop)

    def tell_battery(self) -> None:
        if not {"rul", "cycle"} <= self._latest.keys():
            return
        rul, cycle = self._latest.pop("rul"), self._latest["cycle"]
        life = f"no RUL yet: {rul.reason}"
        if rul.rul_cycles is not None:
            life = f"RUL {rul.rul_cycles} cycles (90%: {rul.rul_low} to {rul.rul_high})"
        self.say("battery", f"cycle {cycle.cycle}, {cycle.capacity_ah:.3f} Ah, {life}")

    def tell_ozone(self, status: dict[str, Any]) -> None:
        if "concentration" not in self._latest:
            return
        ozone = self._latest.pop("concentration")
        if ozone.estimate is None or ozone.measured is None:
            self.say("ozone", f"no estimate: {ozone.reason or ozone.paused}")
            return
        text = f"estimate {ozone.estimate:5.1f}, analyser {ozone.measured:5.1f} {ozone.unit}"
        if None not in (status["stored_error"], status["recent_error"]):
            text += f"; error of model v{ozone.model_version} {status['stored_error']:4.1f}"
            text += f", with drift tracking {status['recent_error']:3.1f}"
        self.say("ozone", text)

    def _hear(self, message: paho.MQTTMessage) -> None:
        if message.retain:  # left by an earlier demo
            return
        levels, heard = message.topic.split("/")[2:], SimpleNamespace(**msgspec.json.decode(message.payload))
        if levels[0] == "alarms":
            self._alarm_text = heard.message
            self.say(
                "ALARM" if heard.active else "CLEARED", f"{heard.group}/{heard.name} {heard.code}: {heard.message}"
            )
        elif levels[0] != "events":
            self._latest[levels[-1]] = heard
        elif heard.message != self._alarm_text:  # an alarm's event follows it, and says the same
            self.say("EVENT", f"{heard.source} {heard.kind}: {heard.message}")


def _ignore(_: object) -> None:
    """paho's callbacks return nothing."""
