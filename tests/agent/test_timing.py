"""How the time before a deadline is shared out."""

import pytest

from nodetender.evacuation.timing import answer_seconds, term_time


@pytest.mark.parametrize("seconds", [3, 5, 7.5, 10, 15, 25, 30, 120, 900])
def test_a_silent_scheduler_leaves_a_job_at_least_half_of_its_time_to_save(seconds):
    assert answer_seconds(1000, 1000 + seconds) <= (term_time(1000, 1000 + seconds) - 1000) / 2


@pytest.mark.parametrize(("seconds", "wait"), [(-60, 1), (0, 1), (6, 2), (15, 5), (30, 7.5), (120, 15)])
def test_the_scheduler_always_gets_some_time_to_answer(seconds, wait):
    assert answer_seconds(1000, 1000 + seconds) == wait
