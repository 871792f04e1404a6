"""Settings and members for these tests."""

from nodetender.model.members import Member
from nodetender.settings.loading import parse_settings

POOL = """
[providers.site]
kind = "command"
command = ["true"]
[pools.all]
nodes = "node[1-400]"
provider = "site"
"""


def settings_with(tables):
    return parse_settings(POOL + tables)


def hosts_only(path):
    return settings_with(f'[hosts]\npath = "{path}"')


def members(**addresses):
    return frozenset(Member(node, address) for node, address in addresses.items())


def many_members(count):
    return frozenset(Member(f"node{n}", f"10.0.{n // 200 + 1}.{n % 200 + 1}") for n in range(1, count + 1))
