"""The controller as a daemon: signals, reloading, and real time."""

import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from nodetender.controller import wakeups
from nodetender.controller.assembly import real_world
from nodetender.controller.journal import log
from nodetender.controller.leadership import Leadership, take_office
from nodetender.controller.loop import Controller
from nodetender.controller.pulse import Pulse
from nodetender.controller.systemd import tell_systemd, watchdog_period
from nodetender.controller.world import World
from nodetender.errors import NodetenderError, UsageError
from nodetender.ledger.installation import keep_installation, read_installation
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.notify import notifying
from nodetender.settings.root import Settings
from nodetender.threads import Threads
from nodetender.web import serving

_WIND_DOWN_SECONDS = 5  # a call that takes longer is resolved later, as after a crash
_CLOCK_JUMP_SECONDS = 2
_FREEZE_SECONDS = 10
_NEED_RESTART = ("state_dir", "database", "cluster", "installation", "web")


class Service:
    def __init__(self, load: Callable[[], Settings], *, dry_run: bool) -> None:
        self._load, self._dry_run = load, dry_run
        self._settings = load()
        self._threads = Threads()
        self._installation = ""  # known once this controller leads
        self._world = self._new_world(self._settings)
        self._pulse = Pulse(time.time(), settings=self._settings)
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
            ledger, leadership = stack.enter_context(take_office(settings, self._pulse, dry_run=dry_run))
            self._threads.permit = leadership.require
            if not dry_run:
                notifying(settings)  # a standby must not find out at its take-over that these are wrong
                stack.enter_context(serving(settings, self._pulse))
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
        """For as long as no other controller has acted."""
        with ExitStack() as stack:
            listeners = []
            if not self._dry_run:
                listeners = stack.enter_context(wakeups.listening())
                stack.enter_context(self._notifier).enter_context(notifying(self._settings))
                self._notifying = True
                stack.callback(setattr, self, "_notifying", False)
            controller = Controller(
                self._world,
                self._settings,
                ledger,
                self._pulse,
                installation=self._installation,
                dry_run=self._dry_run,
            )
            while True:
                self._control(controller, leadership, term, listeners)
                # If it was only the database that was away, the results of its last calls are still good.
                while not self._stopping and leadership.term() is None and not self._pulse.standby:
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
                controller.lookout.wake()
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
            self._pulse.ledger_failed(str(error))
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
        self._pulse.stepped_at = time.time()
        tell_systemd("WATCHDOG=1")
        woken = self._threads.wait(min(seconds, watchdog_period()), listeners)
        for listener in woken:
            wakeups.drain(listener)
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
            notifier = notifying(settings)
        except NodetenderError as error:
            log.error("keeping the old settings: %s", "; ".join(str(error).splitlines()))
            return
        self._world = world
        self._settings = self._pulse.settings = settings
        if self._notifying:
            self._notifier.close()
            self._notifier.enter_context(notifier)
        log.info("reloaded the settings")

    def _signalled(self, number: int, _: object) -> None:
        self._reloading |= number == signal.SIGHUP
        self._stopping |= number != signal.SIGHUP
        self._threads.ring()
