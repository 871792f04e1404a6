"""Every action that nodetender takes: its stored name, its key in [repairs], and its wording.

The name is what the ledger, the JSON and the metrics hold, so it never changes. Where one call serves several
repairs, each is declared with `under`, and they share the name and the wording.
"""

from dataclasses import dataclass, replace
from typing import Final, Literal

RepairKey = Literal[
    "launches",
    "power_downs",
    "lost_nodes",
    "restarts",
    "orphans",
    "evacuations",
    "held_jobs",
    "cancel_and_requeue",
    "stuck_jobs",
    "fallback",
    "drains",
    "mounts",
    "membership",
    "silent_nodes",
    "health",
    "black_holes",
    "lemons",
]

# In place of a key, for what a person has ordered. No setting can stop it, and the guard checks all else.
ORDER: Final = "order"
Warrant = RepairKey | Literal["order"]


@dataclass(frozen=True, slots=True)
class ActionType:
    name: str
    key: Warrant | None  # None if nothing can stop it: it undoes our own work, or makes no call
    to_do: str  # {} stands for the target
    done: str
    routine: bool = False  # a small step, which `why` shows and a summary leaves out

    def under(self, key: Warrant | None) -> "ActionType":
        return replace(self, key=key)


class Actions:
    # Launching
    ADD = ActionType("add", "launches", "add {}", "Added {}")
    POWER_UP = ActionType("power-up", "launches", "power {} up", "Powered {} up")
    MARK_SINGLE_USE = ActionType("mark", "launches", "mark {}", "Marked {}", routine=True)
    CLEAR_ADDRESS = ActionType(
        "clear-address", "launches", "clear the address of {}", "Cleared the address of {}", routine=True
    )
    LAUNCH = ActionType("launch", "launches", "launch an instance for {}", "Launched an instance for {}")
    RESEND = ActionType("resend", "launches", "send {} again", "Sent {} again")
    ADDRESS = ActionType("address", "launches", "give {} its address", "Gave {} its address", routine=True)
    PARK = ActionType("park", "launches", "park {}", "Parked {}")
    PUBLISH = ActionType("publish", "membership", "update {}", "Updated {}")

    # Lost nodes. A power-down and the drain that is kept after it go by the key of their mark-down.
    PRESUME_LOST = ActionType("presume-lost", "lost_nodes", "give {} up for lost", "Gave {} up for lost")
    DOWN = ActionType("down", "lost_nodes", "mark {} down", "Marked {} down")
    DOWN_UNLAUNCHED = DOWN.under("launches")
    POWER_DOWN = ActionType("power-down", "lost_nodes", "power {} down", "Powered {} down", routine=True)
    KEEP_DRAIN = ActionType("keep-drain", "lost_nodes", "keep the drain on {}", "Kept the drain on {}")
    DRAIN_STOPPED = ActionType("drain", "lost_nodes", "drain {}", "Drained {}")
    RESTORE_REASON = ActionType(
        "restore-reason", "lost_nodes", "restore the reason of {}", "Restored the reason of {}"
    )
    RETURN = ActionType("return", "lost_nodes", "return {} to service", "Returned {} to service")
    CLEAR_REASON = ActionType("reopen", "lost_nodes", "reopen {}", "Reopened {}")
    PROMPT = ActionType(
        "prompt", "lost_nodes", "have the scheduler look at {}", "Had the scheduler look at {}", routine=True
    )

    # Ending instances
    RETIRE = ActionType("retire", "power_downs", "retire {}", "Retired {}")
    TERMINATE = ActionType("terminate", "power_downs", "terminate {}", "Terminated {}")
    TERMINATE_ORPHAN = TERMINATE.under("orphans")
    TERMINATE_GIVEN_UP = TERMINATE.under("lost_nodes")
    REMOVE = ActionType("remove", "power_downs", "remove {}", "Began to remove {}")
    DRAIN_REMOVED = ActionType("close", "power_downs", "drain {}", "Drained {}")
    DOWN_REMOVED = DOWN.under("power_downs")
    POWER_DOWN_REMOVED = POWER_DOWN.under("power_downs")

    # Evacuations
    REQUEUE = ActionType("requeue", "evacuations", "requeue {}", "Requeued {}")
    NOTE_EVACUATED = ActionType(
        "note", "evacuations", "leave a note on {}", "Left a note on {}", routine=True
    )
    POWER_UP_REPLACEMENT = POWER_UP.under("evacuations")
    DOWN_EVACUATED = DOWN.under("evacuations")
    TERMINATE_EVACUATED = TERMINATE.under("evacuations")
    RESUME_EVACUATED = CLEAR_REASON.under("evacuations")

    # Node repair. Once a node is drained for a mount, its later steps go by "mounts" too.
    ASK = ActionType("ask", "drains", "ask the agent on {}", "Asked the agent on {}", routine=True)
    DRAIN = DRAIN_STOPPED.under("drains")
    DRAIN_FOR_MOUNT = DRAIN.under("mounts")
    DOWN_UNKILLABLE = DOWN.under("drains")
    REPLACE = ActionType("replace", "drains", "replace {}", "Began to replace {}")
    CLAIM = ActionType("claim", "drains", "take charge of {}", "Took charge of {}", routine=True)
    REBOOT = ActionType("reboot", "drains", "reboot {}", "Asked for a reboot of {}")
    RETURN_REPAIRED = RETURN.under("drains")
    SET_ASIDE = ActionType("set-aside", "drains", "set {} aside", "Set {} aside")
    KEEP_SET_ASIDE = KEEP_DRAIN.under("drains")
    RESTORE_DRAIN = ActionType(
        "restore-drain", "drains", "restore the drain on {}", "Restored the drain on {}"
    )
    SWITCH_OFF = ActionType("switch-off", "drains", "switch {} off", "Switched {} off")
    SWITCH_ON = ActionType("switch-on", "drains", "switch {} on", "Switched {} on")

    # Nodes that go bad in service. The steps of a node's repair go by the key for which it was drained.
    EVACUATE = ActionType("evacuate", "health", "have {} evacuated", "Asked for the evacuation of {}")
    RESET_GPUS = ActionType(
        "reset-gpus", "health", "reset the GPUs of {}", "Asked for a reset of the GPUs of {}"
    )
    BURN_IN = ActionType("burn-in", "health", "burn {} in", "Asked for a burn-in of {}")
    REQUEUE_VICTIM = REQUEUE.under("black_holes")
    SET_ASIDE_LEMON = SET_ASIDE.under("lemons")

    # Silent nodes. Once a server is fenced, the steps of its repair go by "silent_nodes" too.
    FENCE = ActionType("fence", "silent_nodes", "fence {}", "Fenced {}")
    TERMINATE_SILENT = TERMINATE.under("silent_nodes")
    DOWN_FENCED = DOWN.under("silent_nodes")
    POWER_UP_WITNESS = POWER_UP.under("silent_nodes")

    # Jobs
    RESTART = ActionType("restart", "restarts", "let {} start at once", "Let {} start at once", routine=True)
    REQUEUE_REST = REQUEUE.under("restarts")
    NOTE_INTERRUPTED = NOTE_EVACUATED.under("restarts")
    TELL = ActionType(
        "tell", "restarts", "tell {} why it was restarted", "Told {} why it was restarted", routine=True
    )
    RELEASE = ActionType("release", "held_jobs", "release {}", "Released {}")
    PREPARE_REQUEUE = ActionType(
        "prepare-requeue", "cancel_and_requeue", "prepare to requeue {}", "Prepared to requeue {}"
    )
    HOLD = ActionType("hold", "cancel_and_requeue", "hold {}", "Held {}")
    CANCEL_AND_REQUEUE = ActionType(
        "cancel-and-requeue", "cancel_and_requeue", "cancel and requeue {}", "Cancelled and requeued {}"
    )
    RELEASE_REQUEUED = RELEASE.under("cancel_and_requeue")
    CLEAR_JOBS = ActionType(
        "clear-jobs", "stuck_jobs", "clear the stuck jobs off {}", "Cleared the stuck jobs off {}"
    )
    RETURN_CLEARED = RETURN.under("stuck_jobs")
    FALL_BACK = ActionType("fallback", "fallback", "let {} fall back", "Let {} fall back")
    MOVE_BACK = ActionType("move-back", "fallback", "move {} back", "Moved {} back")

    # Undoing our own work
    WITHDRAW = ActionType(
        "withdraw", None, "withdraw the question to {}", "Withdrew the question to {}", routine=True
    )
    UNMARK = ActionType("unmark", None, "take our mark off {}", "Took our mark off {}")
    RELEASE_OUR_HOLD = RELEASE.under(None)
    RESTORE_ERASED_DRAIN = KEEP_DRAIN.under(None)

    # A person's orders, which make no call to the scheduler or a provider
    IGNORE = ActionType("ignore", None, "ignore {}", "Began to ignore {}")
    UNIGNORE = ActionType("unignore", None, "stop ignoring {}", "Stopped ignoring {}")
    PAUSE = ActionType("pause", None, "pause", "Paused")
    UNPAUSE = ActionType("unpause", None, "end the pause", "Ended the pause")
    RESET_BREAKER = ActionType("reset-breaker", None, "reset the breaker of {}", "Reset the breaker of {}")
    FORGET = ActionType("forget", None, "forget {}", "Forgot {}")
    ROLL = ActionType("roll", None, "begin the {}", "Began the {}")
    CANCEL_ROLL = ActionType("cancel-roll", None, "cancel the {}", "Cancelled the {}")
    TIDY = ActionType("tidy", None, "tidy {}", "Tidied {}")

    # Only in the history of ledgers that earlier releases wrote
    WARN = ActionType("warn", "evacuations", "warn {}", "Warned {}")
    DISMISS = ActionType("dismiss", "evacuations", "dismiss {}", "Dismissed {}")
    UNCLAIM = ActionType("unclaim", "evacuations", "give up our claim on {}", "Gave up our claim on {}")


BY_NAME = {each.name: each for each in vars(Actions).values() if isinstance(each, ActionType)}
