"""When an alert is due, and what it says."""

from nodetender.model.decisions import Target
from nodetender.model.records import Outcome
from nodetender.notify.alerts import Alerts
from nodetender.settings.tables import NotifySettings

SETTINGS = NotifySettings()


def began(at, node="n1", why="it keeps failing"):
    return Target.of_node(node).event(at, "set-aside", why, Outcome.REPORTED, needs_person=True)


def ended(at):
    return Target.of_node("n1").event(at, "set-aside", "this is over", Outcome.CLEARED)


def having(*events):
    alerts = Alerts(cursor=0)
    for event in events:
        alerts.take(event)
    return alerts


def send(alerts, now):
    messages = list(alerts.due(now, SETTINGS))
    for message in messages:
        alerts.sent(message, now, SETTINGS)
    return "\n".join(line for message in messages for line in message.lines)


def test_the_first_trouble_waits_a_moment_for_others():
    alerts = having(began(100), began(125, "n2"))
    assert not send(alerts, 129)
    assert "n[1-2]" in send(alerts, 130)
    assert not send(alerts, 10_000)


def test_a_trouble_that_comes_and_goes_is_told_once():
    alerts = having(began(0))
    assert send(alerts, 30)
    for at in range(100, 3000, 100):
        alerts.take(began(at))
        assert not send(alerts, at + 50)
        alerts.take(ended(at + 60))
    assert not send(alerts, 10_000)


def test_a_trouble_that_comes_back_to_stay_is_told_again_later():
    alerts = having(began(0))
    send(alerts, 30)
    alerts.take(began(100))
    assert not send(alerts, 3629)
    assert "n1" in send(alerts, 3630)


def test_a_trouble_that_ended_before_anybody_heard_says_so():
    assert "it keeps failing\n  That is over by now." in send(having(began(0), ended(500)), 600)


def test_ten_thousand_different_reasons_make_a_short_message():
    text = send(having(*(began(0, f"n{n}", f"pid {n} is stuck") for n in range(10_000))), 30)
    assert "n[8-9999] (9,992 nodes)" in text
    assert len(text) < 1000
