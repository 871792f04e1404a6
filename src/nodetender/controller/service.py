"""The controller as a daemon: signals, reloading, and real time."""

import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from nodetender.controller import wakeups
from nodetender.controller.assembly import real_world
from nodetender.controller.journal import log
from nodetender.controller.loop import Controller
from nodetender.controller.pulse import Pulse
from nodetender.controller.systemd import tell_systemd, watchdog_period
from nodetender.controller.threads import Threads
from nodetender.errors import NodetenderError, UsageError
from nodetender.ledger.lock import sole_controller
from nodetender.ledger.opening import open_for_writing, scratch_copy
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.notify import notifying
from nodetender.settings.root import Settings
from nodetender.web import serving

_WIND_DOWN_SECONDS = 5  # a call that takes longer is resolved later, as after a crash
_CLOCK_JUMP_SECONDS = 2
_NEED_RESTART = ("state_dir", "cluster", "web")


class Service:
    def __init__(self, load: Callable[[], Settings], *, dry_run: bool) -> None:
        self._load, self._dry_run = load, dry_run
        self._settings = load()
        self._threads = Threads()
        self._world = real_world(self._settings, self._threads)
        self._pulse = Pulse(time.time())
        self._notifier = ExitStack()
        self._stopping = self._reloading = False

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Stopping changes nothing in the cluster."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._signalled)
        settings, dry_run = self._settings, self._dry_run
        with ExitStack() as stack:
            stack.enter_context(closing(self._threads))
            if not dry_run:
                stack.enter_context(sole_controller(settings))
            ledger = stack.enter_context(scratch_copy(settings) if dry_run else open_for_writing(settings))
            listeners = []
            if not dry_run:
                stack.enter_context(serving(settings, self._pulse))
                stack.enter_context(self._notifier).enter_context(notifying(settings))
                listeners = stack.enter_context(wakeups.listening())
            log.info(
                "started: %s", "a dry run, which changes nothing" if dry_run else f"ledger {ledger.name}"
            )
            tell_systemd("READY=1")
            while not self._stopping:
                self._control(ledger, listeners)
        log.info("stopped; instances and jobs run on")

    def _control(self, ledger: Ledger, listeners: Sequence[socket.socket]) -> None:
        """Run one controller until it must stop or give way to a fresh one, which holds no old readings."""
        world, skew = self._world, time.time() - time.monotonic()
        controller = Controller(world, self._settings, ledger, self._pulse, dry_run=self._dry_run)
        while not self._stopping and self._world is world:
            if abs(time.time() - time.monotonic() - skew) > _CLOCK_JUMP_SECONDS:
                log.warning("the clock jumped, so every reading is taken afresh")
                break
            seconds = min(controller.step() - time.time(), watchdog_period())
            tell_systemd("WATCHDOG=1")
            for listener in self._threads.wait(seconds, listeners):
                wakeups.drain(listener)
                controller.lookout.wake()
            if self._reloading:
                self._reloading = False
                self._reload()
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        try:
            while not controller.wind_down() and time.monotonic() < deadline:
                self._threads.wait(deadline - time.monotonic())
        except LedgerError as error:
            log.error("%s", error)

    def _reload(self) -> None:
        try:
            settings = self._load()
            if changed := [
                key for key in _NEED_RESTART if getattr(settings, key) != getattr(self._settings, key)
            ]:
                raise UsageError(f"a change to {' or '.join(changed)} takes a restart")
            world = real_world(settings, self._threads)
            notifier = notifying(settings)
        except NodetenderError as error:
            log.error("keeping the old settings: %s", "; ".join(str(error).splitlines()))
            return
        self._settings, self._world = settings, world
        if not self._dry_run:
            self._notifier.close()
            self._notifier.enter_context(notifier)
        log.info("reloaded the settings")

    def _signalled(self, number: int, _: object) -> None:
        self._reloading |= number == signal.SIGHUP
        self._stopping |= number != signal.SIGHUP
        self._threads.ring()
