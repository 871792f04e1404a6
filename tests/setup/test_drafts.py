"""What `init` writes can be loaded."""

import re
from pathlib import Path

from nodetender.providers import KINDS
from nodetender.settings.loading import parse_settings
from nodetender.settings.tables import RepairSettings, SchedulerSettings
from nodetender.setup.drafts import units
from nodetender.setup.settings_text import settings_text
from nodetender.setup.site import program


def test_every_repair_starts_as_a_report_and_nothing_else_is_switched_on():
    scheduler = SchedulerSettings(conf=Path('/odd "place"/é/slurm.conf'))
    settings = parse_settings(settings_text(scheduler, None))
    assert {settings.repairs.mode(name) for name in RepairSettings.model_fields} == {"report"}
    assert settings.scheduler.conf == scheduler.conf
    assert not any((settings.pools, settings.web, settings.hosts, settings.agent.cloud, settings.notify.urls))


def test_every_example_loads_once_it_is_switched_on():
    settings = parse_settings(re.sub(r"(?m)^#(?=\S)", "", settings_text(SchedulerSettings(), None)))
    assert settings.pools["spot"].max_instances == 15
    assert {settings.providers[pool.provider].kind for pool in settings.pools.values()} == set(KINDS)
    assert settings.drains.reboot_nodes


def test_every_unit_names_this_program_and_these_settings():
    made = units(Path("/srv/100% ours/nodetender.toml"), "slurm")
    assert set(made) == {"nodetender.service", "nodetender-agent.service", "nodetender-shutdown.service"}
    for name, text in made.items():
        assert f'{program("nodetender")} --config "/srv/100%% ours/nodetender.toml" ' in text
        assert ("User=slurm" in text) == (name == "nodetender.service")
