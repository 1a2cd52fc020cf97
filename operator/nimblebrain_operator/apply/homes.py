"""Which directory belongs to which Workspace."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.plan.draft import Desired
from nimblebrain_operator.plan.outcome import Verdict, listed
from nimblebrain_operator.workdir.json_files import CorruptFileError
from nimblebrain_operator.workdir.ownership import Ownership, read_record
from nimblebrain_operator.workdir.volume import Volume


@dataclass(frozen=True, slots=True)
class Home:
    step: Literal["use", "adopt", "restore", "create"]
    id: str = ""


@dataclass(frozen=True, slots=True)
class Peers:
    """What the other Workspaces have to do with finding this one's directory."""

    exists: Callable[[str], bool]
    accounts_for: Callable[[str], bool]


def fault(error: OSError | UserError) -> Verdict:
    corrupt = isinstance(error, CorruptFileError) or (isinstance(error, OSError) and error.errno == errno.EFBIG)
    return Verdict(Reason.WORKSPACE_FILE_CORRUPT if corrupt else Reason.VOLUME_ERROR, describe(error))


class Homes:
    """An index of the ownership records, so that finding a directory does not depend on how many there are."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._owners: dict[str, tuple[str, bool]] = {}
        self._ids: dict[str, set[str]] = {}
        self.faults: dict[str, Verdict] = {}
        for workspace_id in volume.workspace_ids():
            self.refresh(workspace_id)

    def names(self) -> list[str]:
        return list(self._ids)

    def ids(self, name: str, *, released: bool = False) -> list[str]:
        return sorted(id_ for id_ in self._ids.get(name, ()) if self._owners[id_][1] == released)

    def refresh(self, workspace_id: str) -> set[str]:
        """Read one record again. Returns the Workspaces that it named before and names now."""
        before = self._owners.get(workspace_id)
        try:
            with self._volume.workspace(workspace_id) as home:
                self.note(workspace_id, read_record(Ownership, home))
        except FileNotFoundError:
            self.note(workspace_id, None)
        except (OSError, UserError) as error:
            self.faults[workspace_id] = fault(error)
        return {owner[0] for owner in (before, self._owners.get(workspace_id)) if owner}

    def note(self, workspace_id: str, record: Ownership | None) -> None:
        self.faults.pop(workspace_id, None)
        if before := self._owners.pop(workspace_id, None):
            self._ids[before[0]].remove(workspace_id)
            if not self._ids[before[0]]:
                del self._ids[before[0]]
        if record:
            self._owners[workspace_id] = (record.workspace.name, record.workspace.released)
            self._ids.setdefault(record.workspace.name, set()).add(workspace_id)

    def find(self, desired: Desired, peers: Peers) -> Home | Verdict | None:
        """None if the Workspace has no directory and is in no state to be given one."""
        workspace, owned = desired.workspace, self.ids(desired.name)
        if workspace is None:
            return None
        adopt = workspace.spec.adopt if workspace.spec else None
        target = adopt or desired.known_id
        if target in self.faults:
            return self.faults[target]
        if target in owned or (len(owned) == 1 and not adopt):
            return Home("use", target if target in owned else owned[0])
        if owned and not adopt:
            message = f"workspaces {listed(owned)} each belong to this name; move the copies out of workspaces/"
            return Verdict(Reason.WORKSPACE_CONFLICT, message)
        # A record that we cannot read could be this Workspace's own.
        if not target and (unknown := [id_ for id_ in self.faults if not peers.accounts_for(id_)]):
            found = self.faults[unknown[0]]
            return Verdict(
                found.reason, f"a directory that may be this Workspace's own cannot be read: {found.message}"
            )
        if workspace.deleting or workspace.suspended or workspace.spec is None:
            return None
        return self._take_up(target, desired, peers) if target else Home("create")

    def _take_up(self, target: str, desired: Desired, peers: Peers) -> Home | Verdict:
        owner, released = self._owners.get(target, ("", True))
        if not released and peers.exists(owner):
            message = f"workspace {target} belongs to Workspace/{owner}; delete that with deletionPolicy: Retain first"
            return Verdict(Reason.WORKSPACE_CONFLICT, message)
        if self._volume.has_workspace(target):
            return Home("adopt", target)
        archived = self._volume.newest_archive(target) is not None
        if archived and not desired.known_id:
            return Home("restore", target)
        if not desired.known_id:
            message = f"there is no workspace or archive {target} on the volume; check the id in spec.adopt"
            return Verdict(Reason.WORKSPACE_NOT_FOUND, message)
        # Starting over in silence would pass an empty workspace off as the real one.
        fix = (
            f"was archived outside the operator; create this resource again with adopt: {target} to restore it"
            if archived
            else "is not on the volume; mount the right one or restore it. To start empty, create this resource again"
        )
        return Verdict(Reason.WORKSPACE_MISSING, f"workspace {target} {fix}")
