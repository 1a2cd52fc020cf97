"""Finding the API server and the credentials for it: in a pod, or in a kubeconfig.

A kubeconfig is left to the `kubernetes` package. A pod has only a token and a certificate to read, and the package
would be a sixth of the operator's memory there, so it is imported only when it is needed.
"""

import contextlib
import os
import ssl
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml
from yarl import URL

from nimblebrain_operator.errors import UserError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# The kubelet replaces a token when a fifth of its life is left, which is two minutes at least.
_TOKEN_SECONDS = 60


@dataclass(frozen=True)
class Access:
    server: str
    tls: ssl.SSLContext
    # The Authorization header, if there is one.
    authorization: Callable[[], Awaitable[str | None]]
    proxy: str | None = None
    tls_server_name: str | None = None


class PodLogin:
    def __init__(self) -> None:
        self._token, self._read_at = "", 0.0

    def slim_imports(self) -> None:
        """Call it before kopf and aiohttp are imported."""
        # Kopf loads this package if it can, for helpers that we do not call. None makes the import fail.
        sys.modules["kubernetes"] = None  # type: ignore[assignment]
        # aiohttp loads every public authority twice, and we talk to the API server alone.
        os.environ["SSL_CERT_FILE"] = str(_ACCOUNT / "ca.crt")

    async def load(self) -> Access:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        with self._explained():
            self._read_token()
            tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
            return Access(str(URL.build(scheme="https", host=host, port=int(port))), tls, self._authorization)

    def default_namespace(self) -> str:
        with self._explained():
            return (_ACCOUNT / "namespace").read_text()

    async def _authorization(self) -> str:
        if time.monotonic() > self._read_at + _TOKEN_SECONDS:
            with contextlib.suppress(OSError):
                self._read_token()
        return f"Bearer {self._token}"

    def _read_token(self) -> None:
        self._token, self._read_at = (_ACCOUNT / "token").read_text().strip(), time.monotonic()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            fix = "set automountServiceAccountToken: true on the pod, or give --kubeconfig"
            raise UserError(f"the service account in {_ACCOUNT} cannot be used ({error}); {fix}") from None


class KubeconfigLogin:
    def __init__(self, path: Path | None, context: str | None) -> None:
        self._file, self._context = str(path) if path else None, context

    async def load(self) -> Access:
        from kubernetes.aio.client import Configuration
        from kubernetes.aio.client.rest import RESTClientObject
        from kubernetes.aio.config import load_kube_config

        found = Configuration()
        with self._explained():
            await load_kube_config(self._file, self._context, found, persist_config=False)
            tls = RESTClientObject(found).ssl_context

        async def authorization() -> str | None:
            header = await found.get_api_key_with_prefix("BearerToken")
            return header and header.strip()

        return Access(found.host.rstrip("/"), tls, authorization, found.proxy, found.tls_server_name)

    def default_namespace(self) -> str:
        from kubernetes.aio.config import list_kube_config_contexts

        with self._explained():
            contexts, current = list_kube_config_contexts(self._file)
        chosen = next((context for context in contexts if context["name"] == self._context), current)
        return str(chosen["context"].get("namespace", "default"))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from kubernetes.aio.config import ConfigException

        try:
            yield
        except yaml.YAMLError:
            raise UserError("the kubeconfig is not valid YAML; repair it") from None
        except (ConfigException, OSError) as error:
            raise UserError(f"no cluster to connect to ({error}); set KUBECONFIG or --kubeconfig") from None


Login = PodLogin | KubeconfigLogin


def find_login(kubeconfig: Path | None, context: str | None) -> Login:
    named = kubeconfig or context or os.environ.get("KUBECONFIG")
    return (
        PodLogin() if os.environ.get("KUBERNETES_SERVICE_HOST") and not named else KubeconfigLogin(kubeconfig, context)
    )
