"""What becomes of outputs between the two folders. The test plays the runs: it writes their files and checkpoints."""

import copy
import json
import os
import shutil
from types import SimpleNamespace

import pytest

from gridflow.remote import pull, transfer
from gridflow.remote.entries import SECOND
from gridflow.remote.memory import VERSION, recall, remember
from gridflow.remote.mirror import Mirror
from gridflow.remote.paths import CHECKPOINT, LAUNCH
from gridflow.remote.shell import Shell
from gridflow.remote.transfer import RemoteFolder
from gridflow.workflow.run.checkpoint import FORMAT, read_checkpoint
from gridflow.workflow.run.stamps import Stamp
from tests.testbed import until
from tests.web.twins import contents, results, rewrite_unseen, write

THREE = {"parts/a": "1", "parts/b": "1", "parts/c": "1"}
TWO = {"parts/a": "2", "parts/b": "2"}


def record(folder, name, **fields):
    records = read_checkpoint(str(folder / ".gridflow")).records
    records[name] = {**records.get(name, {}), "name": name, **fields}
    lines = [{"format": FORMAT, "state": "completed"}, *records.values()]
    write(folder, CHECKPOINT, "".join(json.dumps(line) + "\n" for line in lines))


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def run(folder, output, files, **fields):
    """Run the instance that declares `output`, and is named after it."""
    for path in list(folder.glob(output)) if folder.exists() else ():
        remove(path)
    for path, text in files.items():
        write(folder, path, text)
    record(
        folder, output, **{"outputs": [output], "state": "completed", "done": {}, "ran": os.urandom(6).hex()} | fields
    )


def checkpoint(folder):
    return (folder / CHECKPOINT).read_text()


def ends(mirror, attempt=1):
    """Let the agent note the end of an attempt."""
    shell = Shell("here", ("bash", "-s"), ("true",))
    shell.call("start", mirror.remote.path, str(attempt))
    until(lambda: os.path.exists(f"{mirror.remote.path}/.exit-code"))


@pytest.fixture
def fetched(mirror, there):
    run(there, "parts", THREE)
    run(there, "other", {"other": "1"})
    assert mirror.pull() == []


@pytest.mark.parametrize("output", ["parts", "parts/*", "**/parts/[abc]"])
def test_what_a_rerun_no_longer_makes_is_deleted_and_never_sent_back(mirror, here, there, output):
    run(there, output, THREE)
    mirror.pull()
    run(there, output, TWO)
    assert (mirror.pull(), mirror.push()) == ([], [])
    assert results(here) == results(there) == TWO


@pytest.mark.parametrize("second", [{"done": {"serial": 2}}, {"job_id": "8", "state": "failed"}])
def test_a_checkpoint_of_the_first_release_shows_a_rerun_too(mirror, here, there, second):
    run(there, "parts", THREE, ran=None, done={"serial": 1}, job_id="7")
    mirror.pull()
    run(there, "parts", TWO, **{"ran": None, "done": {"serial": 1}} | second)
    mirror.pull()
    assert results(here) == TWO


def test_an_upgrade_of_the_checkpoint_is_no_rerun(mirror, here, there):
    run(there, "parts", THREE, ran=None, done={"serial": 1}, job_id="7")
    mirror.pull()
    record(there, "parts", ran="format 1")
    remove(there / "parts/c")
    assert (mirror.pull(), results(here)) == ([], THREE)


@pytest.mark.parametrize(("made", "kept"), [(5, {}), (None, {"out.oxo-kept": "1"}), (4, {"out.oxo-kept": "1"})])
def test_what_a_run_here_noted_as_a_persons_file_is_never_deleted(mirror, here, there, made, kept):
    run(here, "out", {"out": "1"})
    with open(here / CHECKPOINT, "a") as file:
        print(json.dumps({"files": {"out": Stamp(1, 0, 0, 5, None, "out", "main.oxoflow", made)}}), file=file)
    mirror.push()
    run(there, "out", {"out": "2"})
    mirror.pull()
    assert results(here) == {"out": "2"} | kept


def test_a_purged_input_that_is_not_temporary_is_no_spent_chunk(mirror, here, there):
    run(there, "part", {"part": "1"}, rule="split")
    mirror.pull()
    run(there, "split_combine", {"split_combine": "1"}, rule="split_combine", needs=["part"])
    remove(there / "part")
    mirror.pull()
    assert results(here) == {"part": "1", "split_combine": "1"}


@pytest.mark.parametrize("output", ["parts", "parts/*/file"])
def test_folders_that_a_rerun_no_longer_makes_go_too(mirror, here, there, output):
    run(there, output, {"parts/a/file": "1", "parts/b/file": "1"})
    mirror.pull()
    shutil.rmtree(there / "parts")
    run(there, output, {"parts/a/file": "2"})
    mirror.pull()
    mirror.push()
    assert os.listdir(here / "parts") == os.listdir(there / "parts") == ["a"]


def test_an_output_that_is_declared_through_a_link_is_followed(mirror, here, there):
    (there / "parts").mkdir(parents=True)
    (there / "link").symlink_to("parts")
    run(there, "link/*", THREE)
    mirror.pull()
    run(there, "link/*", TWO)
    mirror.pull()
    assert results(here) == TWO


def make(folder, kind):
    if os.path.lexists(folder / "out"):
        remove(folder / "out")
    if kind == "link":
        (folder / "out").symlink_to("target")
    else:
        write(folder, "out/deep/file" if kind == "folder" else "out", kind)
    record(folder, "out", outputs=["out"], state="completed", ran=os.urandom(6).hex())


@pytest.mark.parametrize("runs_here", [False, True])
def test_a_file_a_folder_and_a_link_each_become_the_others(mirror, here, there, runs_here):
    write(here, "target/file", "source")
    mirror.push()
    for kind in ("file", "folder", "link", "file", "link", "folder", "file"):
        make(here if runs_here else there, kind)
        assert (mirror.push() if runs_here else mirror.pull()) == []
        assert results(here) == results(there)
        assert (here / "out").is_symlink() == (there / "out").is_symlink() == (kind == "link")
        assert (here / "target/file").read_text() == "source"


def test_a_rerun_within_one_second_comes_back_from_a_disk_with_whole_seconds(mirror, here, there, monkeypatch):
    parse = transfer.parse_listing

    def as_on_lustre(fields):
        listing = parse(fields)
        blurred = {path: entry._replace(changed=SECOND) for path, entry in listing.entries.items() if entry.size}
        listing.entries.update({path: entry for path, entry in blurred.items() if path != CHECKPOINT})
        return listing

    monkeypatch.setattr(transfer, "parse_listing", as_on_lustre)
    run(there, "out", {"out": "1"})
    mirror.pull()
    rewrite_unseen(there / "out", "2")
    record(there, "out", ran="again")
    mirror.pull()
    assert results(here) == {"out": "2"}


def test_the_outputs_of_a_blocked_instance_and_spent_chunks_go(mirror, here, there):
    run(there, "blocked", {"blocked": "1"})
    run(there, "chunks/0", {"chunks/0": "1"}, temporary=True)
    mirror.pull()
    run(there, "split_combine", {"split_combine": "1"}, needs=["chunks/0"])
    record(there, "blocked", state="blocked")
    remove(there / "blocked")
    remove(there / "chunks")
    assert mirror.pull() == []
    assert sorted(os.listdir(here)) == [".gridflow", LAUNCH, "split_combine"]


def test_an_edit_made_during_the_run_stays(fetched, mirror, here, there):
    write(here, "parts/a", "mine")
    rewrite_unseen(here / "parts/c", "m")
    write(here, "parts/new", "mine")
    os.utime(here / "parts/b", (0, 0))
    run(there, "parts", TWO)
    conflict, stayed = mirror.pull()
    assert "'parts/a'" in conflict and "no longer makes them: 'parts/c'" in stayed
    mirror.push()
    assert results(there) == {"parts/a": "mine", "parts/b": "2", "parts/c": "m", "parts/new": "mine", "other": "1"}
    assert results(here) == results(there) | {"parts/a.remote": "2"}


@pytest.mark.parametrize("is_kept_there", [False, True])
def test_an_edit_that_was_sent_is_kept_once_when_its_rule_runs_again(fetched, mirror, here, there, is_kept_there):
    kept = {"parts.oxo-kept/a": "my a", "parts.oxo-kept/c": "my c"}
    for path, text in kept.items():
        write(here, path.replace(".oxo-kept", ""), text)
    run(here, "other", {"other": "1"})
    mirror.push()
    run(there, "parts", TWO | (kept if is_kept_there else {}))
    mirror.pull()
    assert results(here) == TWO | kept | {"other": "1"}


def test_an_edit_is_moved_aside_for_a_folder(fetched, mirror, here, there):
    write(here, "other", "mine")
    run(there, "other", {"other/file": "2"})
    assert "'other.oxo-kept'" in mirror.pull()[0]
    assert results(here) == THREE | {"other.oxo-kept": "mine", "other/file": "2"}


@pytest.mark.parametrize("purged", ["", "parts", "parts/a", "other", ".gridflow"])
def test_a_purge_deletes_nothing_here_and_the_next_push_mends_it(fetched, mirror, here, there, purged):
    run(there, "third", {"third": "1", ".gridflow/drivers/d/logs/0.out": "log"})
    mirror.pull()
    before = contents(here)
    record(there, "third", cause="a later run, with nothing to do")
    remove(there / purged)
    mirror.pull()
    assert contents(here) | {CHECKPOINT: ""} == before | {CHECKPOINT: ""}
    mirror.push()
    assert contents(there) == contents(here)


def test_an_old_output_whose_successor_was_purged_is_moved_aside(fetched, mirror, here, there):
    run(there, "parts", TWO)
    run(there, "other", {"other": "2"})
    remove(there / "other")
    ends(mirror)
    remove(there / "parts/b")
    assert "before they were fetched: 'parts/b'" in mirror.pull(1)[0]
    assert results(here) == {"parts/a": "2", "parts.oxo-kept/b": "1", "other.oxo-kept": "1"}
    assert mirror.missing == ["parts/b"]


def test_outputs_whose_checkpoint_was_purged_are_not_taken(fetched, mirror, here, there):
    run(there, "parts", TWO | {"parts/d": "2"})
    remove(there / ".gridflow")
    assert "no checkpoint" in mirror.pull()[0]
    assert (results(here), len(mirror.missing)) == (THREE | {"other": "1"}, 3)
    mirror.free()
    assert list(mirror.only_copies()) == mirror.missing
    mirror.push()
    assert {path: text for path, text in results(there).items() if "kept" not in path} == results(here)


def test_nothing_is_deleted_on_the_word_of_a_checkpoint_that_cannot_be_read(fetched, mirror, here, there):
    write(there, CHECKPOINT, '{"format": 1000}\n')
    remove(there / "other")
    mirror.pull()
    assert results(here) == THREE | {"other.oxo-kept": "1"}


@pytest.fixture
def left(fetched, mirror, there, room):
    """A re-run has made an output for which there is no room here."""
    room(1000)
    run(there, "parts", {"parts/a": "2", "parts/b": "large" * 1000})
    assert "no room for them: 'parts/b'" in mirror.pull()[0]


def test_an_output_that_was_not_fetched_outlives_pushes_and_freeing_and_comes_later(left, mirror, here, there, room):
    assert (results(here), mirror.missing) == ({"parts/a": "2", "other": "1"}, ["parts/b"])
    write(there, ".gridflow/environments/tool", "built")
    mirror.push()
    mirror.free()
    assert (list(contents(there)), list(mirror.only_copies())) == (["parts/b"], ["parts/b"])
    assert mirror.push() == []
    assert results(there) == results(here) | {"parts/b": "large" * 1000}
    room(10_000)
    assert (mirror.pull(), mirror.missing, mirror.ledger.not_fetched) == ([], [], {})
    assert results(here) == results(there)
    mirror.free()
    assert (mirror.only_copies(), there.exists()) == ({}, False)


def test_deleting_its_folder_here_leaves_the_only_copy(left, mirror, here, there):
    remove(here / "parts")
    mirror.push()
    assert list(results(there).keys() - {"other"}) == ["parts/b"]


def test_the_only_copy_makes_way_for_a_run_here_and_is_not_deleted(left, mirror, here, there):
    run(here, "parts", {"parts/a": "3"})
    assert "Moved aside on the cluster" in mirror.push()[0]
    assert results(there) == {"parts/a": "3", "parts.oxo-kept/b": "large" * 1000, "other": "1"}


def test_an_only_copy_that_was_purged_is_named_and_forgotten(left, mirror, there):
    remove(there)
    assert mirror.push() == ["Never fetched, and no longer on the cluster: 'parts/b'."]
    assert mirror.ledger.not_fetched == {}


def test_the_room_of_the_old_output_counts(mirror, here, there, monkeypatch):
    def usage(_):
        return SimpleNamespace(free=pull.SPARE_BYTES + 1500 - sum(map(len, results(here).values())))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    for text in ("1" * 1000, "2" * 1000):
        run(there, "out", {"out": text})
        assert (mirror.pull(), results(here)) == ([], {"out": text})


def test_an_old_output_goes_when_the_new_one_is_a_link_out_of_the_folder(fetched, mirror, here, there):
    run(there, "other", {})
    (there / "other").symlink_to("../reference")
    assert "'other'" in mirror.pull()[0]
    mirror.free()
    mirror.push()
    assert (results(here), os.readlink(there / "other"), mirror.missing) == (THREE, "../reference", [])


def cut(mirror, command):
    """The same mirror through a connection that loses most of a long stream."""
    shell = Shell("cut", ("bash", "-c", command), ("gridflow",))
    return Mirror(mirror.folder, RemoteFolder(shell, mirror.remote.path), mirror.ledger)


def test_a_fetch_that_is_cut_short_changes_nothing_and_goes_on_where_it_was(fetched, mirror, here, there, room):
    before = contents(here)
    run(there, "parts", {"parts/a": "a" * 50_000, "parts/b": "b" * 2_000_000})
    with pytest.raises(OSError, match="incomplete"):
        cut(mirror, "bash -s | head -c 1000000").pull()
    assert contents(here) == before
    room(2_000_000)
    assert (mirror.pull(), contents(here)) == ([], contents(there))


def test_at_no_step_of_a_pull_does_an_output_lie_beside_the_other_checkpoint(fetched, mirror, here, there, monkeypatch):
    run(there, "parts", TWO | {"parts/d": "2"})
    allowed = {checkpoint(folder): results(folder).items() for folder in (here, there)}
    seen = []

    def checking(change):
        def changed(*arguments, **keywords):
            change(*arguments, **keywords)
            seen.append(results(here).items() <= allowed[checkpoint(here)])

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, checking(getattr(os, name)))
        mirror.pull()
    assert len(seen) > 6 and all(seen)


def test_a_pull_whose_ledger_was_never_saved_can_be_repeated(fetched, mirror, here, there):
    unsaved = copy.deepcopy(mirror.ledger)
    run(there, "parts", TWO)
    mirror.pull()
    mirror.ledger = unsaved
    assert (mirror.pull(), mirror.push(), contents(here)) == ([], [], contents(there))


def test_half_a_push_is_never_fetched_and_is_made_whole(fetched, mirror, here, there):
    run(here, "parts", {"parts/a": "a" * 2_000_000, "parts/b": "2"})
    before, old = contents(here), checkpoint(there)
    with pytest.raises(OSError, match="tar"):
        cut(mirror, "stdbuf -o0 head -c 1000000 | bash -s").push()
    assert (checkpoint(there), 0 < (there / "parts/a").stat().st_size < 2_000_000) == (old, True)
    assert (mirror.pull(), mirror.only_copies(), contents(here)) == ([], {}, before)
    assert (mirror.push(), contents(there)) == ([], before)


def test_a_run_here_between_two_there_reaches_the_cluster(fetched, mirror, here, there):
    run(here, "parts", TWO)
    mirror.push()
    assert contents(there) == contents(here)
    run(there, "parts", {"parts/a": "3"})
    assert (mirror.pull(), results(here)) == ([], {"parts/a": "3", "other": "1"})


def test_after_runs_on_both_sides_at_once_the_clusters_counts(fetched, mirror, here, there):
    run(there, "other", {"other": "2"})
    run(here, "parts", {"parts/a": "here", "parts/d": "here"})
    mirror.pull()
    assert contents(here) == contents(there) | {"parts.oxo-kept/a": "here", "parts.oxo-kept/d": "here"}


def test_a_run_by_hand_on_the_cluster_is_fetched_before_a_push(fetched, mirror, here, there):
    run(there, "parts", TWO)
    mirror.push()
    assert results(here) == results(there) == TWO | {"other": "1"}


def test_discarding_leftovers_takes_their_folders_and_nothing_else(fetched, mirror, here, there, tmp_path):
    run(there, "each/b/name", {"each/b/name": "b", "each/a/name": "a"})
    mirror.pull()
    write(here, "parts/a", "mine")
    write(tmp_path, "outside", "private")
    mirror.discard(["each/b/name", "parts", "../outside", str(tmp_path / "outside"), ".gridflow"])
    assert (results(here), os.listdir(here / "each")) == ({"each/a/name": "a", "parts/a": "mine", "other": "1"}, ["a"])
    assert (tmp_path / "outside").exists() and (here / CHECKPOINT).exists()


def test_what_the_first_release_remembered_still_holds(mirror, here, there, room):
    """It had left an old `large` here, and `gone` has been deleted here since."""
    run(there, "parts", THREE)
    run(there, "large", {"large": "large" * 1000, "gone/file": "1", "notes": "1"})
    shutil.copytree(there, here, dirs_exist_ok=True)
    write(here, "large", "old")
    for name in (names := list(contents(here))):
        os.utime(here / name, (int((there / name).stat().st_mtime),) * 2)
    synced = {name: [(here / name).stat().st_size, (here / name).stat().st_mtime_ns] for name in names}
    saved = {"version": 1, "remote_folder": str(there), "started": 2, "ended": 2, "arguments": [], "synced": synced}
    write(here, f"{LAUNCH}/on-hpc.json", json.dumps(saved))
    write(here, "notes.remote", "a conflict copy")
    remove(here / "gone")

    memory = recall(file := here / LAUNCH / "on-hpc.json")
    remember(file, memory)
    assert (json.loads(file.read_text())["version"], recall(file), memory.ended) == (VERSION, memory, 2)
    mirror.ledger = memory.files
    assert list(mirror.only_copies()) == ["large"]
    untouched = (there / "parts/a").stat().st_ctime_ns
    mirror.push()
    assert sorted(os.listdir(there)) == [".gridflow", "large", "notes", "parts"]
    assert (there / "parts/a").stat().st_ctime_ns == untouched
    run(there, "parts", TWO)
    room(1000)
    mirror.pull()
    assert results(here) == TWO | {"notes": "1", "notes.remote": "a conflict copy"}
    remember(file, memory)
    assert recall(file) == memory
