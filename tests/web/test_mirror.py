"""Copies between a folder and its remote twin. The other side is a bash on this machine, or a canned answer."""

import io
import os
import resource
import shutil
import tarfile

import pytest

from gridflow.remote.connection import Connection
from gridflow.remote.mirror import Mirror
from gridflow.remote.shell import RemoteError, Shell, Unreachable
from gridflow.remote.transfer import RemoteFolder
from tests.web.twins import contents, rewrite_unseen, write

ODD_NAMES = [
    "a b",
    "-rf",
    "$(touch x)",
    "new\nline",
    "é/ü",
    "back\\slash",
    "*",
    os.fsdecode(b"\xff"),
    "d/" * 70 + "deep",
]


def test_files_of_any_name_go_there_and_come_back(mirror, here, there):
    for name in ODD_NAMES:
        write(here, f"in/{name}", "sent")
    write(here, ".git/config", "stays")
    write(here, "tool.sh", "true")
    (here / "tool.sh").chmod(0o755)
    assert mirror.push() == []
    assert contents(there) == {f"in/{name}": "sent" for name in ODD_NAMES} | {"tool.sh": "true"}
    assert os.access(there / "tool.sh", os.X_OK)
    for name in ODD_NAMES:
        write(there, name, "made")
    os.link(there / "a b", there / "hard")
    (there / "empty").mkdir()
    assert mirror.pull() == []
    assert contents(here) == contents(there) | {".git/config": "stays"}
    assert (here / "empty").is_dir()
    assert not mirror.has_changes()


def test_only_changes_travel_and_no_edit_is_overwritten(mirror, here, there):
    for name in ("same", "mine", "theirs", "both", "removed", "purged"):
        write(here, name, "old")
    mirror.push()
    untouched = [(folder / "same").stat().st_ctime_ns for folder in (here, there)]
    for folder, name in [(here, "mine"), (there, "theirs"), (here, "both"), (there, "both")]:
        write(folder, name, f"from {folder.name}")
    (here / "removed").unlink()
    (there / "purged").unlink()
    (note,) = mirror.pull()
    assert "NAME.remote: 'both'" in note
    expected = {"same": "old", "mine": "from here", "theirs": "from there", "purged": "old"}
    assert contents(here) == expected | {"both": "from here", "both.remote": "from there"}
    assert mirror.has_changes()
    mirror.push()
    assert contents(there) == expected | {"both": "from here"}
    assert not mirror.has_changes()
    assert [(folder / "same").stat().st_ctime_ns for folder in (here, there)] == untouched


def test_times_empty_folders_and_links_survive_both_ways(mirror, here, there):
    for source, copy, travel in [(here, there, mirror.push), (there, here, mirror.pull)]:
        folder = source / source.name
        write(folder, "file", "text")
        os.utime(folder / "file", ns=(0, 1_700_000_000_999_999_999))
        (folder / "empty").mkdir()
        (folder / "relative").symlink_to("file")
        (folder / "absolute").symlink_to(folder / "file")
        assert travel() == []
        folder = copy / source.name
        assert (folder / "file").stat().st_mtime_ns == 1_700_000_000_999_999_999
        assert (folder / "empty").is_dir()
        assert [os.readlink(folder / name) for name in ("relative", "absolute")] == ["file", "file"]
    assert (mirror.has_changes(), mirror.only_copies()) == (False, {})


def test_a_change_that_keeps_size_and_time_travels(mirror, here, there):
    for name in ("mine", "theirs", "both"):
        write(here, name, "old")
    mirror.push()
    for folder, name, text in [
        (here, "mine", "new"),
        (there, "theirs", "new"),
        (here, "both", "one"),
        (there, "both", "two"),
    ]:
        rewrite_unseen(folder / name, text)
    mirror.pull()
    mirror.push()
    assert contents(there) == {"mine": "new", "theirs": "new", "both": "one"}
    assert contents(here) == contents(there) | {"both.remote": "two"}


def test_a_new_ctime_alone_moves_no_file(mirror, here, there, room):
    for name in ODD_NAMES:
        write(here, name, "input")
    mirror.push()
    for name in ODD_NAMES:
        rewrite_unseen(here / name, "input")
        rewrite_unseen(there / name, "input")
    room(0)
    stamps = [(there / name).stat().st_ctime_ns for name in ODD_NAMES]
    assert (mirror.has_changes(), mirror.pull(), mirror.push()) == (False, [], [])
    assert [(there / name).stat().st_ctime_ns for name in ODD_NAMES] == stamps


def test_what_is_deleted_here_is_deleted_there_with_its_folders_and_links(mirror, here, there):
    write(there, "a/b/file", "made")
    (there / "a/link").symlink_to("b")
    mirror.pull()
    shutil.rmtree(here / "a")
    mirror.push()
    assert os.listdir(there) == []


def test_an_earlier_conflict_copy_is_not_overwritten(mirror, here, there):
    write(here, "notes", "old")
    for turn in ("first", "second"):
        mirror.push()
        write(here, "notes", f"my {turn}")
        write(there, "notes", f"their {turn}")
        mirror.pull()
    assert contents(here) == {
        "notes": "my second",
        "notes.remote": "their second",
        "notes.remote.oxo-kept": "their first",
    }


def test_state_follows_the_cluster_but_what_holds_only_there_stays(mirror, here, there):
    for name in (
        "checkpoint.jsonl",
        "drivers/d/work/old",
        "purged.log",
        "environments/conda/bin/tool",
        "open/driver",
        "run.lock",
    ):
        write(there, f".gridflow/{name}", "state")
    mirror.pull()
    shutil.rmtree(there / ".gridflow/drivers/d/work")
    (there / ".gridflow/purged.log").unlink()
    mirror.pull()
    assert contents(here) == {".gridflow/checkpoint.jsonl": "state", ".gridflow/purged.log": "state"}
    assert (here / ".gridflow").stat().st_mode & 0o077 == 0


def test_the_checkpoint_goes_there_and_records_that_were_lost_there_go_back(mirror, here, there):
    for name in ("checkpoint.jsonl", "drivers/local/job.sh"):
        write(here, f".gridflow/{name}", "from here")
    (here / ".gridflow").chmod(0o700)
    mirror.push()
    assert contents(there) == {".gridflow/checkpoint.jsonl": "from here"}
    for name in ("checkpoint.jsonl", "drivers/remote/0.err"):
        write(there, f".gridflow/{name}", "from there")
    mirror.pull()
    before = contents(there)
    shutil.rmtree(there)
    mirror.push()
    assert (contents(there), (there / ".gridflow").stat().st_mode & 0o077) == (before, 0)
    shutil.rmtree(there)
    mirror.pull()
    assert before.items() <= contents(here).items()


def test_links_come_back_only_if_they_stay_inside(mirror, here, there, tmp_path):
    write(tmp_path, "outside.txt", "private")
    write(there, "results/a.txt", "result")
    inside = {"relative": "results/a.txt", "results/absolute": there / "results/a.txt", "self": ".", "bent": "self/.."}
    for name, target in (inside | {"up": "../outside.txt", "root": tmp_path / "outside.txt"}).items():
        (there / name).symlink_to(target)
    (note,) = mirror.pull()
    assert "'up'" in note and "'root'" in note
    links = {str(path.relative_to(here)): path for path in here.rglob("*") if path.is_symlink()}
    assert links.keys() == inside.keys()
    assert all(link.resolve().is_relative_to(here) for link in links.values())
    assert links["results/absolute"].read_text() == "result"


def test_a_link_is_sent_as_a_link_and_never_written_through(mirror, here, there, tmp_path):
    write(tmp_path, "outside/file", "private")
    (here / "door").symlink_to(tmp_path / "outside")
    assert "'door'" in mirror.push()[0]
    assert (there / "door").is_symlink()
    assert mirror.pull() == []
    (there / "door").unlink()
    write(there, "door/file", "changed")
    assert "'door.oxo-kept'" in mirror.pull()[0]
    assert (here / "door/file").read_text() == "changed"
    shutil.rmtree(here / "door")
    (here / "door").symlink_to(tmp_path / "outside")
    write(there, "door/file", "changed again")
    assert "'door/file'" in mirror.pull()[0]
    assert contents(tmp_path / "outside") == {"file": "private"}


def test_what_does_not_fit_stays_on_the_cluster(mirror, here, there, room):
    write(there, "large", "x" * 1000)
    write(there, "small", "x")
    room(100)
    assert "no room for them: 'large'" in mirror.pull()[0]
    assert contents(here) == {"small": "x"}


def test_a_file_over_the_quota_stays_on_the_cluster(mirror, here, there):
    write(there, "large", "x" * (3 << 20))
    write(there, "small", "x")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, before[1]))
    try:
        assert "no room for them: 'large'" in mirror.pull()[0]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(here) == {"small": "x"}


@pytest.fixture
def canned(ssh, here):
    """A mirror whose other side lists these files and answers with this archive."""

    def make(listed, archive, status=0):
        listing = b"".join(os.fsencode(name) + b"\0f\0004\0001.0\0001.0\0\0" for name in listed)
        (ssh.folder / "list").write_bytes(b"gridflow-answers\n/remote\0" + listing)
        (ssh.folder / "pack").write_bytes(b"gridflow-answers\n" + archive)
        ssh.answer(f"cd {ssh.folder}; grep -aq '^agent list' && cat list || {{ cat pack; exit {status}; }}")
        return Mirror(here, RemoteFolder(Shell.through(Connection(id="c", ssh_host="login.invalid")), "/remote"))

    return make


def archive_of(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o6777
            member.size = 4 if kind == tarfile.REGTYPE else 0
            archive.addfile(member, io.BytesIO(b"data"))
    return buffer.getvalue()


def test_no_member_of_the_archive_leads_out_of_the_folder(canned, here, tmp_path):
    write(tmp_path, "outside/file", "private")
    names = ["../outside/file", f"{tmp_path}/outside/file", ".git/hooks/x", "./.git/config", "door/file", "good"]
    links = [("door", tarfile.SYMTYPE, "../outside"), ("good", tarfile.LNKTYPE, "../outside/file")]
    others = [("pipe", tarfile.FIFOTYPE, ""), ("unasked", tarfile.REGTYPE, "")]
    (note,) = canned(names, archive_of(*links, *others, *((name, tarfile.REGTYPE, "") for name in names))).pull()
    assert "'../outside/file'" in note
    assert contents(tmp_path / "outside") == {"file": "private"}
    assert contents(here) == {"door/file": "data", "good": "data"}
    assert (here / "good").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(("length", "status", "error"), [(1024 + 514, 255, Unreachable), (1024, 0, RemoteError)])
def test_an_archive_that_is_cut_short_is_an_error_and_changes_nothing(canned, here, length, status, error):
    archive = archive_of(("a", tarfile.REGTYPE, ""), ("b", tarfile.REGTYPE, ""))
    with pytest.raises(error):
        canned(["a", "b"], archive[:length], status).pull()
    assert contents(here) == {}


def test_what_login_scripts_print_is_no_part_of_an_answer(here, there):
    noisy = Shell("noisy", ("bash", "-c", "printf 'Welcome\\0'; bash -s; printf Goodbye"), ("gridflow",))
    write(there, "result", "made")
    Mirror(here, RemoteFolder(noisy, str(there))).pull()
    assert contents(here) == {"result": "made"}


def test_a_host_that_hangs_counts_as_unreachable(monkeypatch):
    monkeypatch.setattr("gridflow.remote.shell.ANSWER_SECONDS", 0.1)
    with pytest.raises(Unreachable, match="did not answer in time"):
        Shell("slow", ("sleep", "300"), ("gridflow",)).call("poll", "folder")
