import pytest

from gridflow.config import get_parameters, get_params, load_settings
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings

pytestmark = pytest.mark.usefixtures("fresh_config")


YAML = """\
# A comment.
genome: hg38
cluster:
  queue_manager: slurm
  queue: short  # the default
  account: 0123
  walltime: 12:00:00
  memory_default: 1.9G
  options: --qos=long --comment="a b"
  priority: -10
  memory_ulimit: yes
  memory_resource: mem_free,h_vmem
  tmpdir: $SCRATCH
  pe_queue:
bwa:
  Threads: 8
  cutoff: 0.5
  evalue: 1e-5
  paired: false
  filter: "grep -v ' #'"
  steps: sort ; uniq
  stamp: date +%Y
  index_dir: ../index
  blank:
"""
INI = """\
# A comment.
genome = hg38
[cluster]
queue_manager = slurm
queue = short  ; the default
account = 0123
walltime = 12:00:00
memory_default = 1.9G
options = --qos=long --comment="a b"
priority = -10
memory_ulimit = yes
memory_resource = mem_free,h_vmem
tmpdir = $SCRATCH
pe_queue =
[bwa]
Threads = 8
cutoff = 0.5
evalue = 1e-5
paired = false
filter = "grep -v ' #'"
steps = sort ; uniq
stamp = date +%Y
index_dir = ../index
blank =
"""
EXPECTED = Settings(
    queue_manager="slurm",
    queue="short",
    account="0123",
    walltime=43200,
    memory_default=1946,
    options=("--qos=long", "--comment=a b"),
    priority=-10,
    memory_ulimit=True,
    memory_resource=("mem_free", "h_vmem"),
    tmpdir="$SCRATCH",
)
SAVED_AS = {
    "clean": str,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing blanks": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "capitals": lambda text: text.replace("cluster", "Cluster").replace("queue_manager", "Queue-Manager"),
}


def test_ini_and_yaml_give_equal_parameters(write, tmp_path):
    from_yaml = dict(get_parameters(write("a.yml", YAML)))
    assert dict(get_parameters(write("a.ini", INI))) == from_yaml
    assert from_yaml["genome"] == "hg38"
    assert from_yaml["bwa_Threads"] == from_yaml["bwa"]["Threads"] == 8
    assert [from_yaml[f"bwa_{key}"] for key in ("cutoff", "paired", "blank")] == [0.5, False, None]
    assert from_yaml["bwa_index_dir"] == str(tmp_path.parent / "index")


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(("name", "text"), [("gridflow.yml", YAML), ("gridflow.ini", INI)], ids=["yaml", "ini"])
def test_settings_however_the_file_was_saved(write, caplog, name, text, saved_as):
    write(name, SAVED_AS[saved_as](text))
    assert load_settings() == EXPECTED
    assert not caplog.text


@pytest.mark.parametrize("name", ["gridflow.yml", "gridflow.ini"])
@pytest.mark.parametrize("text", ["", "# nothing\n"])
def test_an_empty_file_sets_nothing(write, name, text):
    write(name, text)
    assert load_settings() == Settings()


def test_general_and_default_sections_give_bare_keys(write):
    write("pipeline.ini", "[DEFAULT]\nspecies = mouse\n[general]\ngenome = mm10\n[cluster]\nqueue = q\n")
    params = get_params()
    assert (params["species"], params["genome"], params["general_genome"]) == ("mouse", "mm10", "mm10")
    assert params["cluster"] == {"queue": "q"}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("gridflow.yml", "cluster:\n  memory_default: 2GB", ["cluster_memory_default", "2GB", '"2G"']),
        ("gridflow.ini", "[cluster]\nmemory_default = 2GB", ["cluster_memory_default", "2GB", '"2G"']),
        ("gridflow.yml", "cluster:\n  walltime: 10:30", ["cluster_walltime", "10:30", '"10h30m"']),
        ("gridflow.ini", "[cluster]\nwalltime = 1500", ["cluster_walltime", "1500", '"1500m"']),
        ("gridflow.yml", "cluster_queue_manager: slrum", ["slrum", "did you mean 'slurm'"]),
        ("gridflow.yml", "cluster:\n  account: 1.10", ["cluster_account", "quotes"]),
        ("gridflow.yml", "cluster:\n  max_submitted: 0", ["cluster_max_submitted", "the least is 1"]),
        ("gridflow.yml", 'cluster:\n  queue: "a\\n#SBATCH -x"', ["cluster_queue", "one line"]),
        ("gridflow.yml", "cluster:\n  options: --comment='a", ["cluster_options", "no closing quotation"]),
        ("gridflow.yml", "cluster: slurm", ["use a section"]),
        ("gridflow.yml", "cluster:\n\tqueue: a", ["line 2", "indent with spaces"]),
        ("gridflow.yml", "cluster:\n  queue:\xa0a\n  account: b", ["line 2 has a no-break space"]),
        ("gridflow.yml", "cluster:\n  queue = a", ["use a section"]),
        ("gridflow.yml", "- a\n- b", ["key: value"]),
        ("gridflow.yml", "a: !!python/object/apply:os.getcwd []", ["line 1"]),
        ("gridflow.yml", "day: 2024-02-30", ["not valid YAML"]),
        ("gridflow.yml", "a: " + "[" * 5000, ["nested too deeply"]),
        ("gridflow.yml", "#" * 1100000, ["1 MiB"]),
        ("gridflow.yml", "cluster:\n  queue: a".encode("utf-16"), ["UTF-8"]),
        ("gridflow.ini", "[cluster]\nqueue short", ["line 2", "queue short", "key = value"]),
        ("gridflow.ini", "[cluster]\nqueue = a\nqueue = b", ["line 3", "queue is given twice"]),
        ("gridflow.ini", "cluster:\n  queue: a", ["use a section"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_the_fault_and_the_cure(write, name, text, expected):
    path = write(name, text)
    with pytest.raises(ConfigError) as raised:
        load_settings()
    assert [part for part in [str(path), *expected] if part not in str(raised.value)] == []


def test_a_folder_in_place_of_a_file(tmp_path):
    (tmp_path / "gridflow.yml").mkdir()
    with pytest.raises(ConfigError, match=r"cannot read .*gridflow.yml"):
        load_settings()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("cluster:\n  qeue: a", "did you mean 'cluster_queue'"),
        ("cluster:\n  partition: a", "did you mean 'cluster_queue'"),
        ("cluster_walltiem: 1h", "did you mean 'cluster_walltime'"),
        ("cluster:\n  colour: red", "is not a setting"),
        ("cluster:\nqueue: a", "outside the cluster section"),
        ("cluster:\n  queue: a\ncluster:\n  account: b", "line 3: cluster replaces an earlier one"),
    ],
)
def test_a_slip_draws_one_warning(write, caplog, text, warning):
    path = write("gridflow.yml", text)
    load_settings()
    load_settings()
    (record,) = caplog.records
    assert warning in record.message
    assert str(path) in record.message


def test_a_pipelines_own_data_and_cgat_cores_keys_draw_none(write, caplog):
    write("pipeline.yml", "queue: x\ncluster:\n  resolution: 0.5\n  num_jobs: 100\nsizes: !!python/tuple [1, 2]")
    assert (get_params()["cluster_resolution"], get_params()["sizes"]) == (0.5, (1, 2))
    assert not caplog.text
