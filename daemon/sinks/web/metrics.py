"""The status in Prometheus's text format. An unknown value has no sample, so it is never taken for zero."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from daemon.core.status import Status


class Metric(NamedTuple):
    """A name that ends in `_total` is a counter, and any other a gauge."""

    name: str
    field: str
    help: str


_DAEMON = (
    Metric("healthy", "healthy", "1 while the broker and every device are online and nothing is failing."),
    Metric("uptime_seconds", "uptime_s", "Time since the daemon started."),
    Metric("clock_synced", "clock_synced", "1 while the machine's clock is synchronised."),
    Metric("faults", "faults", "Present faults of storage, pipelines and polling."),
)
_BROKER = (Metric("online", "online", "1 while the broker is connected."),)
_OUTBOX = (
    Metric("backlog_messages", "backlog", "Messages that the broker has not yet accepted."),
    Metric("oldest_age_seconds", "oldest_age_s", "Age of the oldest waiting message."),
    Metric("delivered_total", "delivered", "Messages that the broker accepted."),
    Metric("dropped_total", "dropped", "Messages lost to a full or damaged outbox."),
    Metric("refused_total", "refused", "Messages that the broker refused for good."),
)
_DEVICE = (
    Metric("online", "online", "1 while the device answers."),
    Metric("polls_total", "polls", "Polls, failed ones included."),
    Metric("failures_total", "failures", "Polls that failed."),
    Metric("skipped_polls_total", "skipped", "Polls left out because the link was busy."),
    Metric("discarded_frames_total", "discarded", "Late, repeated or ill-fitting frames and lines."),
    Metric("latency_seconds", "latency_s", "Duration of the last good poll."),
    Metric("last_good_timestamp_seconds", "last_good", "Time of the last good poll."),
)
_BATTERY = (
    Metric("cycle", "cycle", "Number of the last finished discharge."),
    Metric("last_cycle_timestamp_seconds", "last_cycle_wall", "Time of the last finished discharge."),
    Metric("capacity_ah", "capacity_ah", "Capacity of the last valid discharge."),
    Metric("eol_capacity_ah", "eol_ah", "Capacity at end of life."),
    Metric("soh_ratio", "soh", "State of health."),
    Metric("rul_cycles", "rul_cycles", "Remaining useful life."),
    Metric("rul_low_cycles", "rul_low", "Lower end of the remaining life's 90% interval."),
    Metric("rul_high_cycles", "rul_high", "Upper end of the remaining life's 90% interval."),
    Metric("model_version", "model_version", "The live model version."),
)
_OZONE = (
    Metric("estimate", "estimate", "Estimated concentration, in the analyser's unit."),
    Metric("estimate_low", "low", "Lower end of the estimate's 90% interval."),
    Metric("estimate_high", "high", "Upper end of the estimate's 90% interval."),
    Metric("measured", "measured", "The analyser's reading."),
    Metric("recent_error", "recent_error", "Mean absolute error of recent estimates."),
    Metric("tolerance", "tolerance", "The error beyond which a sample is a miss."),
    Metric("in_range", "in_range", "1 while the inputs are within the model's trained range."),
    Metric("loss_ratio", "loss", "Share of the commissioning model's output that is missing."),
    Metric("learning_paused", "paused", "1 while it does not learn from the analyser."),
    Metric("misses", "misses", "Samples toward the next training."),
    Metric("model_version", "model_version", "The live model version."),
    Metric("retrainings_total", "retrainings", "Models that went live."),
    Metric("rejections_total", "rejections", "Candidate models that were rejected."),
)
_CONTROL = (
    Metric("target", "target", "Target concentration."),
    Metric("reachable", "reachable", "1 while the target can be reached."),
    Metric("holding", "hold", "1 while setpoints are not being written."),
    Metric("needs_resume", "needs_resume", "1 while a hold waits for an operator."),
    Metric("writes_total", "writes", "Setpoints written."),
)
_REASONS = ("paused", "hold")  # fields that hold a reason, or None where there is nothing to explain


def metric_lines(status: Status) -> Iterator[str]:
    """Names of devices, cells and generators hold nothing that needs escaping: the config sees to that."""
    site = f'site="{status.site}"'
    yield from _families("prognosd", _DAEMON, {site: status})
    yield from _families("prognosd_broker", _BROKER, {site: status.broker})
    yield from _families("prognosd_outbox", _OUTBOX, {site: status.outbox})
    for group, label, metrics, members in (
        ("device", "device", _DEVICE, {device.name: device for device in status.devices}),
        ("battery", "battery", _BATTERY, status.batteries),
        ("ozone", "generator", _OZONE, status.ozone),
        ("control", "generator", _CONTROL, status.control),
    ):
        labelled = {f'{site},{label}="{name}"': member for name, member in members.items()}
        yield from _families(f"prognosd_{group}", metrics, labelled)


def _families(prefix: str, metrics: tuple[Metric, ...], members: Mapping[str, object]) -> Iterator[str]:
    for metric in metrics if members else ():
        name = f"{prefix}_{metric.name}"
        yield f"# HELP {name} {metric.help}\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        for labels, member in members.items():
            value = getattr(member, metric.field)
            if metric.field in _REASONS:
                value = value is not None
            if value is not None:
                yield f"{name}{{{labels}}} {len(value) if isinstance(value, list) else float(value):.15g}\n"
