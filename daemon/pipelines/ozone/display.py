"""How a generator shows itself to an operator."""

from collections.abc import Mapping
from typing import Any

from daemon.core.display import Display, Figure, Glance

BY_OPERATOR = "learning is paused"

# The words for each state, and whether it is an ordinary one.
_STATES = {
    "running_well": ("Running", True),
    "off": ("Switched off", True),
    "warming_up": ("Warming up", True),
    "analyser_zeroing": ("Running, no analyser reading", True),
    "plant_changed": ("Running, output has changed", True),
    "input_wrong": ("An input reads wrong", False),
    "analyser_wrong": ("Analyser not trusted", False),
    "cannot_tell": ("Readings disagree", False),
}
_IN_THE_STATE = {"ozone.plant_state"}  # by itself it says "running well" of a fouled generator
_NEEDS_ANALYSER = frozenset(f"ozone.{field}" for field in ("recent_error", "stored_error"))
_NEEDS_ESTIMATE = _NEEDS_ANALYSER | {f"ozone.{field}" for field in ("loss", "extra_power", "cleaning_date", "state")}


def _glance(parts: Mapping[str, Any]) -> Glance:
    ozone, control = parts["ozone"], parts.get("control")
    state, is_well = _STATES.get(ozone.plant_state or "", ("Running", True))
    detail, withheld = ozone.reason or ozone.paused, _NEEDS_ANALYSER if ozone.measured is None else frozenset()
    if ozone.estimate is None:
        withheld = _NEEDS_ESTIMATE
        if ozone.state == "collecting" and ozone.measured is not None and is_well:
            state = "Learning its first model"
        elif state.startswith("Running") or (ozone.measured is None and ozone.power is None and not is_well):
            state, is_well = "No estimate", False
    elif control and control.mode == "write" and control.hold and control.phase != "standing_by":
        state, detail, is_well = "Control held", control.hold, False
    return Glance(state, detail, is_well, order=(is_well,), withheld=withheld | _IN_THE_STATE)


def _offers(command: str, parts: Mapping[str, Any]) -> bool:
    ozone, control = parts["ozone"], parts.get("control")
    # Another reason for not learning hides the operator's, so then both are offered.
    applies = {"pause_learning": ozone.paused != BY_OPERATOR, "resume_learning": ozone.paused, "unpin": ozone.pinned}
    return bool((applies | {"set_target": control, "resume_control": control, "writes": control}).get(command, True))


DISPLAY = Display(
    "Generators",
    (
        Figure("ozone.estimate", "Concentration", ("ozone.low", "ozone.high"), "ozone.reason"),
        Figure("ozone.measured", "Analyser", note="ozone.paused"),
        Figure("control.target", "Target", note="control.reason"),
        Figure("ozone.loss", "Output loss", note="ozone.loss_reason"),
        Figure("ozone.extra_power", "Extra power", note="ozone.extra_power_reason", is_column=False),
        Figure("ozone.kg_per_h", "Production", is_column=False),
        Figure("ozone.cleaning_date", "Cleaning due"),
    ),
    _glance,
    {
        "ozone": "Estimate and model",
        "ozone.state": "Model",
        "ozone.reason": "No estimate because",
        "ozone.paused": "Not learning because",
        "ozone.loss_reason": "Loss unknown because",
        "ozone.extra_power_reason": "Extra power unknown because",
        "ozone.stored_error": "Error before drift correction",
        "ozone.samples": "Readings learned from",
        "ozone.misses": "Missed readings",
        "ozone.retrain_after": "Misses before retraining",
        "ozone.rejections": "Models rejected",
        "ozone.pinned": "Model pinned",
        "ozone.lag_s": "Analyser lag",
        "in_range": "Inputs in the trained range",
        "kwh_per_kg": "Specific energy",
        "control.setpoints": "Advised",
        "control.present": "Present",
        "control.estimate": "Expected concentration",
        "control.low": "Expected, at least",
        "control.high": "Expected, at most",
        "control.hold": "Held because",
        "control.reachable": "Target reachable",
        "control.needs_resume": "Waits for an operator",
        "control.departure": "Analyser above the model",
        "control.target_kg_h": "Target rate",
        "totals.kg": "Ozone made",
        "totals.kwh": "Energy used",
        "totals.run_hours": "Running time",
        "totals.hours_since_cleaning": "Running since cleaning",
        "totals.cleaned_at": "Last cleaned",
        "lab_value": "Enter a lab value",
        "cleaned": "Record a cleaning",
        "set_target": "Set the target",
        "errors": "Missed readings",
        "writes": "Setpoints written",
    },
    _offers,
)
