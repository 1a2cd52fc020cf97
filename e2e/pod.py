"""Gives a process the service account that a pod has, in a mount namespace of its own."""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

UNSHARE = ("unshare", "--mount", *(() if os.geteuid() == 0 else ("--map-root-user",)))
_PARENT = "/var/run/secrets/kubernetes.io"
_SCRIPT = f'mount -n -t tmpfs tmpfs /var/run && mkdir -p {_PARENT} && ln -s "$0" {_PARENT}/serviceaccount && exec "$@"'


def can_unshare() -> bool:
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


class Pod:
    def __init__(self, account: Path, server: str, ca_file: Path, namespace: str, token: str) -> None:
        self.account = account
        account.mkdir()
        for name, text in {"ca.crt": ca_file.read_text(), "namespace": namespace, "token": token}.items():
            (account / name).write_text(text)
        address = urlsplit(server)
        self.environment = {
            "KUBERNETES_SERVICE_HOST": str(address.hostname),
            "KUBERNETES_SERVICE_PORT": str(address.port),
        }
        # Goes before a command, which keeps the process id.
        self.launcher = (*UNSHARE, "sh", "-c", _SCRIPT, str(account))
