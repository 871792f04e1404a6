"""A controller that loses its lease in the middle of a piece of work begins no further call."""

import pytest

from nodetender import lease_check
from nodetender.ledger.lease import NotLeading


def while_leading(holds, work, *arguments):
    def check():
        if not holds():
            raise NotLeading

    def worker():
        lease_check.depend_on(check)
        work(*arguments)

    with lease_check.thread_pool(1) as thread, pytest.raises(NotLeading):
        thread.submit(worker).result()


def test_nothing_is_launched(rig):
    while_leading(lambda: False, rig.launch, "sp-1")
    assert not rig.cloud.alive()


def test_nothing_is_terminated_after_the_look_that_comes_first(cloud_rig):
    made = cloud_rig.launch("sp-1", "sp-2")
    requests = cloud_rig.stand_in.requests
    requests.clear()
    while_leading(lambda: not requests, cloud_rig.terminate, *made)
    assert (len(requests), len(cloud_rig.cloud.alive())) == (1, 2)


def test_launches_that_waited_for_their_turn_are_not_sent(ec2):
    def launch_many():
        with lease_check.thread_pool(12) as threads:
            list(threads.map(ec2.launch, [f"sp-{n}" for n in range(12)]))

    answers = iter([True] * 7)  # one is for reading the template
    while_leading(lambda: next(answers, False), launch_many)
    assert len(ec2.cloud.alive()) == 6
