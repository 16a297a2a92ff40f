"""No Docker engine is needed or used: a stand-in records the command line and plays the container."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from tests.backends.helpers import has_ended
from tests.environments.shell import run_in, started, wrapped
from tests.testbed import missing, until

IMAGE = {"docker": "lab/tools:1"}


def options(arguments, flag):
    return [arguments[index + 1] for index, word in enumerate(arguments) if word == flag]


def test_the_container_runs_as_the_user_in_the_working_directory(docker, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    done = run_in(IMAGE, "echo \"it's\" '$HOME'; (exit 7) | true; echo after")
    assert (done.returncode, done.stdout) == (7, "it's $HOME\n")
    arguments = docker("run")
    assert "--rm" in arguments
    assert options(arguments, "--user") == [f"{os.getuid()}:{os.getgid()}"]
    assert options(arguments, "-v")[0] == f"{tmp_path}:{tmp_path}"
    assert options(arguments, "-w") == [str(tmp_path)]
    assert {"TMPDIR", "OMP_NUM_THREADS"} <= set(options(arguments, "-e"))
    assert arguments[-6:-3] == ["lab/tools:1", "sh", "-c"]
    assert "--gpus" not in arguments


def test_outside_paths_are_read_only_unless_they_are_written(docker, tmp_path, tmp_path_factory):
    ref, results, site = (tmp_path_factory.mktemp(name) for name in ("ref", "results", "site"))
    for path in (ref / "genome.fa", results / "earlier", site / "index", tmp_path / "inside"):
        path.touch()
    paths = [f"{ref}/genome.fa", f"../{ref.name}/genome.fa", f"{ref}/absent", f"{results}/earlier", f"{site}/index"]
    paths += ["inside", "a word", "/", "/usr/bin"]
    settings = Settings(container_binds=(str(site), f"{ref}:/ref:ro", "."))
    run_in(IMAGE, "true", paths=paths, outputs=[f"{results}/new", "here"], settings=settings)
    assert options(docker("run"), "-v")[:-1] == [
        f"{results}:{results}",
        f"{ref}/genome.fa:{ref}/genome.fa:ro",
        f"{tmp_path}:{tmp_path}",
        f"{site}:{site}",
        f"{ref}:/ref:ro",
    ]


def test_what_links_lead_to_is_mounted(docker, tmp_path, tmp_path_factory):
    store, scratch = (tmp_path_factory.mktemp(name) for name in ("store", "scratch"))
    (store / "reads").touch()
    os.symlink(store / "reads", "reads")
    os.symlink(scratch, "results")
    run_in(IMAGE, "true", paths=["reads"], outputs=["results/new"])
    assert options(docker("run"), "-v")[:-2] == [f"{scratch}:{scratch}", f"{store}:{store}:ro"]


def test_a_path_that_holds_a_colon_takes_the_long_form(docker, tmp_path, monkeypatch):
    Path("12:00").mkdir()
    monkeypatch.chdir("12:00")
    run_in(IMAGE, "true")
    assert options(docker("run"), "--mount") == [
        f'"type=bind","source={tmp_path}/12:00","destination={tmp_path}/12:00"'
    ]


def test_a_bad_bind_is_refused(docker):
    with pytest.raises(ConfigError, match='"/data:/mnt:ro"'):
        run_in(IMAGE, "true", settings=Settings(container_binds=("/a:b:c",)))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "all"),
        ({}, "device=0,1"),
        ({"SLURM_JOB_GPUS": "2,3"}, "device=2,3"),
        ({"SLURM_JOB_GPUS": "1,2,3", "SLURM_STEP_GPUS": "2,3"}, "device=2,3"),
        ({"SLURM_JOB_GPUS": "7", "CUDA_VISIBLE_DEVICES": "MIG-5c89"}, "device=MIG-5c89"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-6a96,GPU-77b0"}, "device=GPU-6a96,GPU-77b0"),
        ({"CUDA_VISIBLE_DEVICES_ORIG": "2,3"}, "device=2,3"),
        ({"PBS_GPUFILE": "gpus"}, "device=2,3"),
        ({"SGE_HGR_gpu": "gpu2 gpu3"}, "device=2,3"),
        ({"SGE_HGR_gpu": "left right"}, "device=0,1"),
        ({"_CONDOR_AssignedGPUs": "CUDA2,CUDA3"}, "device=2,3"),
    ],
    ids=str,
)
def test_the_container_gets_the_hosts_numbers_of_the_jobs_gpus(docker, monkeypatch, variables, expected):
    Path("gpus").write_text("big-gpu1-gpu2\nbig-gpu1-gpu3\n")
    for name, value in ({"CUDA_VISIBLE_DEVICES": "0,1"} | variables).items():
        monkeypatch.setenv(name, value)
    run_in(IMAGE, "true", resources=Resources(gpus=2))
    assert options(docker("run"), "--gpus") == [f'"{expected}"']


@pytest.fixture(params=["bash", "busybox"])
def running(request, docker, monkeypatch, tmp_path):
    """The job's shell and the client, once a child of the statement's shell is ready for signals."""
    if request.param == "busybox":
        Path("bin").mkdir()
        subprocess.run([shutil.which("busybox") or missing("busybox is absent"), "--install", "-s", "bin"], check=True)
        monkeypatch.setenv("IMAGE_PATH", str(tmp_path / "bin"))
    Path("program").write_text(
        "trap 'echo USR1 >> got' USR1\n"
        "trap 'echo TERM >> got; until [ -e go ]; do sleep 0.05; done; touch saved; exit' TERM\n"
        "echo $$ > pid; touch got; while [ ! -e stop ]; do sleep 0.05; done\n"
    )
    with started(wrapped(IMAGE, "sh program 2>/dev/null; echo after > after")) as shell:
        until(Path("got").exists)
        yield shell, *psutil.Process(shell.pid).children()


def send(number, shell, client):
    client.send_signal(number)
    shell.send_signal(number)


def test_a_program_gets_sigterm_and_its_time_to_save(running, docker):
    shell, _ = running
    send(signal.SIGTERM, *running)
    until(Path("got").read_text)
    # The statement's shell has died by now. Its end, or a removal, would take the program with it.
    with pytest.raises(subprocess.TimeoutExpired):
        shell.wait(timeout=0.5)
    Path("go").touch()
    assert shell.wait(timeout=120) == 143
    assert Path("saved").exists() and not Path("after").exists()
    assert docker("rm") == ["--force", *options(docker("run"), "--name")]


def test_sigusr1_reaches_the_program_that_handles_it_and_kills_nothing(running):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{running[0].pid}/status").read_text())[1]
    assert not int(caught, 16) >> (signal.SIGUSR1 - 1) & 1, "the job's wrapper would not look past the shell"
    send(signal.SIGUSR1, *running)
    until(Path("got").read_text)
    Path("stop").touch()
    assert running[0].wait(timeout=120) == 0
    assert (Path("got").read_text(), Path("after").read_text()) == ("USR1\n", "after\n")


def test_the_container_ends_when_the_job_is_killed(running):
    program = psutil.Process(int(Path("pid").read_text()))
    os.killpg(running[0].pid, signal.SIGKILL)
    until(lambda: has_ended(program))
    assert not Path("after").exists()
