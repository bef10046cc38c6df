"""The demo, as a newcomer runs it."""

import csv
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from daemon.data import NASA_TABLES
from tests.hil.rig import PROGNOSD, free_port, wait_until


def processes_using(folder):
    def command_line(process):
        try:
            return (process / "cmdline").read_bytes() + bytes((process / "cwd").readlink())
        except OSError:
            return b""

    return [process.name for process in Path("/proc").glob("[0-9]*") if bytes(folder) in command_line(process)]


def errors_in(lines):
    return [float(found[1]) for line in lines if (found := re.search(r"error of model v\d+ +([\d.]+)", line))]


def lives_in(lines):
    return [int(life) for line in lines for life in re.findall(r"RUL (\d+) cycles", line)]


def test_it_tells_the_whole_story_and_ctrl_c_leaves_nothing_running(tmp_path):
    command = [*PROGNOSD, "demo", "--duration", "180"]
    demo = subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    )
    clean, fouling = [], []
    for line in demo.stdout:
        (fouling if fouling or "starts to foul" in line else clean).append(line)
        errors = errors_in(fouling)
        if errors and max(errors) > 8 and errors[-1] < max(errors) / 3 and min(lives_in(fouling), default=99) < 30:
            break
    os.killpg(demo.pid, signal.SIGINT)
    story = "".join([*clean, *fouling, demo.communicate(timeout=60)[0]])
    print(story)
    assert demo.returncode == 0 and "Traceback" not in story
    assert "http://127.0.0.1:" in story
    assert errors_in(clean)[-1] < max(errors) / 2 and errors[-1] < max(errors) / 3
    assert any("ozone/gen1 retrained" in line for line in fouling)
    assert re.search("ALARM +ozone/gen1 output_loss", story) and not re.search("EVENT.*below commissioning", story)
    lives = lives_in([story])
    assert lives[-1] < lives[0] / 2
    wait_until(lambda: not processes_using(tmp_path), 5, "the demo's processes to end")


def test_it_plays_a_nasa_recording_and_publishes_every_cycle_within_one_percent(public_data, broker, subscribe):
    subscriber = subscribe(broker.port, topic="prognosd/demo/batteries/#", site="demo")
    recording = public_data / "battery" / "samples" / "B0018.csv.gz"
    command = [*PROGNOSD, "demo", "--broker", f"127.0.0.1:{broker.port}", "--battery-file", recording]
    subprocess.run(command, check=True, timeout=420)
    with (NASA_TABLES / "B0018.csv").open() as file:
        expected = [float(row["capacity_ah"]) for row in csv.DictReader(file)]
    cycles = subscriber.payloads("batteries/cell1/cycle")
    assert [cycle["cycle"] for cycle in cycles] == list(range(1, len(expected) + 1))
    assert [cycle["capacity_ah"] for cycle in cycles] == pytest.approx(expected, rel=0.01)
    lives = [each["rul_cycles"] for each in subscriber.payloads("batteries/cell1/rul") if each["cycle"] >= 20]
    assert None not in lives and lives[0] > 0 == lives[-1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--broker", "nowhere"], "HOST:PORT"),
        (["--broker", f"127.0.0.1:{free_port()}"], "cannot use the broker"),
        (["--duration", "-1"], "above 0"),
        (["--battery-file", "missing.csv"], "missing.csv"),
    ],
    ids=["no port", "no broker", "duration", "file"],
)
def test_a_bad_option_is_one_line(words, cause):
    result = subprocess.run([*PROGNOSD, "demo", *words], capture_output=True, text=True, check=False)
    assert result.returncode == 2 and cause in result.stderr and result.stderr.count("\n") == 1
