"""Makes a random genome, substitutions for a sample, and a lane of reads from the genome with those planted."""

import random
import sys
from pathlib import Path

LENGTH, FRAGMENT, READ = 20_000, 300, 100
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def genome(path: str) -> None:
    Path(path).write_text(f">chr1\n{''.join(random.Random(1).choices('ACGT', k=LENGTH))}\n")


def substitutions(reference: str, sample: str, count: str, path: str) -> None:
    chance, bases = random.Random(sample), Path(reference).read_text().split()[1]
    with open(path, "w") as planted:
        # Few reads cover the ends of the genome.
        for position in sorted(chance.sample(range(FRAGMENT, LENGTH - FRAGMENT), int(count))):
            new = chance.choice("ACGT".replace(bases[position], ""))
            print("chr1", position + 1, bases[position], new, sep="\t", file=planted)


def reads(reference: str, planted: str, name: str, count: str, *paths: str) -> None:
    """Paired reads for two paths, and single-end reads for one."""
    chance, bases = random.Random(name), list(Path(reference).read_text().split()[1])
    for _, position, _, new in map(str.split, Path(planted).read_text().splitlines()):
        bases[int(position) - 1] = new
    fragments = []
    for _ in range(int(count)):
        size = chance.randrange(FRAGMENT - 50, FRAGMENT)
        start = chance.randrange(LENGTH - size)
        fragments.append("".join(bases[start : start + size]))
    for path in paths:
        with open(path, "w") as file:
            for number, fragment in enumerate(fragments):
                print(f"@{name}.{number}", fragment[:READ], "+", "I" * READ, sep="\n", file=file)
        fragments = [fragment.translate(COMPLEMENT)[::-1] for fragment in fragments]


if __name__ == "__main__":
    {"genome": genome, "substitutions": substitutions, "reads": reads}[sys.argv[1]](*sys.argv[2:])
