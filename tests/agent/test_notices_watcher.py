import logging
import queue
import threading
import time

import pytest

from nodetender.agent.notices import Notice, NoticeKind, NoticeReading, Watcher, source_for
from nodetender_lab.metadata import MetadataService


@pytest.fixture
def service():
    with MetadataService() as service:
        yield service


@pytest.fixture
def watch(service):
    watchers = []

    def watch(on_change):
        source = source_for("gce", service.url)
        source.period = 0.02
        watchers.append(Watcher(source, on_change))
        watchers[-1].start()
        return watchers[-1]

    yield watch
    for watcher in watchers:
        watcher.stop()


def test_nothing_is_known_before_the_first_read(service):
    assert not Watcher(source_for("ec2", service.url), print).latest.quiet


def test_only_changes_are_passed_on(service, watch):
    changes = queue.Queue()
    watch(changes.put)
    assert changes.get(timeout=10).quiet
    service.requests.clear()
    while len(service.requests) < 6:
        time.sleep(0.02)
    service.post("preemption", 30)
    assert changes.get(timeout=10).notices
    service.cancel()
    assert changes.get(timeout=10).quiet


def test_an_error_is_no_cancellation_and_is_logged_once(service, caplog):
    caplog.set_level(logging.INFO)
    watcher = Watcher(source_for("ec2", service.url), print)
    service.post("reboot", 3600)
    service.post("preemption", 120)
    notices = watcher.read_now().notices
    assert [notice.kind for notice in notices] == [NoticeKind.PREEMPTION, NoticeKind.MAINTENANCE]
    service.cancel()
    for fault in ("error", "garbage", "cut"):
        service.fail(fault)
        assert watcher.read_now().notices == notices
    service.mend()
    service.fail("error", "spot/")
    assert watcher.read_now().notices == notices[:1]
    service.mend()
    assert watcher.read_now().quiet
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_a_notice_is_offered_again_after_the_callback_fails(service, watch):
    offers = queue.Queue()

    def fail(reading):
        offers.put(reading)
        raise RuntimeError("not now")

    service.post("preemption", 30)
    watch(fail)
    assert offers.get(timeout=10).notices == offers.get(timeout=10).notices != ()


def test_the_last_read_neither_waits_for_a_slow_poll_nor_is_undone_by_it():
    notice = Notice("a", NoticeKind.PREEMPTION, 1.0, survives=False, summary="going")
    polling, released, changes = threading.Event(), threading.Event(), queue.Queue()

    class SlowAtFirst:
        period = 60

        def read(self, within):
            if polling.is_set():
                return NoticeReading((notice,))
            polling.set()
            released.wait()
            return NoticeReading()

    watcher = Watcher(SlowAtFirst(), changes.put)
    watcher.start()
    polling.wait()
    assert watcher.read_now().notices == (notice,)
    released.set()
    assert changes.get(timeout=10).notices == (notice,)
    watcher.stop()
