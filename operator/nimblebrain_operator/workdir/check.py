"""Looks over a whole work directory for what would fail at boot or on a request. Writes nothing."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from nimblebrain_operator.api import endpoints
from nimblebrain_operator.api.rules import field_errors, summarise
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.names import INSTANCE, SECRETS_PATH, Scope, is_reserved_key
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.boot import config_problems
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import RootRecord, read_record
from nimblebrain_operator.workdir.rows import mapping
from nimblebrain_operator.workdir.runtime_config import MAIN_CONFIG
from nimblebrain_operator.workdir.sealing import why_sealed
from nimblebrain_operator.workdir.volume import Volume
from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE


@dataclass(frozen=True, slots=True)
class Remark:
    level: Literal["error", "notice"]
    message: str


def check_config(volume: Volume) -> Iterator[Remark]:
    yield from (Remark("error", fault) for fault in config_problems(volume))
    yield from (Remark("notice", f"not checked: {fault}") for fault in volume.config.unseen)
    if MAIN_CONFIG not in volume.config.files:
        yield Remark("notice", f"{MAIN_CONFIG} is not in the work directory, so its references were not checked")


def refuses_plaintext(volume: Volume) -> bool:
    """A runtime with sealing off reads plaintext, whatever lies beside it."""
    return not volume.config.sealing_off and bool(why_sealed(volume))


def check_scope(volume: Volume, scope: Scope, *, sealed: bool) -> Iterator[Remark]:
    try:
        with volume.store.open(scope) as files:
            stored = files.all()
        yield from _check_files(scope, stored, sealed)
        yield from _check_modes(volume, scope)
        named = {}
        if scope == INSTANCE:
            read_record(RootRecord, volume.root)
            named = {key: where for where, key in volume.config.references()}
        elif scope.loaded_at_boot:
            if (found := volume.read_workspace(scope.id)) is None:
                return
            for row in found[0]["connectors"]:
                where = f"connector {rows.server_name(row)!r} of workspace {scope.id}"
                named |= dict.fromkeys(rows.named_keys(row), where)
                yield from _check_url(volume, row, where)
        else:
            return
    except (OSError, UserError) as error:
        yield Remark("error", describe(error))
        return
    # A missing instance key is among the problems of the config.
    for key in sorted(named.keys() - stored.keys()) if scope != INSTANCE else ():
        yield Remark("error", f"{named[key]} names key {key!r}, which is not stored, so its requests fail; set it")
    for key in sorted(stored.keys() - named.keys()):
        if not is_reserved_key(key) and (scope != INSTANCE or MAIN_CONFIG in volume.config.files):
            yield Remark("notice", f"{scope.path(key)} is named by nothing")


def _check_files(scope: Scope, stored: dict[str, Stored], sealed: bool) -> Iterator[Remark]:
    for key, file in sorted(stored.items()):
        if file.failure not in (None, "no_sealer"):
            yield Remark("error", f"{scope.path(key)} {file.complaint}")
        elif sealed and file.value and not file.kid:
            fix = (
                "no boot seals an archive; run `sweep`"
                if scope.archived
                else "a running runtime refuses it; restart the runtime or run `sweep`"
            )
            message = f"{scope.path(key)} is plaintext in a sealed store, and {fix}, and change the value at its vendor"
            yield Remark("error", message)
        if not file.private:
            yield Remark("error", f"{scope.path(key)} should have mode 0600")


def _check_modes(volume: Volume, scope: Scope) -> Iterator[Remark]:
    wanted = {(*scope.home, *SECRETS_PATH): 0o700}
    if scope.kind == "workspace":
        wanted |= {scope.home: 0o700, (*scope.home, WORKSPACE_FILE): 0o600}
    for path, mode in wanted.items():
        try:
            with volume.root.child(*path[:-1]) as parent:
                info = parent.stat(path[-1])
        except FileNotFoundError:
            continue
        if info and stat.S_IMODE(info.st_mode) & 0o777 != mode:
            yield Remark("error", f"{'/'.join(path)} should have mode 0{mode:o}")


@cache
def _url_adapter() -> TypeAdapter[str]:
    return TypeAdapter(endpoints.Url)


def _check_url(volume: Volume, row: Json, where: str) -> Iterator[Remark]:
    try:
        url = _url_adapter().validate_python(row.get("url"))
    except ValidationError as error:
        yield Remark("error", f"{where} has a URL that will not connect: {summarise(field_errors(error))}")
        return
    provider = mapping(mapping(row.get("transport")).get("auth")).get("provider")
    if not endpoints.scheme_allowed(url, provider):
        yield Remark("error", f"{where} has a URL that will not connect: {endpoints.HTTPS_NEEDED}")
    elif url.startswith("http:") and provider != "minted" and not volume.config.main.get("allowInsecureRemotes"):
        level: Literal["error", "notice"] = "error" if MAIN_CONFIG in volume.config.files else "notice"
        yield Remark(level, f"{where} uses http, which needs allowInsecureRemotes: true in {MAIN_CONFIG}")
