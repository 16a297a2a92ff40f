"""Which tests earn a place in which run. `make test` leaves out `slow` and `full`, and CI leaves out `full`."""

from fnmatch import fnmatchcase

import pytest

# These start many programs each. The quick run keeps the tests of the same code that start few.
SLOW = [
    "test_manual.py::test_a_reader*",
    "test_readme.py::test_the_tutorial[[]*",
    "oracle/*",
    "releases/*",
    "scripts/test_benchmark.py*",
    "schedulers/test_faults.py*",
    "cgat/test_interrupted*",
    "cgat/test_patch.py*",
    "engine/adopt/test_half_written.py*",
    "engine/adopt/test_what_was_made.py*",
    "detached/test_commands.py*",
    "functions/test_adoption.py*",
    "mpi/test_running.py*",
    "continuation/test_rules.py*",
    "continuation/test_continuing.py*",
    "store/test_folder.py*",
    "workflow/test_freshness.py*",
    "workflow/test_leftovers.py*",
    "workflow/test_lock.py*",
    "workflow/test_interruptions.py*",
    "workflow/test_found_work.py*",
    "workflow/test_own_inputs.py*",
    "workflow/test_sensitive.py*",
    "workflow/test_attempts.py*",
    "workflow/test_revisions.py*",
    "workflow/test_stop_causes.py*",
    "web/test_runs.py*",
    "web/test_schema.py*",
    "web/test_full_disk.py*",
    "web/test_ordinary_user.py*",
    "web/test_proxy_jump.py*",
    "web/test_tls.py*",
    "web/test_browser.py*",
    "web/test_run_pages.py*",
    "web/test_watch.py*",
    "web/test_clusters_page.py*",
    "web/test_processes.py*",
    "web/test_removal.py*",
    "web/test_sensitive.py*",
    "backends/test_local_limits.py*",
]

# In CI, a test that runs on Slurm 22.05 runs on another system too only in these places.
_PROMISES = ["test_contract.py*", "sites/*", "test_manual.py*", "test_readme.py::test_the_tutorial*"]
_OWN_CODE = [*_PROMISES, "backends/*", "doctor/*", "node/*", "faults/test_kills.py*", "functions/test_sites.py*"]
_OWN_CODE += ["continuation/test_warning.py::test_a_program_behind*"]
BESIDE_SLURM = {
    "slurm24": [*_PROMISES, "mpi/test_running.py::test_two_nodes*"],
    "sge-drmaa": [
        *_OWN_CODE,
        "detached/test_python.py::test_a_chain_goes*",
        "engine/adopt/test_stopping.py*",
        "packs/test_[alw]*",
    ],
    "sge": [
        *_OWN_CODE,
        "mpi/*",
        "schedulers/*",
        "faults/test_submission.py*",
        "workflow/test_clusters.py*",
        "engine/*",
        "packs/*",
    ],
}
# In CI, a test that runs locally runs on Slurm too, except in these places.
LOCAL_SUFFICES = ["releases/test_upgrade.py::test_a_half*", "releases/test_upgrade.py::test_history*", "cgat/test_int*"]

# Further turns of what other tests of the same file show.
FULL = [
    "continuation/test_preemption.py::test_the_real_time_limit?slurm24?",
    "mpi/test_running.py::test_the_time_limit*slurm*",
    "test_contract.py::test_time_limit?slurm24?",
    "packs/test_packing.py::test_no_statement_starts_with_too_little*",
    "web/test_copies.py::test_a_twin_can*",
    "web/test_copies.py::test_a_second_terminal*",
    "web/test_copies.py::test_a_backup*",
    "web/test_copies.py::test_a_copy_is_known*",
    "web/test_copies.py::test_a_file_that_was_never*",
    "web/test_copies.py::test_a_run_that_a_twin*",
    "web/test_copies.py::test_the_terminal_names*",
    "web/test_copies.py::test_a_copy_of_a_server*",
    "web/test_remote_results.py::test_the_server_*",
    "web/test_remote_results.py::test_chunks*",
    "web/test_remote_results.py::test_a_leftover_that_was_never*",
]


def assign(items):
    sites = {}
    for item in items:
        sites.setdefault(item.function, set()).add(_site(item))
    for item in items:
        site, others = _site(item), sites[item.function]
        is_spare = site in BESIDE_SLURM and "slurm" in others and not _is_in(item, BESIDE_SLURM[site])
        if is_spare or _is_in(item, FULL) or (site == "slurm" and "local" in others and _is_in(item, LOCAL_SUFFICES)):
            item.add_marker(pytest.mark.full)
        if _is_in(item, SLOW):
            item.add_marker(pytest.mark.slow)
    # The guest takes minutes, which should not come last.
    items.sort(key=lambda item: not _is_in(item, ["sites/test_nfs.py*"]))


def _site(item):
    return item.callspec.params.get("site") if hasattr(item, "callspec") else None


def _is_in(item, patterns):
    return any(fnmatchcase(item.nodeid.removeprefix("tests/"), pattern) for pattern in patterns)
