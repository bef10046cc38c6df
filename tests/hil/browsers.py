"""One small interface to Chromium and Firefox. Neither needs a downloaded driver."""

import itertools
import json
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from tests.hil.rig import free_port, is_listening, wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PATIENCE_S = 60
ZONE = "Asia/Tokyo"


class Tab:
    """A subclass gives `go`, `resize`, `js`, `mouse`, `type` and `choose_file`. Input is the browser's own."""

    def __init__(self):
        self.errors = []

    def open(self, url, width=1400):
        self.go("about:blank")
        self.resize(width, 800)
        self.go(url)
        self.wait("document.querySelector('main h1, main [role=status]')")

    def wait(self, expression):
        wait_until(lambda: self.js(f"Boolean({expression})"), PATIENCE_S, expression)

    def texts(self, selector):
        return self.js(f"[...document.querySelectorAll({selector!r})].map((each) => each.innerText)")

    def text(self, selector="main"):
        return " ".join(" ".join(self.texts(selector)).split())

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), PATIENCE_S, f"{text!r} in {selector}")

    def point_at(self, selector, text=""):
        found = f"[...document.querySelectorAll({selector!r})].find((each) => each.innerText.includes({text!r}))"
        self.wait(found)
        box = self.js(f"({found}.scrollIntoView({{block: 'center'}}), {found}.getBoundingClientRect().toJSON())")
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector, text=""):
        self.mouse(self.point_at(selector, text), "down", "up")

    def wait_for_updates(self, count=1):
        for _ in range(count):
            self.wait(f"document.querySelector('.top time').innerText != {self.texts('.top time')[0]!r}")


class ChromiumTab(Tab):
    def __init__(self, page):
        super().__init__()
        self.page, self.go, self.js, self.choose_file = page, page.goto, page.evaluate, page.set_input_files
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: "Content Security" in line.text and self.errors.append(line.text))

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def mouse(self, at, *steps):
        self.page.mouse.move(*at)
        for step in steps:
            getattr(self.page.mouse, step)()

    def type(self, text):
        for key in text:
            self.page.keyboard.press({"\n": "Enter", "\t": "Tab"}.get(key, key))


class FirefoxTab(Tab):
    """By WebDriver BiDi."""

    def __init__(self, socket):
        super().__init__()
        self._socket, self._ids = socket, itertools.count()
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.create", type="tab")["context"]
        self.call("emulation.setTimezoneOverride", timezone=ZONE, contexts=[self.context])

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(90)))["type"] == "event":
            if answer["params"]["type"] == "javascript":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def go(self, url):
        self.call("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def resize(self, width, height):
        self.call("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height})

    def js(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify(({expression}) ?? null)")["value"])

    def mouse(self, at, *steps):
        presses = [{"type": f"pointer{step.title()}", "button": 0} for step in steps]
        self._act("pointer", [{"type": "pointerMove", "x": at[0], "y": at[1]}, *presses])

    def type(self, text):
        keys = text.translate({10: "\ue007", 9: "\ue004"})
        self._act("key", [{"type": step, "value": key} for key in keys for step in ("keyDown", "keyUp")])

    def choose_file(self, selector, path):
        element = {"sharedId": self._evaluate(f"document.querySelector({selector!r})")["sharedId"]}
        self.call("input.setFiles", context=self.context, element=element, files=[str(path)])

    def _evaluate(self, expression):
        target = {"context": self.context}
        answer = self.call("script.evaluate", expression=expression, target=target, awaitPromise=False)
        assert answer["type"] == "success", answer
        return answer["result"]

    def _act(self, kind, actions):
        self.call(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield ChromiumTab(playwright.chromium.launch(executable_path=CHROMIUM).new_page(timezone_id=ZONE))


@contextmanager
def firefox(profile):
    port = free_port()
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), 90, "Firefox")
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=60) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
