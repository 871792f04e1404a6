"""Looking once, for the commands that show what is and what would be done."""

import logging
import time
from contextlib import closing

from nodetender.controller.assembly import real_world
from nodetender.controller.deciding import Decided
from nodetender.controller.journal import log
from nodetender.controller.loop import Controller
from nodetender.controller.pulse import Pulse
from nodetender.ledger.installation import read_installation
from nodetender.ledger.opening import scratch_copy
from nodetender.model.decisions import LookAgain
from nodetender.settings.root import Settings
from nodetender.threads import Threads


def look_once(settings: Settings) -> Decided:
    """What a controller would decide now. It keeps its books in memory, and so changes nothing."""
    log.addHandler(logging.NullHandler())
    with closing(Threads()) as threads, scratch_copy(settings) as ledger:
        installation = read_installation(settings, ledger)
        world, pulse = real_world(settings, threads, lambda: installation), Pulse(time.time())
        controller = Controller(world, settings, ledger, pulse, installation=installation, dry_run=True)
        lookout = controller.lookout
        while True:
            informed, earlier = lookout.has_read_all, controller.last_pass
            due = controller.step()
            decided = controller.last_pass
            # A pass that asks for probes leaves more to read.
            fresh = decided is not earlier and informed and lookout.has_read_all
            if decided and fresh and (decided.snapshot.scheduler or lookout.scheduler_is_away):
                return decided
            threads.wait(due - time.time())
            if lookout.has_read_all and not lookout.ready:
                lookout.look(LookAgain(0))
