"""A state folder that the daemon of release 0.1.0 made from simulated instruments, and left by a clean stop.

Batteries `cell1` and `cell2` share a pinned library. Each is in the middle of a discharge, `cell2` has a finished cell
behind it, and its learning is paused. Generator `gen1` has a pinned library, a reported output loss, paused learning,
a commanded target and a control hold. The broker was away at the end, so the outbox has a backlog.

`expected()` is what 0.1.0 itself said of an unpacked copy:

    exports       for each subject, the rows of `export --json`
    libraries     for each folder in the state folder, the rows of `library list --json`
    tables        the number of rows in each table of the history
    events        every stored event, oldest first
    command_ids   the ids that must not run again
    backlog       each waiting message in order: topic, stream, seq, retained, and the payload's SHA-256
    status        `status --json` after a start with no broker and no device
    discharges    for each battery, the cycler's next samples (clock, voltage, current) and the cycle that they finish

Unpacking changes the outbox marker's change time, so new messages start a new stream, as after any restore.
The state is dated January 2027. Its config keeps history for a century, so that none of it expires in a test.
"""

import json
import shutil
import tarfile
from pathlib import Path
from string import Template

from tests.released.scenario import NASA_TABLES

HERE = Path(__file__).parent


def unpack(folder, *, broker_port, device_port):
    """Makes `state/`, the config and its reference cells in `folder`, and returns the config's path."""
    with tarfile.open(HERE / "state-0.1.0.tar.gz") as archive:
        for member in archive:
            path = folder / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    for cell in ("B0006", "B0007", "B0018"):
        shutil.copy(NASA_TABLES / f"{cell}.csv", folder)
    template = Template((HERE / "state-0.1.0.toml.in").read_text())
    config = folder / "prognosd.toml"
    config.write_text(template.substitute(broker_port=broker_port, device_port=device_port))
    return config


def expected():
    return json.loads((HERE / "expected.json").read_text())
