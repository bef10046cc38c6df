"""`prognosd library`: look at a model library and choose its live version. Safe beside a running daemon."""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from daemon.cli.output import add_json_option, note, print_record, print_rows
from daemon.errors import InputError
from models.errors import ModelError

if TYPE_CHECKING:
    from models.library import Library, Manifest, Version


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("--library", type=Path, required=True, metavar="DIR", help="the library's folder")
        add_json_option(action)
        action.set_defaults(run=run)
        return action

    def add_version(action: argparse.ArgumentParser, default: str) -> None:
        action.add_argument("number", type=int, nargs="?", metavar="VERSION", help=f"default: {default}")

    add("list", _list, "list the versions")
    add_version(add("show", _show, "show one version in full"), "the live one")
    add_version(add("pin", _pin, "make a version live and keep it so"), "the live one")
    add("unpin", _unpin, "let new versions go live again")
    add_version(add("rollback", _rollback, "go back to an earlier version"), "the one that was live before")
    export = add("export", _export, "write one version to a file")
    export.add_argument("file", type=Path, metavar="FILE")
    add_version(export, "the live one")
    add("import", _import, "add an exported version and make it live").add_argument("file", type=Path, metavar="FILE")


def _list(args: argparse.Namespace) -> int:
    library = _existing(args.library, read_only=True)
    live, pinned = library.live(), library.index().pinned
    rows = []
    for number in library.numbers():
        try:
            rows.append(_summary(library.load(number).manifest, live, pinned))
        except ModelError as error:
            note(str(error))
    print_rows(rows, args.json)
    if not rows:
        note(f"{args.library} holds no model yet")
    return _finish(library)


def _show(args: argparse.Namespace) -> int:
    library = _existing(args.library, read_only=True)
    live = library.live()
    version = live if args.number is None else library.load(args.number)
    if version is None:
        raise InputError("; ".join([f"{args.library} holds no usable model", *library.take_problems()]))
    manifest = version.manifest
    details = {
        "span": manifest.span,
        "meta": manifest.meta,
        "arrays": {name: "x".join(map(str, array.shape)) or "1" for name, array in version.arrays.items()},
        "arrays_sha256": manifest.arrays_sha256,
    }
    print_record(_summary(manifest, live, library.index().pinned) | details, args.json)
    return _finish(library)


def _pin(args: argparse.Namespace) -> int:
    library = _existing(args.library)
    return _report(args, library, library.pin(args.number), "is live and pinned")


def _unpin(args: argparse.Namespace) -> int:
    library = _existing(args.library)
    return _report(args, library, library.unpin(), "is live, and not pinned")


def _rollback(args: argparse.Namespace) -> int:
    library = _existing(args.library)
    return _report(args, library, library.rollback(args.number), "is live")


def _export(args: argparse.Namespace) -> int:
    library = _existing(args.library, read_only=True)
    if args.file.resolve().parent == args.library.resolve():
        raise InputError(f"{args.file} is inside the library: export to another folder")
    return _report(args, library, library.export_file(args.file, args.number), f"was written to {args.file}")


def _import(args: argparse.Namespace) -> int:
    from models.library import Library

    library = Library(args.library)
    number, is_live = library.import_file(args.file, _check_model)
    return _report(args, library, number, "is live" if is_live else "is stored, but another version is pinned")


def _check_model(version: "Version") -> None:
    """Raises ModelError unless a pipeline could load it."""
    from daemon.registry import pipeline_kinds

    checks = {name: check for kind in pipeline_kinds().values() for name, check in kind.model_checks.items()}
    if version.manifest.kind not in checks:
        raise ModelError(f"it is a model of an unknown kind, {version.manifest.kind[:40]!r}")
    checks[version.manifest.kind](version)


def _existing(folder: Path, read_only: bool = False) -> "Library":
    from models.library import Library

    if not folder.is_dir():
        raise InputError(f"there is no model library at {folder}")
    library = Library(folder, read_only=read_only)
    if not read_only and not library.numbers():
        raise InputError(f"{folder} holds no model yet")
    return library


def _summary(manifest: "Manifest", live: "Version | None", pinned: bool) -> dict[str, object]:
    is_live = live is not None and live.manifest.version == manifest.version
    return {
        "version": manifest.version,
        "live": is_live,
        "pinned": is_live and pinned,
        "commissioning": manifest.commissioning == manifest.version,
        "kind": manifest.kind,
        "created": datetime.fromtimestamp(manifest.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "parent": manifest.parent,
        "scores": manifest.scores,
        "reason": manifest.reason,
    }


def _report(args: argparse.Namespace, library: "Library", number: int | None, outcome: str) -> int:
    if args.json:
        index = library.index()
        print_record({"version": number, "live_version": index.live, "pinned": index.pinned}, as_json=True)
    else:
        print(f"Version {number} {outcome}.")
    return _finish(library)


def _finish(library: "Library") -> int:
    for problem in library.take_problems():
        note(problem)
    return 0
