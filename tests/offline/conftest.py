import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from e2e.process_node import write_runtime_config
from e2e.site import COMMAND
from e2e.standin import codec
from e2e.standin.store import FileStore


@dataclass
class Shell:
    """The command line, on a sealed work directory."""

    work_dir: Path
    ring: str | None

    def run(self, *arguments, input="", code=0, launcher=()):
        environment = {"NB_WORK_DIR": str(self.work_dir)} | ({"NB_CREDENTIAL_KEY": self.ring} if self.ring else {})
        raw = input.encode() if isinstance(input, str) else input
        result = subprocess.run([*launcher, *COMMAND, *arguments], input=raw, env=environment, capture_output=True)
        output = (result.stdout + result.stderr).decode()
        assert (result.returncode, "Traceback" in output) == (code, False), output
        assert "marker" not in output
        return output

    def manifests(self, command, *bodies, options=(), code=0):
        return self.run(command, "-f", "-", *options, input=yaml.safe_dump_all(bodies, sort_keys=False), code=code)

    def apply(self, *bodies, options=(), code=0):
        return self.manifests("apply", *bodies, options=("--no-runtime", *options), code=code)

    @property
    def files(self):
        return FileStore(self.work_dir, codec.parse_ring(self.ring) if self.ring else None)

    def home(self, name):
        records = self.work_dir.glob("workspaces/*/.nimblebrain-operator.json")
        return next(path.parent for path in records if json.loads(path.read_text())["workspace"]["name"] == name)

    def document(self, name):
        return json.loads((self.home(name) / "workspace.json").read_text())


@pytest.fixture
def shell(tmp_path):
    write_runtime_config(tmp_path / "data")
    return Shell(tmp_path / "data", codec.generate_key())
