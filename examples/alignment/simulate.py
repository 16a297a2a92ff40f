"""Makes a random genome, and paired reads from a copy of it with planted substitutions."""

import random
import sys
from pathlib import Path

LENGTH, FRAGMENT, READ = 20_000, 300, 100
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def genome(path: str) -> None:
    Path(path).write_text(f">chr1\n{''.join(random.Random(1).choices('ACGT', k=LENGTH))}\n")


def reads(reference: str, sample: str, pairs: str, substitutions: str, first: str, second: str, planted: str) -> None:
    chance = random.Random(sample)
    bases = list(Path(reference).read_text().split()[1])
    with open(planted, "w") as truth:
        # Few reads cover the ends of the genome.
        for position in sorted(chance.sample(range(FRAGMENT, LENGTH - FRAGMENT), int(substitutions))):
            old, bases[position] = bases[position], chance.choice("ACGT".replace(bases[position], ""))
            print("chr1", position + 1, old, bases[position], sep="\t", file=truth)
    with open(first, "w") as forward, open(second, "w") as backward:
        for number in range(int(pairs)):
            size = chance.randrange(FRAGMENT - 50, FRAGMENT)
            start = chance.randrange(LENGTH - size)
            fragment = "".join(bases[start : start + size])
            for file, strand in ((forward, fragment), (backward, fragment.translate(COMPLEMENT)[::-1])):
                print(f"@{sample}.{number}", strand[:READ], "+", "I" * READ, sep="\n", file=file)


if __name__ == "__main__":
    {"genome": genome, "reads": reads}[sys.argv[1]](*sys.argv[2:])
