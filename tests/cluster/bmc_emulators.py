"""Third-party BMC emulators on a lab head's loopback, wired to the power of its node n1."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import bcrypt
from werkzeug.serving import make_ssl_devcert

from nodetender_lab.daemon import Daemon
from nodetender_lab.power import power
from nodetender_lab.settings_file import FENCE_AGENT

PASSWORD = "correct-horse-9"

_SUSHY = {
    "SUSHY_EMULATOR_STATE_DIR": "/tmp/sushy",
    "SUSHY_EMULATOR_AUTH_FILE": "/etc/bmc/users",
    "SUSHY_EMULATOR_FAKE_SYSTEMS": [
        {
            "uuid": "27946b59-9e44-4fa7-8e91-f3527a1ef094",
            "name": "n1",
            "power_state": "On",
            "external_notifier": True,
            "nics": [],
        }
    ],
    "EXTERNAL_NOTIFICATION_URL": "http://127.0.0.1:9999",
}

_IPMI = f"""\
import subprocess
from pyghmi.ipmi.bmc import Bmc

def lab(action):
    return subprocess.run("{FENCE_AGENT}", input=f"nodename=n1\\naction={{action}}", text=True).returncode

class Host(Bmc):
    def get_power_state(self):
        return "on" if lab("status") == 0 else "off"

    def power_off(self):
        lab("off")

    def power_on(self):
        lab("on")

bmc = Host({{"admin": "{PASSWORD}"}}, port=6230, address="127.0.0.1")
print("listening", flush=True)
bmc.listen()
"""


def files():
    return {
        "/etc/bmc/users": f"admin:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}\n",
        "/etc/bmc/sushy.conf": "".join(f"{key} = {value!r}\n" for key, value in _SUSHY.items()),
        "/etc/bmc/ipmi.py": _IPMI,
        "/etc/nodetender/bmc-password": "#!/bin/sh\ncat /etc/nodetender/bmc-password.txt\n",
        "/etc/nodetender/bmc-password.txt": f"{PASSWORD}\n",
        "/etc/nodetender/ipmitool": '#!/bin/sh\nexec ipmitool "$@" -f /etc/nodetender/bmc-password.txt\n',
    }


def start_redfish(lab):
    """sushy-tools, which announces each change of power."""

    class Announcements(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_PUT(self):
            system = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not system.get("pending_power"):
                power(lab.cloud, "n1", system["power_state"].lower())
            self.send_response(200)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 9999), Announcements, bind_and_activate=False)
    server.socket.close()
    server.socket = lab.head.open_socket()
    server.socket.bind(server.server_address)
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    lab.cleanup.callback(server.server_close)
    lab.cleanup.callback(server.shutdown)
    certificate, key = (
        f"/tmp/{Path(each).name}" for each in make_ssl_devcert(str(lab.head.path("/tmp/bmc")))
    )
    where = ["-i", "127.0.0.1", "-p", "8443", "--ssl-certificate", certificate, "--ssl-key", key]
    argv = ["sushy-emulator", "--fake", "--config", "/etc/bmc/sushy.conf", *where]
    Daemon(lab.head, argv, lab.head.folder / "bmc.log", ready=lambda: lab.head.listens_on(8443)).start()


def start_ipmi(lab):
    """pyghmi's BMC."""
    log = lab.head.folder / "bmc.log"
    Daemon(
        lab.head, ["python", "/etc/bmc/ipmi.py"], log, ready=lambda: "listening" in log.read_text()
    ).start()


# For each: how to start it, and its [power] table as docs/silent-nodes.md has it.
EMULATORS = {
    "fence_redfish": (
        start_redfish,
        {"ipport": 8443, "ssl_insecure": True, "password_script": "/etc/nodetender/bmc-password"},
    ),
    "fence_ipmilan": (
        start_ipmi,
        {"ipport": 6230, "lanplus": True, "cipher": 3, "ipmitool_path": "/etc/nodetender/ipmitool"},
    ),
}


def power_table(agent):
    options = {"ip": "127.0.0.1", "username": "admin", **EMULATORS[agent][1]}
    return {"bmc": {"nodes": "n1", "agent": f"/usr/sbin/{agent}", "options": options}}
