"""docs/environments.md: its examples work, and it names every kind."""

from gridflow.config import load_settings
from gridflow.environments import KINDS
from tests.manual import ROOT, follow

PAGE = "docs/environments.md"


def test_the_examples():
    follow(PAGE)
    assert load_settings().container_binds == ("/data/ref:/data/ref:ro", "/scratch")


def test_every_kind_is_named():
    assert [kind for kind in KINDS if f"`{kind}`" not in (ROOT / PAGE).read_text()] == []
