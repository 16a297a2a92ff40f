"""Where the state folder is, whose it is, and who can see into it."""

import contextlib
import errno
import json
import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import gridflow as package
from gridflow.cli import main
from gridflow.config import load_settings
from gridflow.model import history_name
from gridflow.model.settings import Settings
from gridflow.store import files
from gridflow.store.folder import StateFolder
from gridflow.store.history import History
from gridflow.store.listing import all_records
from tests.store.earlier_release import run_earlier, start_earlier
from tests.testbed import until
from tests.workflow.support import counted, gridflow, invoke, rule, status, workflow, write

NOBODY = 65534


@pytest.fixture
def state_dir(monkeypatch):
    return lambda path: monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", str(path))


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def project(name, word, rule_name="r", then="true", output="o"):
    workflow(counted(rule_name, f"echo {word} >> {{output}}; {then}", output=[output]), path=f"{name}/main.oxoflow")


def runs_of(name):
    return len(Path(name, "ran").read_text().split())


def jobs_of(name):
    return json.loads(gridflow("jobs", "--json", "-d", name).stdout)["jobs"]


def seen_by_git():
    subprocess.run(["git", "init", "-q"], check=True)
    listing = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    return set(listing.split())


def open_to_others(folder):
    for entry in os.scandir(folder):
        if entry.stat().st_mode & 0o055:
            yield from open_to_others(entry) if entry.is_dir() else [entry.path]


@pytest.mark.parametrize("is_upgraded", [False, True])
@pytest.mark.parametrize("place", [".gridflow", "state", "empty", "data", ".", "../shared", "{}/shared"])
def test_the_state_is_private_and_out_of_git_and_the_users_files_are_not(state_dir, open_umask, place, is_upgraded):
    state_dir(place.format(os.getcwd()))
    os.makedirs("p/empty")
    os.mkdir("shared")
    write("p/data/sheet.tsv", "mine")
    write("p/.gitignore", "*.tmp")
    workflow("[config]\nkey = 'x'", rule("r", "echo {config.key} > {output}", output=["o"]), path="p/main.oxoflow")
    if is_upgraded:
        run_earlier("run", "p", "key=s3cret")
    gridflow("run", "p", "key=s3cret", "--rerun")
    write("p/x.tmp", "")
    seen = {path for path in seen_by_git() if not (is_upgraded and path.startswith("shared/"))}
    assert seen == {"p/.gitignore", "p/data/sheet.tsv", "p/main.oxoflow", "p/o"}
    assert not subprocess.run(["git", "grep", "--untracked", "s3cret", "shared"], capture_output=True).stdout
    assert [path for path in open_to_others(".") if b"s3cret" in Path(path).read_bytes()] == ["./p/o"]
    assert {os.stat(path).st_mode & 0o777 for path in ("p", "p/data", "shared")} == {0o777}


def test_an_open_default_folder_is_closed(open_umask):
    os.mkdir(".gridflow")
    folder = StateFolder(".", Settings())
    folder.create()
    assert os.stat(".gridflow").st_mode & 0o777 == 0o700
    assert folder.unfinished == os.path.abspath(".gridflow/unfinished") and os.path.isdir(folder.unfinished)


@pytest.mark.parametrize("place", [".", "data"])
def test_the_users_folders_are_not_taken_for_gridflows(place):
    write(f"{place}/cache/mine", "")
    folder = StateFolder(".", Settings(state_dir=place))
    folder.create()
    assert not os.listdir(folder.cache)
    assert StateFolder(".", Settings(state_dir=place)).path == folder.path


@contextlib.contextmanager
def as_second_user():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_second_user_is_told_whose_folder_it_is(monkeypatch):
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o777)
        monkeypatch.chdir(shared)
        monkeypatch.setenv("HOME", shared)
        project(".", "one")
        gridflow("run")
        commands = [["status"], ["status", ".gridflow"], ["resume"], ["run"], ["dry-run"], ["clean", "--force"]]
        commands += [["jobs"], ["logs"], ["cancel"], ["report"], ["exec", "touch second"]]
        # The second user may be unable to read Python's own files, so all that is needed is imported first.
        with contextlib.chdir(tempfile.mkdtemp(dir=shared)):
            project(".", "one")
            for command in (["run"], *commands):
                CliRunner().invoke(main, command)
        with as_second_user():
            said = [invoke(*command, status=1).stderr for command in commands]
            with pytest.raises(PermissionError) as refusal:
                package.run("touch second")
        for text in (*said, str(refusal.value)):
            assert f"{shared}/.gridflow belongs to the user root" in text and "state_dir" not in text
        assert not os.path.exists("second")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_folder_that_another_user_left_open_is_not_used(open_umask):
    os.mkdir(".gridflow")
    os.chown(".gridflow", NOBODY, NOBODY)
    with pytest.raises(PermissionError, match=f"belongs to the user {pwd.getpwuid(NOBODY).pw_name}"):
        StateFolder(".", Settings()).create()
    assert not os.listdir(".gridflow")


@pytest.mark.parametrize("place", ["{}/state", "../state", "{}/a/.gridflow", "link"])
def test_projects_that_share_a_state_dir_share_no_record(state_dir, place):
    project("a", "one")
    project("b", "two")
    if place == "link":
        os.mkdir("state")
        for name in "ab":
            os.symlink("../state", f"{name}/.gridflow")
    else:
        state_dir(place.format(os.getcwd()))
    gridflow("run", "a")
    gridflow("status", "b", status=2)
    gridflow("run", "b")
    project("a", "two")
    gridflow("run", "a")
    gridflow("resume", "b")
    assert Path("a/o").read_text() == "two\n" and (runs_of("a"), runs_of("b")) == (2, 1)
    assert (len(jobs_of("a")), len(jobs_of("b"))) == (2, 1)
    (job,) = all_records(folder := StateFolder("b", load_settings()))
    assert History(folder, "reader").summary(history_name(job.kind, job.revision)).count == 1


@pytest.mark.parametrize("place", [".gridflow", "state", "link", "absolute"])
def test_a_project_that_is_renamed_keeps_the_state_within_it(state_dir, place):
    project("a", "one")
    if place == "link":
        os.mkdir("scratch")
        os.symlink("../scratch", "a/.gridflow")
    else:
        state_dir(os.path.abspath("a/.gridflow") if place == "absolute" else place)
    gridflow("run", "a")
    os.rename("a", "b")
    if place == "absolute":
        state_dir(os.path.abspath("b/.gridflow"))
    assert "up to date" in gridflow("resume", "b").stdout
    assert len(jobs_of("b")) == 1


def test_what_the_first_release_stored_elsewhere_stays_its_projects(state_dir):
    state_dir(os.path.abspath("state"))
    project("a", "one")
    project("b", "one")
    run_earlier("run", "a")
    assert not jobs_of("b")
    gridflow("run", "b")
    assert "up to date" in gridflow("resume", "state/checkpoint.jsonl").stdout
    assert (runs_of("a"), runs_of("b"), len(jobs_of("a")), len(jobs_of("b"))) == (1, 1, 1, 1)


def test_a_record_that_the_first_release_mixed_up_is_not_trusted(state_dir):
    state_dir(os.path.abspath("state"))
    for name, word in (("a", "one"), ("b", "two")):
        project(name, word)
        run_earlier("run", name)
    project("a", "two")
    gridflow("run", "a")
    assert "up to date" in gridflow("resume", "b").stdout
    assert Path("a/o").read_text() == "two\n"
    assert History(StateFolder("b", load_settings()), "reader").summary("r").count == 1


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_each_project_adopts_its_own_job_from_a_folder_that_the_first_release_shared(site, state_dir):
    state_dir(os.path.abspath("state"))
    ids = {}
    try:
        for name in "ab":
            project(name, name, f"rule_{name}", "until [ -e ../go ]; do sleep 0.1; done; echo end >> {output}", name)
            process = start_earlier("run", name, "--backend", "slurm")
            until(lambda name=name: Path(name, name).exists() and Path("state/checkpoint.jsonl").exists())
            until(lambda name=name: f'"rule_{name}","state":"running"' in Path("state/checkpoint.jsonl").read_text())
            process.kill()
            process.wait()
        ids = {name: [job["job_id"] for job in jobs_of(name)] for name in "ab"}
    finally:
        Path("go").touch()
    for name in "ab":
        gridflow("run", name, "--backend", "slurm")
        assert [one["job_id"] for one in status(name)["instances"]] == ids[name]
        assert Path(name, name).read_text() == f"{name}\nend\n" and runs_of(name) == 1


def test_one_failed_read_does_not_move_the_folder(monkeypatch):
    settings = Settings(state_dir="state")
    StateFolder(".", settings).create()
    read, faults = files._read, []

    def fails_every_other_time(path):
        faults.append(path)
        if len(faults) % 2:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(path)

    monkeypatch.setattr(files, "_read", fails_every_other_time)
    folder = StateFolder(".", settings)
    folder.create()
    assert folder.path == os.path.abspath("state") and folder.check_format()
