"""Small instruments and configs for tests of the service itself."""

from drivers.sim.instrument import Instrument

FIRST_COUNT = 3  # two reads prove that a new connection is in step


class Counter(Instrument):
    """Register 0 counts the polls, so that a subscriber can tell exactly what is missing."""

    def __init__(self):
        super().__init__(holding=2)
        self.polls = 0

    def read_holding(self, address, count):
        self.polls += 1
        return [self.polls >> 16, self.polls & 0xFFFF]


def counter_sections(url, period_s=0.02, name="meter"):
    return f"""
[links.{name}]
url = "{url}"
timeout_s = 5
[devices.{name}]
link = "{name}"
period_s = {period_s}
points = {{ count = {{ address = 0, type = "uint32" }} }}
"""
