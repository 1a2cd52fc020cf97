"""`ring init`, `status`, `rotate` and `retire`. Key material is printed only for `--output -`."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nimblebrain_operator.cli.options import Kubeconfig, KubeContext, Namespace, group, object_name, option
from nimblebrain_operator.cli.output import Format, FormatOption, OutputFormat, say, say_json
from nimblebrain_operator.errors import UserError

if TYPE_CHECKING:
    from nimblebrain_operator.store.ring import Ring

app = group("Create, inspect and rotate the seal key ring, with your own credentials.")


def entry_name(value: str | None) -> str | None:
    """It is shown in messages and in the status, so a ring given in its place must stop here."""
    if value is not None and not re.fullmatch("[-._a-zA-Z0-9]{1,253}", value):
        raise typer.BadParameter("write the name of the Secret's entry, like NB_CREDENTIAL_KEY")
    return value


RingSecret = Annotated[
    str | None, option("The ring's Secret. Default: the one the operator reads.", callback=object_name, metavar="NAME")
]
RingSecretKey = Annotated[
    str | None,
    option("Its entry. Default: the operator's, else NB_CREDENTIAL_KEY.", callback=entry_name, metavar="KEY"),
]
Output = Annotated[
    Path | None,
    option("Write the new ring to this new file (- prints it), and leave the Secret alone.", metavar="FILE"),
]


@app.command()
def status(
    namespace: Namespace = None,
    ring_secret: RingSecret = None,
    output: OutputFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Show each key, the files under it, and whether it can go."""
    import asyncio

    from nimblebrain_operator.cli.ring_admin import StoreView
    from nimblebrain_operator.controller.cluster import Cluster
    from nimblebrain_operator.controller.login import find_login

    async def read() -> StoreView:
        async with Cluster.connect(find_login(kubeconfig, context), namespace) as cluster:
            view = await StoreView.read(cluster)
            if not view.status:
                raise UserError(f"no operator has reported in namespace {cluster.namespace}; check --namespace")
            if ring_secret not in (None, view.status.get("ringSecret", {}).get("name")):
                raise UserError(f"the operator does not read Secret {ring_secret}; leave --ring-secret out")
            if await view.out_of_date(cluster):
                say("The ring has changed since this report; check that the operator is running.", err=True)
            return view

    view = asyncio.run(read())
    shown = {name: value for name, value in view.status.items() if name not in ("conditions", "secrets")}
    if output is Format.JSON:
        say_json(shown | {"ready": view.ready["status"] == "True"} | {n: view.ready[n] for n in ("reason", "message")})
        return
    say(f"{'KEY':18}{'FILES':>7}  STATE")
    for key in shown.get("keys", ()):
        state = "sealing" if key["id"] == shown.get("sealingKeyId") else "retirable" if key["retirable"] else "keep"
        say(f"{key['id']:18}{key['files']:>7}  {state}")
    say(f"Plaintext files: {shown['plaintextFiles']}. Unreadable files: {shown['unreadableFiles']}.")
    for heading, name in (("Restart pending for", "pendingRestart"), ("Enter again", "needsReentry")):
        for item in shown.get(name, ()):
            say(f"{heading}: {item}")
    say(f"{view.ready['reason']}: {view.ready['message']}")


def _edit(action: Literal["init", "rotate", "retire"]) -> Callable[..., None]:
    def command(
        namespace: Namespace = None,
        ring_secret: RingSecret = None,
        ring_secret_key: RingSecretKey = None,
        ring_file: Annotated[Path | None, option("Read the current ring from this file; needs --output.")] = None,
        output: Output = None,
        wait: Annotated[bool, option("Wait until the runtime has booted with the new ring.", "--wait")] = False,
        timeout: Annotated[float, option("Seconds to wait.", min=0)] = 600,
        report: FormatOption = Format.TEXT,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
    ) -> None:
        if str(output) in ("json", "yaml", "text", "wide", "name"):
            raise typer.BadParameter(
                "here it names a file for the new ring; for a report write -o json", param_hint="--output"
            )

        import asyncio

        from nimblebrain_operator.cli import ring_admin
        from nimblebrain_operator.controller.cluster import Cluster
        from nimblebrain_operator.controller.login import find_login

        async def edit() -> dict[str, Any]:
            async with Cluster.connect(find_login(kubeconfig, context), namespace) as cluster:
                view = await ring_admin.StoreView.read(cluster)
                # A first ring that goes to a file has no Secret to look at.
                source = output if action == "init" and output and not ring_secret else ring_file
                place = await ring_admin.RingPlace.find(cluster, view, ring_secret, ring_secret_key, source)
                if not output:
                    place.require_watched(view)
                old, ring = await ring_admin.next_ring(action, cluster, view, place)
                added, dropped = [k for k in ring.ids if k not in old], [k for k in old if k not in ring.ids]
                if output:
                    _save(ring, output)
                elif ring.ids != old:
                    await place.write(cluster, ring)
                _explain(added, dropped, f"file {output}" if output else f"Secret {place.name}", bool(view.status))
                if wait:
                    view = await ring_admin.wait_for_rotation(cluster, ring, timeout, _tell)
                    _tell(f"The runtime seals with key {ring.ids[0]}.")
                    for kid in sorted(view.retirable(ring)):
                        _tell(f"Key {kid} is retirable.")
                return {"keys": ring.ids, "added": added, "dropped": dropped, "complete": view.rotated_to(ring)}

        result = asyncio.run(edit())
        if report is Format.JSON:
            say_json(result)

    return command


app.command("init", help="Create the ring, for a store that has nothing sealed yet.")(_edit("init"))
app.command("rotate", help="Put a new key first, and drop the retirable ones, in one write.")(_edit("rotate"))
app.command("retire", help="Drop the keys that nothing needs any more.")(_edit("retire"))


def _tell(text: str) -> None:
    """On standard error, which leaves standard output to JSON or the ring itself."""
    say(text, err=True)


def _save(ring: "Ring", path: Path) -> None:
    if str(path) == "-":
        sys.stdout.buffer.write(ring.encoded().reveal() + b"\n")
        sys.stdout.flush()
        return
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise UserError(f"{path} exists, and may be the only copy of a ring; name a new file") from None
    with open(fd, "wb") as file:
        file.write(ring.encoded().reveal())
        file.flush()
        os.fsync(fd)


def _explain(added: list[str], dropped: list[str], place: str, watched: bool) -> None:
    for verb, ids in (("Added", added), ("Dropped", dropped)):
        if ids:
            _tell(f"{verb} key {', '.join(ids)} in {place}.")
    if not added and not dropped:
        _tell("There is no key to retire.")
    if added:
        _tell("Back the ring up now: without it, no sealed value can be recovered.")
    if dropped:
        _tell("Backups of the volume made before now still need the dropped key; keep it with them.")
    if not watched:
        _tell("No operator has reported in this namespace, so the volume was not looked at.")
