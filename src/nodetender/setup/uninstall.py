"""Releasing our drains and holds."""

from collections.abc import Iterator, Sequence

from nodetender.errors import NodetenderError
from nodetender.hostlists import fold
from nodetender.ledger.opening import open_for_reading
from nodetender.ledger.running import controller_is_running
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.root import Settings
from nodetender.setup.leaving import Parting, partings
from nodetender.text import counted, first_few


def plan_uninstall(settings: Settings, *, everything: bool) -> list[Parting]:
    return partings(make_scheduler(settings).read(), everything=everything)


def refuse_beside_a_controller(settings: Settings) -> None:
    running = controller_is_running(settings)
    if running is None:
        raise NodetenderError(
            "cannot tell whether the controller is running; `nodetender doctor` may say why"
        )
    if running:
        raise NodetenderError("the controller is running; stop it first: systemctl disable --now nodetender")


def carry_out(settings: Settings, chosen: Sequence[Parting]) -> list[str]:
    """Gives the failures. What changed hands since it was planned is left alone, and is one of them."""
    refuse_beside_a_controller(settings)
    calls = [(parting, call) for parting in chosen for call in parting.calls]
    errors = make_scheduler(settings).perform([call for _, call in calls])
    failures = (f"cannot {p.action} {p.target}: {e}" for (p, _), e in zip(calls, errors, strict=True) if e)
    return list(dict.fromkeys(failures))


def loose_ends(settings: Settings) -> Iterator[str]:
    """What only a controller could finish."""
    try:
        with open_for_reading(settings) as ledger:
            books = ledger.view()
    except NodetenderError as error:
        yield f"Instances may still be running: {error}."
        return
    if live := [record for record in books.instances.values() if record.exists]:
        nodes = fold(record.node for record in live if record.node)
        yield (
            f"Nobody will terminate {counted(len(live), 'instance')} ({nodes}). "
            "`nodetender remove` does, while the controller runs."
        )
    for kind, repairs in books.repairs.items():
        yield f"Unfinished ({kind}): {first_few(sorted(repairs), 20)}."
