import json
import subprocess
import sys
import time

import pytest

from nodetender.agent.notices import NoticeKind, source_for
from nodetender.errors import UsageError
from nodetender_lab.metadata import FAULTS, VM_NAME, MetadataService

CLOUDS = ["ec2", "gce", "azure"]


@pytest.fixture
def service():
    with MetadataService() as service:
        yield service


def reply(document):
    return b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps(document).encode()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_preemption_is_announced_unchanged_until_it_is_withdrawn(service, cloud):
    source = source_for(cloud, service.url)
    assert source.read().quiet
    service.post("preemption", 30)
    (notice,) = source.read().notices
    assert (notice.kind, notice.survives) == (NoticeKind.PREEMPTION, False)
    assert notice.deadline == pytest.approx(time.time() + 30, abs=5)
    assert source.read().notices == (notice,)
    service.cancel()
    assert source.read().quiet


@pytest.mark.parametrize(
    ("cloud", "event", "seconds", "survives"),
    [
        ("ec2", "reboot", 7200, True),
        ("ec2", "stop", 7200, False),
        ("gce", "stop", 60, False),
        ("azure", "reboot", 900, True),
        ("azure", "reboot", 0, True),
        ("azure", "stop", 300, False),
    ],
)
def test_maintenance_says_when_and_whether_the_instance_survives(service, cloud, event, seconds, survives):
    source = source_for(cloud, service.url)
    service.post(event, seconds)
    (notice,) = source.read().notices
    assert (notice.kind, notice.survives) == (NoticeKind.MAINTENANCE, survives)
    assert notice.deadline == pytest.approx(time.time() + seconds, abs=5)
    assert source.read().notices == (notice,)
    service.cancel()
    assert source.read().quiet


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_live_migration_a_freeze_or_a_short_loss_of_network_is_no_reason_to_leave(service, cloud):
    service.post("migration", 60)
    assert source_for(cloud, service.url).read().quiet


def test_a_longer_notice_on_compute_engine_is_used(service):
    service.post("preemption", 120)
    (notice,) = source_for("gce", service.url, preemption_notice=120).read().notices
    assert notice.deadline == pytest.approx(time.time() + 120, abs=5)


def test_azure_is_asked_until_its_events_begin_and_is_not_taken_for_quiet_before(service):
    source = source_for("azure", service.url)
    service.fail("hang", "scheduledevents")
    assert NoticeKind.PREEMPTION in source.read(0.2).unknown
    service.mend()
    service.post("preemption", 30)
    assert len(source.read().notices) == 1


def test_a_rebalance_recommendation_counts_only_for_those_who_ask(service):
    service.post("rebalance", 0)
    assert source_for("ec2", service.url).read().quiet
    (notice,) = source_for("ec2", service.url, rebalance=True).read().notices
    assert (notice.kind, notice.deadline) == (NoticeKind.REBALANCE, None)


def test_azure_ignores_a_neighbours_event_and_acknowledges_nothing(service):
    source = source_for("azure", service.url)
    service.post("preemption", 30, vm=VM_NAME + "2")
    assert source.read().quiet
    service.post("preemption", 30, vm=VM_NAME.upper())
    assert len(source.read().notices) == 1
    assert {method for method, _ in service.requests} == {"GET"}


def test_a_token_is_kept_until_it_expires_and_then_renewed_within_the_read(service):
    source = source_for("ec2", service.url)
    source.read()
    source.read()
    service.expire_tokens()
    service.post("preemption", 120)
    reading = source.read()
    assert reading.notices
    assert not reading.unknown
    assert list(service.requests).count(("PUT", "/latest/api/token")) == 2


def test_a_404_for_the_token_does_not_pass_for_quiet(service):
    service.fail(b"HTTP/1.1 404 Not Found\r\n\r\n")
    assert source_for("ec2", service.url).read().unknown == {NoticeKind.PREEMPTION, NoticeKind.MAINTENANCE}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_every_fault_reads_as_unknown_and_is_got_over(service, cloud):
    source = source_for(cloud, service.url)
    odd_shapes = [None, 7, [7], {"Events": 7}, {"Events": [{}]}, {"action": "terminate", "time": "soon"}]
    too_deep = b"HTTP/1.1 200 OK\r\n\r\n" + b"[" * 100_000
    assert source.read().quiet
    for fault in [*FAULTS, b"", b"\xff\x00\r\n\r\n", too_deep, *map(reply, odd_shapes)]:
        service.fail(fault)
        reading = source.read(within=0.3)
        assert (reading.notices, reading.unknown) == ((), {NoticeKind.PREEMPTION, NoticeKind.MAINTENANCE}), (
            fault
        )
        assert reading.trouble
    service.mend()
    assert source.read().quiet
    assert ("GET", "/redirected") not in service.requests


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_service_that_is_not_there_reads_as_unknown(cloud):
    with MetadataService() as service:
        source = source_for(cloud, service.url)
    assert "refused" in source.read().trouble


@pytest.mark.parametrize(("cloud", "path"), [("ec2", "spot/"), ("gce", "preempted")])
def test_a_path_that_hangs_does_not_hide_a_notice_on_another(service, cloud, path):
    service.fail("hang", path)
    service.post("stop", 600)
    reading = source_for(cloud, service.url).read(within=1.5)
    assert [notice.kind for notice in reading.notices] == [NoticeKind.MAINTENANCE]
    assert reading.unknown == {NoticeKind.PREEMPTION}


def test_an_unreadable_event_does_not_hide_the_next(service):
    good = {
        "Code": "instance-stop",
        "EventId": "a",
        "State": "active",
        "NotBefore": "3 Feb 2027 09:00:00 GMT",
    }
    service.fail(reply([{**good, "Code": "novel"}, good]), "maintenance")
    reading = source_for("ec2", service.url).read()
    assert [notice.deadline for notice in reading.notices] == [1801645200]
    assert reading.unknown == {NoticeKind.MAINTENANCE}


def test_a_chunked_reply_is_understood(service):
    chunks = b"2\r\nTR\r\n2\r\nUE\r\n0\r\n\r\n"
    service.fail(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks, "preempted")
    assert [notice.kind for notice in source_for("gce", service.url).read().notices] == [
        NoticeKind.PREEMPTION
    ]


def test_a_proxy_in_the_environment_is_not_used(service, monkeypatch):
    with MetadataService() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert source_for("ec2", service.url).read().quiet
        assert not proxy.requests


@pytest.mark.parametrize("url", ["", "https://127.0.0.1", "http://a.invalid", "http://127.0.0.1:99999"])
def test_an_unusable_url_is_refused_at_once(url):
    with pytest.raises(UsageError, match="metadata URL"):
        source_for("ec2", url)


def test_an_unknown_cloud_is_refused(service):
    with pytest.raises(UsageError, match="ec2, gce or azure"):
        source_for("aws", service.url)


def test_the_stand_in_runs_and_takes_orders_as_a_program():
    program = [sys.executable, "-m", "nodetender_lab.metadata"]
    with subprocess.Popen([*program, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            port, source = url.rpartition(":")[2], source_for("ec2", url)
            subprocess.run([*program, port, "post", "preemption", "120"], check=True)
            assert source.read().notices[0].deadline == pytest.approx(time.time() + 120, abs=10)
            subprocess.run([*program, port, "cancel"], check=True)
            assert source.read().quiet
        finally:
            server.kill()
