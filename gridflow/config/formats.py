"""Reading ini and YAML files, so that the same values come from both."""

from __future__ import annotations

import functools
import re
from typing import Any

from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError

MAX_BYTES = 1024 * 1024
INI_SUFFIXES = (".ini", ".cfg", ".conf")

_ABOVE_SECTIONS = "DEFAULT"
_CONSTANTS = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


def read_file(path: str) -> dict[Any, Any]:
    """A file's keys, with each section as a nested dict."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB, the limit for a config file")
    return _read_ini(text, path) if path.lower().endswith(INI_SUFFIXES) else _read_yaml(text, path)


def _read_ini(text: str, path: str) -> dict[Any, Any]:
    import configparser

    # With a default section, its keys would turn up in [cluster] too.
    parser = configparser.ConfigParser(interpolation=None, default_section="", empty_lines_in_values=False)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        # The added header, which no file can repeat, takes the keys above the first section and shifts line numbers.
        parser.read_string(f"[{_ABOVE_SECTIONS}\0]\n{text}")
    except (configparser.DuplicateOptionError, configparser.DuplicateSectionError) as error:
        repeated = getattr(error, "option", f"[{error.section}]")
        raise ConfigError(f"{path}, line {(error.lineno or 1) - 1}: {repeated} is given twice: keep one") from None
    except configparser.ParsingError as error:
        number = error.errors[0][0] - 1
        line = text.split("\n")[number - 1].strip()
        raise ConfigError(f'{path}, line {number}: cannot read {line!r}: use "key = value" or "[section]"') from None
    content: dict[Any, Any] = {}
    for header in parser.sections():
        section = header.strip(" \t\0")
        is_cluster = section.lower() == "cluster"
        values = {key: _ini_value(value, is_cluster) for key, value in parser.items(header)}
        if section in (_ABOVE_SECTIONS, "general"):
            content.update(values)
        if section != _ABOVE_SECTIONS:
            content[section] = values
    return content


def _ini_value(text: str, is_setting: bool) -> Any:
    """What YAML makes of the same text."""
    if quoted := re.fullmatch(r"""(?:"([^"]*)"|'([^']*)')(?:\s+[#;].*)?""", text):
        return quoted[1] or quoted[2] or ""
    # Outside [cluster] a value may be a piece of shell, with semicolons of its own.
    text = re.sub(r"(?:^|[ \t])[#;].*" if is_setting else r"(?:^|[ \t])#.*", "", text).strip()
    if re.fullmatch(r"[+-]?(0|[1-9][0-9_]{0,99})", text):
        return int(text.replace("_", ""))
    if re.fullmatch(r"([+-]?[0-9]+\.[0-9]*|\.[0-9]+)([eE][+-][0-9]+)?", text):
        return float(text)
    return _CONSTANTS.get(text, text or None)


def _read_yaml(text: str, path: str) -> dict[Any, Any]:
    import yaml

    try:
        # PyYAML refuses a tab at the end of a line, where no editor shows it.
        loader = _yaml_loader()("\n".join(line.rstrip("\t") for line in text.split("\n")))
        root = loader.get_single_node()
        _warn_of_repeats(root, path)
        content = root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = 'use "key: value", indent with spaces, and quote a value that holds ": " or starts with a symbol'
        if pasted := re.search("[\xa0\u2007\u202f]", text):
            number = text.count("\n", 0, pasted.start()) + 1
            advice += f" (line {number} has a no-break space, which YAML takes for a letter)"
        raise ConfigError(f"{path}{line}: {error.problem}: {advice}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    if not isinstance(content, dict | None):
        raise ConfigError(f'{path} holds no keys: use "key: value" lines, such as "queue: short" under "cluster:"')
    return content or {}


def _warn_of_repeats(node: Any, path: str, depth: int = 2) -> None:
    """Pipelines' files do repeat keys, and cgat-core loads them, so this is no error."""
    if node is None or node.id != "mapping" or not depth:
        return
    seen = set()
    for key, value in node.value:
        if key.id == "scalar":
            if key.value in seen and key.value != "<<":
                warn_once(__name__, f"{path}, line {key.start_mark.line + 1}: {key.value} replaces an earlier one")
            seen.add(key.value)
        _warn_of_repeats(value, path, depth - 1)


@functools.cache
def _yaml_loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    def number(loader: Loader, node: Any) -> Any:
        # YAML 1.1 reads 12:00:00 in base 60 and an account such as 0123 in base 8.
        if ":" in node.value or re.fullmatch(r"[+-]?0[0-9_]+", node.value):
            return node.value
        return yaml.SafeLoader.yaml_constructors[node.tag](loader, node)

    def sequence(loader: Loader, node: Any) -> tuple[Any, ...]:
        return tuple(loader.construct_sequence(node))

    Loader.add_constructor("tag:yaml.org,2002:int", number)
    Loader.add_constructor("tag:yaml.org,2002:float", number)
    Loader.add_constructor("tag:yaml.org,2002:python/tuple", sequence)
    return Loader
