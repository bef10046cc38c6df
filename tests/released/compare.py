"""How a recording of the scenario differs from the released one."""

import math
from difflib import SequenceMatcher

RELATIVE = 1e-6
ABSOLUTE = 1e-9
SHOWN = 5


def compare(released, new, *, ignore=(), relative=RELATIVE, shown=SHOWN):
    """Lines that describe the differences, at most `shown` for each topic, table or library; none if they agree.

    New fields, topics and tables are allowed; new messages or rows among the released ones are not. `ignore` names
    what is meant to differ: a whole series ("events"), or one of its fields ("events.message").
    """
    lines, new_series = [], _series(new)
    for name, rows in _series(released).items():
        if name in ignore:
            continue
        skipped = {field.removeprefix(f"{name}.") for field in ignore if field.startswith(f"{name}.")}
        found = list(_row_differences(rows, new_series.get(name, []), skipped, relative))
        lines += [f"{name}: {line}" for line in found[:shown]]
        if len(found) > shown:
            lines.append(f"{name}: and {len(found) - shown} more differences, in {len(rows)} released rows")
    return lines


def differences(old, new, relative=RELATIVE, path=""):
    """Yields a line for each place where two JSON values differ. `new` may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            inner = f"{path}.{key}" if path else key
            yield from differences(value, new[key], relative, inner) if key in new else [f"{inner} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, relative, f"{path}[{index}]")
    elif not _same(old, new, relative):
        yield f"{path} was {old!r}, is {new!r}"


def _same(old, new, relative):
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in (old, new)):
        return math.isclose(old, new, rel_tol=relative, abs_tol=ABSOLUTE)
    return type(old) is type(new) and old == new


def _series(recording):
    return {**recording["published"], "written": recording["written"], **recording["stored"]}


def _row_differences(old, new, skipped, relative):
    """Rows are paired by their labels, so that one added or lost does not make all later ones differ."""
    labels = [[_label(row, skipped) for row in rows] for rows in (old, new)]
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(None, *labels, autojunk=False).get_opcodes():
        before, after = old[old_start:old_end], new[new_start:new_end]
        if len(before) != len(after):
            yield from (f"missing {row}" for row in before)
            yield from (f"extra {row}" for row in after)
            continue
        for was, now in zip(before, after, strict=True):
            kept = {field: value for field, value in was.items() if field not in skipped}
            if changes := "; ".join(differences(kept, now, relative)):
                yield f"[{', '.join(f'{field} {value}' for field, value in _label(was, ()))}] {changes}"


def _label(row, skipped):
    fields = "at", "time", "kind", "id", "channel", "cycle", "point", "version"
    return tuple((field, row[field]) for field in fields if field in row and field not in skipped)
