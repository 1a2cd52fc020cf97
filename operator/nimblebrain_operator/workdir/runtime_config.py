"""The runtime's own config files, where they are on the volume. Never written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nimblebrain_operator.errors import describe
from nimblebrain_operator.store.directory import Directory
from nimblebrain_operator.workdir import json_files
from nimblebrain_operator.workdir.json_files import CorruptFileError, Json
from nimblebrain_operator.workdir.rows import mapping, references_in

MAIN_CONFIG = "nimblebrain.json"
CONFIG_FILES = (MAIN_CONFIG, "nimblebrain.overrides.json", "instance.json")
SEALING_OFF = (
    f"{MAIN_CONFIG} does not turn sealing on, so the runtime could not open a sealed value; "
    "set secrets.config.seal.keyEnv there, or leave the ring out"
)


@dataclass(frozen=True)
class RuntimeConfig:
    files: dict[str, Json] = field(default_factory=dict)
    # What is certain to stop a boot.
    faults: list[str] = field(default_factory=list)
    # Files that we cannot judge, such as a link to a ConfigMap in the runtime's pod.
    unseen: list[str] = field(default_factory=list)
    # The names of the files that are there and were not read, for either reason.
    unread: list[str] = field(default_factory=list)

    @property
    def main(self) -> Json:
        return self.files.get(MAIN_CONFIG, {})

    @property
    def store_config(self) -> Json:
        return mapping(mapping(self.main.get("secrets")).get("config"))

    @property
    def ring_variable(self) -> str | None:
        """The variable that the config says holds the ring; None if it does not turn sealing on."""
        name = mapping(self.store_config.get("seal")).get("keyEnv")
        return name if isinstance(name, str) and _is_variable_name(name) else None

    @property
    def sealing_off(self) -> bool:
        """Known to be off, which it is not when the config is elsewhere."""
        return MAIN_CONFIG in self.files and not self.ring_variable

    def references(self) -> list[tuple[str, str]]:
        """Each instance key that must exist at boot, with where it is named."""
        return [(f"{name} ({path})", key) for name, file in self.files.items() for path, key in references_in(file)]

    def log_location(self, work_dir: Path) -> tuple[str, ...] | None:
        """Where audit lines go. A directory off the volume is out of our reach, so the default stands in for it."""
        logging = mapping(self.main.get("logging"))
        if logging.get("disabled") is True:
            return None
        directory = Path(str(logging.get("dir") or "logs"))
        inside = directory.is_relative_to(work_dir.absolute()) and ".." not in directory.parts
        return directory.relative_to(work_dir.absolute()).parts if inside else ("logs",)


def read_runtime_config(root: Directory, main: Path | None = None) -> RuntimeConfig:
    """`main` stands in for the nimblebrain.json of the work directory."""
    config = RuntimeConfig()
    if main:
        with main.open("rb") as given:
            config.files[MAIN_CONFIG] = json_files.parse(given.read(json_files.MAX_BYTES), str(main))
    for name in (name for name in CONFIG_FILES if name not in config.files):
        try:
            if (file := json_files.read(root, name)) is not None:
                config.files[name] = file
        except CorruptFileError as error:
            config.faults.append(str(error))
            config.unread.append(name)
        except OSError as error:
            config.unseen.append(describe(error))
            config.unread.append(name)
    config.faults.extend(
        f"{MAIN_CONFIG} holds key material at {path}, which stops the runtime from booting; "
        "put the key in an environment variable and name that under keyEnv"
        for path in _key_material(config.store_config, "secrets.config")
    )
    return config


_is_variable_name = re.compile("[A-Za-z_][A-Za-z0-9_]*").fullmatch


def _key_material(value: Any, path: str, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for child_name, child in value.items():
            yield from _key_material(child, f"{path}.{child_name}", child_name.lower())
    elif isinstance(value, list):
        for child in value:
            yield from _key_material(child, path, name)
    elif isinstance(value, str):
        sounds_secret = len(value) > 8 and re.search("key|secret|token|password", name)
        if not _is_variable_name(value) if name.endswith("env") else sounds_secret:
            yield path
