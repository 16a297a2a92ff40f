"""A small pipeline that needs only coreutils and awk: make reads, count their bases side by side, and sum up.

It runs on the scheduler that gridflow finds, or else on this machine.
"""

import random
from pathlib import Path

import gridflow

SAMPLES = ["liver", "lung", "skin", "spleen"]


def simulate(sample: str, gc: float) -> str:
    weights = [gc, gc, 1 - gc, 1 - gc]
    generator = random.Random(sample)
    reads = ("".join(generator.choices("GCAT", weights, k=100)) for _ in range(5000))
    Path(path := f"{sample}.fasta").write_text("".join(f">{n}\n{read}\n" for n, read in enumerate(reads)))
    return path


def count_bases(infile: str, outfile: str) -> gridflow.Job:
    statement = "zcat %(infile)q | grep -v '>' | fold -w 1 | sort | uniq -c > %(outfile)q"
    return gridflow.submit(statement, job_memory="500M", job_time="5m")


def summarise(infiles: list[str], outfile: str) -> None:
    gridflow.run(
        """awk '{ all[FILENAME] += $1 } /[GC]/ { gc[FILENAME] += $1 }
                END { for (f in all) print f, "GC fraction", gc[f] / all[f] }' %(infiles)q
           | sort > %(outfile)q"""
    )


def main() -> None:
    reads = [simulate(sample, 0.35 + 0.1 * index) for index, sample in enumerate(SAMPLES)]
    gridflow.run([f"gzip -f {path}" for path in reads])

    jobs = [count_bases(f"{sample}.fasta.gz", f"{sample}.counts") for sample in SAMPLES]
    for sample, job in zip(SAMPLES, jobs, strict=True):
        result = job.result()
        print(f"{sample}: job {result.job_id} {result.state} in {result.wall_t:.2f} s on {result.executor}")

    summarise([f"{sample}.counts" for sample in SAMPLES], "summary.txt")
    print(Path("summary.txt").read_text(), end="")


if __name__ == "__main__":
    main()
