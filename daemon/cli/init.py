"""`prognosd init`."""

import argparse
import json
import re
import shlex
import socket
from pathlib import Path
from string import Template

from config.base import NAME_PATTERN
from daemon.cli.options import plain_name
from daemon.cli.output import add_json_option, print_record
from daemon.errors import InputError

STARTER = Path(__file__).parent.parent / "data" / "starter.toml"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", type=Path, default=Path("prognosd.toml"), metavar="FILE", help="default: prognosd.toml")
    add("--site", type=plain_name, help="this box's name in MQTT topics (default: its host name)")
    add("--state-dir", type=Path, metavar="DIR", help="default: the folder `state` beside the config")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    host = re.search(NAME_PATTERN, socket.gethostname())
    site = args.site or (host[0] if host else "site1")
    state_dir = str(args.state_dir.absolute()) if args.state_dir else "state"
    if not state_dir.isprintable():
        raise InputError("--state-dir: the path holds characters that cannot be printed")
    # A printable JSON string is a TOML string too.
    text = Template(STARTER.read_text()).substitute(site=site, state_dir=json.dumps(state_dir, ensure_ascii=False))
    args.config.parent.mkdir(parents=True, exist_ok=True)
    try:
        with args.config.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{args.config} exists already, and is left as it is; name another file with -c") from None
    if args.json:
        print_record({"config": str(args.config), "site": site}, as_json=True)
    else:
        print(f"Wrote {args.config}, for simulated instruments. To try it, run these in two terminals:\n")
        print(f"    prognosd sim\n    prognosd run -c {shlex.quote(str(args.config))}\n")
        print("and open http://127.0.0.1:9180/")
    return 0
