"""What a generator's pipeline publishes, and what it shows of itself: its latest message, and more."""

from typing import Annotated, Literal

from config.meaning import OWN_UNIT, SHARE, means
from daemon.core.messages import Delivery, Message
from daemon.core.status import PartStatus
from models.control.phases import Phase
from models.softsensor.states import PlantState

_ValidFor = Annotated[float, means("After this long, treat the message as stale.", "s")]
_Energy = Annotated[float | None, means("Energy per mass of ozone, where the units are known.", "kWh/kg")]


class Concentration(Message, kw_only=True):
    """The estimate for one poll, with its 90% interval. `reason` says why it is null."""

    topic = "ozone/{name}/concentration"
    retained = True
    delivery = Delivery.ESTIMATE

    estimate: Annotated[
        float | None, means("Estimated concentration.", OWN_UNIT, metric="estimate", entity="Concentration", digits=1)
    ] = None
    low: Annotated[float | None, means("Lower end of the 90% interval.", OWN_UNIT, metric="estimate_low")] = None
    high: Annotated[float | None, means("Upper end of the 90% interval.", OWN_UNIT, metric="estimate_high")] = None
    in_range: Annotated[bool | None, means("Whether the inputs are in the trained range.", metric="in_range")] = None
    model_version: Annotated[int | None, means("The live model version.", metric="model_version")] = None
    measured: Annotated[
        float | None, means("The analyser's reading.", OWN_UNIT, metric="measured", entity="Analyser", digits=1)
    ] = None
    error: Annotated[float | None, means("Estimate minus reading.", OWN_UNIT, entity="Estimate error", digits=2)] = None
    unit: Annotated[str | None, means("The unit of every concentration.")] = None
    valid_for_s: _ValidFor
    reason: Annotated[str | None, means("Why there is no estimate.")] = None
    paused: Annotated[str | None, means("Why it does not learn from the analyser.", metric="learning_paused")] = None
    loss: Annotated[
        float | None,
        means("Share of output lost since commissioning.", SHARE, metric="loss_ratio", entity="Output loss", digits=1),
    ] = None
    loss_reason: Annotated[str | None, means("Why `loss` is null.")] = None
    extra_power: Annotated[
        float | None,
        means(
            "Share by which power exceeds what the same output took at commissioning.",
            SHARE,
            metric="extra_power_ratio",
            entity="Extra power",
            digits=1,
        ),
    ] = None
    extra_power_reason: Annotated[str | None, means("Why `extra_power` is null.")] = None
    cleaning_date: Annotated[
        str | None, means("The day (UTC) on which `loss` will pass `loss_limit`. Null with no clear trend.")
    ] = None
    plant_state: Annotated[PlantState | None, means("What the inputs, the power and the analyser show together.")] = (
        None
    )
    suspect_input: Annotated[str | None, means("The input that is wrong, or may be.")] = None
    power: Annotated[float | None, means("Power drawn, in the unit of its point.")] = None
    kwh_per_kg: _Energy = None
    kg_per_h: Annotated[float | None, means("Ozone made, where the units and the gas flow are known.", "kg/h")] = None


class OzoneStatus(Concentration, PartStatus, kw_only=True):
    section, metric_prefix, metric_label = "ozone", "ozone", "generator"

    name: str
    method: str
    state: Literal["collecting", "estimating", "training", "on trial", "refused"]
    recent_error: Annotated[float | None, means("Mean absolute error of late.", OWN_UNIT, metric="recent_error")]
    stored_error: Annotated[float | None, means("The same, before drift correction.", OWN_UNIT)]
    pinned: bool
    tolerance: Annotated[
        float | None, means("The error beyond which a sample is a miss.", OWN_UNIT, metric="tolerance")
    ]
    samples: Annotated[int, means("Readings learned from.")]
    misses: Annotated[int, means("Samples toward the next training.", metric="misses")]
    retrain_after: int
    retrainings: Annotated[int, means("Models that went live.", metric="retrainings_total")]
    rejections: Annotated[int, means("Candidate models that were rejected.", metric="rejections_total")]
    lag_s: float

    def row(self) -> dict[str, object]:
        return {
            "generator": self.name,
            "state": self.plant_state,
            "estimate": None if self.estimate is None else f"{self.estimate:.4g} {self.unit or ''}",
            "analyser": None if self.measured is None else f"{self.measured:.4g}",
            "loss": None if self.loss is None else f"{self.loss:z.1%}",
            "extra power": None if self.extra_power is None else f"{self.extra_power:z.1%}",
            "recent error": None if self.recent_error is None else f"{self.recent_error:.4g}",
            "model": self.model_version and f"v{self.model_version}{' pinned' if self.pinned else ''}",
            "to retrain": f"{self.misses}/{self.retrain_after}",
            "note": self.reason or (self.paused and f"not learning: {self.paused}") or self.state,
        }


class Totals(Message, kw_only=True):
    """What a generator has made and used since counting began. Nothing is added for time that is not covered."""

    topic = "ozone/{name}/totals"
    retained = True
    delivery = Delivery.LIVE

    kg: Annotated[float | None, means("Ozone made.", "kg")]
    kwh: Annotated[float | None, means("Energy used.", "kWh")]
    run_hours: Annotated[float | None, means("Time running.", "h")]
    hours_since_cleaning: Annotated[float, means("Time running since `cleaned_at`, or else in all.", "h")]
    cleaned_at: Annotated[str | None, means("When a cleaning was last recorded: UTC, RFC 3339.")]
    coverage: Annotated[float, means("The share of the time that the least complete of the totals covers.", SHARE)]
    reason: Annotated[str | None, means("Why a total is null.")]


class Advice(Message, kw_only=True):
    """The setpoints that give `target`, and the estimate there. `reason` says why they are null or fall short."""

    topic = "ozone/{name}/advice"
    retained = True
    delivery = Delivery.LIVE

    setpoints: Annotated[dict[str, float] | None, means("Where each should end up, in the unit of its point.")] = None
    reachable: Annotated[bool | None, means("Whether the target can be reached.", metric="reachable")] = None
    estimate: Annotated[float | None, means("The concentration at those setpoints.", OWN_UNIT)] = None
    low: Annotated[float | None, means("Lower end of its 90% interval.", OWN_UNIT)] = None
    high: Annotated[float | None, means("Upper end of its 90% interval.", OWN_UNIT)] = None
    in_range: Annotated[bool | None, means("Whether the inputs there are in the trained range.")] = None
    model_version: Annotated[int | None, means("The model version that the advice rests on.")] = None
    power: Annotated[float | None, means("The power at those setpoints, in the unit of its point.")] = None
    kwh_per_kg: _Energy = None
    reason: Annotated[str | None, means("Why there is no advice, or why it falls short.")] = None
    target: Annotated[float | None, means("Target concentration, where it is known.", OWN_UNIT, metric="target")]
    target_kg_h: Annotated[float | None, means("The target, where it is a rate.", "kg/h")] = None
    mode: Annotated[Literal["advise", "write"], means("Whether setpoints may be written.")]
    phase: Annotated[Phase | None, means("In write mode, who has the setpoints.")] = None
    hold: Annotated[str | None, means("Why the target is not being followed.", metric="holding")]
    valid_for_s: _ValidFor


class ControlStatus(Advice, PartStatus, kw_only=True):
    section, metric_prefix, metric_label = "control", "control", "generator"

    name: str
    needs_resume: Annotated[bool, means("Whether a hold waits for an operator.", metric="needs_resume")]
    present: Annotated[dict[str, float | None], means("The setpoints, as read from the device.")]
    departure: Annotated[float | None, means("How far the analyser stands above the commissioning model.", SHARE)]
    writes: Annotated[int, means("Setpoints written.", metric="writes_total")]

    def row(self) -> dict[str, object]:
        hold = self.hold or self.reason
        return {
            "control": self.name,
            "mode": self.mode,
            "phase": self.phase,
            "target": self.target,
            "setpoints": self.setpoints,
            "hold": hold,
        }
