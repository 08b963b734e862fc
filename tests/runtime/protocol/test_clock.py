"""Judging a device's clock, on made-up readings."""

import pytest

from tuner.runtime.protocol.clock import Clock, agreed_clock, judge_clock


@pytest.mark.parametrize("wait_ms", [0.01, 12, 500])
def test_a_clock_is_judged_by_slopes_whatever_the_wait_in_the_queue(wait_ms):
    def judged(event_of):
        return judge_clock([(event_of(work_ms * 1e6), (work_ms + wait_ms) * 1e6) for work_ms in (0.005, 20, 40)])

    assert judged(lambda ns: 0.98 * ns) == Clock()
    assert judged(lambda ns: ns / 42) == Clock("scaled events", pytest.approx(42))
    assert judged(lambda ns: 1) == judged(lambda ns: 0) == judged(lambda ns: min(ns, 1e6)) == Clock("host")


def test_events_are_scaled_only_where_two_judgements_agree():
    slow, slower = Clock("scaled events", 40), Clock("scaled events", 42)
    assert [agreed_clock(slow, second) for second in (slower, Clock(), Clock("scaled events", 2))] == [
        *(slower, Clock(), Clock("host"))
    ]
