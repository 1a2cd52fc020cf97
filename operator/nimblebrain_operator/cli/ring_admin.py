"""Edits to the ring that an admin makes with their own credentials, and the checks that guard them."""

import asyncio
import base64
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal

from nimblebrain_operator.api.common import ABANDON_ANNOTATION, STORE_NAME
from nimblebrain_operator.api.kinds import STORE
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.cli.ring_owners import disown_command, is_applied, owning_tool
from nimblebrain_operator.controller.cluster import ApiError, Body, Cluster
from nimblebrain_operator.controller.ring_source import ring_in_secret
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.abandon import abandoned_keys
from nimblebrain_operator.plan.ring import RING_SUBJECTS, SECOND_TRY
from nimblebrain_operator.store.names import RING_VARIABLE
from nimblebrain_operator.store.ring import MAX_KEYS, Ring, RingKey, read_ring_file

_RING_FAULTS = (Reason.INVALID_RING, Reason.KEY_STILL_IN_USE, Reason.RUNTIME_RING_MISMATCH)


@dataclass(frozen=True)
class StoreView:
    """What the operator last said. Empty if it has said nothing."""

    status: Body
    abandoned: frozenset[str] = frozenset()

    @classmethod
    async def read(cls, cluster: Cluster) -> "StoreView":
        store = await cluster.get(STORE.plural, STORE_NAME) or {"metadata": {}}
        status = store["status"] if store.get("status", {}).get("conditions") else {}
        return cls(status, abandoned_keys(store["metadata"].get("annotations", {}).get(ABANDON_ANNOTATION, "")))

    @property
    def ready(self) -> Body:
        return next((c for c in self.status.get("conditions", ()) if c["type"] == "Ready"), {})

    @property
    def sealing_keys(self) -> set[str]:
        """Until the runtime has sealed the probe, every key that has files."""
        if kid := self.status.get("sealingKeyId"):
            return {kid}
        return {key["id"] for key in self.status.get("keys", ()) if key["files"]}

    def describes(self, ring: Ring) -> bool:
        return tuple(key["id"] for key in self.status.get("keys", ())) == ring.ids

    async def out_of_date(self, cluster: Cluster) -> bool:
        """False also for someone who may not read the ring."""
        try:
            return not self.describes((await RingPlace.find(cluster, self, None, None)).ring())
        except UserError:
            return False

    def retirable(self, ring: Ring) -> set[str]:
        """Only a status that was computed for these very keys says which can go."""
        return {key["id"] for key in self.status["keys"] if key["retirable"]} if self.describes(ring) else set()

    def rotated_to(self, ring: Ring) -> bool:
        pending = set(RING_SUBJECTS).intersection(self.status.get("pendingRestart", ()))
        sealing = self.describes(ring) and self.status.get("sealingKeyId") == ring.ids[0]
        return sealing and not pending and self.retirable(ring) == set(ring.ids) - {ring.ids[0]}


@dataclass(frozen=True)
class RingPlace:
    """Where the ring is now."""

    name: str
    key: str
    secret: Body | None
    file: Path | None = None

    @classmethod
    async def find(
        cls, cluster: Cluster, view: StoreView, name: str | None, key: str | None, file: Path | None = None
    ) -> "RingPlace":
        if file:
            return cls("", "", None, file)
        used = view.status.get("ringSecret", {})
        if not (name := name or used.get("name")):
            fix = "give --ring-secret, or --ring-file with --output"
            raise UserError(f"no operator in namespace {cluster.namespace} names a ring Secret; {fix}")
        return cls(name, key or used.get("key", RING_VARIABLE), await cluster.get("secrets", name))

    def require_watched(self, view: StoreView) -> None:
        """Editing any other Secret would look like a rotation, and be none."""
        used = view.status.get("ringSecret")
        if used and not self.file and (self.name, self.key) != (used["name"], used["key"]):
            raise UserError(
                f"the operator reads entry {used['key']} of Secret {used['name']}; "
                "leave --ring-secret and --ring-secret-key out"
            )

    def ring(self) -> Ring:
        return read_ring_file(self.file) if self.file else ring_in_secret(self.secret, self.name, self.key)

    async def write(self, cluster: Cluster, ring: Ring) -> None:
        elsewhere = "give --output FILE, and put that ring where it comes from"
        if self.file:
            raise UserError(f"the ring is a mounted file; {elsewhere}")
        danger = "which would put the old ring back after everything was sealed under the new one"
        if self.secret and (owner := owning_tool(self.secret)):
            raise UserError(f"Secret {self.name} is managed by {owner}, {danger}; {elsewhere}")
        if self.secret and is_applied(self.secret, self.key):
            raise UserError(
                f"Secret {self.name} is managed by kubectl apply, {danger}; {elsewhere}. "
                f"If that manifest will never be applied again, run: {disown_command(self.secret)}"
            )
        if self.secret and self.secret.get("immutable"):
            raise UserError(f"Secret {self.name} is immutable; {elsewhere}")
        data = {self.key: base64.b64encode(ring.encoded().reveal()).decode()}
        try:
            if self.secret is None:
                await cluster.create("secrets", {"metadata": {"name": self.name}, "data": data})
            else:
                guard = {"resourceVersion": self.secret["metadata"]["resourceVersion"]}
                await cluster.patch("secrets", self.name, {"metadata": guard, "data": data})
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                raise UserError(f"Secret {self.name} changed meanwhile, so nothing was written; try again") from None
            raise


async def next_ring(
    action: Literal["init", "rotate", "retire"], cluster: Cluster, view: StoreView, place: RingPlace
) -> tuple[tuple[str, ...], Ring]:
    """The ids of the current ring, and the ring that is to replace it."""
    if action == "init":
        return (), await _first_ring(cluster, view, place)
    current = place.ring()
    reported = {key["id"] for key in view.status.get("keys", ())}
    if reported and reported.isdisjoint(current.ids):
        raise UserError("this ring has no key in common with the one the operator last reported; see `ring status`")
    return current.ids, _rotated(view, current) if action == "rotate" else _retired(view, current)


async def _first_ring(cluster: Cluster, view: StoreView, place: RingPlace) -> Ring:
    """A new ring, unless there is a sign that files are sealed under another."""
    if place.secret and place.secret.get("data", {}).get(place.key):
        raise UserError(f"Secret {place.name} already holds a ring; use `ring rotate` to change it")
    in_use = view.sealing_keys
    if in_use - view.abandoned:
        keys = ",".join(sorted(in_use))
        raise UserError(
            f"the volume holds sealed files (key {keys}), which a new ring cannot open; restore the old ring, or give "
            f"it up first: kubectl annotate --overwrite credentialstore default {ABANDON_ANNOTATION}={keys}"
        )
    if view.status and not in_use and view.status.get("sealedFiles") != 0:
        raise UserError("the volume holds sealed files, or cannot be read whole; run `check`, and restore the old ring")
    # A status can be stale. Only a key that was given up makes an earlier ring harmless.
    for pod in await cluster.list_all("pods") if not in_use else ():
        if pod["status"].get("phase") == "Running" and _has_read(pod, place, optional_too=not view.status):
            name = pod["metadata"]["name"]
            raise UserError(f"pod {name} runs with an earlier ring from this Secret; restore it from that pod")
    return Ring((RingKey.generate(),))


def _has_read(pod: Body, place: RingPlace, *, optional_too: bool) -> bool:
    containers = pod["spec"]["containers"]
    entries = (entry.get("valueFrom", {}).get("secretKeyRef", {}) for c in containers for entry in c.get("env", ()))
    sources = [source for source in entries if source.get("key") == place.key]
    # envFrom names no entry, so a Secret that is still there may never have held a ring.
    if place.secret is None:
        sources += [source.get("secretRef", {}) for c in containers for source in c.get("envFrom", ())]
    return any(source.get("name") == place.name and (optional_too or not source.get("optional")) for source in sources)


def _rotated(view: StoreView, ring: Ring) -> Ring:
    if view.ready.get("reason") in _RING_FAULTS and view.describes(ring):
        raise UserError(f"put this right before rotating: {view.ready['message']}")
    kept = _without(ring, view.retirable(ring))
    if len(kept) >= MAX_KEYS:
        raise UserError("the ring is full and no key is retirable yet; let the last rotation finish (`ring status`)")
    return Ring((RingKey.generate(), *kept))


def _retired(view: StoreView, ring: Ring) -> Ring:
    if len(set(ring.ids)) > 1 and not view.describes(ring):
        raise UserError("the operator has not reported on the ring's current keys; check that it runs, and try again")
    if len(set(ring.ids)) > 1 and not view.retirable(ring):
        raise UserError(f"no key is retirable yet: {view.ready['message']}")
    return Ring(_without(ring, view.retirable(ring)))


async def wait_for_rotation(cluster: Cluster, ring: Ring, seconds: float, tell: Callable[[str], None]) -> StoreView:
    deadline, last = time.monotonic() + seconds, ""
    while True:
        try:
            view = await StoreView.read(cluster)
        except ApiError as error:
            if not error.outage or error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            view = StoreView({})
        if view.rotated_to(ring):
            return view
        seen = view.describes(ring)
        stalled = seen and view.ready["reason"] in (*_RING_FAULTS, Reason.RESTART_UNSAFE)
        if stalled and SECOND_TRY not in view.ready["message"]:
            raise UserError(f"the ring was written, but the rotation stopped: {view.ready['message']}")
        older = f" (files under older keys: {view.status.get('olderKeyFiles')})"
        state = view.ready["message"] + older if seen else "waiting for the operator to see the new ring"
        if state != last:
            tell(last := state)
        if time.monotonic() > deadline:
            raise UserError(f"the ring was written, and the rotation goes on, but it took over {seconds:g} s: {state}")
        await asyncio.sleep(0.2)


def _without(ring: Ring, ids: set[str]) -> tuple[RingKey, ...]:
    return tuple({key.id: key for key in ring.keys if key.id not in ids}.values())
