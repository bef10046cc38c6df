"""The registry entry of this kind of pipeline."""

from config.ozone import Ozone
from daemon.core.commands import LEARNING_COMMANDS
from daemon.core.pipeline import PipelineKind, lazy

KIND = PipelineKind("generator", Ozone, lazy("daemon.pipelines.ozone.pipeline:build"), {}, commands=LEARNING_COMMANDS)
