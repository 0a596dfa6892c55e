"""The references are complete, and the links in the docs resolve."""

import re
import tomllib
import typing

import click
import msgspec
import pytest

from spamd.cli import spamd
from spamd.config.schema import PROTOCOLS, Config
from spamd.metrics import REGISTRY
from tests.support.servers import ROOT

MARKDOWN_FILES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_page(name):
    return (ROOT / "docs" / name).read_text()


def list_first_column(name):
    return re.findall(r"(?m)^\| `([^`]+)`", read_page(name))


def list_config_keys(section, prefix=""):
    for field in msgspec.structs.fields(section):
        field_type = next(iter(typing.get_args(field.type)), field.type)
        if isinstance(field_type, type) and issubclass(field_type, msgspec.Struct):
            yield from list_config_keys(
                field_type, "" if field.name in PROTOCOLS else f"{prefix}{field.name}."
            )
        else:
            yield prefix + field.name


def walk_commands(group, name="spamd"):
    for command_name in group.list_commands(None):
        command = group.get_command(None, command_name)
        if isinstance(command, click.Group):
            yield from walk_commands(command, f"{name} {command_name}")
        else:
            yield f"{name} {command_name}", command


def test_every_setting_is_documented():
    assert set(list_first_column("configuration.md")) == set(list_config_keys(Config))


def test_every_metric_is_documented_with_its_labels():
    rows = re.findall(r"(?m)^\| `(spamd_\w+)` \|([^|]*)", read_page("monitoring.md"))
    documented = {name: tuple(re.findall(r"\w+", labels)) for name, labels in rows}
    assert documented == {name: metric.labels for name, metric in REGISTRY.items()}


def test_every_command_and_option_is_documented():
    commands_by_name = dict(walk_commands(spamd))
    documented = {
        re.match("[a-z ]+", cell) for cell in list_first_column("commands.md") if "spamd" in cell
    }
    assert {match[0].strip() for match in documented} == commands_by_name.keys()
    options = {
        option
        for command in commands_by_name.values()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--")
    }
    assert set(re.findall(r"`(--[a-z-]+)", read_page("commands.md"))) == options


def test_documented_layers_match_the_import_linter_contract():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [layer.split()[0] for layer in contract["contracts"][0]["layers"]]
    assert list_first_column("architecture.md") == layers


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(\w+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {path.name for path in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("path", MARKDOWN_FILES, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", MARKDOWN_FILES, ids=lambda path: path.name)
def test_links_to_sections_resolve(path):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", path.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (path.parent / (name or path.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
