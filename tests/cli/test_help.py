"""The lists of commands in `--help`."""

import re

import click
import pytest
from click.testing import CliRunner

from gridflow.cli import main

CONTEXT = click.Context(main)
GROUPS = [name for name in main.list_commands(CONTEXT) if isinstance(main.get_command(CONTEXT, name), click.Group)]


@pytest.mark.parametrize("name", ["", *GROUPS])
def test_each_command_is_listed_with_a_whole_sentence(name):
    group = main.get_command(CONTEXT, name) or main
    shown = CliRunner().invoke(main, [*name.split(), "--help"], terminal_width=78).stdout
    listing = shown.partition("Commands:")[2]
    entries = dict(" ".join(entry.split()).split(" ", 1) for entry in re.split(r"\n  (?=\S)", listing)[1:])
    assert list(entries) == group.list_commands(CONTEXT)
    for command, sentence in entries.items():
        assert re.fullmatch(r"[A-Z].*[^.]\.", sentence)
        assert "".join(group.get_command(CONTEXT, command).help.split()).startswith(sentence.replace(" ", ""))
    assert max(map(len, listing.splitlines())) <= 80
