"""The real daemon, a real Mosquitto and a subscriber, for tests and benchmarks."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import paho.mqtt.client as mqtt

from daemon.demo.broker import free_port

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
PROGNOSD = [sys.executable, "-m", "daemon"]


def wait_until(condition, timeout_s=30, what="a condition"):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def strict_json(payload):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(payload, parse_constant=refuse)


class Broker:
    """Mosquitto on loopback. `settings` are extra lines of its config."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.process = None
        self.config = Path(folder) / f"mosquitto-{self.port}.conf"
        self.config.write_text(
            f"user {getpass.getuser()}\nset_tcp_nodelay true\nmax_queued_messages 1000000\nlog_dest none\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self.config], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), what="Mosquitto")
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None


class Received(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    wall: float


class Subscriber:
    """Keeps every message. Topics given to its methods leave out `prognosd/<site>/`."""

    def __init__(self, port, topic="#", site="test", login=None, prepare=None, protocol=mqtt.MQTTv5):
        self.prefix = f"prognosd/{site}/"
        self.received = []
        self._parsed = {}
        subscribed = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=protocol)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, message: self.received.append(
            Received(message.topic, message.payload, message.retain, time.time())
        )
        if login:
            self.client.username_pw_set(*login)
        if prepare:
            prepare(self.client)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert subscribed.wait(30), "the broker did not accept the subscription"

    def payloads(self, topic):
        """Every payload so far on that topic, parsed as strict JSON (or the bare word of `status`)."""
        seen, parsed = self._parsed.get(topic, (0, []))
        parse = bytes.decode if topic == "status" else strict_json
        fresh = self.received[seen:]
        parsed = parsed + [parse(message.payload) for message in fresh if message.topic == self.prefix + topic]
        self._parsed[topic] = seen + len(fresh), parsed
        return parsed

    def wait_for(self, topic, matches=lambda payload: True, timeout_s=30, after=0):
        """The first matching payload, not counting the first `after` on that topic."""
        return wait_until(lambda: next(filter(matches, self.payloads(topic)[after:]), None), timeout_s, topic)

    def wait_for_count(self, topic, count, timeout_s=30):
        wait_until(lambda: len(self.payloads(topic)) >= count, timeout_s, f"{count} messages on {topic}")
        return self.payloads(topic)

    def publish(self, topic, payload, retain=False):
        body = json.dumps(payload) if isinstance(payload, dict) else payload
        self.client.publish(self.prefix + topic, body, qos=1, retain=retain).wait_for_publish(30)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Daemon:
    """`prognosd run` in its own process. `sections` is the config after [mqtt], and `mqtt` adds keys to that."""

    def __init__(self, folder, broker_port, sections="", mqtt="", site="test"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "prognosd.toml"
        self.state_dir = self.folder / "state"
        self.broker_port = broker_port
        self.site = site
        self.process = None
        self.configure(sections, mqtt)

    def configure(self, sections, mqtt=""):
        head = f'site = "{self.site}"\nstate_dir = "state"\n[mqtt]\nport = {self.broker_port}\n'
        self.config.write_text(f"{head}{mqtt}\n{sections}\n")

    def start(self, **environment):
        """Start it, and return once it says that it is running."""
        starts = self.log().count(" is running")
        with (self.folder / "log.txt").open("ab") as log:
            command = [*PROGNOSD, "run", "-c", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        wait_until(lambda: self.log().count(" is running") > starts or self.process.poll() is not None, 60, "start")
        assert self.process.poll() is None, self.log()
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.stop(signal.SIGKILL)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def log(self):
        path = self.folder / "log.txt"
        return path.read_text() if path.exists() else ""

    def cli(self, *words):
        """Run a command against this daemon's config."""
        return subprocess.run([*PROGNOSD, *words, "-c", self.config], capture_output=True, text=True, check=False)

    def status(self):
        from daemon.core.local import StatusRequest, ask

        return ask(self.state_dir, StatusRequest(), dict)
