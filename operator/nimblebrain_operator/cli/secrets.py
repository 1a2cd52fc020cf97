"""`secrets set`, `list` and `delete`, with the flags of the runtime's own command. None of them prints a value."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nimblebrain_operator.cli.options import Config, NoRuntime, RingFile, UnusedRingFile, WorkDir, group, option
from nimblebrain_operator.cli.output import say
from nimblebrain_operator.errors import UserError

if TYPE_CHECKING:
    from nimblebrain_operator.store.names import Scope
    from nimblebrain_operator.workdir.volume import Volume

app = group("Set, list and delete keys in a work directory.")


class ScopeKind(StrEnum):
    INSTANCE = "instance"
    WORKSPACE = "workspace"
    USER = "user"


def _key(key: str) -> str:
    from nimblebrain_operator.store.names import MAX_KEY_LENGTH, PROBE_KEY, is_key

    # The key is not echoed: it may be a value in the wrong place.
    if not is_key(key) or len(key) > MAX_KEY_LENGTH:
        raise typer.BadParameter("write a key like acme.api_key: up to 241 letters, digits, '.', '_' and '-'")
    if key == PROBE_KEY:
        raise typer.BadParameter("this key belongs to the operator")
    return key


Key = Annotated[str, typer.Argument(help="The key's name.", callback=_key)]
ScopeOption = Annotated[ScopeKind, option("Whose keys.", "--scope")]
WorkspaceOption = Annotated[str | None, option("The workspace's id, with --scope workspace.", metavar="ID")]
UserOption = Annotated[str | None, option("The user's id, with --scope user.", metavar="ID")]


@app.command("set", context_settings={"allow_extra_args": True})
def set_key(
    command: typer.Context,
    key: Key,
    work_dir: WorkDir,
    scope: ScopeOption = ScopeKind.INSTANCE,
    workspace: WorkspaceOption = None,
    user: UserOption = None,
    config: Config = None,
    ring_file: RingFile = None,
    no_runtime: NoRuntime = False,
) -> None:
    """Store a value, read from standard input or a hidden prompt."""
    from nimblebrain_operator.apply.offline import COMMAND_LINE, choose_sealer, load_ring
    from nimblebrain_operator.store.names import is_reserved_key
    from nimblebrain_operator.store.secret import Secret
    from nimblebrain_operator.store.values import MAX_VALUE_BYTES, BadValueError, clean_value
    from nimblebrain_operator.workdir.volume import Volume

    if command.args:
        raise typer.BadParameter("a value is never taken from the command line; pipe it in, or type it at the prompt")
    if is_reserved_key(key):
        raise typer.BadParameter("this key belongs to the runtime")
    if ring_file and _is_piped_input(ring_file):
        raise typer.BadParameter(
            "standard input carries the value; put the ring in NB_CREDENTIAL_KEY or in a file", param_hint="--ring-file"
        )
    with Volume(work_dir, config) as volume:
        target, ring = _scope(volume, scope, workspace, user), load_ring(volume, ring_file)
        if sys.stdin.isatty():
            raw = Secret(os.fsencode(typer.prompt(f"Value for {key}", hide_input=True, err=True)))
        else:
            raw = Secret(sys.stdin.buffer.read(MAX_VALUE_BYTES + 3))
        # After the prompt, since a rotation may finish while someone types.
        sealer = volume.store.sealer = choose_sealer(volume, ring, running=not no_runtime, read_at_boot=not target.id)
        try:
            value = clean_value(raw, sealer, in_header=_sent_in_header(volume, target, key))
        except BadValueError as error:
            raise UserError(f"the value {error}") from None
        with volume.store.open(target) as files:
            files.put(key, value, COMMAND_LINE)
    how = f"sealed under key {sealer.sealing_id}" if sealer.sealing_id else "in plaintext"
    say(
        f"Stored {key} in scope {target.label}, {how}."
        + ("" if target.id else " The runtime reads it at its next boot."),
        err=True,
    )


@app.command("list")
def list_keys(
    work_dir: WorkDir,
    scope: ScopeOption = ScopeKind.INSTANCE,
    workspace: WorkspaceOption = None,
    user: UserOption = None,
    config: Config = None,
    _ring_file: UnusedRingFile = None,
) -> None:
    """Print each key, and when it was last written."""
    from nimblebrain_operator.times import iso
    from nimblebrain_operator.workdir.volume import Volume

    with Volume(work_dir, config) as volume:
        volume.require_used()
        target = _scope(volume, scope, workspace, user)
        with volume.store.open(target) as files:
            found = {key: stored for key, stored in files.all().items() if stored.failure != "not_a_file"}
    for key, stored in sorted(found.items()):
        say(f"{key}\t{iso(stored.written)}")
    if not found:
        say(f"Scope {target.label} has no keys.", err=True)


@app.command("delete")
def delete_key(
    key: Key,
    work_dir: WorkDir,
    scope: ScopeOption = ScopeKind.INSTANCE,
    workspace: WorkspaceOption = None,
    user: UserOption = None,
    config: Config = None,
    _ring_file: UnusedRingFile = None,
    force: Annotated[bool, option("Delete an instance key that a config file names, or may name.", "--force")] = False,
) -> None:
    """Delete a key. One that is not there is no error."""
    from nimblebrain_operator.apply.offline import COMMAND_LINE
    from nimblebrain_operator.workdir.volume import Volume

    with Volume(work_dir, config) as volume:
        volume.require_used()
        target = _scope(volume, scope, workspace, user)
        if not target.id and not force:
            _require_unneeded(volume, key)
        with volume.store.open(target) as files:
            deleted = files.delete(key, COMMAND_LINE)
    say(f"Deleted {key} from scope {target.label}." if deleted else f"Scope {target.label} has no key {key}.", err=True)


def _is_piped_input(path: Path) -> bool:
    try:
        return not sys.stdin.isatty() and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:
        return False


def _require_unneeded(volume: "Volume", key: str) -> None:
    for where, named in volume.config.references():
        if named == key:
            raise UserError(f"{where} names {key}, and the runtime will not boot without it; edit that, or --force")
    if unread := volume.config.unread:
        raise UserError(f"{unread[0]} cannot be read, so the runtime may need {key} to boot; repair it, or --force")


def _scope(volume: "Volume", kind: ScopeKind, workspace: str | None, user: str | None) -> "Scope":
    from nimblebrain_operator.store.names import INSTANCE, Scope

    if (workspace is not None, user is not None) != (kind is ScopeKind.WORKSPACE, kind is ScopeKind.USER):
        raise typer.BadParameter("give --workspace ID with --scope workspace, and --user ID with --scope user")
    if workspace is not None:
        if workspace not in volume.workspace_ids():
            raise UserError(f"there is no workspace {workspace} in {volume.path}; give an id from workspaces/")
        return Scope.workspace(workspace)
    if user is not None:
        if user in ("", ".", "..") or "/" in user or "\\" in user:
            raise typer.BadParameter("write the user's id, like usr_alex01", param_hint="--user")
        return Scope.user(user)
    return INSTANCE


def _sent_in_header(volume: "Volume", scope: "Scope", key: str) -> bool:
    from nimblebrain_operator.workdir import json_files, rows
    from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE

    if scope.kind != "workspace":
        return False
    with volume.workspace(scope.id) as home:
        found = (json_files.read(home, WORKSPACE_FILE) or {}).get("connectors")
    return isinstance(found, list) and any(key in rows.header_keys(rows.mapping(row)) for row in found)
