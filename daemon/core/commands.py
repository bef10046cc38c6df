"""What an operator can ask of the running daemon, over MQTT or from the command line."""

from datetime import datetime
from typing import Annotated

import msgspec

from config.base import Name

CommandId = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
VersionNumber = Annotated[int, msgspec.Meta(ge=1)]


class Command(msgspec.Struct, tag_field="command", forbid_unknown_fields=True, kw_only=True):
    """`name` is a battery or a generator; where both have it, write `batteries/NAME` or `ozone/NAME`."""

    id: CommandId
    name: Annotated[str, msgspec.Meta(max_length=80)]


class NewCell(Command, tag="new_cell"):
    """Start a new history on a channel, and keep the old one."""

    cell_id: Name | None = None


class LabValue(Command, tag="lab_value"):
    """Give a laboratory concentration, in the model's unit, with the time that its sample was taken."""

    value: float
    sampled_at: Annotated[datetime, msgspec.Meta(tz=True)]


class PauseLearning(Command, tag="pause_learning"):
    """Stop learning until resumed."""


class ResumeLearning(Command, tag="resume_learning"):
    """Learn again."""


class Retrain(Command, tag="retrain"):
    """Train a candidate now."""


class Pin(Command, tag="pin"):
    """Keep a version live, by default the present one."""

    version: VersionNumber | None = None


class Unpin(Command, tag="unpin"):
    """Let later versions go live again."""


class Rollback(Command, tag="rollback"):
    """Return to a version, by default the one that was live before."""

    version: VersionNumber | None = None


class SetTarget(Command, tag="set_target"):
    """Change the concentration that control aims for."""

    value: float


class ResumeControl(Command, tag="resume_control"):
    """End a hold that waits for an operator."""


class ImportHistory(Command, tag="import_history"):
    """Put the earlier cycles of a part-aged cell in front of its history. Not offered over MQTT: it names a file."""

    file: str


RemoteCommand = (
    NewCell | LabValue | PauseLearning | ResumeLearning | Retrain | Pin | Unpin | Rollback | SetTarget | ResumeControl
)
AnyCommand = RemoteCommand | ImportHistory
