"""Keys that pass from one host to another.

Values are live and rows load only at boot. So a new value waits until no row can send it to the former host, and no row
for the new host appears while the former host's value is stored.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from nimblebrain_operator.api.kinds import CONNECTOR
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.draft import Draft
from nimblebrain_operator.plan.installs import Install
from nimblebrain_operator.plan.supplies import Supplies
from nimblebrain_operator.plan.values import ValuePlan
from nimblebrain_operator.plan.wanted_rows import WantedRow, wanted_row
from nimblebrain_operator.workdir import rows


@dataclass(slots=True)
class Moves:
    # Resources whose row may be written.
    placeable: set[str]
    # Keys whose next value could reach a former host. With no runtime, it is written once the rows have moved.
    exposed: set[str] = field(default_factory=set)
    # Key -> the resource whose new row must not find the stored value.
    withdrawn: dict[str, str] = field(default_factory=dict)


def plan_moves(
    draft: Draft, installs: list[Install], supplies: Supplies, values: ValuePlan, placeable: set[str]
) -> Moves:
    """Takes out of `values` and `placeable` what has to wait, and reports why."""
    return _Mover(draft, installs, supplies, values, placeable).plan()


class _Mover:
    def __init__(
        self, draft: Draft, installs: list[Install], supplies: Supplies, values: ValuePlan, placeable: set[str]
    ) -> None:
        self.draft, self.supplies, self.values, self.moves = draft, supplies, values, Moves(placeable)
        self.installs = {install.resource.name: install for install in installs}
        # Key -> the installs that want it from the source that it has now, and their origins.
        self.namers: dict[str, list[Install]] = defaultdict(list)
        self.destinations: dict[str, set[str]] = defaultdict(set)
        for install in installs:
            for key in install.keys:
                if (install.resource.ref, key) not in supplies.refused:
                    self.namers[key].append(install)
                    self.destinations[key].add(install.origin)
                elif self._takes_up(install, key):
                    placeable.discard(install.resource.ref)
        for key, origin in self._kept_by_suspended():
            self.destinations[key].add(origin)
        self.changing = {key for key, put in values.puts.items() if put.changes_value}
        # With the same source and no row on its way in, a new value is only a rotation.
        self.contested = {feed.key for feed in supplies.feeds if self._newcomers(feed.key)} | supplies.new_source

    def plan(self) -> Moves:
        leaving, undecided = self._rows_on_disk()
        left = self.contested & self._left_by_loaded_rows().union(*leaving.values())
        # The value that these have now may be another host's, and the right one is not at hand.
        doubtful = left | self.supplies.new_source
        unresolved = {key: verdict for key, verdict in self.values.unresolved.items() if key in doubtful}
        for key, verdict in (self.supplies.frozen | unresolved).items():
            for install in self.namers[key]:
                if self._takes_up(install, key):
                    self._keep_back(install, verdict.reason, verdict.message)
        jammed = self._jams(leaving, undecided)
        self.moves.exposed = left | jammed.keys()
        for key in sorted(self.moves.exposed & self.changing):
            if key in jammed:
                self._withhold(key, Reason.CREDENTIAL_MISSING, _jam_message(key, jammed[key]))
                continue
            for install in self._newcomers(key):
                placed = install.resource.ref in self.moves.placeable
                if placed and key in self.draft.actual.stored and not self._already_sends(install, key):
                    self.moves.withdrawn[key] = install.resource.ref
            if not self.draft.context.no_runtime:
                message = f"key {key} is moving to another host or leaving one, so its new value waits for the restart"
                self._withhold(key, Reason.AWAITING_RESTART, message)
        return self.moves

    def _takes_up(self, install: Install, key: str) -> bool:
        """Putting back a row that drifted does not count. With no runtime, no debt tells that from a crash."""
        return install.arrives_with(key) and (not install.applied or self.draft.context.no_runtime)

    def _newcomers(self, key: str) -> list[Install]:
        """Those that name the key in a row that no runtime is known to have booted with."""
        return [item for item in self.namers[key] if not item.in_place or item.server_name in self.draft.debts]

    def _already_sends(self, install: Install, key: str) -> bool:
        """For such a row the new value is a rotation, and the stored one is its own."""
        if install.arrives_with(key):
            return False
        debt = self.draft.debts.get(install.server_name)
        return debt is None or (key in debt.live_keys and debt.live_origins == (install.origin,))

    def _kept_by_suspended(self) -> Iterator[tuple[str, str]]:
        """A suspended resource's spec still says where it wants a key that another one supplies."""
        draft = self.draft
        for resource in draft.desired.installs:
            claim, spec = draft.claims.get(resource.name), resource.spec
            if resource.suspended and spec and claim and not resource.deleting:
                wanted = wanted_row(spec, claim.server_name, draft.context.catalog, draft.document, {})
                own = {entry.key for entry in spec.secrets}
                if isinstance(wanted, WantedRow):
                    yield from ((key, wanted.origin) for key in wanted.claim.keys if key not in own)

    def _rows_on_disk(self) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
        """By resource: keys that its row sends where no wanted row does, as it is leaving or cannot say."""
        leaving, undecided = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for name, claim in self.draft.claims.items():
            install, resource = self.installs.get(name), CONNECTOR.ref(name)
            if name in self.draft.orphans or not (install or claim.row):
                continue
            sent = install.sent if install else rows.sent_by(self.draft.rows_named(claim.server_name))
            # The runtime may still have our row loaded, whatever has become of it on disk.
            if claim.row and not (install and install.in_place):
                sent = sent | {(key, rows.origin(claim.row.url)) for key in claim.row.keys}
            for key, origin in sent:
                if origin not in self.destinations[key]:
                    # One that stays at its host but lost the key to another source has not chosen to leave it.
                    decided = install and install.wanted and (resource, key) not in self.supplies.refused
                    moved = install and install.wanted and origin != install.origin
                    (leaving if decided or moved else undecided)[resource].add(key)
        return leaving, undecided

    def _left_by_loaded_rows(self) -> set[str]:
        debts = self.draft.debts.values()
        return {key for debt in debts for key in debt.live_keys if set(debt.live_origins) - self.destinations[key]}

    def _jams(self, leaving: dict[str, set[str]], undecided: dict[str, set[str]]) -> dict[str, str]:
        """Key -> a resource whose row goes on sending it to a former host, so that no restart would help."""
        found = deque((key, ref) for ref, keys in undecided.items() for key in sorted(keys & self.supplies.new_source))
        found += ((key, ref) for ref, keys in leaving.items() if ref not in self.moves.placeable for key in keys)
        jammed: dict[str, str] = {}
        while found:
            key, resource = found.popleft()
            if key in jammed or key not in self.contested:
                continue
            jammed[key] = resource
            for install in self.namers[key] if key in self.changing else ():
                if install.resource.ref in self.moves.placeable and install.arrives_with(key):
                    self._keep_back(install, Reason.CREDENTIAL_MISSING, _jam_message(key, resource))
                    found += ((other, install.resource.ref) for other in leaving.get(install.resource.ref, ()))
        return jammed

    def _keep_back(self, install: Install, reason: Reason, message: str) -> None:
        self.moves.placeable.discard(install.resource.ref)
        self.draft.report.problem(install.resource.ref, reason, message)

    def _withhold(self, key: str, reason: Reason, message: str) -> None:
        concerned = {*self.values.puts[key].feed.resources, *(install.resource.ref for install in self.namers[key])}
        for resource in concerned:
            # One that is waiting for something else should say that, as it is the cause.
            if reason is Reason.AWAITING_RESTART or resource not in self.draft.report.problems:
                self.draft.report.problem(resource, reason, message)
        self.values.withhold(key)


def _jam_message(key: str, resource: str) -> str:
    fix = "get that resource Ready, or use another key"
    return f"the new value of key {key} waits, as the row of {resource} may send it to the wrong host; {fix}"
