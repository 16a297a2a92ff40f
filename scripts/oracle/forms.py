"""The ways in which a statement names its input. Each is a command that prints that input."""

from __future__ import annotations

from typing import NamedTuple

LONG_LIST = 250


class Form(NamedTuple):
    text: str
    """`<file>` is the input, `<dir>` its folder, `<link>` a link to it and `<var>` a variable that holds `<dir>`.

    `<step>` is the step that made it.
    """
    is_plain: bool = True
    """Whether gridflow must see through it. Where it need not, it may always run the statement again."""
    reads_folder: bool = False


FORMS = {
    "plain": Form("cat <file>"),
    "placeholder": Form("cat %(infile)s"),
    "single quotes": Form("cat '<file>'"),
    "double quotes": Form('cat "./<file>"'),
    "spaces": Form("cat '<dir>/my data.txt'"),
    "escaped spaces": Form(r"cat <dir>/my\ data.txt"),
    "folder": Form("grep -rhv nothing <dir> | sort", reads_folder=True),
    "glob": Form("cat <dir>/*.txt", reads_folder=True),
    "class": Form("cat <dir>/[a-z]*.t?t", reads_folder=True),
    "brace": Form("cat <dir>/{data,data}.txt"),
    "link": Form("cat <link>"),
    "folder link": Form("cat <link>/data.txt"),
    "variable": Form("cat $<var>/data.txt"),
    "braced variable": Form('cat "${<var>}/data.txt"'),
    "pwd": Form("cat $PWD/<file>"),
    "value": Form('echo "$<var>"'),
    "sample": Form('cat "in/$SAMPLE/data.txt"'),
    "long option": Form("show --input=<file>"),
    "short option": Form("show -I<file>"),
    "operand": Form("dd if=<file> status=none"),
    "redirect": Form("cat < <file>"),
    "cd": Form("cd <dir> && cat data.txt"),
    "subshell": Form("(cd <dir> && cat data.txt)"),
    "assignment": Form("d=<dir>; cat $d/data.txt", is_plain=False),
    "substitution": Form('echo "$(cat <file>)"', is_plain=False),
    "computed name": Form("cat $(echo <dir>)/data.txt", is_plain=False),
    "backticks": Form("cat `ls <dir>/*.txt`", is_plain=False, reads_folder=True),
    "process substitution": Form("cat <(sort <file>)", is_plain=False),
    "loop": Form("for n in data; do cat <dir>/$n.txt; done", is_plain=False),
    "loop over glob": Form('for f in <dir>/*; do cat "$f"; done', is_plain=False, reads_folder=True),
    "find": Form("find <dir> -type f | sort | xargs cat", is_plain=False, reads_folder=True),
    "bash -c": Form("bash -c 'cat <file>'", is_plain=False),
    "eval": Form("""p='cat <dir>/da'; eval "$p"ta.txt""", is_plain=False),
    "unnamed": Form("upstream <step>"),
    "long list": Form(f"cat {'in/empty ' * LONG_LIST}<file>", is_plain=False),
}
