"""What a command does with its arguments, as far as its name and their form tell."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from gridflow.inputs.uses import ALTERS, APPENDS, NAMES, NUMBER, OUTPUT, PRODUCT, READS, REMOVES, REPLACES


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


NO_FILES = _set(
    ": true false echo printf sleep exit return break continue wait kill set ulimit umask seq expr tr yes basename "
    "dirname pwd hostname uname whoami id nproc printenv mktemp sync"
)
SHELLS = _set("bash sh dash ksh zsh")
WRAPPERS = _set("builtin command env exec ionice nice nohup setsid stdbuf time timeout")
_FOLDER_READERS = _set("ls find du tree diff stat readlink realpath")
_SEARCHERS = _set("grep egrep fgrep zgrep rg")
_SCRIPTED = _SEARCHERS | _set("sed awk gawk mawk jq")
_READERS = _set(
    "cat tac zcat bzcat xzcat head tail wc cut paste join comm cmp sort shuf nl od rev fold column base64 strings "
    "cksum md5sum sha1sum sha256sum sha512sum b2sum file source ."
)
_COMPRESSORS = {"gzip": ".gz", "pigz": ".gz", "bgzip": ".gz", "bzip2": ".bz2", "xz": ".xz"}
_EXPANDERS = {"gunzip": ".gz", "bunzip2": ".bz2", "unxz": ".xz"}
_MAKERS = _set("touch mkdir mkfifo chmod chgrp truncate")
COPIERS = _set("cp mv ln")
# For these, -o is not followed by an output.
_OTHER_O = (_FOLDER_READERS | _SCRIPTED | _READERS | _set("unzip tar rsync ssh scp ps mount lsof df")) - {
    "sort",
    "shuf",
}
CHANGERS = _MAKERS | COPIERS | {"rm", "rmdir", "tee", *_COMPRESSORS, *_EXPANDERS}
KNOWN = _FOLDER_READERS | _SCRIPTED | _READERS | CHANGERS | {"test", "["}

_OUTPUT_OPTION = re.compile(r"-o|--?out(?:put)?(?:[-_]?(?:file|dir|directory|folder|path))?", re.I)
_INPUT_OPTION = re.compile(r"--?in(?:put)?(?:[-_]?(?:files?|dir))?", re.I)
_SIDE_OPTION = re.compile(r"--?(?:log(?:[-_]?file)?|tmp|te?mp(?:orary)?[-_]?dir(?:ectory)?)|TMP_?DIR", re.I)
_PIECE = re.compile(r"""[^\s'"`<>|&;(){}=,:@\\]+""")
_BUILT_PATH = re.compile(
    r"""\bopen\(\s*(?!(?:'[^']*'|"[^"]*"|sys\.argv\[\d+\])\s*[,)])"""  # open(name + ".txt")
    r"""|\b(?:system|popen)\(\s*(?!(?:'[^']*'|"[^"]*")\s*\))"""  # system("cat " $1)
    r"""|\bgetline[\w ]*<\s*(?:[$(]|(?:"[^"]*"|\w+\b) *["$\w])"""  # getline < $1
    r"""|(?:\}|%s)\w*\.[a-z]\w*['"]|\+\s*['"]\.[a-z]\w*['"]"""  # f"{name}.csv"
    r"|\b(?:chdir|setwd|xargs)\b|\b(?:listdir|scandir|Path|cwd|getcwd)\(\)|\*\*/|\$\([a-z]+ [^-+*/]"
)
variables_in = re.compile(r"""(?:\$\{?|(?i:env)\w{0,4}(?:\.get)?[\[({]\s*['"]?)([A-Za-z_]\w*)""").findall
"""The variables that a program's text names, as in os.environ["SAMPLE"] or system("cat $SAMPLE")."""


def why_opaque(name: str, arguments: list[str]) -> str | None:
    """Why the command may read files that its arguments do not show."""
    if name in ("eval", "shopt", "alias", "xargs", "parallel"):
        return f"uses {name}"
    if name == "set" and any(re.fullmatch(r"-\w*[af]\w*|\+\w*B\w*|noglob|allexport", word) for word in arguments):
        return "changes how bash expands words"
    if name in NO_FILES:
        return None
    listing = ("-T",) if name == "tar" else ("-c", "--check") if name.endswith("sum") else ()
    for word in arguments:
        if word in listing or word.startswith(("--files-from", "--files0-from")):
            return f"gives {name} a list of files"
        if name not in _SEARCHERS and _BUILT_PATH.search(word):
            return f"has {name} work out a path"
    return None


def uses_of(name: str, arguments: list[str]) -> Iterator[tuple[str, int]]:
    """Each word that may be a path, with its use. A word that is only `NAMES` may also hold paths."""
    if name in ("test", "["):
        yield from _test(arguments)
    elif name in _MAKERS or name in ("rm", "rmdir", "tee"):
        yield from _writer(name, arguments)
    elif name in COPIERS and not any(re.match(r"-\w*t|--target", word) for word in arguments):
        yield from _copier(name, arguments)
    elif name in _COMPRESSORS or name in _EXPANDERS:
        yield from _compressor(name, arguments)
    else:
        yield from _program(name, _without_numbers(arguments))


def pieces(word: str) -> list[str]:
    """The paths that a word may hold: after `-I` or `key=`, in a list, or in a program's text."""
    found = [word[2:]] if word.startswith("-") and not word.startswith("--") else []
    found += _PIECE.findall(word) + re.findall(r"\w://(\w[^\s'\"]*)", word)
    if len(found) > 1 or found != [word]:
        value = word.partition("=")[2]
        found += [value, *(value or word).split(","), *_PIECE.findall(found[0] if found else "")]
        found += re.findall(r"'([^'\n]*)'", word) + re.findall(r'"([^"\n]*)"', word)
    return [piece for piece in dict.fromkeys([word, *found]) if piece and not piece.startswith("-")]


def is_pattern(piece: str, word: str) -> bool:
    """Whether a piece looks like a glob for the program to expand, and not like a product or a regular expression."""
    if not re.search(r"[*?]|\]\w*\.\w", piece) or "[:" in piece or "\\" in piece:
        return False
    return (
        piece == word
        or bool(re.search(r"\w/|[*?\]].*\.\w|\w\w\*", piece))
        or f"'{piece}'" in word
        or f'"{piece}"' in word
    )


def takes_folders(name: str, arguments: list[str]) -> bool:
    """If not, a `.` among its arguments is a separator or a pattern."""
    if name in _SEARCHERS:
        return name == "rg" or _has(arguments, "rR", "--recursive", "--dereference-recursive")
    return name not in _READERS and name not in _SCRIPTED


def _has(arguments: list[str], letters: str, *long: str) -> bool:
    return any(word.startswith(long) or re.match(f"-[A-Za-z0-9]*[{letters}]", word) for word in arguments)


def _operands(arguments: list[str]) -> list[str]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [word for word in arguments[:end] if not word.startswith("-")] + arguments[end + 1 :]


def _without_numbers(arguments: list[str]) -> list[str]:
    """An option's value that is computed, as in `--threads $(nproc)`, is a number and not a file's name."""
    return [
        word.replace(NUMBER, "0")
        if NUMBER in word
        and re.fullmatch(rf"-[-\w@]+[= ]?{NUMBER}\w?", word if word[0] == "-" else f"{previous} {word}")
        else word
        for previous, word in zip(["", *arguments], arguments, strict=False)
    ]


def _test(arguments: list[str]) -> Iterator[tuple[str, int]]:
    for left, right in pairwise(arguments):
        if re.fullmatch(r"-([abcdefghkprsuwxGLNOS]|nt|ot|ef)", left) and not right.startswith("-"):
            yield right, READS
        if right in ("-nt", "-ot", "-ef"):
            yield left, READS


def _writer(name: str, arguments: list[str]) -> Iterator[tuple[str, int]]:
    use = REMOVES if name.startswith("rm") else ALTERS
    if name == "tee":
        use = ALTERS | APPENDS if _has(arguments, "a", "--append") else REPLACES | PRODUCT
    elif name in _MAKERS and _has(arguments, "r", "--reference"):
        yield from ((word, NAMES) for word in arguments)
    yield from ((word, use) for word in _operands(arguments))


def _copier(name: str, arguments: list[str]) -> Iterator[tuple[str, int]]:
    *sources, target = _operands(arguments) or [""]
    if not sources:
        yield target, NAMES
        return
    is_link = name == "ln" or _has(arguments, "ls", "--link", "--symbolic")
    for source in sources:
        yield source, NAMES if is_link else READS
        if is_link and not source.startswith("/"):
            # A link's text counts from the link's own folder.
            yield f"{target.rpartition('/')[0] or '.'}/{source}", NAMES
            yield f"{target}/{source}", NAMES
        if name == "mv":
            yield source, REMOVES
        yield f"{target}/{source.rstrip('/').rpartition('/')[2]}", ALTERS
    may_keep = is_link or _has(arguments, "nuirRa", "--no-clobber", "--update", "--recursive", "--archive")
    yield target, ALTERS if may_keep or len(sources) > 1 else REPLACES | PRODUCT


def _compressor(name: str, arguments: list[str]) -> Iterator[tuple[str, int]]:
    suffix = _COMPRESSORS.get(name) or _EXPANDERS[name]
    expands = name in _EXPANDERS or _has(arguments, "d", "--decompress")
    for word in _operands(arguments):
        yield word, READS
        if not _has(arguments, "ctl", "--stdout", "--to-stdout", "--test", "--list"):
            # An earlier operand may be an option's value.
            is_sure = word == arguments[-1] and not _has(arguments, "rSN", "--recursive", "--suffix", "--name")
            yield word.removesuffix(suffix) if expands else word + suffix, OUTPUT | PRODUCT * is_sure
            if not _has(arguments, "k", "--keep"):
                yield word, REMOVES


def _program(name: str, arguments: list[str]) -> Iterator[tuple[str, int]]:
    is_reader = name in _READERS or name in _FOLDER_READERS or name in _SCRIPTED
    if name == "find":
        # Only the words before the first test are places to search.
        start = next((at for at, word in enumerate(arguments) if word not in ("-H", "-L", "-P")), len(arguments))
        places = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments[start:]))
        yield from ((place, READS) for place in places or ["."])
        yield from ((word, NAMES) for word in arguments[start + len(places) :] if "*" not in word)
        return
    is_in_place = name == "sed" and _has(arguments, "i", "--in-place")
    awaits_script, operands, previous = name in _SCRIPTED, 0, ""
    writes: list[tuple[str, int]] = []
    for word in arguments:
        option, equals, value = word.partition("=")
        if not equals:
            option, value = ("", word) if word.startswith("-") else (previous, word)
        if option and name not in _OTHER_O and _is_product(option, equals, value):
            writes.append((value, OUTPUT | PRODUCT))
        elif option and _is_other_output(name, option):
            writes.append((value, OUTPUT))
        elif _INPUT_OPTION.fullmatch(option):
            yield value, READS
            yield value, NAMES
        elif not is_reader or word.startswith("-"):
            yield word, NAMES
        elif awaits_script or equals or (name in _SCRIPTED and previous == "-e"):
            awaits_script = awaits_script and previous in ("-v", "-F")
            if equals and not awaits_script:
                yield word, READS
            yield word, NAMES
        else:
            operands += 1
            yield word, READS
            if is_in_place:
                writes.append((word, REPLACES))
            if " " in word:
                yield word, NAMES
        previous = word
    yield from writes
    if _lists_directory(name, arguments, operands):
        yield ".", READS


def _is_product(option: str, equals: str, value: str) -> bool:
    if option == "-O":
        # To samtools and bcftools it is a format, and to GATK a file.
        return "." in value or "/" in value
    is_option = _OUTPUT_OPTION.fullmatch(option) or (equals and option in ("O", "OUTPUT"))
    return bool(is_option) and value != "-"


def _is_other_output(name: str, option: str) -> bool:
    if name == "tar":
        return bool(re.fullmatch(r"-?[zjJvp]*c[zjJvp]*f", option))
    return (name, option) in (("dd", "of"), ("sort", "-T")) or bool(_SIDE_OPTION.fullmatch(option))


def _lists_directory(name: str, arguments: list[str], operands: int) -> bool:
    if name in _SEARCHERS:
        return not operands and takes_folders(name, arguments)
    return not operands and name in ("ls", "du", "tree")
