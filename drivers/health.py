"""How a device is doing."""

from typing import Annotated

import msgspec

from config.meaning import means


class DeviceHealth(msgspec.Struct, kw_only=True):
    name: str
    link: str
    online: Annotated[bool, means("Whether the device answers.", metric="online")] = False
    reason: str | None = "not polled yet"
    polls: Annotated[int, means("Polls, failed ones included.", metric="polls_total")] = 0
    failures: Annotated[int, means("Polls that failed.", metric="failures_total")] = 0
    skipped: Annotated[int, means("Polls left out because the link was busy.", metric="skipped_polls_total")] = 0
    discarded: Annotated[int, means("Late, repeated or ill-fitting replies.", metric="discarded_frames_total")] = 0
    latency_s: Annotated[float | None, means("Duration of the last good poll.", "s", metric="latency_seconds")] = None
    last_good: Annotated[float | None, means("Time of the last good poll.", metric="last_good_timestamp_seconds")] = (
        None
    )
