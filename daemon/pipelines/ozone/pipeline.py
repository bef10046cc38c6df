"""One generator, live: polls in, a concentration out for each, the analyser's readings learned from, and control."""

from msgspec.structs import asdict, replace

from config.schema import Config
from daemon.core.commands import Command, Outcome, Retrain
from daemon.core.pipeline import Pipeline
from daemon.core.ports import Ports, Reporter
from daemon.core.status import Chart, PartStatus
from daemon.errors import InputError
from daemon.pipelines.ozone.alarms import CEILING, CONTROL_HELD, SensorAlarms
from daemon.pipelines.ozone.control.controller import Controller
from daemon.pipelines.ozone.kind import Cleaned, LabValue, ResumeControl, SetTarget
from daemon.pipelines.ozone.live_model import LiveModel
from daemon.pipelines.ozone.messages import Concentration, OzoneStatus
from daemon.pipelines.ozone.store import GeneratorLog
from daemon.pipelines.ozone.totals import Fouling, ProductionTotals, Rates
from drivers.reading import Instant, Readings
from models.softsensor.estimator import Estimate
from models.softsensor.model import LARGEST_VALUE
from models.softsensor.online import PlantSample
from models.softsensor.sensor import SoftSensor
from models.softsensor.states import PlantState

_CLOCK_SLACK_S = 60.0  # by which a laboratory's clock may be ahead of ours
_ANALYSER_SOUND = PlantState.RUNNING_WELL, PlantState.WARMING_UP, PlantState.PLANT_CHANGED
_BY_OPERATOR = "learning is paused"


class OzonePipeline(Pipeline):
    valid_for_s: float

    def __init__(self, name: str, config: Config, ports: Ports) -> None:
        section = self._section = config.ozone[name]
        self._now, self._reporter = ports.now, Reporter(ports, f"ozone/{name}")
        self.devices = frozenset(reference.partition(".")[0] for reference in section.points())
        # An estimate is made on each poll of the quickest device that has an input.
        self._pacer = min(section.inputs.values(), key=lambda each: config.device_of(each).period_s).partition(".")[0]
        self.valid_for_s = ports.latest.valid_for_s[self._pacer]
        self._log = GeneratorLog(ports.history, name, config.devices[self._pacer].period_s)
        self.live = LiveModel(config, ports, self._reporter, self._log, self.valid_for_s)
        self._totals = ProductionTotals(ports, self._reporter, config.devices[self._pacer].period_s, self.valid_for_s)
        self.unit = self.live.sensor.columns.units.target
        self._alarms = SensorAlarms(self._reporter, section.loss_limit, has_analyser=section.analyser is not None)
        self._latest = self._without_estimate("nothing has been read yet")
        self._published_mono = 0.0
        self.control = Controller(config, ports, self._reporter, self.live, self._log) if section.control else None
        if not section.control:  # it may have been taken out of the config
            self._reporter.check(CEILING, None)
            self._reporter.check(CONTROL_HELD, None)

    def on_readings(self, readings: Readings) -> None:
        if readings.device == self._pacer:
            self._step(readings.at)
        if self.control:
            self.control.on_readings(readings)

    def tick(self, now: Instant) -> None:
        self.live.tick(now)
        if self._latest.estimate is not None and now.mono - self._published_mono > self.valid_for_s:
            self._step(now)  # the inputs are stale, and the retained estimate must say so
        self._totals.tick(now)
        self._alarms.check(self.live.loop, self.live.sample(now.mono))
        if self.control:
            self.control.tick(now)

    def execute(self, command: Command) -> Outcome:
        match command:
            case LabValue():
                return self._learn_laboratory(command.value, command.sampled_at.timestamp())
            case Cleaned():
                self.live.loop.cleaned()
                self.live.save_learned()
                return self._totals.cleaned()
            case Retrain():
                return self._retrain()
            case SetTarget() | ResumeControl():
                if not self.control:
                    raise InputError(f"{self._reporter.source} is not under control")
                return (
                    self.control.set_target(command.value) if isinstance(command, SetTarget) else self.control.resume()
                )
        return self.live.execute(command)

    def status(self) -> list[PartStatus]:
        live, sensor, learner = self.live, self.live.sensor, self.live.sensor.learner
        status = OzoneStatus(
            **asdict(replace(self._latest, model_version=live.slot.version, loss=sensor.loss)),
            name=self._reporter.name,
            method=self._section.method,
            state="refused" if live.slot.refusal else learner.stage,
            recent_error=sensor.recent_error,
            stored_error=sensor.stored_error,
            pinned=learner.pinned,
            tolerance=learner.tolerance if live.model else self._section.tolerance,
            samples=sensor.samples,
            misses=learner.misses,
            retrain_after=learner.needed,
            retrainings=live.retrainings,
            rejections=live.rejections,
            lag_s=sensor.lag.total,
        )
        return [status, self.control.status()] if self.control else [status]

    def chart(self) -> Chart:
        return self._log.chart(self._latest.unit)

    def close(self) -> None:
        self._totals.save(self._now())
        self.live.close()
        if self.control:
            self.control.close()

    def _step(self, now: Instant) -> None:
        sample = self.live.sample(now.mono)
        if refusal := self.live.slot.refusal:
            sample = sample._replace(inputs=None, input_fault=refusal)
        self._latest, self._published_mono = self._describe(sample, self.live.loop.step(sample)), now.mono
        self._latest.kg_per_h = self._count(sample, now)
        self._reporter.publish(self._latest, now)
        self._log.add_concentration(self._latest, self.live.sensor.columns.inputs, sample.inputs, now)

    def _count(self, sample: PlantSample, now: Instant) -> float | None:
        """Adds the poll to the totals, and returns its kg/h."""
        live, rate, state = self.live, self.live.rate, self.live.loop.diagnosis.state
        concentration, kg_per_h = self._latest.estimate, None
        if state is PlantState.RUNNING_WELL:
            self._totals.observe(Fouling(live.sensor.loss, live.sensor.extra_power))
        if concentration is None and state in _ANALYSER_SOUND:
            concentration = sample.measured
        if state is PlantState.OFF:
            kg_per_h = None if rate.unknown else 0.0
        elif sample.inputs and concentration is not None and state is not PlantState.INPUT_WRONG:
            kg_per_h = rate.kg_per_h(sample.inputs, concentration)
        is_known = state is PlantState.OFF or (sample.inputs is not None and state is not PlantState.CANNOT_TELL)
        self._totals.reason = rate.unknown
        is_running = state is not PlantState.OFF if is_known else None
        self._totals.add(Rates(kg_per_h, rate.kilowatts(sample.power), is_running), now)
        return kg_per_h

    def _describe(self, sample: PlantSample, estimate: Estimate | None) -> Concentration:
        live, measured, power = self.live, sample.measured, sample.power
        if sample.inputs is None:
            return self._without_estimate(sample.input_fault, sample.input_fault, measured)
        paused = sample.analyser_fault or live.loop.doubt or (None if live.sensor.learning else _BY_OPERATOR)
        if estimate is None:
            return self._without_estimate(live.sensor.learner.progress, paused, measured, power)
        value = max(estimate.value, 0.0)
        return Concentration(
            estimate=value,
            low=max(value - estimate.reach, 0.0),
            high=value + estimate.reach,
            in_range=estimate.widening == 1,
            model_version=estimate.model.version,
            measured=measured,
            error=None if measured is None else value - measured,
            unit=live.sensor.columns.units.target,
            valid_for_s=self.valid_for_s,
            paused=paused,
            loss=live.sensor.loss,
            power=power,
            kwh_per_kg=None if power is None else live.kwh_per_kg(sample.inputs, value, power),
        )

    def _without_estimate(
        self, reason: str | None, paused: str | None = None, measured: float | None = None, power: float | None = None
    ) -> Concentration:
        return Concentration(
            model_version=self.live.slot.version,
            measured=measured,
            unit=self.live.sensor.columns.units.target,
            valid_for_s=self.valid_for_s,
            reason=reason,
            paused=paused,
            power=power,
        )

    def _learn_laboratory(self, value: float, sampled_wall: float) -> str:
        sensor, now = self._learning_sensor(), self._now()
        if not 0 <= value < LARGEST_VALUE:
            raise InputError(f"{value:g} is not a concentration")
        if sampled_wall > now.wall + _CLOCK_SLACK_S:
            raise InputError("the sampling time is in the future")
        age = max(0.0, now.wall - sampled_wall)
        x = sensor.inputs_at(now.mono - age, self.valid_for_s)
        x = x or self._log.inputs_at(sampled_wall, sensor.columns.inputs)
        if x is None:
            raise InputError("there are no inputs from that time: the generator was off, or was not being read")
        if sensor.learn_laboratory(now.mono - age, x, value):
            raise InputError(f"{value:g} is too far from the estimate for that time to be drift: check its unit")
        self.live.save_learned()
        return f"learned {value:g}, sampled {age:.0f} s ago"

    def _retrain(self) -> str:
        learner = self._learning_sensor().learner
        if obstacle := learner.obstacle():
            raise InputError(obstacle)
        had_model = learner.model is not None
        learner.start()
        return "training has started" + ("; the candidate goes live if it wins on later samples" if had_model else "")

    def _learning_sensor(self) -> SoftSensor:
        if self.live.slot.refusal:
            raise InputError(self.live.slot.refusal)
        if not self.live.sensor.learning:
            raise InputError(f"{_BY_OPERATOR}: resume it first")
        return self.live.sensor
