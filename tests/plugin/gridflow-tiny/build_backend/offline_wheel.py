"""A build backend that needs no download: the wheel holds the project's modules, and the commands in its bin/."""

import tomllib
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    stem = f"{project['name'].replace('-', '_')}-{project['version']}"
    name = f"{stem}-py3-none-any.whl"
    about = {
        "METADATA": ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
        + [f"Requires-Dist: {dependency}" for dependency in project["dependencies"]],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": [
            line
            for group, points in project["entry-points"].items()
            for line in (f"[{group}]", *map(" = ".join, points.items()))
        ],
    }
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for module in Path().glob("*.py"):
            wheel.write(module)
        for command in Path().glob("bin/*"):
            wheel.write(command, f"{stem}.data/scripts/{command.name}")
        for file, lines in about.items():
            wheel.writestr(f"{stem}.dist-info/{file}", "\n".join(lines) + "\n")
        record = f"{stem}.dist-info/RECORD"
        wheel.writestr(record, "".join(f"{path},,\n" for path in [*wheel.namelist(), record]))
    return name
