"""What is shipped: the wheel, and the docs' links."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("config", "daemon", "drivers", "models")


def test_no_two_classes_have_the_same_name():
    sources = (file for package in ("config", "daemon", "drivers", "models") for file in (ROOT / package).rglob("*.py"))
    names = [name for file in sources for name in re.findall(r"^class (\w+)", file.read_text(), re.MULTILINE)]
    assert sorted(names) == sorted(set(names))


def test_the_wheel_holds_every_file_of_the_packages_and_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        shipped = set(wheel.namelist())
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    assert {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts} <= shipped

    command = [sys.executable, "-m", "daemon", "demo", "--duration", "120"]
    environment = {"PYTHONPATH": str(tmp_path / "installed")}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        forecast = next((line for line in demo.stdout if "RUL" in line and "cycles (90%" in line), None)
        demo.terminate()
        demo.communicate()
    assert forecast and demo.returncode == 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
