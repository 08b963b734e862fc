import itertools

from tuner.core.kernel import Candidate
from tuner.core.trial import Outcome, interval
from tuner.search.timing_rounds import ENOUGH_ROUNDS, LEAST_ROUNDS, MOST_ROUNDS, choose_winner, run_rounds

A, B, C = (Candidate("k", {"V": value}) for value in "abc")
WRONG = Outcome("wrong", evidence={"message": "wrong"})


def timed(*samples):
    return Outcome("ok", samples)


def play(outcomes, allowance_s=10):
    order = []

    def measure(candidate):
        order.append(candidate)
        return next(outcomes[candidate])

    return run_rounds(list(outcomes), measure, allowance_s, seed=0, clock=lambda: 0), order


def test_rounds_are_interleaved_and_shuffled_and_stop_when_steady():
    outcomes, order = play({entrant: itertools.repeat(timed(100)) for entrant in (A, B, C)})
    rounds = [tuple(order[i : i + 3]) for i in range(0, len(order), 3)]
    assert len(rounds) == ENOUGH_ROUNDS
    assert all(set(turns) == {A, B, C} for turns in rounds)
    assert len(set(rounds)) > 1
    assert outcomes[A].samples_ns == (100,) * ENOUGH_ROUNDS


def test_noise_gets_more_rounds_unless_time_is_up():
    assert len(play({A: itertools.cycle([timed(90), timed(110)])})[1]) == MOST_ROUNDS
    assert len(play({A: itertools.cycle([timed(90), timed(110)])}, allowance_s=-1)[1]) == LEAST_ROUNDS


def test_the_least_rounds_are_played_whatever_they_take():
    outcomes = run_rounds([A, B], lambda candidate: timed(100), 0, seed=0, least_rounds=ENOUGH_ROUNDS)
    assert [len(each.samples_ns) for each in outcomes.values()] == [ENOUGH_ROUNDS] * 2


def test_a_costly_loser_leaves_sooner_the_slower_it_is():
    _, order = play({entrant: itertools.repeat(timed(ms * 1e6)) for entrant, ms in ((A, 10), (B, 30), (C, 200))})
    assert [order.count(entrant) for entrant in (A, B, C)] == [ENOUGH_ROUNDS, LEAST_ROUNDS, 1]


def test_a_late_failure_disqualifies_the_fastest():
    outcomes, _ = play({A: iter([timed(1)] * 4 + [WRONG]), B: itertools.repeat(timed(100))})
    assert outcomes[A].status == "wrong"
    assert choose_winner(outcomes, incumbents=[A]) == B
    assert choose_winner({A: WRONG}, incumbents=[]) is None


def test_the_previous_winner_keeps_a_tie_and_only_a_tie():
    holder = timed(100, 103, 98, 101, 99)
    assert choose_winner({A: holder, B: timed(99, 104, 99, 98, 100)}, incumbents=[A]) == A
    assert choose_winner({A: holder, B: timed(99, 104, 99, 98, 100)}, incumbents=[]) == B
    assert choose_winner({A: holder, B: timed(97, 100, 95, 98, 96)}, incumbents=[A]) == B
    assert choose_winner({A: holder, B: timed(120, 121, 90, 125, 119)}, incumbents=[A]) == A


def test_intervals_are_the_tabulated_order_statistics():
    assert [interval(range(1, n + 1)) for n in (3, 7, 9, 12, 20)] == [(1, 3), (1, 7), (2, 8), (3, 10), (6, 15)]
