"""Runs the speed benchmarks one after another, or those named, and prints one table."""

import subprocess
import sys

from benchmarks.harness import HEADER, ROOT

SPEED = ("gateway", "plant", "page", "sinks", "ozone_speed", "battery_speed", "files", "follow", "report", "commands")

print(HEADER)
for name in sys.argv[1:] or SPEED:
    # Each in its own process, so that none inherits another's memory or threads.
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    table = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(table.removeprefix(f"{HEADER}\n"), end="", flush=True)
