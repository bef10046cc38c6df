"""install.sh under a temporary root, from a folder of wheels.

The wheel is a stand-in that forwards to this checkout, so that the test needs no network.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from config.loader import load_config

INSTALL = Path(__file__).parents[2] / "systemd" / "install.sh"


def make_wheel(folder, version):
    folder.mkdir()
    info = f"prognosd-{version}.dist-info"
    forward = (
        f"import os, sys\ndef main(): os.execv({sys.executable!r}, [{sys.executable!r}, '-m', 'daemon', *sys.argv[1:]])"
    )
    files = {
        "forward.py": forward,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: prognosd\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nprognosd = forward:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"prognosd-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return folder


def test_it_installs_upgrades_and_survives_a_failed_upgrade_without_touching_data(tmp_path):
    root = tmp_path / "a root"
    config, home = root / "etc/prognosd/prognosd.toml", root / "opt/prognosd"

    def install(wheels):
        command = [INSTALL, "--root", root, "--wheels", wheels]
        return subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)

    def version(release):
        return next((home / release).glob("lib/*/site-packages/prognosd-*")).stem

    assert install(make_wheel(tmp_path / "1", "1.0")).returncode == 0
    assert load_config(config).state_dir == str(root / "var/lib/prognosd")
    assert "Type=notify" in (root / "etc/systemd/system/prognosd.service").read_text()
    subprocess.run([root / "usr/local/bin/prognosd", "check", "-c", config], check=True)

    history = root / "var/lib/prognosd/history.sqlite"
    history.parent.mkdir(parents=True)
    history.write_text("cycles")
    config.write_text('site = "mine"\n')
    assert install(make_wheel(tmp_path / "2", "2.0")).returncode == 0
    assert (version("current"), version("previous")) == ("prognosd-2.0", "prognosd-1.0")
    assert (config.read_text(), history.read_text()) == ('site = "mine"\n', "cycles")

    config.write_text('site = "mine"\nno_such_key = 1\n')
    refused = install(make_wheel(tmp_path / "3", "3.0"))
    assert refused.returncode == 2 and "no_such_key" in refused.stderr
    assert version("current") == "prognosd-2.0"
    assert len(list((home / "releases").iterdir())) == 2

    subprocess.run([INSTALL, "--root", root, "--remove"], check=True)
    assert {path for path in root.rglob("*") if not path.is_dir()} == {config, history}
