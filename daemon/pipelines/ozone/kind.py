"""The registry entry of this kind of pipeline, and its commands."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from config.meaning import OWN_UNIT
from config.ozone import Ozone
from daemon.core.commands import LEARNING_COMMANDS, Command
from daemon.core.pipeline import PipelineKind, each, lazy
from daemon.pipelines.ozone import alarms, store, totals
from daemon.pipelines.ozone.display import DISPLAY
from daemon.pipelines.ozone.messages import Advice, Concentration, ControlStatus, OzoneStatus, Totals


class LabValue(Command, tag="lab_value"):
    """Give a laboratory concentration, in the model's unit, with the time that its sample was taken."""

    value: Annotated[float, Meta(description="the concentration")]
    sampled_at: Annotated[datetime, Meta(tz=True, description="when the sample was taken, as 2027-01-31T08:00Z")]


class Cleaned(Command, tag="cleaned"):
    """Record that a generator's cell has been cleaned."""


class SetTarget(Command, tag="set_target"):
    """Change the concentration that control aims for."""

    value: Annotated[float, Meta(description="the new target, inside target_range")]


class ResumeControl(Command, tag="resume_control"):
    """End a hold that waits for an operator."""


def _unit_points(section: Ozone) -> dict[str, str | None]:
    outputs = section.control.outputs if section.control else {}
    setpoints = {f"setpoints.{name}": output.point for name, output in outputs.items()}
    return {OWN_UNIT: section.analyser, "power": section.power, **setpoints}


KIND = PipelineKind(
    noun="generator",
    section=Ozone,
    build=each(lazy("daemon.pipelines.ozone.pipeline:OzonePipeline")),
    messages={"concentration": Concentration, "advice": Advice, "totals": Totals},
    alarms=alarms.RULES,
    commands=(LabValue, Cleaned, *LEARNING_COMMANDS, SetTarget, ResumeControl),
    display=DISPLAY,
    statuses=(OzoneStatus, ControlStatus),
    exports={
        "concentrations": store.export_concentrations,
        "errors": store.export_errors,
        "totals": totals.export_totals,
        "writes": store.export_writes,
    },
    unit_points=_unit_points,
    model_checks={"ozone": lazy("models.softsensor.stored:model_from")},
    writable=lambda section: section.control.writable() if section.control else (),
)
