"""Starts the parts of the demo, and stops every one of them."""

import asyncio
import math
import secrets
import signal
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from daemon.core.local import NotRunning, StatusRequest, ask
from daemon.core.worker_process import die_with_parent
from daemon.demo import exports
from daemon.demo.broker import LOOPBACK, embedded_broker, free_port
from daemon.demo.narrator import SITE, Narrator
from daemon.demo.past import live_the_past
from daemon.demo.plant import PROGNOSD, FoulingSchedule, commission, make_bench, plant_sections
from daemon.demo.rack import Dropouts, rack_bench, rack_cells
from daemon.registry import load_config
from daemon.storage.history import FILE_NAME, History
from drivers.sim.bench import Bench

LINE_EVERY_S = 1.0
# After a recording ends, the daemon needs a moment to close its last discharge and forecast from it.
LAST_WORDS_S = 5.0


class DemoOptions(NamedTuple):
    duration: float | None
    broker: tuple[str, int] | None
    state_dir: Path | None
    battery_file: Path | None
    eol_ah: float
    cutoff_v: float


def run_demo(options: DemoOptions) -> int:
    with make_bench(options.battery_file) as bench:
        return asyncio.run(_present(options, bench))


async def _present(options: DemoOptions, bench: Bench) -> int:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async with AsyncExitStack() as stack:
        state_dir = options.state_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prognosd-")))
        host, port = options.broker or await stack.enter_async_context(embedded_broker())
        narrator = Narrator()
        await stack.enter_async_context(narrator.listening(host, port))
        page_port, token = free_port(), secrets.token_hex(8)
        cells = [] if options.battery_file else rack_cells()
        rack = stack.enter_context(rack_bench(cells)) if cells else None
        plant = plant_sections(bench, rack, options.eol_ah, options.cutoff_v) + (f"\n{exports.SECTION}" if rack else "")
        cycler = exports.ExportingCycler(state_dir / "exports") if rack else None
        config = _write_config(state_dir, (host, port), page_port, token, plant, options)
        print(
            "The instruments are simulated, and their time runs fast. The daemon is the real one. Ctrl-C stops it.\n"
            f"Console      http://{LOOPBACK}:{page_port}/ (ready in a few seconds)\n"
            f"Token        {token}, for its actions\n"
            f"MQTT         {host}:{port}, topics prognosd/{SITE}/#\n"
            f"Config       {config}\n",
            flush=True,
        )
        await asyncio.to_thread(commission, state_dir / "models" / "gen1")
        narrator.say("PLANT", "the ozone model is trained on a sweep of the clean generator")
        if cells and not (interrupted.is_set() or (state_dir / FILE_NAME).exists()):
            await asyncio.to_thread(live_the_past, History(state_dir / FILE_NAME), load_config(config), cells)
            narrator.say("PLANT", "the generator and a rack of cells have ten simulated days behind them")
        if interrupted.is_set():
            return 0
        daemon = await stack.enter_async_context(_daemon(config))
        await _narrate(options, bench, rack, cycler, state_dir, narrator, daemon, interrupted)
    return max(daemon.returncode or 0, 0)  # a signal of ours may reach it while Python is still starting


async def _narrate(
    options: DemoOptions,
    bench: Bench,
    rack: Bench | None,
    cycler: exports.ExportingCycler | None,
    state_dir: Path,
    narrator: Narrator,
    daemon: asyncio.subprocess.Process,
    interrupted: asyncio.Event,
) -> None:
    assert bench.supply and bench.cycler
    happenings = [
        FoulingSchedule(bench.supply).advance,
        *([Dropouts(rack.cycler).advance] if rack and rack.cycler else []),
    ]
    happenings += [cycler.advance] if cycler else []
    deadline = time.monotonic() + (options.duration or math.inf)
    while daemon.returncode is None and (left_s := deadline - time.monotonic()) > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(interrupted.wait(), min(LINE_EVERY_S, left_s))
            return
        try:
            status = await asyncio.to_thread(ask, state_dir, StatusRequest(), dict[str, Any])
        except NotRunning:
            continue
        narrator.tell_battery()
        narrator.tell_ozone(status["ozone"]["gen1"])
        for news in filter(None, (advance() for advance in happenings)):
            narrator.say("PLANT", news)
        is_sent = status["outbox"]["backlog"] < 100
        if options.battery_file and bench.cycler.finished and deadline == math.inf and is_sent:
            narrator.say("PLANT", "the recording has ended")
            deadline = time.monotonic() + LAST_WORDS_S


def _write_config(
    state_dir: Path, broker: tuple[str, int], page_port: int, token: str, plant: str, options: DemoOptions
) -> Path:
    state_dir.mkdir(parents=True, exist_ok=True)
    (host, port), config, token_file = broker, state_dir / "demo.toml", state_dir / "token"
    token_file.touch(0o600)
    token_file.write_text(token)
    config.write_text(
        f'site = "{SITE}"\nstate_dir = "."\n\n'
        f"[mqtt]\nhost = {msgspec.json.encode(host).decode()}\nport = {port}\n"
        f'version = "{"5" if options.broker else "3.1.1"}"  # the embedded broker has no MQTT 5\n\n'
        f'[http]\nport = {page_port}\ntoken_file = "token"\n\n{plant}',
        "utf-8",
    )
    load_config(config)
    return config


@asynccontextmanager
async def _daemon(config: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    command = (*PROGNOSD, "run", "-c", config, "--log-level", "warning")
    daemon = await asyncio.create_subprocess_exec(*command, process_group=0, preexec_fn=die_with_parent)
    try:
        yield daemon
    finally:
        with suppress(ProcessLookupError):
            daemon.terminate()
        await daemon.wait()
