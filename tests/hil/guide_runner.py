"""Follows a guide in docs/ as a reader would, and checks that each command prints what the guide shows.

- A `toml` block that starts with `# FILE` is written to that file, and one with `# add to FILE` is appended to it.
- In a `console` block, `$` starts a command and the other lines are its output. They must all be printed, in that
  order. Numbers and spacing may differ, and `...` stands for anything.
- A command that ends in `&` is a job, which `kill %N` signals. While a job runs, a command is repeated until it prints
  what is shown, just as a reader would wait and look again.
- Other blocks are not run.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.hil.rig import free_port

DOCS = Path(__file__).parents[2] / "docs"
_NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?(e[-+]?\d+)?")
_PATIENCE_S = 90


def _outline(line):
    return " ".join(_NUMBER.sub("0", line).split())


def first_missing(shown, printed):
    """The first of the lines `shown` that the text `printed` lacks, or None."""
    lines = map(_outline, printed.splitlines())
    for line in shown:
        pattern = ".*".join(re.escape(part.strip()) for part in _outline(line).split("..."))
        if line.strip() not in ("", "...") and not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None


class Guide:
    """Free ports stand in for the simulator's and the broker's usual ones, which a guide must therefore spell out."""

    def __init__(self, page, folder, broker_port=None):
        ports = {"5020": free_port(), "1883": broker_port or free_port()}
        self.text = re.sub(r"\b(5020|1883)\b", lambda found: str(ports[found[0]]), (DOCS / page).read_text())
        self.folder = folder
        self.jobs = []
        self.printed = {}
        """What each command printed the last time that it ran."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self.jobs:
            job.kill()
            job.wait()

    def follow(self):
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", self.text, re.MULTILINE | re.DOTALL):
            if language == "toml":
                self._write(block)
            elif language == "console":
                for step in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                    command, *shown = step.splitlines()
                    self._run(command, shown)
        assert not any("Traceback" in log.read_text() for log in self.folder.glob("job*.log"))

    def _write(self, block):
        named = re.match(r"# (add to )?(\S+)\n", block)
        assert named, f"a config block must name its file:\n{block}"
        with (self.folder / named[2]).open("a" if named[1] else "w") as file:
            file.write(block)

    def _run(self, command, shown):
        if kill := re.fullmatch(r"kill (-HUP )?%(\d)", command):
            job = self.jobs[int(kill[2]) - 1]
            job.send_signal(signal.SIGHUP if kill[1] else signal.SIGTERM)
            assert kill[1] or job.wait(_PATIENCE_S) == 0
        elif command.endswith("&"):
            log = self.folder / f"job{len(self.jobs) + 1}.log"
            with log.open("w") as file:
                self.jobs.append(self._start(f"exec {command[:-1]}", file))
            self._expect(command, shown, log.read_text)
        else:
            self._expect(command, shown, lambda: self._start(command, subprocess.PIPE).communicate()[0])

    def _start(self, command, output):
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.folder,
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _expect(self, command, shown, look):
        deadline = time.monotonic() + _PATIENCE_S
        while missing := first_missing(shown, printed := look()):
            may_change = any(job.poll() is None for job in self.jobs) and time.monotonic() < deadline
            assert may_change, f"$ {command}\n{printed}\nThe guide shows this line too:\n{missing}"
            time.sleep(2)
        print(f"$ {command}\n{printed}")
        assert "Traceback" not in printed and (shown or "prognosd: " not in printed)
        self.printed[command] = printed
