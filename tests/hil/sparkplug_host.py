"""A Sparkplug host application for tests. Eclipse Tahu decodes for it, and it holds the edge node to the rules."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.hil.rig import Subscriber, wait_until

TAHU = Path(__file__).with_name("tahu")


class Seen(NamedTuple):
    verb: str
    device: str  # empty for the node
    payload: dict

    @property
    def metrics(self):
        return {metric["name"]: metric for metric in self.payload.get("metrics", [])}


class Host:
    def __init__(self, port, **options):
        self._codec = subprocess.Popen(
            ["node", TAHU / "codec.js"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self._subscriber, self._taken = Subscriber(port, "spBv1.0/plant/#", **options), 0
        self.client = self._subscriber.client
        self.seen = []
        self.tags = {}  # by live device and name: its metric from the birth, with the changes since
        self.bd_seq = self._seq = None

    def close(self):
        self._subscriber.close()
        self._codec.communicate()

    def command(self, topic, name, kind, value):
        payload = self._ask({"timestamp": 1, "metrics": [{"name": name, "type": kind, "value": value}]})
        self.client.publish(f"spBv1.0/plant/{topic}", bytes.fromhex(payload))

    def state(self, online, timestamp):
        payload = json.dumps({"online": online, "timestamp": timestamp})
        self.client.publish("spBv1.0/STATE/scada", payload, qos=1, retain=True).wait_for_publish(30)

    def wait(self, condition, what="the edge node"):
        return wait_until(lambda: self.catch_up() and condition(), what=what)

    def all(self, verb, device=""):
        return [each for each in self.seen if (each.verb, each.device) == (verb, device)]

    def tag(self, device, name):
        """Its value and quality, or None while the device is not alive."""
        metric = self.tags.get(device, {}).get(name)
        return metric and (metric["value"], metric["properties"]["Quality"]["value"])

    def catch_up(self):
        for message in self._subscriber.received[self._taken :]:
            self._taken += 1
            _, _, verb, node, *device = message.topic.split("/")
            if not verb.endswith("CMD"):
                assert node == "test" and not message.retained and len(device) == verb.startswith("D")
                self.seen.append(seen := Seen(verb, "".join(device), self._ask(message.payload.hex())))
                self._follow(seen)
        return True

    def _follow(self, seen):
        verb, device, payload = seen
        if verb == "NDEATH":
            assert "seq" not in payload and list(seen.metrics) == ["bdSeq"]
            if seen.metrics["bdSeq"]["value"] == self.bd_seq:
                self.tags = {}
            return
        assert payload["seq"] == (0 if verb == "NBIRTH" else (self._seq + 1) % 256) and payload["timestamp"]
        assert len(seen.metrics) == len(payload.get("metrics", []))
        stamps = [metric["timestamp"] for metric in seen.metrics.values()]
        assert stamps == sorted(stamps)
        self._seq = payload["seq"]
        if verb == "NBIRTH":
            assert (seen.metrics["bdSeq"]["type"], seen.metrics["Node Control/Rebirth"]["value"]) == ("Int64", False)
            self.bd_seq, self.tags = seen.metrics["bdSeq"]["value"], {"": seen.metrics}
        elif verb == "DBIRTH":
            assert "" in self.tags and device not in self.tags
            self.tags[device] = seen.metrics
        elif verb == "DDEATH":
            del self.tags[device]
        else:
            assert seen.metrics
            for name, metric in seen.metrics.items():
                old = self.tags[device][name]
                new = metric | {"properties": old["properties"] | metric.get("properties", {})}
                assert new["type"] == old["type"] and new["timestamp"] >= old["timestamp"]
                assert (new["value"], new["properties"]) != (old["value"], old["properties"])
                self.tags[device][name] = new

    def _ask(self, value):
        print(json.dumps(value), file=self._codec.stdin)
        return json.loads(self._codec.stdout.readline())
