"""What a real Apptainer container sees of the host."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from gridflow.model.settings import Settings
from tests import testbed
from tests.environments.shell import run_in, started, wrapped
from tests.testbed import until
from tests.workflow.support import gridflow, rule, workflow, write

OF_THE_HOST = "PYTHONPATH PYTHONHOME R_LIBS R_LIBS_SITE PERL5LIB JAVA_HOME CONDA_PREFIX VIRTUAL_ENV LOADEDMODULES"
OF_THE_JOB = "OMP_NUM_THREADS CUDA_VISIBLE_DEVICES GRIDFLOW_SECRET_KEY GRIDFLOW_ATTEMPT SLURM_JOB_ID PYTHONHASHSEED ENV"


@pytest.fixture
def image(make, monkeypatch):
    # So that the tests' folders stand for a disk that the site does not bind.
    monkeypatch.setenv("APPTAINER_NO_MOUNT", "tmp")
    return make("apptainer")


@pytest.fixture
def disk(tmp_path_factory):
    return tmp_path_factory.mktemp("disk")


def seen(image, names):
    done = run_in(image, "; ".join(f'echo "${{{name}-unset}}"' for name in names))
    return dict(zip(names, done.stdout.splitlines(), strict=True))


def test_the_jobs_variables_pass_and_the_hosts_interpreters_stay_out(image, monkeypatch):
    value = "it's $HOME, `id`"
    for name in f"{OF_THE_HOST} {OF_THE_JOB} R_LIBS_USER".split():
        monkeypatch.setenv(name, value)
    expected = dict.fromkeys(OF_THE_HOST.split(), "unset") | dict.fromkeys(OF_THE_JOB.split(), value)
    expected |= {"PYTHONNOUSERSITE": "1", "R_LIBS_USER": "NULL"}
    assert seen(image, expected) == expected


def test_whose_value_wins(image, disk, monkeypatch):
    shutil.copytree(testbed.FOLDER / "tools/root", disk / "image", symlinks=True)
    names = ("PYTHONPATH", "R_LIBS_USER", "PERL5LIB", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
    write(disk / "image/.singularity.d/env/90-environment.sh", "".join(f"export {name}=image\n" for name in names))
    write(disk / "image/.singularity.d/env/99-base.sh", "# Apptainer sets APPTAINERENV_ variables just before this.\n")
    for name in names:
        monkeypatch.setenv(name, "job")
    for name in ("PERL5LIB", "MKL_NUM_THREADS"):
        monkeypatch.setenv(f"APPTAINERENV_{name}", "user")
    assert list(seen({"apptainer": str(disk / "image")}, names).values()) == ["image", "image", "user", "job", "user"]


@pytest.mark.parametrize("site_shows_links", [False, True])
def test_inputs_outputs_and_what_links_lead_to(image, disk, monkeypatch, site_shows_links):
    for name in ("ref/a", "ref/a.index", "store/b", "far/c", "deep/d", 'odd, "one": 1/e', "raw/f", "private/g"):
        write(disk / name, name[-1])
    for folder in ("links", "results", "scratch"):
        (disk / folder).mkdir()
    Path("reads").mkdir()
    links = {"b": "links/b", disk / "links/b": "../store/b", disk / "links/c": "../far/c", disk / "links/to": "../deep"}
    for link, target in (links | {"reads/f": "raw/f", "out": "scratch"}).items():
        os.symlink(target if target.startswith("..") else disk / target, link)
    if site_shows_links:
        monkeypatch.setenv("APPTAINER_BIND", str(disk / "links"))
    files = [f"../{disk.name}/ref/a", "b", f"{disk}/links/c", f"{disk}/links/to/d", f'{disk}/odd, "one": 1/e']
    outputs = [f"{disk}/results/all", "out/all"]
    statement = f"cat {shlex.join(files)} reads/f {disk}/ref/a.index | tee {' '.join(outputs)}; [ ! -e {disk}/private ]"
    done = run_in(image, statement, paths=[*files, "reads", f"{disk}/absent", "/usr/bin"], outputs=outputs)
    assert (done.returncode, done.stdout) == (0, "abcdefx"), done.stderr
    assert (disk / "results/all").read_text() == (disk / "scratch/all").read_text() == "abcdefx"


def test_an_input_can_be_moved_as_on_a_disk_that_the_site_binds(image, disk):
    write(disk / "reads", "ACGT\n")
    assert run_in(image, f"gzip {disk}/reads", paths=[f"{disk}/reads"]).returncode == 0
    assert os.listdir(disk) == ["reads.gz"]


def test_the_sites_binds_stand(image, disk):
    write(disk / "ref/genome", "ACGT\n")
    write(disk / "reads", "")
    settings = Settings(container_binds=(f"{disk}/ref:/mnt:ro", f"{disk}/ref:{disk}/ref:ro"))
    done = run_in(image, f"cat /mnt/genome; touch /mnt/new {disk}/ref/new", paths=[f"{disk}/reads"], settings=settings)
    assert done.stdout == "ACGT\n"
    assert done.stderr.count("Read-only") == 2


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to Apptainer", "to the whole job"])
def test_a_program_gets_each_signal_once_and_its_time_to_save(image, send):
    Path("program").write_text(
        "trap 'echo USR1 >> got' USR1\n"
        "trap 'echo TERM >> got; sleep 1 && touch saved; exit' TERM\n"
        "touch got; while :; do sleep 0.05; done\n"
    )
    with started(wrapped(image, "sh program; touch after")) as shell:
        until(Path("got").exists)
        os.kill(shell.pid, signal.SIGUSR1)
        until(Path("got").read_text)
        assert shell.poll() is None
        send(shell.pid, signal.SIGTERM)
        assert shell.wait(timeout=120) == 143
        until(Path("saved").exists)
    assert Path("got").read_text() == "USR1\nTERM\n"


def test_a_rules_globs(image, disk):
    write(disk / "runs/1/a.fq", "a\n")
    write(disk / "store/b.fq", "b\n")
    Path("raw/2").mkdir(parents=True)
    (disk / "parts").mkdir()
    os.symlink(disk / "store/b.fq", "raw/2/b.fq")
    files = {"input": [f"{disk}/runs/*/*.fq", "raw/*/*.fq"], "output": [f"{disk}/parts/*.txt"]}
    workflow(rule("r", f"cat {{input}} > {disk}/parts/all.txt", environment=image, **files))
    gridflow("run")
    assert (disk / "parts/all.txt").read_text() == "a\nb\n"
