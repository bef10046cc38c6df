import pytest
from hypothesis import given
from hypothesis import strategies as st

from daemon.core.alarms import AlarmRule
from daemon.core.engine import Engine
from daemon.core.messages import Alarm, Event
from daemon.core.ports import Reporter
from daemon.core.state import SavePolicy
from daemon.errors import InputError
from daemon.storage.history import History, NoHistory
from drivers.reading import Instant

HOT = AlarmRule("hot", "fault", "Too hot", raise_after_s=3, clear_after_s=5)
WET = AlarmRule("wet", "warning", "Too wet")


class Board:
    def __init__(self, history):
        self.seconds, self.sent, self.history = 0, [], history
        self.engine = Engine(history, lambda: Instant(1.8e9 + self.seconds, self.seconds), self._take)
        self.alarms, self.dryer = self.engine.alarms, Reporter(self.engine.ports, "dryers/d1")

    def _take(self, name, message, at):
        self.sent.append(message)

    def run(self, problems, rule=HOT):
        for problem in problems:
            self.dryer.check(rule, problem)
            self.wait(1)

    def wait(self, seconds):
        for _ in range(seconds):
            self.seconds += 1
            self.engine.tick()

    def changes(self):
        return [(each.active, each.acknowledged, each.since[-7:-5]) for each in self.sent if isinstance(each, Alarm)]


def test_an_alarm_is_raised_and_cleared_only_after_its_delays_and_dated_from_the_change():
    board = Board(NoHistory())
    board.run(["hot", "hot", None] * 3)
    assert board.changes() == []
    board.run(["hot"] * 3 + [None] * 4 + ["hot"])
    assert board.changes() == [(True, False, "09")]
    board.run([None] * 5)
    assert board.changes()[1:] == [(False, False, "17")]
    assert [each.kind for each in board.sent if isinstance(each, Event)] == ["alarm", "alarm cleared"]


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 7)), max_size=12))
def test_an_alarm_follows_the_last_spell_that_outlasted_its_delay(spells):
    board, expected, run = Board(NoHistory()), False, 0
    for holds in (holds for holds, seconds in spells for _ in range(seconds)):
        board.run(["hot" if holds else None])
        run = run + 1 if holds != expected else 0
        if run == (HOT.clear_after_s if expected else HOT.raise_after_s):
            expected, run = holds, 0
        assert bool(board.dryer.alarm(HOT)) == expected


def test_a_value_that_hovers_at_its_limit_raises_one_alarm():
    board = Board(NoHistory())
    for value in (9, 11, 9, 11, 6, 4, 6, 9):
        board.dryer.check_limit(WET, value, limit=10, clear_at=5, problem="wet")
    assert [active for active, *_ in board.changes()] == [True, False]


def test_it_lasts_while_any_cause_does_and_a_moving_text_is_sent_once_a_minute():
    board = Board(NoHistory())
    board.dryer.check(WET, "inlet", cause="a")
    board.dryer.check(WET, "outlet", cause="b")
    board.dryer.check(WET, None, cause="a")
    assert board.dryer.alarm(WET).message == "outlet"
    board.run([f"{n}% wet" for n in range(130)], WET)
    assert [active for active, *_ in board.changes()] == [True] * 3


def test_an_alarm_and_its_acknowledgement_outlive_a_kill_until_the_condition_is_checked(tmp_path):
    board = Board(History(tmp_path / "history.sqlite"))
    board.run(["hot"] * 3)
    assert "hot" in board.alarms.acknowledge("d1", None)
    board.wait(1)
    board = Board(History(tmp_path / "history.sqlite"))
    board.wait(100)
    board.run(["hot"] * 5)
    assert board.changes() == [(True, True, "00")]
    board.run([None] * 5 + ["hot"] * 3)
    assert board.changes()[-1] == (True, False, "50")
    log = board.history.query("SELECT change FROM alarms")
    assert [change for (change,) in log] == ["raised", "acknowledged", "cleared", "raised"]


def test_a_mistake_of_ours_stays_in_view_for_a_while_also_across_a_restart(tmp_path):
    board = Board(History(tmp_path / "history.sqlite"))
    board.dryer.crashed(ZeroDivisionError())
    board.wait(1)
    board = Board(History(tmp_path / "history.sqlite"))
    board.wait(599)
    assert "ZeroDivisionError" in board.alarms.worst_first()[0].message
    board.wait(1)
    assert not board.alarms.active


def test_acknowledging_names_one_thing_with_an_active_alarm():
    board = Board(NoHistory())
    for source in ("dryers/d1", "devices/d1", "system/daemon"):
        board.alarms.check(source, WET, "wet")
    for name, code, cause in (("d1", None, "ambiguous"), ("d2", None, "no active"), ("dryers/d1", "hot", "no active")):
        with pytest.raises(InputError, match=cause):
            board.alarms.acknowledge(name, code)
    board.alarms.acknowledge("devices/d1", "wet")
    board.alarms.acknowledge("system", None)
    assert [alarm.group for alarm in board.alarms.worst_first() if not alarm.acknowledged] == ["dryers"]


def test_an_alarm_of_something_that_left_the_config_is_cleared():
    board = Board(NoHistory())
    board.dryer.check(WET, "wet")
    board.dryer.check(HOT, "hot")
    board.alarms.keep_only(set())
    board.wait(10)
    assert [active for active, *_ in board.changes()] == [True, False]


def test_saves_come_in_a_burst_and_then_at_the_allowed_rate():
    policy = SavePolicy(burst=3, every_s=10)
    assert not policy.is_due(0.9, 0)
    assert [second for second in range(45) if policy.is_due(1, second)] == [0, 1, 2, 10, 20, 30, 40]
