"""The controller as a daemon: signals, reloading, and real time."""

import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from math import inf
from pathlib import Path

from nodetender.controller.event_log import log
from nodetender.controller.leadership import Leadership, take_leadership
from nodetender.controller.loop import Controller
from nodetender.controller.status import ControllerStatus
from nodetender.controller.world import World, real_world
from nodetender.errors import NodetenderError, UsageError
from nodetender.hooks.wake import WAKE_SOCKET
from nodetender.ledger.installation import keep_installation, read_installation
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.settings.tables import Settings
from nodetender.threads import Threads

_WIND_DOWN_SECONDS = 5  # a call that takes longer is resolved later, as after a crash
_CLOCK_JUMP_SECONDS = 2
_FREEZE_SECONDS = 10
_NEED_RESTART = ("state_dir", "database", "cluster", "installation", "web")


class Service:
    def __init__(
        self,
        load: Callable[[], Settings],
        notifying: Callable[[Settings], AbstractContextManager[object]],
        serving: Callable[[Settings, ControllerStatus], AbstractContextManager[object]],
        *,
        dry_run: bool,
    ) -> None:
        """`notifying` runs the notifier while this controller leads, and `serving` the dashboard."""
        self._make_notifier, self._serving = notifying, serving
        self._load, self._dry_run = load, dry_run
        self._settings = load()
        self._threads = Threads()
        self._installation = ""  # known once this controller leads
        self._world = self._new_world(self._settings)
        self._status = ControllerStatus(time.time(), settings=self._settings)
        self._notifier = ExitStack()
        self._stopping = self._reloading = self._notifying = False

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Stopping changes nothing in the cluster."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._signalled)
        # A worker that parses a census for seconds would otherwise make the others' every read wait 5 ms.
        sys.setswitchinterval(0.001)
        settings, dry_run = self._settings, self._dry_run
        with ExitStack() as stack:
            stack.enter_context(closing(self._threads))
            ledger, leadership = stack.enter_context(take_leadership(settings, self._status, dry_run=dry_run))
            self._threads.check_lease = leadership.require
            if not dry_run:
                self._make_notifier(
                    settings
                )  # a standby must not find out at its take-over that these are wrong
                stack.enter_context(self._serving(settings, self._status))
            log.info(
                "started: %s", "a dry run, which changes nothing" if dry_run else f"ledger {ledger.name}"
            )
            tell_systemd("READY=1")
            while not self._stopping:
                if (term := leadership.term()) is None:
                    self._wait(leadership.period)
                elif self._identify(ledger):
                    self._lead(ledger, leadership, term)
                else:
                    self._wait(min(leadership.period, self._settings.interval))
        log.info("stopped; instances and jobs run on")

    def _lead(self, ledger: Ledger, leadership: Leadership, term: int) -> None:
        """Run the controller for as long as no other has acted."""
        with ExitStack() as stack:
            listeners = []
            if not self._dry_run:
                listeners = stack.enter_context(_listening_for_wakeups())
                stack.enter_context(self._notifier).enter_context(self._make_notifier(self._settings))
                self._notifying = True
                stack.callback(setattr, self, "_notifying", False)
            controller = Controller(
                self._world,
                self._settings,
                ledger,
                self._status,
                installation=self._installation,
                dry_run=self._dry_run,
            )
            while True:
                self._control(controller, leadership, term, listeners)
                # If it was only the database that was away, the results of its last calls are still good.
                while not self._stopping and leadership.term() is None and not self._status.standby:
                    self._wait(leadership.period)
                if leadership.term() != term:
                    return None
                if self._stopping:
                    return self._wind_down(controller)
                controller.reload(self._world, self._settings)

    def _control(
        self, controller: Controller, leadership: Leadership, term: int, listeners: Sequence[socket.socket]
    ) -> None:
        """Step the controller until it must stop, or drop its readings."""
        world, skew = self._world, time.time() - time.monotonic()
        while not self._stopping and self._world is world and leadership.term() == term:
            seconds = max(min(controller.step() - time.time(), leadership.period), 0)
            expected = time.monotonic() + seconds
            if self._wait(seconds, listeners):
                controller.poller.wake()
            jumped = abs(time.time() - time.monotonic() - skew) > _CLOCK_JUMP_SECONDS
            if jumped or time.monotonic() > expected + _FREEZE_SECONDS:
                log.warning("the clock jumped or this process was frozen, so every reading is taken afresh")
                return

    def _identify(self, ledger: Ledger) -> bool:
        """Find out the installation's id, and keep it. False while the ledger does not work."""
        try:
            self._installation = read_installation(self._settings, ledger, self._installation)
            if not self._dry_run:
                keep_installation(self._settings, ledger, self._installation)
        except LedgerError as error:
            self._status.ledger_failed(str(error))
            return False
        return True

    def _new_world(self, settings: Settings) -> World:
        return real_world(settings, self._threads, lambda: self._installation)

    def _wind_down(self, controller: Controller) -> None:
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        try:
            while not controller.wind_down() and time.monotonic() < deadline:
                self._threads.wait(deadline - time.monotonic())
        except LedgerError as error:
            log.error("%s", error)

    def _wait(self, seconds: float, listeners: Sequence[socket.socket] = ()) -> bool:
        """True if a wake-up came."""
        self._status.stepped_at = time.time()
        tell_systemd("WATCHDOG=1")
        woken = self._threads.wait(min(seconds, watchdog_period()), listeners)
        for listener in woken:
            _discard_wakeups(listener)
        if self._reloading:
            self._reloading = False
            self._reload()
        return bool(woken)

    def _reload(self) -> None:
        try:
            settings = self._load()
            if changed := [
                key for key in _NEED_RESTART if getattr(settings, key) != getattr(self._settings, key)
            ]:
                raise UsageError(f"a change to {' or '.join(changed)} takes a restart")
            world = self._new_world(settings)
            notifier = self._make_notifier(settings)
        except NodetenderError as error:
            log.error("keeping the old settings: %s", "; ".join(str(error).splitlines()))
            return
        self._world = world
        self._settings = self._status.settings = settings
        if self._notifying:
            self._notifier.close()
            self._notifier.enter_context(notifier)
        log.info("reloaded the settings")

    def _signalled(self, number: int, _: object) -> None:
        self._reloading |= number == signal.SIGHUP
        self._stopping |= number != signal.SIGHUP
        self._threads.ring()


# The socket that `nodetender-wake` writes to.


@contextmanager
def _listening_for_wakeups(path: Path = Path(WAKE_SOCKET)) -> Iterator[list[socket.socket]]:
    """The socket, or nothing if it cannot be had: wake-ups only save time."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        try:
            _bind(listener, path)
        except OSError as error:
            log.warning("cannot listen on %s (%s); changes are seen once an interval", path, error.strerror)
            yield []
            return
        try:
            yield [listener]
        finally:
            with suppress(OSError):
                path.unlink()


def _discard_wakeups(listener: socket.socket) -> None:
    with suppress(BlockingIOError):
        for _ in range(1000):
            listener.recv(1, socket.MSG_DONTWAIT)


def _bind(listener: socket.socket, path: Path) -> None:
    path.parent.mkdir(mode=0o755, exist_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller, suppress(FileNotFoundError):
        try:
            caller.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()  # left by a controller that was killed
    listener.bind(str(path))
    # SlurmUser must be able to write. A wake-up carries nothing, and the poller limits what it can cause.
    path.chmod(0o666)


# Telling systemd that the controller is ready and alive. Outside systemd this does nothing.


def tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            abstract = address.startswith("@")
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if abstract else address)


def watchdog_period() -> float:
    """The longest that the loop may wait between signs of life."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 3e6 if microseconds.isdigit() and int(microseconds) else inf
