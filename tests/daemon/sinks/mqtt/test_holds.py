from daemon.sinks.mqtt.holds import CLOSED, Holds


def tries_in_a_day(holds, fail):
    count = 0
    for mono in range(0, 86_400, 20):
        while topic := holds.next_due(mono):
            fail(topic, mono)
            count += 1
    return count


def test_topics_that_close_the_connection_share_one_try_in_five_minutes():
    holds = Holds()

    def fail(topic, mono):
        holds.lost_connection(topic, CLOSED, mono, others_flow=True)

    for topic in "abcde":
        fail(topic, 0)
    assert 250 < tries_in_a_day(holds, fail) < 288 + 5 * 8


def test_one_topic_that_is_taken_again_brings_on_the_tries_that_cost_no_connection():
    holds = Holds()
    holds.lost_connection("closes", CLOSED, 0, others_flow=True)
    for topic in "ab":
        holds.refused(topic, "Not authorized", 0)
    assert holds.next_due(1) is None
    holds.accepted("a")
    assert holds.next_due(1) == "b"
    holds.accepted("b")
    assert holds.next_due(1) is None
