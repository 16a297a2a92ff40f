import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridflow.config import get_parameters, get_params, layers, load_settings, setting_sources
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings

pytestmark = pytest.mark.usefixtures("fresh_config")


FILES_BY_RANK = [
    *["etc/cgat/pipeline.yml", "etc/gridflow/10-site.ini", "etc/gridflow/20-lab.yml"],
    *["~/.cgat.yml", "~/.config/gridflow/config.yaml"],
    *["pipeline.yml", "pipeline.ini", "gridflow.yml", "gridflow.yaml", "gridflow.ini"],
    *["first.yml", "second.ini"],
]


def queue_file(name, queue):
    return f"[cluster]\nqueue = {queue}\n" if name.endswith(".ini") else f"cluster:\n  queue: {queue}\n"


def test_the_defaults_name_no_queue_or_memory():
    assert load_settings() == Settings()
    assert (Settings().queue, Settings().memory_default, setting_sources()) == (None, None, {})


def test_each_layer_outranks_those_before_it(write, monkeypatch):
    get_parameters(["first.yml", "second.ini"], defaults={"cluster": {"queue": "default", "account": "lab"}})
    assert load_settings().queue == "default"
    for rank, name in enumerate(FILES_BY_RANK):
        path = write(name, queue_file(name, f"q{rank}"))
        assert (load_settings().queue, setting_sources()["cluster_queue"]) == (f"q{rank}", str(path))
    monkeypatch.setenv("GRIDFLOW_CONFIG", write("named.yml", "cluster_queue: named").name)
    assert load_settings().queue == "named"
    profile = {"cluster_queue": "profile"}
    assert load_settings(profile=profile).queue == "profile"
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE", "variable")
    assert load_settings(profile=profile).queue == get_params()["cluster"]["queue"] == "variable"
    assert setting_sources()["cluster_queue"] == "$GRIDFLOW_CLUSTER_QUEUE"
    get_params()["cluster_queue"] = "changed"
    assert load_settings(profile=profile).queue == "changed"
    assert load_settings({"cluster_queue": "call"}, profile) == Settings(queue="call", account="lab")


def test_the_site_and_the_user_can_be_left_out(write, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    write("etc/gridflow/a.yml", "site: 1")
    write("xdg/gridflow/a.yml", "user: 1")
    assert {"site", "user"} & get_parameters([], site_ini=False).keys() == {"user"}
    assert {"site", "user"} & get_parameters([], user=False).keys() == {"site"}


def test_sections_merge_one_level(write):
    write("~/.cgat.yml", "bwa: {threads: 2, flags: {a: 1}, index: x}")
    write("pipeline.yml", "bwa: {threads: 4, flags: {b: 2}}")
    assert get_params()["bwa"] == {"threads": 4, "flags": {"b": 2}, "index": "x"}
    assert "bwa_flags_b" not in get_params()


def test_a_blank_leaves_the_lower_value_and_none_clears_the_queue(write):
    write("~/.cgat.yml", "cluster: {queue: short, account: lab}")
    write("pipeline.yml", "cluster:\n  queue: NONE\n  account:\n")
    assert load_settings() == Settings(account="lab")


def test_a_file_is_parsed_again_only_when_it_changes(write, mocker):
    read_file = mocker.spy(layers, "read_file")
    mocker.patch.object(layers, "_SETTLING_SECONDS", 1000)
    for queue in "abcdef":
        write("gridflow.ini", queue_file(".ini", queue))
        assert load_settings().queue == queue
        assert load_settings() is load_settings()
    assert read_file.call_count == 6
    os.remove("gridflow.ini")
    assert load_settings().queue is None


def test_the_project_follows_the_directory_unless_it_was_loaded(write, monkeypatch, tmp_path):
    write("a/gridflow.yml", "cluster_queue: a")
    monkeypatch.chdir("a")
    assert load_settings().queue == "a"
    monkeypatch.chdir(tmp_path)
    assert load_settings().queue is None
    monkeypatch.chdir("a")
    get_parameters()
    monkeypatch.chdir(tmp_path)
    assert load_settings().queue == "a"


def test_changes_to_the_shared_dict_count_and_last(write):
    path = write("mine.yml", "genome: hg19\ncluster: {queue: a}")
    params = get_parameters(path)
    params["genome"] = "hg38"
    params["cluster"]["queue"] = "b"
    assert load_settings().queue == params["cluster_queue"] == "b"
    params["cluster_queue"] = "c"
    write("mine.yml", "genome: hg18\ncluster: {queue: a, account: lab}")
    assert get_parameters(path) is get_parameters() is get_params() is params
    assert (load_settings(), params["genome"]) == (Settings(queue="c", account="lab"), "hg38")
    del params["cluster_queue"]
    assert load_settings().queue == "a"


def test_other_files_start_afresh_unless_they_are_bad(write):
    params = get_parameters(write("a.yml", "a: 1"))
    assert get_parameters(write("b.yml", "b: 2")) is params
    with pytest.raises(ConfigError):
        get_parameters(write("c.yml", "cluster_walltime: 5"))
    assert {"a", "b"} & get_params().keys() == {"b"}


def test_a_bad_change_can_be_put_right():
    get_params()["cluster_walltime"] = "soon"
    with pytest.raises(ConfigError, match=r"'soon' in get_params\(\)"):
        load_settings()
    get_params()["cluster_walltime"] = "1h"
    assert load_settings().walltime == 3600


def test_a_missing_key_is_blank_only_for_an_imported_pipeline():
    assert get_parameters(["a.yml"])["absent"] == ""
    with pytest.raises(KeyError, match="absent"):
        get_parameters(["b.yml"], only_import=False)["absent"]


def test_errors_name_the_variable_or_the_profile(monkeypatch):
    with pytest.raises(ConfigError, match=r"cluster_walltime = '5' in hpc\.toml"):
        load_settings(profile={"cluster_walltime": "5"}, profile_source="hpc.toml")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", "nevr")
    with pytest.raises(ConfigError, match=r"in \$GRIDFLOW_CLUSTER_DRMAA.*'never'"):
        load_settings()
    monkeypatch.setenv("GRIDFLOW_CONFIG", "absent.yml")
    with pytest.raises(ConfigError, match=r"\$GRIDFLOW_CONFIG names .*absent\.yml"):
        load_settings()


def test_a_mistyped_variable_draws_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEU", "a")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_BACKEND", "slurm")
    assert load_settings() == Settings()
    assert caplog.messages == ["cluster_queu in $GRIDFLOW_CLUSTER_QUEU is not a setting; did you mean 'cluster_queue'?"]


def test_threads_keep_their_own_settings(write):
    write("gridflow.yml", "cluster_account: lab")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: load_settings({"cluster_queue": f"q{n}"}), range(200)))
    assert found == [Settings(queue=f"q{n}", account="lab") for n in range(200)]


WORKERS = """
import multiprocessing, sys
from gridflow.config import get_parameters, get_params, load_settings

def report():
    return load_settings().queue, load_settings().account, get_params()["genome"], get_params()["depth"]

if __name__ == "__main__":
    params = get_parameters("mine.yml", defaults={"depth": 30})
    params["cluster"]["account"] = "lab"
    params["genome"] = "hg38"
    params["unpicklable"] = lambda: None
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(*pool.apply(report))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_config_reaches_workers(write, method):
    write("mine.yml", "genome: hg19\ncluster: {queue: short}")
    output = subprocess.check_output([sys.executable, write("script.py", WORKERS), method], text=True)
    assert output == "short lab hg38 30\n"


def test_yaml_is_imported_only_for_a_yaml_file(write):
    write("gridflow.ini", queue_file(".ini", "a"))
    code = "import sys, gridflow.config as c; print(c.load_settings().queue, 'yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "a False\n"
