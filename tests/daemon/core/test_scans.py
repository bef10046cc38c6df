"""A scan that hangs for good, as one of a dead share does."""

import subprocess
import sys

PROGRAM = """
import asyncio, threading
from daemon.core.pipeline import Pipeline, Scan
from daemon.core.scans import Scans
from daemon.core.tasks import Tasks

async def main():
    hung, well, heard, tasks = Pipeline(), Pipeline(), asyncio.Queue(), Tasks(print)
    hung.scan, well.scan = Scan(threading.Event().wait, 0.01), Scan(list, 0.01)
    Scans(tasks, lambda source, _: heard.put_nowait(source)).apply({"hung": hung, "well": well})
    print(*[await heard.get() for _ in range(3)])
    await tasks.cancel_all()

asyncio.run(main())
"""


def test_it_holds_up_neither_another_scan_nor_the_exit():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60, check=True)
    assert result.stdout == "well well well\n"
