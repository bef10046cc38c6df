"""`prognosd schema`."""

import argparse
import json
from pathlib import Path

from daemon.cli.output import add_json_option, note, print_rows
from daemon.cli.schemas import schema_makers
from daemon.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="config, or a payload; without one, list them")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write NAME.schema.json there; all without a NAME")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    makers = schema_makers()
    if args.name and args.name not in makers:
        raise InputError(f"there is no schema {args.name!r}; choose from {', '.join(makers)}")
    schemas = {name: make() for name, make in makers.items() if args.name in (None, name)}
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        for name, schema in schemas.items():
            (args.out / f"{name}.schema.json").write_text(json.dumps(schema, indent=2) + "\n")
        note(f"Wrote {', '.join(schemas)} to {args.out}.")
    elif args.name:
        print(json.dumps(schemas[args.name], indent=None if args.json else 2))
    else:
        print_rows([{"name": name, "describes": schema["title"]} for name, schema in schemas.items()], args.json)
    return 0
