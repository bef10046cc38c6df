"""The real web sink in front of a real engine, whose clock a test moves."""

import asyncio
import http.client
import json
import threading
from types import SimpleNamespace

from config.schema import Config
from config.service import Http
from daemon.core.alarms import SYSTEM
from daemon.core.current import CurrentValues
from daemon.core.pipeline import Subject
from daemon.core.sink import SinkPorts
from daemon.core.sources import Sources
from daemon.core.tasks import cancel
from daemon.core.views import SubjectViews
from daemon.sinks.web.sink import WebSink
from tests.daemon.sinks.web import plant
from tests.hil.rig import free_port, is_listening, wait_until


def request(port, path="/", method="GET", body=None, **headers):
    """Returns the status and the text."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class Site:
    """Runs in a thread of its own. `status`, which the metrics show, is made up and may be replaced."""

    def __init__(self, engine, **keys):
        self.engine, self.status, self.port = engine, plant.status(), free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        ports, values = engine.ports, CurrentValues(engine.ports)
        values.on_subjects([Subject(*SYSTEM.split("/"), "daemon", (), ()), *engine.pipelines.subjects()])
        ports.history.commit()
        ports.history.on_urgent = lambda: self.loop.call_soon_threadsafe(ports.history.commit)
        given = {"clock": SimpleNamespace(now=ports.now, synced=True), "status": lambda: self.status, "values": values}
        given |= {"history": ports.history, "alarms": engine.alarms, "commands": engine.commands}
        given |= {"views": SubjectViews(engine, Sources(None, ports, None), list)}
        self.sink = WebSink(SinkPorts(**dict.fromkeys(SinkPorts._fields) | given))
        self.sink.configure(
            Http(port=self.port, **keys), Config(site="plant1", state_dir=str(ports.history.path.parent))
        )

        async def begin():
            return asyncio.create_task(self.sink.run())

        self._task = self.call(begin())
        wait_until(lambda: is_listening(self.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call(cancel(self._task))
        self.engine.ports.history.on_urgent = lambda: None
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    def request(self, *arguments, **headers):
        return request(self.port, *arguments, **headers)

    def view(self, path):
        status, text = self.request(f"/view/{path}")
        assert status == 200, text
        return json.loads(text)
