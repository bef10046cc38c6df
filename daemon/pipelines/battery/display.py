"""How a cell shows itself to a battery engineer."""

import math
from collections.abc import Mapping
from typing import Any

from daemon.core.display import Display, Figure, Glance

_NO_DATE = "9999"


def _glance(parts: Mapping[str, Any]) -> Glance:
    """The next to fail comes first, by date: cells that cycle at different paces cannot be compared in cycles."""
    if folder := parts.get("folders"):
        read = f"{folder.cells - folder.waiting} of {folder.cells} cells have been read, from {folder.files} files."
        state = "Folder unreadable" if folder.reason else "Reading a folder" if folder.waiting else "Following a folder"
        return Glance(state, folder.reason or read, is_well=not folder.reason, order=(_NO_DATE, math.inf))
    cell = parts["batteries"]
    left = math.inf if cell.eol_age is None else cell.eol_age - cell.age
    if cell.rul_high == 0:
        return Glance(
            "End of life", "It has passed its end-of-life capacity.", is_finished=True, order=(_NO_DATE, left)
        )
    is_below = None not in (cell.capacity_ah, cell.eol_ah) and cell.capacity_ah <= cell.eol_ah
    is_due = left <= 0 or is_below or (cell.eol_date is None and "near_end" in cell.warnings)
    invalid = cell.last_cycle_reason and f"The last discharge is not valid: {cell.last_cycle_reason}"
    return Glance(
        cell.activity.capitalize(),
        cell.reason or invalid,
        is_live=cell.activity != "no data",
        order=("" if is_due else cell.eol_date or _NO_DATE, left),
        restated={} if cell.eol_age is None else {"batteries.rul_cycles": (max(left, 0), cell.age_unit)},
    )


def _offers(command: str, parts: Mapping[str, Any]) -> bool:
    if not (cell := parts.get("batteries")):
        return False
    applies = {"pause_learning": cell.learning, "resume_learning": not cell.learning, "unpin": cell.pinned}
    return bool(applies.get(command, True))


DISPLAY = Display(
    "Cells",
    (
        Figure("batteries.eol_date", "End of life", ("batteries.eol_date_low", "batteries.eol_date_high")),
        Figure("batteries.rul_cycles", "Life left", ("batteries.rul_low", "batteries.rul_high"), "batteries.reason"),
        Figure("batteries.soh", "Health"),
        Figure("batteries.capacity_ah", "Capacity"),
        Figure("batteries.cycle", "Cycles run"),
        Figure("batteries.last_cycle_wall", "Last discharge"),
    ),
    _glance,
    {
        "batteries": "Life and model",
        "folders": "Folder",
        "cycle": "Last discharge",
        "cycle.cycle": "Number",
        "batteries.eol_cycle": "End-of-life cycle",
        "batteries.eol_age": "Age at end of life",
        "batteries.eol_ah": "End-of-life capacity",
        "batteries.last_cycle_reason": "Last discharge left out because",
        "batteries.reason": "No forecast because",
        "batteries.basis": "About the forecast",
        "batteries.type": "Cell type",
        "batteries.misses": "Missed forecasts",
        "batteries.retrain_after": "Misses before retraining",
        "batteries.pinned": "Model pinned",
        "cell_id": "Cell on the channel",
        "cycle.cc_charge_s": "Constant-current charge",
        "cycle.cv_charge_s": "Constant-voltage charge",
        "cycle.cv_charge_ah": "Charge at constant voltage",
        "cycle.reason": "Left out because",
        "cycle.missed_before": "Unseen cycles before it",
        "new_cell": "Put in a new cell",
        "undo_swap": "Undo a cell swap",
        "import_history": "Import earlier cycles",
        "battery-errors": "Missed forecasts",
    },
    _offers,
    by_age=True,
)
