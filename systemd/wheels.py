"""Downloads a wheel's dependencies for another Python: wheels.py WHEEL[EXTRAS] FOLDER VERSION ARCH PIP-OPTION...

`pip download --python-version` picks wheels for the target, but judges markers such as `python_version < "3.13"` by
the Python that runs it. So pip fetches one level at a time, and the markers are judged here.
"""

import subprocess
import sys
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

wheel, folder, version, arch, *options = sys.argv[1:]
target = {"python_version": version, "python_full_version": f"{version}.0", "platform_machine": arch}
download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
download += ["--only-binary", ":all:", "--dest", folder, "--python-version", version, *options]


def needs(wanted: Requirement) -> list[Requirement]:
    name = canonicalize_name(wanted.name)
    file = next(file for file in Path(folder).glob("*.whl") if parse_wheel_filename(file.name)[0] == name)
    info = next(entry for entry in ZipPath(file).iterdir() if entry.name.endswith(".dist-info"))
    found = []
    for each in map(Requirement, PathDistribution(info).requires or ()):
        if not each.marker or any(each.marker.evaluate(target | {"extra": extra}) for extra in ("", *wanted.extras)):
            each.marker = None
            found.append(each)
    return found


path, bracket, extras = wheel.partition("[")
subprocess.run([*download, path], check=True)
seen: set[Requirement] = set()
level = {Requirement(f"prognosd{bracket}{extras}")}
while level := {each for wanted in level for each in needs(wanted)} - seen:
    subprocess.run([*download, *map(str, level)], check=True)
    seen |= level
