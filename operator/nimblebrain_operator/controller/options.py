"""The options of `run`."""

from dataclasses import dataclass
from pathlib import Path

from nimblebrain_operator.controller.login import Login


@dataclass(frozen=True)
class Options:
    namespace: str
    work_dir: Path
    ring_secret: str | None
    ring_secret_key: str
    ring_file: Path | None
    # None with --no-runtime.
    runtime_deployment: str | None
    automatic_restart: bool
    restart_delay: float
    orphan_grace: float
    catalog_dir: Path | None
    route_author: str | None
    listen: tuple[str, int] | None
    create_store: bool
    pod_name: str | None
    node_name: str | None
    login: Login

    @property
    def plaintext(self) -> bool:
        return self.ring_secret is None and self.ring_file is None
