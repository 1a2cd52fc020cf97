"""`run` and `release`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nimblebrain_operator.cli.options import (
    CatalogDir,
    Kubeconfig,
    KubeContext,
    Namespace,
    RouteAuthor,
    WorkDir,
    object_name,
    option,
)
from nimblebrain_operator.cli.output import say
from nimblebrain_operator.cli.ring import entry_name
from nimblebrain_operator.store.names import RING_VARIABLE


class Restart(StrEnum):
    AUTOMATIC = "automatic"
    MANUAL = "manual"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    JSON = "json"
    TEXT = "text"


def _setting(name: str, help_text: str, **settings: Any) -> Any:
    return option(help_text, f"--{name}", envvar="NB_OPERATOR_" + name.upper().replace("-", "_"), **settings)


def _named(name: str, help_text: str) -> Any:
    return _setting(name, help_text, callback=object_name, metavar="NAME")


def run(
    namespace: Annotated[str, _named("namespace", "The namespace of the resources and the runtime.")],
    work_dir: WorkDir,
    ring_secret: Annotated[str | None, _named("ring-secret", "Read the ring from this Secret.")] = None,
    ring_secret_key: Annotated[str, _setting("ring-secret-key", "Its entry.", callback=entry_name)] = RING_VARIABLE,
    ring_file: Annotated[Path | None, _setting("ring-file", "Read the ring from this file.")] = None,
    plaintext: Annotated[bool, _setting("plaintext", "Store values unsealed.")] = False,
    runtime_deployment: Annotated[str | None, _named("runtime-deployment", "The runtime's Deployment.")] = None,
    no_runtime: Annotated[bool, _setting("no-runtime", "Nothing else has the directory open.")] = False,
    restart: Annotated[Restart, _setting("restart", "Who restarts the runtime.")] = Restart.AUTOMATIC,
    restart_delay: Annotated[float, _setting("restart-delay", "Seconds of quiet before a restart.", min=0)] = 5,
    orphan_grace: Annotated[float, _setting("orphan-grace", "Seconds before an orphaned row goes.", min=0)] = 600,
    catalog_dir: CatalogDir = None,
    route_author: RouteAuthor = None,
    listen: Annotated[str | None, _setting("listen", "Serve probes and metrics.", metavar="HOST:PORT")] = None,
    log_level: Annotated[LogLevel, _setting("log-level", "How much to log.", case_sensitive=False)] = LogLevel.INFO,
    log_format: Annotated[LogFormat, _setting("log-format", "The form of log lines.")] = LogFormat.JSON,
    no_create_store: Annotated[bool, _setting("no-create-store", "Never create the CredentialStore.")] = False,
    pod_name: Annotated[str | None, _named("pod-name", "The operator's pod, deleted to follow the runtime.")] = None,
    node_name: Annotated[str | None, _setting("node-name", "The node that pod is on.", metavar="NAME")] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Run the operator for one runtime."""
    if sum(map(bool, (ring_secret, ring_file, plaintext))) != 1:
        raise typer.BadParameter("give exactly one of --ring-secret, --ring-file and --plaintext")
    if bool(runtime_deployment) == no_runtime:
        raise typer.BadParameter("give exactly one of --runtime-deployment and --no-runtime")
    if bool(pod_name) != bool(node_name):
        raise typer.BadParameter("give --pod-name and --node-name together")
    address = _address(listen) if listen else None

    from nimblebrain_operator.controller.login import PodLogin, find_login

    login = find_login(kubeconfig, context)
    if isinstance(login, PodLogin):
        login.slim_imports()

    from nimblebrain_operator.controller import service
    from nimblebrain_operator.controller.logs import configure_logging
    from nimblebrain_operator.controller.options import Options

    configure_logging(log_level, as_json=log_format is LogFormat.JSON)
    options = Options(
        namespace=namespace,
        work_dir=work_dir,
        ring_secret=ring_secret,
        ring_secret_key=ring_secret_key,
        ring_file=ring_file,
        runtime_deployment=runtime_deployment,
        automatic_restart=restart is Restart.AUTOMATIC,
        restart_delay=restart_delay,
        orphan_grace=orphan_grace,
        catalog_dir=catalog_dir,
        route_author=route_author,
        listen=address,
        create_store=not no_create_store,
        pod_name=pod_name,
        node_name=node_name,
        login=login,
    )
    service.run(options)


def release(
    namespace: Namespace = None,
    stop_deployment: Annotated[
        str | None, option("Scale this Deployment, the operator's own, to zero first.", callback=object_name)
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Drop the operator's finalizers. Touches no data; a running operator adds them back."""
    import asyncio

    from nimblebrain_operator.controller.cluster import Cluster
    from nimblebrain_operator.controller.login import find_login
    from nimblebrain_operator.controller.status import release_finalizers
    from nimblebrain_operator.controller.stopping import scale_to_zero

    async def let_go() -> None:
        async with Cluster.connect(find_login(kubeconfig, context), namespace) as cluster:
            # Not an error: the chart's uninstall hook may find it gone already.
            if stop_deployment and not await scale_to_zero(cluster, stop_deployment):
                risk = "An operator that runs under another name will add its finalizers back."
                say(f"Warning: deployment/{stop_deployment} does not exist, so nothing was stopped. {risk}", err=True)
            typer.echo(f"Released {await release_finalizers(cluster)} resources in namespace {cluster.namespace}.")

    asyncio.run(let_go())


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise typer.BadParameter("write HOST:PORT, like 0.0.0.0:8080", param_hint="--listen")
    return host.strip("[]"), int(port)
