"""The operator's records on the volume: what it manages, and which restarts it owes.

They go by resource name, because a restore from backup loses UIDs and status. None holds a value, or a hash of one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel

from nimblebrain_operator.store.directory import Directory
from nimblebrain_operator.store.names import KEY_PATTERN
from nimblebrain_operator.workdir.json_files import MAX_BYTES, CorruptFileError

RECORD_FILE = ".nimblebrain-operator.json"
# Goes before the source of a key, from when that changes until its value is on disk.
PENDING = "?"

_stored = with_config(ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False, strict=True))
# These become file names, so a damaged record must not be able to point elsewhere.
_Name = Annotated[str, Field(pattern=f"^{KEY_PATTERN}$", max_length=255)]
_UserId = Annotated[str, Field(pattern=r"^[^./\x00][^/\x00]*$", max_length=128)]
KeyIds = tuple[str, ...]


@_stored
@dataclass(frozen=True, slots=True)
class Debt:
    """A change that the runtime sees only at boot. `since` is None until the change is known to be on disk."""

    since: float | None = None
    drift: bool = False
    # What the runtime may still have loaded under this server name.
    live_keys: tuple[_Name, ...] = ()
    live_origins: tuple[str, ...] = ()
    # The OAuth records were issued to another host or client, or the row is gone.
    sign_out: bool = False
    # Makes this a tombstone: a row with one of these digests was written back by the live runtime.
    removed: tuple[str, ...] = ()

    def paid_by(self, booted: float) -> bool:
        return self.since is not None and self.since <= booted


@_stored
@dataclass(frozen=True, slots=True)
class RowClaim:
    digest: str
    url: str
    keys: tuple[_Name, ...] = ()
    client_id: str | None = None
    # The catalog id of the oauthOperatorApps record that the row was made from.
    app: str | None = None


@_stored
@dataclass(frozen=True, slots=True)
class ConnectorClaim:
    server_name: _Name
    workspace_uid: str
    retain: bool = False
    # Key -> "secret/entry".
    supplies: dict[_Name, str] = field(default_factory=dict)
    row: RowClaim | None = None


@_stored
@dataclass(frozen=True, slots=True)
class WorkspaceClaim:
    name: str
    retain: bool = False
    # The Workspace let go. The name stays so that its ConnectorInstalls can still be uninstalled.
    released: bool = False
    supplies: dict[_Name, str] = field(default_factory=dict)
    fields: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()
    # Route id -> whether the operator stamped its author.
    routes: dict[str, bool] = field(default_factory=dict)
    # Of the spec last applied, to tell drift from a change.
    digest: str = ""


@_stored
@dataclass(frozen=True, slots=True)
class Ownership:
    """The record in a workspace's directory."""

    version: Literal[1]
    workspace: WorkspaceClaim
    connectors: dict[str, ConnectorClaim] = field(default_factory=dict)
    debts: dict[_Name, Debt] = field(default_factory=dict)
    # Key -> the resource that left it behind. It goes once nothing names it.
    leftovers: dict[_Name, str] = field(default_factory=dict)

    def supplies(self) -> list[dict[str, str]]:
        return [self.workspace.supplies, *(claim.supplies for claim in self.connectors.values())]


@_stored
@dataclass(frozen=True, slots=True)
class Sighting:
    key_ids: KeyIds
    since: float


@_stored
@dataclass(frozen=True, slots=True)
class RingRecord:
    # Each ring that a container starting from now on, or unnoticed so far, may read. The last is the current one.
    seen: Annotated[tuple[Sighting, ...], Field(min_length=1)]
    # The rings that `container` may have booted with.
    candidates: Annotated[tuple[KeyIds, ...], Field(min_length=1)]
    container: str = ""
    # The key of the probe; None while it is plaintext.
    probe: str | None = None
    # Keys that the runtime may hold and that have not been safely dropped -> files that they never opened.
    known: dict[str, int] = field(default_factory=dict)
    # The ring changed, and no runtime has become Ready with it yet.
    awaited: bool = False
    # When a mounted ring gets its second restart.
    retry_at: float | None = None
    # The sealing key was abandoned, so values are sealed under the new ring before the runtime has it.
    fresh_start: bool = False
    # Sealing was just turned on, and the runtime's sweep leaves archives out.
    seal_archives: bool = False


@_stored
@dataclass(frozen=True, slots=True)
class RootRecord:
    """The record at the top of the work directory."""

    version: Literal[1]
    instance: tuple[_Name, ...] = ()
    # User -> key -> UID of the CredentialStore that listed it.
    users: dict[_UserId, dict[_Name, str]] = field(default_factory=dict)
    debts: dict[str, Debt] = field(default_factory=dict)
    ring: RingRecord | None = None


RecordT = TypeVar("RecordT", Ownership, RootRecord)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_record(kind: type[RecordT], content: bytes, path: str) -> RecordT:
    try:
        record: RecordT = _adapter(kind).validate_json(content)
    except ValidationError as error:
        if any(fault["loc"] == ("version",) and fault["type"] == "literal_error" for fault in error.errors()):
            raise CorruptFileError(f"{path} is in a newer format; upgrade the operator") from None
        raise CorruptFileError(f"{path} is damaged; restore it from a backup, or delete it to start over") from None
    return record


def read_record(kind: type[RecordT], directory: Directory) -> RecordT | None:
    file = directory.read(RECORD_FILE, MAX_BYTES)
    return parse_record(kind, file.content, directory.path + RECORD_FILE) if file else None


def write_record(directory: Directory, record: Ownership | RootRecord) -> None:
    content = _adapter(type(record)).dump_json(record, by_alias=True, exclude_defaults=True, indent=2)
    directory.write(RECORD_FILE, content + b"\n")
    directory.sync()
