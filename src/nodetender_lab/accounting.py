"""slurmdbd and its MariaDB, on one of the lab's heads."""

from functools import partial

from nodetender_lab.daemon import Daemon
from nodetender_lab.host import Host
from nodetender_lab.spec import CLUSTER, Spec

ACCOUNT = "research"

_DATABASE = (
    "--no-defaults",
    "--datadir=/run/host/mariadb",
    "--innodb-use-native-aio=0",
    "--innodb-log-file-size=8M",
    "--innodb-buffer-pool-size=32M",
    "--skip-name-resolve",
)
# slurmdbd keeps procedures in the system tables, so an empty folder will not do.
_INSTALL = ("mariadb-install-db", *_DATABASE, "--skip-test-db", "--force")
_SERVER = (
    "mariadbd",
    *_DATABASE,
    "--user=root",
    "--socket=/run/mariadb.sock",
    "--bind-address=127.0.0.1",
    "--skip-grant-tables",
)


def slurmdbd_conf(spec: Spec) -> str:
    lines = (
        f"DbdHost={spec.accounting_host}",
        f"SlurmUser={spec.slurm_user}",
        "PidFile=/tmp/slurmdbd.pid",
        "StorageType=accounting_storage/mysql",
        "StorageHost=127.0.0.1",
        "StorageUser=slurm",
    )
    return "".join(f"{line}\n" for line in lines)


class Accounting:
    def __init__(self, host: Host, spec: Spec) -> None:
        self._host = host
        log, ready = host.folder / "mariadb.log", partial(host.listens_on, 3306)
        self.mariadb = Daemon(host, _SERVER, log, ready=ready)
        log, ready = host.folder / "slurmdbd.log", partial(host.listens_on, 6819)
        self.slurmdbd = Daemon(host, ["slurmdbd", "-D"], log, user=spec.slurm_user, ready=ready)

    def start(self) -> None:
        """After munged, and before slurmctld."""
        self._host.run(*_INSTALL)
        self.mariadb.start()
        self.slurmdbd.start()
        for addition in (
            ("cluster", CLUSTER),
            ("account", ACCOUNT),
            ("user", "user1,user2", f"account={ACCOUNT}"),
        ):
            self._host.run("sacctmgr", "--immediate", "add", *addition)
