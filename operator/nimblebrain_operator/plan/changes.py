"""A plan in words, for a pull request.

Only new content is shown, all of which comes from manifests. What is on the volume can hold credentials.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from nimblebrain_operator.plan.draft import Actual, Plan
from nimblebrain_operator.plan.paths import same_json
from nimblebrain_operator.plan.store import StorePlan
from nimblebrain_operator.plan.values import ValuePlan
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import Debt
from nimblebrain_operator.workdir.rows import mapping

# The field that names an item, for each list that is merged rather than replaced.
_ITEM_NAMES = {"connectors": "serverName", "members": "userId", "routes": "id"}
_UNSHOWN = ("updatedAt", "configuredAt")


@dataclass(slots=True)
class Changes:
    lines: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    restarts: list[str] = field(default_factory=list)
    still_owed: list[str] = field(default_factory=list)
    stores_values: bool = False

    def owe(self, debts: Mapping[str, Debt]) -> None:
        for subject, debt in debts.items():
            (self.restarts if debt.since is None else self.still_owed).append(subject)

    def add(self, heading: str, details: list[str]) -> None:
        if details or not heading.startswith("~"):
            self.lines += [heading, *(f"    {detail}" for detail in details)]


def workspace_changes(name: str, step: str, actual: Actual, plan: Plan, *, restarts: bool) -> Changes:
    changes = Changes(stores_values=bool(plan.values.puts))
    details = list(_differences(_keyed(actual.document), _keyed(plan.document), "")) if plan.document else []
    details += _value_lines(plan.values)
    withdrawn = [key for key in plan.withdrawn if key not in plan.deferred]
    details += [f"- key {key} (the former host's value; the new one follows the restart)" for key in withdrawn]
    held = {key for debt in plan.settled.debts.values() if not debt.removed for key in debt.live_keys}
    named = {key for row in (plan.document or actual.document)["connectors"] for key in rows.named_keys(row)}
    later = sorted((plan.settled.leftovers.keys() & held & actual.stored.keys()) - named)
    details += [f"- key {key} (after the restart)" for key in later]
    details += [f"# {note.resource}: {note.message}" for note in plan.report.notes]
    changes.deleted = [f"{name}/{key}" for key in (*plan.values.deletes, *withdrawn, *later)]
    changes.owe({f"connector {server} in {name}": debt for server, debt in plan.settled.debts.items()})
    if plan.archive:
        changes.restarts += [f"archive of {name}"] if restarts else []
        changes.add(f"- workspace {name} ({actual.id}), archived", details)
    elif step == "use":
        changes.add(f"~ workspace {name} ({actual.id})", details)
    else:
        how = {"create": "new", "adopt": f"{actual.id}, adopted", "restore": f"{actual.id}, restored"}[step]
        changes.add(f"+ workspace {name} ({how})", details)
    return changes


def store_changes(plan: StorePlan) -> Changes:
    changes = Changes(stores_values=any(values.puts for values in plan.values.values()))
    changes.owe(plan.settled.debts)
    for scope, values in sorted(plan.values.items()):
        changes.add(f"~ scope {scope.label}", _value_lines(values))
        changes.deleted += [f"{scope.label}/{key}" for key in values.deletes]
    return changes


def _value_lines(values: ValuePlan) -> list[str]:
    lines = [
        f"{'~' if put.replaces else '+'} key {key} (from Secret {put.feed.source})" for key, put in values.puts.items()
    ]
    lines += [f"~ key {key} (mode 0600)" for key in values.restricts if key not in values.puts]
    return lines + [f"- key {key}" for key in values.deletes]


def _keyed(value: Any, name: str = "") -> Any:
    if name in _ITEM_NAMES and isinstance(value, list):
        label = _ITEM_NAMES[name]
        return {str(mapping(item).get(label)): {k: v for k, v in mapping(item).items() if k != label} for item in value}
    return {key: _keyed(child, key) for key, child in value.items()} if isinstance(value, dict) else value


def _differences(old: Json, new: Json, path: str) -> Iterator[str]:
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if same_json(before, after) or name in _UNSHOWN:
            continue
        # What is new is spelt out down to an item, and what changed down to the field.
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, f"{path}{name}.")
        elif isinstance(after or before, dict) and (not path or name in _ITEM_NAMES):
            yield from _differences(mapping(before), mapping(after), f"{path}{name}.")
        elif after is None:
            yield f"- {path}{name}"
        else:
            yield f"{'+' if before is None else '~'} {path}{name} = {json.dumps(after, ensure_ascii=False)}"
