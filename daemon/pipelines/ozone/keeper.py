"""Keeps a generator's soft sensor in step with its library: loads versions, saves new ones, and saves learned state.

The sensor works in the units of the config. The library stays in the units of its commissioning model.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from config.schema import Config
from daemon.core.ports import Executor
from daemon.pipelines.ozone.saving import SaveSchedule
from daemon.pipelines.ozone.store import OzoneStore
from daemon.pipelines.ozone.units import filled, in_units
from models.errors import ModelError
from models.library import Library
from models.library.version import Version
from models.softsensor.learner import Columns, Proposal, Settings
from models.softsensor.model import OzoneModel, Units
from models.softsensor.sensor import SoftSensor
from models.softsensor.stored import model_from, save_model

T = TypeVar("T")
log = logging.getLogger(__name__)

_RETRY_TICKS = 60  # after a refusal, since a read may fail only once


class _StateMeta(msgspec.Struct):
    inputs: tuple[str, ...]
    commissioning: int | None
    library_units: Units  # with the config's in place of any that the model does not state
    units: Units  # of the saved arrays
    learning: bool
    loss_reported: bool


class Keeper:
    """The sensor's host in the daemon. `report(kind, message)` raises an event, and `wall` dates a sensor's time."""

    def __init__(
        self,
        name: str,
        config: Config,
        *,
        worker: Executor,
        disk: Executor,
        report: Callable[[str, str], None],
        wall: Callable[[float], float],
        store: OzoneStore,
    ) -> None:
        section = config.ozone[name]
        self._name, self._worker, self._disk, self._report = name, worker, disk, report
        self._wall, self._store = wall, store
        self._settings = Settings(section.method, section.tolerance, section.retrain_after, section.analyser_lag_s)
        self._input_units = {key: config.point(reference).unit for key, reference in section.inputs.items()}
        self._other_units = [config.point(ref).unit if ref else None for ref in (section.analyser, section.power)]
        folder = Path(config.state_dir) / section.library_folder(name)
        self.library = Library(folder, cap_bytes=int(config.storage.library_mb * 1e6))
        self.refusal: str | None = None  # why the library's model cannot be used
        self.commissioning: OzoneModel | None = None
        self.loss_reported = False
        self.retrainings = self.rejections = 0
        self._lineage: int | None = None  # the number of the commissioning version
        self._closed = self._cannot_save = False
        self._library_units = self._configured_units(tuple(section.inputs))
        self.sensor = SoftSensor(
            Columns(tuple(section.inputs), "concentration", self._library_units), self._settings, self
        )
        self._schedule = SaveSchedule(self.sensor)
        self._ticks = 0
        self._follow_library(starting=True)

    @property
    def model(self) -> OzoneModel | None:
        return None if self.refusal else self.sensor.learner.model

    def tick(self) -> None:
        self._ticks += 1
        if self.library.changed() or (self.refusal and self._ticks % _RETRY_TICKS == 0):
            self._follow_library(starting=False)
        if self._schedule.tick(self.sensor):
            self.save_state()

    def save_state(self) -> None:
        if self.refusal:
            return
        sensor, model = self.sensor, self.model
        inputs, _, units = sensor.columns
        meta = _StateMeta(inputs, self._lineage, self._library_units, units, sensor.learning, self.loss_reported)
        self._schedule.saved(sensor)
        job = partial(
            self.library.save_state, model.version if model else 0, sensor.snapshot(), msgspec.to_builtins(meta)
        )
        self._disk(job, lambda _: self._note_save(None), self._note_save)

    def close(self) -> None:
        self.save_state()
        self._closed = True

    def run(self, job: Callable[[], T], done: Callable[[T | None], None]) -> None:
        sensor = self.sensor

        def finish(result: T | None) -> None:
            if self.sensor is sensor and not self._closed:
                done(result)

        def fail(error: Exception) -> None:
            log.error("%s: a training job failed: %s", self._name, error)
            finish(None)

        self._worker(job, finish, fail)

    def propose(self, proposal: Proposal) -> None:
        sensor, parent = self.sensor, self.model

        def saved(outcome: tuple[int, bool]) -> None:
            number, went_live = outcome
            if self._closed:
                return
            if not went_live or self.sensor is not sensor or self.model is not parent:  # an operator stepped in
                sensor.learner.withdraw()
                self._follow_library(starting=False)
                return
            model = replace(proposal.model, version=number)
            if parent is None:
                self.commissioning, self._lineage = model, number
            sensor.install(model, self.commissioning, retrained=parent is not None)
            self.retrainings += 1
            self._report("retrained", f"version {number} is live: {proposal.reason}")
            self.save_state()

        def failed(error: Exception) -> None:
            sensor.learner.withdraw()
            if not self._closed:
                self._report("data dropped", f"a new model could not be saved, and is not used: {error}")

        stored = in_units(proposal.model, sensor.columns.units, self._library_units)
        span: dict[str, float | str | None] = {"samples": proposal.samples}
        for key, time in zip(("from", "to"), proposal.times or (), strict=False):
            span[key] = datetime.fromtimestamp(self._wall(time), UTC).isoformat(timespec="seconds")
        save = partial(
            save_model, self.library, stored, proposal.reason, span, proposal.scores, parent.version if parent else None
        )
        self._disk(save, saved, failed)

    def rejected(self, message: str) -> None:
        self.rejections += 1
        self._report("rejected", message)

    def missed(self, time: float, inputs: Sequence[float], value: float, stored: float) -> None:
        assert self.model
        names, _, units = self.sensor.columns
        named = dict(zip(names, inputs, strict=True))
        self._store.add_miss(self._wall(time), stored, value, self.model.version, units.target, named)

    def _note_save(self, error: Exception | None) -> None:
        """An outage is logged once, and once more when it ends."""
        if error and not self._cannot_save:
            log.error("%s: cannot save its state: %s", self._name, error)
        elif self._cannot_save and not error:
            log.info("%s: its state is being saved again", self._name)
        self._cannot_save = error is not None

    def _configured_units(self, inputs: tuple[str, ...]) -> Units:
        return Units(tuple(self._input_units[name] for name in inputs), *self._other_units)

    def _follow_library(self, starting: bool) -> None:
        before = self.model
        try:
            version = self.library.live()
            number = version.manifest.version if version else None
            if starting or self.refusal or number != (before and before.version):
                self._load(version, starting)
            self.sensor.learner.pinned = self.library.index().pinned
        except (ModelError, OSError) as error:
            if str(error) != self.refusal:
                self._report("model refused", f"there is no estimate and no learning: {error}")
            self.refusal = str(error)
        for problem in self.library.take_problems():
            self._report("data dropped", problem)
        model = self.model
        if self.sensor.learner.pinned or self.refusal:
            self.sensor.learner.withdraw(keep_misses=True)
        if model is None and not self.refusal and (starting or before):
            self._report("collecting", f"there is no model yet: the first needs {self.sensor.learner.needed} samples")
        elif model and model is not before and not starting:
            kind = "rolled back" if before and model.version < before.version else "model changed"
            self._report(
                kind, f"version {model.version} is live" + (f", in place of {before.version}" if before else "")
            )

    def _load(self, version: Version | None, starting: bool) -> None:
        """Raises ModelError if the version does not suit the config."""
        model = version and model_from(version)
        inputs = model.inputs if model else tuple(self._input_units)
        if set(inputs) != set(self._input_units):
            raise ModelError(f"the model's inputs are {', '.join(inputs)}, not {', '.join(self._input_units)}")
        lineage = version.manifest.commissioning if version else None
        state, meta = self._saved_state()
        configured = self._configured_units(inputs)
        related = meta is not None and (meta.inputs, meta.commissioning) == (inputs, lineage)
        # A model that states no units takes those of the first config that runs it, and then holds to them.
        library_units = model.units if model else configured
        if model and meta and related:
            library_units = filled(library_units, meta.library_units)
        library_units = filled(library_units, configured)
        units = filled(configured, library_units)
        baseline = version and self.library.commissioning(version)
        commissioning = model = model and in_units(model, library_units, units)
        if not (model and baseline and baseline.manifest.version == model.version):
            commissioning = baseline and in_units(model_from(baseline), library_units, units)

        old = self.sensor
        sensor = SoftSensor(
            Columns(inputs, model.target if model else "concentration", units), self._settings, self, old.lag
        )
        sensor.learning = meta.learning if meta and (starting or self.refusal) else old.learning
        if model:
            sensor.install(model, commissioning, retrained=False)
        resumed = starting and related and meta is not None and meta.units == units
        if state and meta and resumed:
            try:
                sensor.restore(state.arrays, same_version=state.manifest.version == (model.version if model else 0))
            except ValueError as error:
                self._report("data dropped", f"the learned state cannot be used: {error}")
            self.loss_reported = meta.loss_reported
        self.loss_reported &= starting or lineage == self._lineage
        self.sensor, self.commissioning, self.refusal = sensor, commissioning, None
        self._lineage, self._library_units = lineage, library_units
        self._schedule.saved(sensor)
        if model and not resumed:
            self.save_state()

    def _saved_state(self) -> tuple[Version | None, _StateMeta | None]:
        state = self.library.load_state()
        try:
            return state, state and msgspec.convert(state.manifest.meta, _StateMeta)
        except msgspec.ValidationError as error:
            self._report("data dropped", f"the learned state cannot be used: {error}")
            return None, None
