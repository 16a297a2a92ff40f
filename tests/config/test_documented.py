import re

import pytest

from gridflow.config import get_parameters, load_settings
from gridflow.model.settings import PARSERS, Settings
from gridflow.schedulers.registry import BUILT_IN
from tests.manual import ROOT, follow

pytestmark = pytest.mark.usefixtures("fresh_config")


PAGE = (ROOT / "docs/configuration.md").read_text()


def settings_in(path):
    get_parameters(path)
    return load_settings()


def test_the_page_lists_every_setting_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \|(?: `(.*?)`| detected)? \|", PAGE.partition("\n## Settings\n")[2], re.M)
    assert sorted(f"cluster_{name}" for name, _ in rows) == sorted(PARSERS)
    assert load_settings({f"cluster_{name}": default for name, default in rows}) == Settings()
    assert {name for name, default in rows if not default} == {
        name for name, _ in rows if getattr(Settings(), name) in (None, ())
    }


def test_the_pages_example():
    follow("docs/configuration.md")
    settings = load_settings()
    assert (settings.queue, settings.memory_default, settings.walltime) == ("short", 2048, 12 * 3600)


@pytest.mark.parametrize("manager", [*BUILT_IN, "kubernetes", "local"])
def test_each_scheduler_has_equal_examples_in_both_formats(manager, write, caplog):
    paths = [ROOT / "conf" / f"{manager}.{suffix}" for suffix in ("yml", "ini")]
    (shipped,) = {settings_in(path) for path in paths}
    assert (shipped.queue_manager, shipped.fallback) == (manager, "local" if manager == "local" else "error")
    uncommented = [write(path.name, re.sub(r"# (?=[a-z_]+(:| =) )", "", path.read_text())) for path in paths]
    (in_full,) = {settings_in(path) for path in uncommented}
    assert in_full != shipped
    assert not caplog.text
