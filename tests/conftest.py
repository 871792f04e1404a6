"""What every test shares: no way out to a real cloud or cluster, seeded properties, and the lab."""

import ipaddress
import os
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabUnavailable
from nodetender_lab.rack import check_machine

# Set at import: some SDKs read these when they are first imported, which is during collection.
_INHERITED = ("AWS_", "AZURE_", "GOOGLE_", "MSAL_", "SLURM_", "SQUEUE_", "SINFO_", "NODETENDER_CONFIG")
for _name in list(os.environ):
    if _name.startswith(_INHERITED) or _name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
        del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    AZURE_POD_IDENTITY_AUTHORITY_HOST="http://127.0.0.1:9",
    SLURM_CONF=os.devnull,  # without one, Slurm's tools ask DNS for a cluster
)

# A shell starts background jobs with SIGINT ignored, and programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("tests.fault_mix")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# What would take `make test` past ten minutes on two cores. CI runs these too.
_LENGTHY = (
    "cluster/test_agent_identity",
    "cluster/test_arrays",
    "cluster/test_beside_provisioners",
    "cluster/test_black_hole_nodes",
    "cluster/test_by_hand",
    "cluster/test_controller_failures",
    "cluster/test_evacuation_at_shutdown",
    "cluster/test_evacuation_calls",
    "cluster/test_evacuation_elsewhere",
    "cluster/test_evacuation_takeover",
    "cluster/test_evacuation_without_agents",
    "cluster/test_evacuation_without_controller",
    "cluster/test_expedited_requeue",
    "cluster/test_failover",
    "cluster/test_health_checks",
    "cluster/test_hung_daemons",
    "cluster/test_incidents",
    "cluster/test_parallelcluster",
    "cluster/test_real_fence_agents",
    "cluster/test_roll",
    "cluster/test_spot",
    "cluster/test_unheard_nodes",
    "cluster/test_watching",
    "gridengine/test_drained_queues",
    "gridengine/test_faulty_hosts",
    "gridengine/test_hosts_come_and_go",
    "lab/test_playing",
    "providers/test_ec2_moto",
    "providers/test_end_to_end",
    "setup/test_bundle",
    "setup/test_on_",
    "setup/test_under_systemd",
    "simulation/test_like_slurm",
    "simulation/test_removals",
    "simulation/test_seeds",
)


def _is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def _refuse_the_outside(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        sock, address = arguments
        if sock.family not in (socket.AF_INET, socket.AF_INET6) or address is None:
            return
        host = address[0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_loopback(host):
        raise PermissionError(f"tests may reach only loopback, not {host}")


sys.addaudithook(_refuse_the_outside)


@contextmanager
def _skip_if_unavailable():
    try:
        yield
    except LabUnavailable as error:
        if os.environ.get("CI") == "true":
            pytest.fail(f"with CI=true a cluster test may not be skipped: {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(_LENGTHY):
            item.add_marker(pytest.mark.lengthy)
        if {"start_lab", "start_module_lab"} & set(item.fixturenames):
            item.add_marker(pytest.mark.cluster)
        if "start_module_lab" in item.fixturenames:
            # One worker runs them all, in order; otherwise each would start the lab again.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_terminal_summary(terminalreporter):
    """Tell scripts/run-tests which tests failed, if a busy machine could be to blame for them all."""
    if hasattr(terminalreporter.config, "workerinput"):
        return  # a worker of xdist knows only its own failures
    failed = [report for kind in ("failed", "error") for report in terminalreporter.stats.get(kind, ())]
    files = sorted({report.nodeid.partition("::")[0] for report in failed})
    path = os.environ.get("TESTS_TO_REPEAT")
    if path and len(files) <= 3 and all("cluster" in report.keywords for report in failed):
        Path(path).write_text("".join(sorted({f"{report.nodeid}\n" for report in failed})))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster"):
        with _skip_if_unavailable():
            check_machine()


def _labs():
    with ExitStack() as labs:

        def start(spec):
            with _skip_if_unavailable():
                return labs.enter_context(Lab(spec))

        yield start


@pytest.fixture
def start_lab():
    """start_lab(spec) gives a running Lab, which ends with the test."""
    yield from _labs()


@pytest.fixture(scope="module")
def start_module_lab():
    """The same for a module's own fixture, so that its tests share one lab."""
    yield from _labs()
