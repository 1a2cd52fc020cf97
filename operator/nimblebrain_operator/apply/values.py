"""Carrying out a plan for values, in any scope."""

import time
from collections.abc import Mapping
from dataclasses import replace

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.errors import describe
from nimblebrain_operator.plan.outcome import Report, listed
from nimblebrain_operator.plan.values import ValuePlan
from nimblebrain_operator.store.credentials import ScopeFiles
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.ownership import Debt


def write_values(files: ScopeFiles, values: ValuePlan, report: Report, sealer: Sealer | None = None) -> None:
    resources = {key: put.feed.resources[0] for key, put in values.puts.items()}
    for key, put in values.puts.items():
        if put.replaces and put.replaces.failure:
            files.report_failure(key, put.replaces, resources[key])
    files.put_all({key: (put.value, resources[key]) for key, put in values.puts.items()}, sealer=sealer)
    for key, put in values.puts.items():
        if put.drift:
            report.drift(resources[key], f"key {key}")
    files.flush()
    widened: dict[str, list[str]] = {}
    for key, resource in values.restricts.items():
        if files.directory and files.directory.restrict(key):
            widened.setdefault(resource, []).append(key)
    for resource, keys in widened.items():
        report.drift(resource, f"the file mode of {listed(keys)}")


def delete_values(files: ScopeFiles, deletes: Mapping[str, str], report: Report) -> set[str]:
    """Delete what can be deleted, and return the resources for which something could not."""
    failed = set()
    for key, resource in deletes.items():
        try:
            files.delete(key, resource)
        except OSError as error:
            failed.add(resource)
            report.problem(resource, Reason.VOLUME_ERROR, f"key {key} could not be removed: {describe(error)}")
    files.flush()
    return failed


def stamped(debts: Mapping[str, Debt]) -> dict[str, Debt]:
    """Called once the changes are on disk: only a container that starts after now is sure to see them."""
    now = time.time()
    return {subject: replace(debt, since=now) if debt.since is None else debt for subject, debt in debts.items()}
