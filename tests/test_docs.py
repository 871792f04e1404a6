"""The manual is held to the code."""

import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

from nodetender.cli.main import app
from nodetender.errors import UsageError
from nodetender.providers import KINDS
from nodetender.settings.loading import parse_settings
from nodetender.settings.tables import Settings
from nodetender.settings.values import Table
from nodetender.text import parse_duration

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SETTINGS = PAGES[ROOT / "docs/settings.md"]


def tables_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return [annotation]
    return [table for inner in get_args(annotation) for table in tables_in(inner)]


def described_on(table):
    """Its section of the settings page, or the pages that the settings page names for it."""
    if section := re.search(rf"^## `\[{table}\]`.*?(?=^## )", SETTINGS, re.MULTILINE | re.DOTALL):
        return section[0]
    row = re.search(
        rf"^\| .*`\[{table}\]`.* \| .*\.md.*", SETTINGS.partition("## The other")[2], re.MULTILINE
    )[0]
    return "".join(PAGES[ROOT / "docs" / page] for page in re.findall(r"\(([\w-]+\.md)[#)]", row))


def every_key():
    for name, field in Settings.model_fields.items():
        tables = tables_in(field.annotation)
        if name == "providers":
            tables = [table for kind in KINDS.values() for table in (kind, kind.launch_options) if table]
        if not tables:
            yield SETTINGS.partition("\n## ")[0], name, field
        for table in tables:
            yield from ((described_on(name), key, inner) for key, inner in table.model_fields.items())


def test_every_key_is_described():
    assert [key for text, key, _ in every_key() if not re.search(rf"[`.]{key}`|\b{key} = ", text)] == []


def test_every_default_that_a_table_gives_is_the_real_one():
    compared = {}
    for text, key, field in every_key():
        if (
            row := re.search(rf"^\| `{key}` \| `([^`]+)` \|", text, re.MULTILINE)
        ) and not field.is_required():
            written = tomllib.loads(f"value = {row[1]}")["value"]
            real = field.get_default(call_default_factory=True)
            if isinstance(written, str) and isinstance(real, int | float):
                written = parse_duration(written)
            compared[key] = written == (
                list(real) if isinstance(real, tuple) else str(real) if isinstance(real, Path) else real
            )
    assert len(compared) > 20
    assert [key for key, same in compared.items() if not same] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_load_its_links_lead_somewhere_and_its_commands_exist(page):
    text = PAGES[page]
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        try:
            parse_settings(example)
        except UsageError as error:
            pytest.fail(f"{error}\n{example}")
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", text):
        headings = re.findall(r"(?m)^#+ (.*)", ((page.parent / target) if target else page).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target
    assert set(re.findall(r"`nodetender ([a-z][a-z-]*)", text)) <= set(get_command(app).commands)


def test_the_files_that_the_architecture_follows_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGES[ROOT / "docs/architecture.md"])
    assert len(paths) > 30
    assert [
        each for each in paths if not ((ROOT / "src/nodetender" / each).exists() or (ROOT / each).exists())
    ] == []


def test_the_footprint_names_each_of_the_schedulers_commands_and_fields_that_the_source_uses():
    page = PAGES[ROOT / "docs/footprint.md"].lower()
    source = "".join(path.read_text() for path in (ROOT / "src/nodetender/schedulers").rglob("*.py"))
    writers = "".join(
        (ROOT / f"src/nodetender/schedulers/slurm/{name}.py").read_text()
        for name in ("node_calls", "job_calls", "job_edits", "holds")
    )
    used = {
        *re.findall(r'tools\.(?:run|attempt)\(\s*"(\w+)"', source),
        *(f"scontrol {word}" for word in re.findall(r'"scontrol", "(\w+)"', source)),
        *(f"scontrol {word}" for word in re.findall(r'(?s)edits\.command\([^"]*"(\w+)"', source)),
        *re.findall(r'["\'](\w+)=', writers),
        *re.findall(r'"state=(\w+)"', writers),
        *re.findall(r'_state\("(\w+)"', writers),
    } - {"jobid", "nodename"}
    assert len(used) > 30
    assert sorted(word for word in used if f"`{word}" not in page) == []
