"""The real daemon on a simulated generator, over Modbus and MQTT. The plant steps once for each poll."""

import numpy as np
import pytest

from drivers.sim.bench import Bench
from drivers.sim.discharge import RANGES, concentration
from drivers.sim.generator import NOISE_FLOOR, Analyser, Generator
from drivers.sim.ozone import Supply
from drivers.sim.sections import link_section, ozone_sections
from models.library import Library
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.plant import commissioning_model

TOPIC = "ozone/gen1/concentration"


@pytest.fixture
def bench():
    with Bench(supply=Supply(Generator(analyser=Analyser(lag_s=0), wander=RANGES, wander_s=40))) as bench:
        yield bench


@pytest.fixture
def start(bench, broker, subscriber, make_daemon):
    def start(keys="", trained=True):
        sections = ozone_sections(bench, 0.003).replace('power = "psu.power"\n', "")
        daemon = make_daemon(broker.port, link_section(bench) + sections + keys)
        if trained:
            save_model(Library(daemon.state_dir / "models" / "gen1"), commissioning_model(), "test", {}, {})
        return daemon.start()

    return start


def next_messages(subscriber, count):
    first = len(subscriber.payloads(TOPIC))
    return subscriber.wait_for_count(TOPIC, first + count, timeout_s=120)[first:]


def error_against_truth(subscriber, messages, output):
    """The mean error of the estimates, at the inputs that were published for the same polls."""
    polls = {poll["ts"]: poll["values"] for poll in subscriber.payloads("devices/psu/values")}
    pairs = [(each["estimate"], polls[each["ts"]]) for each in messages if each["estimate"] and each["ts"] in polls]
    assert len(pairs) > 0.8 * len(messages)
    return np.mean([abs(estimate - output * concentration(inputs)) for estimate, inputs in pairs])


def wait_for_version(subscriber, version):
    subscriber.wait_for(TOPIC, lambda message: (message["model_version"] or 0) >= version, timeout_s=120)


def test_the_paper_method_retrains_live_and_the_error_falls(start, bench, subscriber):
    bench.supply.generator.fouling = 0.15
    start('method = "paper"\ntolerance = 5.0\n')
    wait_for_version(subscriber, 2)
    before = [message for message in subscriber.payloads(TOPIC) if message["model_version"] == 1]
    after = next_messages(subscriber, 200)
    assert error_against_truth(subscriber, after, 0.85) < error_against_truth(subscriber, before, 0.85) / 2
    assert subscriber.wait_for("events", lambda event: event["kind"] == "retrained")["source"] == "ozone/gen1"


def test_a_first_model_comes_from_live_data(start, subscriber):
    start(trained=False)
    assert "collecting" in subscriber.wait_for(TOPIC, lambda message: message["measured"])["reason"]
    wait_for_version(subscriber, 1)
    assert error_against_truth(subscriber, next_messages(subscriber, 300), 1.0) < 4 * NOISE_FLOOR


def test_a_sudden_loss_is_learned_and_outlasts_the_analyser_and_a_kill(start, bench, subscriber):
    daemon = start()
    next_messages(subscriber, 200)
    bench.supply.generator.loss = 0.15
    next_messages(subscriber, 3000)
    assert {"retrained", "output loss"} <= {event["kind"] for event in subscriber.payloads("events")}
    bench.analyser.offline = True
    subscriber.wait_for(TOPIC, lambda message: message["measured"] is None, after=3000)
    # Against a noisy reading, an error this small is within twice the noise floor.
    assert error_against_truth(subscriber, next_messages(subscriber, 400), 0.85) < 1.5 * NOISE_FLOOR
    daemon.kill()
    daemon.start()
    assert error_against_truth(subscriber, next_messages(subscriber, 400)[50:], 0.85) < 1.5 * NOISE_FLOOR
