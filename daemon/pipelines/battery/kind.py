"""The registry entry of this kind of pipeline."""

from config.battery import Battery
from daemon.core.commands import LEARNING_COMMANDS
from daemon.core.pipeline import PipelineKind, lazy

KIND = PipelineKind("cell", Battery, lazy("daemon.pipelines.battery.pipeline:build"), {}, commands=LEARNING_COMMANDS)
