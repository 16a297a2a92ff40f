"""A user's ruffus pipeline, with a task for each step. `infiles` and `outfile` reach gridflow as locals."""

import glob

import ruffus
from oracle_notes import PLAN, note

import gridflow


def declaring(infiles, outfile, step):
    note("take", step["name"])
    gridflow.run(step["statement"], **step["options"])
    note("got", step["name"])


def formatting(sources, outfile, step):
    note("take", step["name"])
    gridflow.run(step["statement"], infile=sources[0], **step["options"])
    note("got", step["name"])


def silent(sources, outfile, step):
    note("take", step["name"])
    gridflow.run(step["statement"], **step["options"])
    note("got", step["name"])


def report(infiles):
    """Without a statement that reads them, half-written last outputs would never come before gridflow."""
    note("report")
    print(gridflow.run("cat " + " ".join(infiles))[0].stdout)


def main():
    pipeline, tasks = ruffus.Pipeline("oracle"), {}
    steps = [step for stage in PLAN["stages"] for step in stage["steps"]]
    for step in steps:
        function = formatting if "%(" in step["statement"] else declaring if "infile" in step["files"] else silent
        sources = sorted(glob.glob(step["watched"])) or [step["source"]]
        task = tasks[step["name"]] = pipeline.files(function, [[sources, step["target"], step]], name=step["name"])
        if step["after"]:
            task.follows(tasks[step["after"]])
    pipeline.run(verbose=0, one_second_per_job=False, history_file=".ruffus_history", **PLAN["ruffus"])
    report([step["target"] for step in steps])


if __name__ == "__main__":
    main()
