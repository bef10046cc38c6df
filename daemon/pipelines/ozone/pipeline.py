"""One generator, live: polls in, a concentration out for each, and the analyser's readings learned from."""

from config.schema import Config
from daemon.core.messages import Event
from daemon.core.ports import Executor, Publish
from daemon.errors import InputError
from daemon.pipelines.ozone.feed import Feed
from daemon.pipelines.ozone.keeper import Keeper
from daemon.pipelines.ozone.messages import Concentration
from daemon.pipelines.ozone.record import Record
from daemon.pipelines.ozone.sampler import Conditions, Sample, Sampler
from daemon.pipelines.ozone.status import OzoneChart, OzoneStatus
from daemon.pipelines.ozone.store import OzoneStore
from daemon.pipelines.ozone.units import energy_formula
from daemon.storage.history import History
from drivers.reading import Instant, Readings
from models.arrays import Floats
from models.library import Library
from models.softsensor.model import LARGEST_VALUE, Lag, OzoneModel, Prediction
from models.softsensor.sensor import SoftSensor

_CLOCK_SLACK_S = 60.0  # by which a laboratory's clock may be ahead of ours
_BY_OPERATOR = "learning is paused"


class OzonePipeline:
    def __init__(
        self, name: str, config: Config, *, publish: Publish, worker: Executor, disk: Executor, history: History
    ) -> None:
        self._name, self._section, self._publish = name, config.ozone[name], publish
        self._feed = Feed(self._section, config)
        store = OzoneStore(history, name)
        self._now: Instant | None = None
        self._events: list[Event] = []  # they wait for a time to be stamped with
        self._keeper = Keeper(name, config, worker=worker, disk=disk, report=self._report, wall=self._wall, store=store)
        self._follow_sensor()
        self._latest = self._message(reason="nothing has been read yet")
        self._published_at = 0.0
        self._record = Record(store, self._feed.period_s)

    @property
    def devices(self) -> frozenset[str]:
        return self._feed.devices

    @property
    def library(self) -> Library:
        return self._keeper.library

    @property
    def model(self) -> OzoneModel | None:
        """The live version, in the config's units."""
        return self._keeper.model

    @property
    def commissioning(self) -> OzoneModel | None:
        return self._keeper.commissioning

    @property
    def lag(self) -> Lag:
        return self._sensor.lag

    @property
    def loss(self) -> float | None:
        return self._sensor.monitor.loss if self._sensor.monitor and self.model else None

    def on_readings(self, poll: Readings) -> None:
        if self._sensor is not self._keeper.sensor:
            self._follow_sensor()
        self._sampler.add(poll)
        if poll.device == self._feed.pacer:
            self._step(poll.at)

    def tick(self, now: Instant) -> None:
        self._now = now
        self._keeper.tick()
        if self._sensor is not self._keeper.sensor:
            self._follow_sensor()
        if self._latest.estimate is not None and now.mono - self._published_at > self._feed.valid_for_s:
            self._step(now)  # the inputs are stale, and the retained estimate must say so
        self._watch_loss()
        self._send_events(now)

    def close(self) -> None:
        self._keeper.close()

    def conditions(self, now: Instant) -> Conditions:
        return self._sampler.conditions(now.mono)

    def steady(self, x: Floats) -> Floats:
        """The settled concentration at each row of `x`. Drift enters as one gain, so it cannot bend the response."""
        assert self._sensor.estimator
        return self._sensor.estimator.model.predict(x) * self._sensor.estimator.gain

    def predict_at(self, x: Floats) -> Prediction:
        assert self._sensor.estimator
        model, value = self._sensor.estimator.model, float(self.steady(x))
        widening = float(model.widening(x))
        reach = self._sensor.widened(value, self._sensor.estimator.reach * widening)
        return Prediction(value, value - reach, value + reach, widening == 1, model.version)

    def lab_value(self, value: float, sampled_wall: float, now: Instant) -> str:
        sensor = self._learning_sensor(now)
        if not 0 <= value < LARGEST_VALUE:
            raise InputError(f"{value:g} is not a concentration")
        if sampled_wall > now.wall + _CLOCK_SLACK_S:
            raise InputError("the sampling time is in the future")
        age = max(0.0, now.wall - sampled_wall)
        x = sensor.inputs_at(now.mono - age, self._feed.valid_for_s)
        x = x or self._record.inputs_at(sampled_wall, sensor.columns.inputs)
        if x is None:
            raise InputError("there are no inputs from that time: the generator was off, or was not being read")
        if sensor.learn_laboratory(now.mono - age, x, value):
            raise InputError(f"{value:g} is too far from the estimate for that time to be drift: check its unit")
        self._keeper.save_state()
        return f"learned {value:g}, sampled {age:.0f} s ago"

    def set_learning(self, on: bool, now: Instant) -> str:
        self._now = now
        self._sensor.learning = on
        if not on:
            self._sensor.learner.withdraw(keep_misses=True)
        self._keeper.save_state()
        return "learning is on" if on else _BY_OPERATOR

    def retrain(self, now: Instant) -> str:
        learner = self._learning_sensor(now).learner
        if obstacle := learner.obstacle():
            raise InputError(obstacle)
        had_model = learner.model is not None
        learner.start()
        return "training has started" + ("; the candidate goes live if it wins on later samples" if had_model else "")

    def status(self) -> OzoneStatus:
        keeper, sensor, latest, model = self._keeper, self._sensor, self._latest, self.model
        return OzoneStatus(
            name=self._name,
            method=self._section.method,
            state="refused" if keeper.refusal else sensor.learner.stage,
            unit=latest.unit,
            estimate=latest.estimate,
            low=latest.low,
            high=latest.high,
            in_range=latest.in_range,
            measured=latest.measured,
            reason=latest.reason,
            paused=latest.paused,
            recent_error=sensor.recent_error,
            stored_error=sensor.stored_error,
            model_version=model.version if model else None,
            pinned=sensor.learner.pinned,
            tolerance=sensor.learner.tolerance if model else self._section.tolerance,
            samples=sensor.samples,
            misses=sensor.learner.misses,
            retrain_after=sensor.learner.needed,
            retrainings=keeper.retrainings,
            rejections=keeper.rejections,
            loss=self.loss,
            lag_s=self.lag.total,
        )

    def chart(self) -> OzoneChart:
        return self._record.chart(self._latest.unit)

    def _step(self, now: Instant) -> None:
        self._now = now
        refusal = self._keeper.refusal
        sample = Sample(refusal, self._feed.analyser(now.mono).value) if refusal else self._sampler.step(now.mono)
        message = self._describe(sample)
        self._publish(self._name, message, now)
        self._latest, self._published_at = message, now.mono
        x = None if isinstance(sample.inputs, str) else sample.inputs
        self._record.add(message, self._sensor.columns.inputs, x, now)
        if self._events:
            self._send_events(now)

    def _describe(self, sample: Sample) -> Concentration:
        x, measured, estimate, power, doubt = sample
        if isinstance(x, str):
            return self._message(reason=x, paused=x, measured=measured)
        paused = doubt or (None if self._sensor.learning else _BY_OPERATOR)
        if estimate is None:
            learner = self._sensor.learner
            reason = f"collecting: {min(learner.misses, learner.needed)} of {learner.needed} samples for a first model"
            return self._message(reason=reason, measured=measured, paused=paused, power=power)
        value = max(estimate.value, 0.0)
        return Concentration(
            estimate=value,
            low=max(value - estimate.reach, 0.0),
            high=value + estimate.reach,
            in_range=estimate.widening == 1,
            model_version=estimate.model.version,
            measured=measured,
            error=None if measured is None else value - measured,
            unit=self._sensor.columns.units.target,
            valid_for_s=self._feed.valid_for_s,
            paused=paused,
            loss=self.loss,
            power=power,
            kwh_per_kg=None if power is None else self._energy(x, value, power),
        )

    def _message(
        self, reason: str, paused: str | None = None, measured: float | None = None, power: float | None = None
    ) -> Concentration:
        """One with no estimate."""
        return Concentration(
            model_version=self.model.version if self.model else None,
            measured=measured,
            unit=self._sensor.columns.units.target,
            valid_for_s=self._feed.valid_for_s,
            reason=reason,
            paused=paused,
            power=power,
        )

    def _follow_sensor(self) -> None:
        """The keeper builds a new sensor whenever an operator changes the live version."""
        self._sensor: SoftSensor = self._keeper.sensor
        self._energy = energy_formula(self._sensor.columns.units)
        self._sampler = Sampler(self._sensor, self._feed)

    def _learning_sensor(self, now: Instant) -> SoftSensor:
        self._now = now
        if self._keeper.refusal:
            raise InputError(self._keeper.refusal)
        if not self._sensor.learning:
            raise InputError(f"{_BY_OPERATOR}: resume it first")
        return self._sensor

    def _watch_loss(self) -> None:
        keeper, loss, limit = self._keeper, self.loss, self._section.loss_limit
        if loss is None or (loss > limit / 2 if keeper.loss_reported else loss <= limit):
            return
        keeper.loss_reported = not keeper.loss_reported
        if keeper.loss_reported:
            advice = "check the cell, the feed gas and the analyser"
            self._report(
                "output loss", f"output is {loss:.0%} below commissioning, past the {limit:.0%} limit: {advice}"
            )
        else:
            self._report("output restored", f"output is back to {1 - loss:.0%} of commissioning")
        keeper.save_state()

    def _wall(self, mono: float) -> float:
        assert self._now
        return mono + self._now.wall - self._now.mono

    def _report(self, kind: str, message: str) -> None:
        self._events.append(Event(kind, f"ozone/{self._name}", message))

    def _send_events(self, now: Instant) -> None:
        events, self._events = self._events, []
        for event in events:
            self._publish(self._name, event, now)
