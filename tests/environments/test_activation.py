"""An environment that did not activate never lets the statement run. The managers and module tools are real."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import testbed
from tests.environments.conftest import MANAGERS, MODULE_TOOLS
from tests.environments.shell import bash, run_in, wrapped

managers = pytest.mark.parametrize("kind", MANAGERS)
module_tools = pytest.mark.parametrize("kind", MODULE_TOOLS)


def refusal(spec):
    done = run_in(spec, "touch ran")
    assert done.returncode != 0 and done.stdout == "" and not Path("ran").exists(), done.stderr
    return done.stderr


def within(outer, inner, statement):
    """As from a login shell in which another environment is active."""
    Path("inner").write_text(wrapped(inner, statement))
    return run_in(outer, "bash -eu inner")


@pytest.mark.parametrize(
    "spec",
    [
        {"mamba": "never-built.yaml"},
        {"pixi": "absent/pixi.toml"},
        {"venv": "absent"},
        {"venv": "never-built.txt"},
        {"apptainer": "absent.sif"},
    ],
    ids=str,
)
def test_an_environment_that_is_not_there(spec, use_testbed):
    use_testbed("tools")
    assert Path(*spec.values()).stem in refusal(spec)


@managers
@pytest.mark.parametrize("wanted", ["no-such-name", "./plain"])
def test_what_is_no_conda_environment_while_another_is_active(make, kind, wanted):
    Path("plain/bin").mkdir(parents=True)
    (key,) = active = make(kind)
    done = within(active, {key: wanted}, "echo ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "could not activate the conda environment" in done.stderr


@pytest.mark.parametrize("wanted", ["qc", "./qc"])
def test_a_manager_that_only_warns(make, program, monkeypatch, wanted):
    make("micromamba")
    monkeypatch.setenv("CONDA_PREFIX", str(make.folder))
    program("conda", "echo 'WARNING: no such environment' >&2")
    assert "WARNING: no such environment" in refusal({"conda": wanted})


@pytest.mark.parametrize("kind", [*MANAGERS, "pixi", "venv"])
def test_a_script_that_fails(make, kind):
    spec = make(kind, "echo 'no licence' >&2; return 3")
    if kind in MANAGERS:
        (make.folder / "etc/conda/activate.d/later.sh").write_text("true\n")
    said = refusal(spec)
    assert "no licence" in said and "ended with exit status 3" in said


@pytest.mark.parametrize("kind", ["micromamba", "pixi", "venv", "modules"])
@pytest.mark.parametrize("script", ["exit 0", "set -e; false; true", "if"])
def test_a_script_that_does_not_reach_its_end(make, kind, script):
    if (kind, script) == ("modules", "if"):
        script = "if true; then exit; fi"
    refusal(make(kind, script))


@pytest.mark.parametrize("kind", ["micromamba", "pixi", "venv"])
@pytest.mark.parametrize(
    "script",
    ["exec bash", "A=1 B='a b' exec bash", "f() { command exec true; }; f", "builtin exit 0", "command exit", "set -n"],
)
def test_a_script_that_ends_the_shell_another_way(make, kind, script):
    assert "a script called" in refusal(make(kind, script))


@pytest.mark.parametrize("kind", ["micromamba", "venv"])
def test_a_script_may_redirect_and_replace_a_subshell(make, kind):
    spec = make(kind, "exec 7>kept; exec {other}>&7; (exec true); export INSIDE=$(exec echo yes)")
    done = run_in(spec, "echo $INSIDE >&7; trap -p; shopt -po functrace || true")
    assert (done.returncode, Path("kept").read_text()) == (0, "yes\n")
    # Bash also lists the signals that it inherited as ignored, as under `nohup` or `&`.
    assert done.stdout == bash("trap -p").stdout + "set +o functrace\n"


def test_a_script_may_speak_of_exec(make):
    script = """A="apptainer exec image"; B='x exec y'; C=$(echo exec it); [[ ab =~ (b) ]]; set -o nounset"""
    done = run_in(make("venv", f"{script}; D=${{BASH_REMATCH[1]}}"), 'echo "$A,$B,$C,$D"')
    assert done.stdout == "apptainer exec image,x exec y,exec it,b\n", done.stderr


@pytest.mark.parametrize("kind", ["micromamba", "venv"])
@pytest.mark.parametrize("event", ["EXIT", "ERR"])
def test_a_scripts_trap_runs_but_cannot_change_the_exit_status(make, kind, event):
    done = run_in(make(kind, f"trap 'echo \"left with $?\"; exit 0 # done' {event}"), "bash -c 'exit 3'; echo on")
    assert (done.returncode, done.stdout) == (3, "left with 3\n")


def test_a_script_that_pixi_cannot_find(make):
    spec = make("pixi")
    (make.folder / "inside.sh").unlink()
    assert "inside.sh" in refusal(spec)


@pytest.mark.parametrize("kind", ["micromamba", "pixi", "venv", *MODULE_TOOLS])
def test_a_script_changes_only_variables(make, kind, tmp_path):
    script = "echo welcome; (exit 4) || declare -x INSIDE=$?; cd /; set -- a b; set +e"
    done = run_in(
        make(kind, "echo welcome; (exit 4) || export INSIDE=$?; cd /" if kind in MODULE_TOOLS else script),
        'echo "$INSIDE $PWD $#"; false; echo after',
    )
    assert (done.returncode, done.stdout, done.stderr) == (1, f"4 {tmp_path} 0\n", "welcome\n")


@managers
def test_another_conda_environment_or_the_same_is_active(make, kind):
    other = make(kind, 'export PATH="/site/bin:$PATH"')
    (make.folder / "etc/conda/deactivate.d").mkdir()
    (make.folder / "etc/conda/deactivate.d/fails.sh").write_text("false\n")
    spec = make(kind, name="qc")
    for active in (other, spec):
        done = within(active, spec, 'echo "$INSIDE ${PATH%%:*}"')
        assert done.stdout == f"yes {make.folder}/bin\n", done.stderr


@pytest.mark.parametrize("kind", ["conda", "mamba1", "mamba2"])
def test_base(make, kind, monkeypatch):
    (key,) = active = make(kind)
    monkeypatch.delenv("MAMBA_ROOT_PREFIX")
    done = within(active, {key: "base"}, "command -v python")
    assert done.stdout == f"{(testbed.FOLDER / MANAGERS[kind][1]).parent}/bin/python\n", done.stderr


@pytest.mark.parametrize(("kind", "variable"), [("conda", "CONDA_EXE"), ("micromamba", "MAMBA_EXE")])
def test_a_manager_that_only_a_variable_names(make, kind, variable, monkeypatch):
    spec = make(kind)
    monkeypatch.setenv(variable, shutil.which(kind))
    monkeypatch.setenv("PATH", "/nowhere")
    assert run_in(spec, "echo $INSIDE").stdout == "yes\n"
    monkeypatch.delenv(variable)
    assert "none of conda, mamba and micromamba" in refusal(spec)


@pytest.mark.parametrize("carry", [os.rename, shutil.copytree])
def test_a_venv_that_was_made_elsewhere(make, carry):
    carry(make("venv")["venv"], "new")
    assert f"it was made in {make.folder}" in refusal({"venv": "new"})


def test_a_venv_whose_python_would_be_the_systems(make):
    spec = make("venv")
    shutil.copytree(spec["venv"], "venv", symlinks=True)
    activate = Path("venv/bin/activate")
    activate.write_text(activate.read_text().replace(spec["venv"], os.path.abspath("venv")))
    assert run_in({"venv": "venv"}, "true").returncode == 0
    os.remove("venv/pyvenv.cfg")
    assert "pyvenv.cfg" in refusal({"venv": "venv"})


@managers
def test_a_folder_that_the_path_cannot_hold(make, kind):
    (key,) = make(kind)
    Path("a:b/conda-meta").mkdir(parents=True)
    Path("a:b/conda-meta/history").touch()
    assert "colon" in refusal({key: "./a:b"})


MODULEFILES = {
    "rival": "conflict tool",
    "needy": "prereq absent",
    "broken": "no-such-command",
    "quits": "break",
    "tool/2.1.3": "setenv OTHER new",
}


@pytest.fixture
def modules(make, kind):
    spec = make(kind)
    for name, text in MODULEFILES.items():
        (make.folder / name).write_text(f"#%Module\n{text}\n")
    (make.folder / ".modulerc").write_text("#%Module\nmodule-alias nickname tool/1.0\n")
    return spec


@module_tools
@pytest.mark.parametrize(
    "names", ["absent other", "tool/3", "tool rival", "needy other", "broken other", "quits other"]
)
def test_a_module_that_is_not_loaded(modules, names):
    assert "could not load the modules" in refusal({"modules": names})


@module_tools
@pytest.mark.parametrize(("name", "loaded"), [("tool", "2.1.3"), ("tool/2.1", "2.1.3"), ("nickname", "1.0")])
def test_a_module_by_another_name(modules, name, loaded):
    done = run_in({"modules": name}, "echo $LOADEDMODULES")
    assert done.stdout == f"tool/{loaded}\n", done.stderr


@module_tools
def test_a_module_command_that_always_exits_0(modules, monkeypatch):
    """As Environment Modules 3 does, and a site's function that ends with a line for its log."""
    init = f"{os.environ.get('MODULESHOME', '/usr/share/modules')}/init/bash"
    Path("site").write_text(f'. {init}; eval "real_$(declare -f module)"; module() {{ real_module "$@"; true; }}\n')
    monkeypatch.setenv("BASH_ENV", os.path.abspath("site"))
    assert run_in(modules, "echo $INSIDE").stdout == "yes\n"
    assert "is not loaded after module load" in refusal({"modules": "other absent"})
    assert "could not load" in refusal({"modules": "tool/1.0 rival"})


@module_tools
def test_a_module_function_from_a_login_node_with_other_paths(modules, monkeypatch):
    init = f"{os.environ.get('MODULESHOME', '/usr/share/modules')}/init/bash"
    listing = subprocess.check_output(["bash", "-c", f". {init}; env -0"], text=True)
    for name, _, value in (line.partition("=") for line in listing.split("\0")):
        if name.startswith(("BASH_FUNC_", "LMOD_CMD")):
            monkeypatch.setenv(name, value.replace("/libexec/", "/login/").replace("modulecmd", "login"))
    assert bash("module load tool/1.0 || true; echo ${INSIDE-no}").stdout == "no\n"
    done = run_in(modules, "echo $INSIDE")
    assert (done.stdout, done.stderr) == ("yes\n", "")
