"""Giving up a lost key. Files that no longer open are moved aside rather than erased, in case it turns up."""

from collections.abc import Iterator

from nimblebrain_operator.api.kinds import STORE_REF
from nimblebrain_operator.plan.abandon import Abandonment, plan_abandonment
from nimblebrain_operator.plan.outcome import Verdict
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.names import INSTANCE, PROBE_KEY, Scope
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.ownership import RingRecord
from nimblebrain_operator.workdir.survey import Survey
from nimblebrain_operator.workdir.volume import Volume

ASIDE = ".abandoned"


def keys_to_abandon(
    survey: Survey, request: Abandonment, record: RingRecord, runtime: Runtime
) -> tuple[frozenset[str], Verdict | None]:
    def plan() -> tuple[frozenset[str], Verdict | None]:
        return plan_abandonment(request, record, runtime, survey.census, survey.boot_problems_after(request.supplied))

    # There is no way back, so the decision is made again on a fresh look.
    if (planned := plan())[0]:
        survey.run()
        return plan()
    return planned


def clear_files(survey: Survey, kid: str, sealer: Sealer) -> None:
    """Leave no file under the key. While we still remember it, its files are re-sealed and nothing is lost."""
    scopes = [scope for scope, finding in survey.findings.items() if finding.census.sealed[kid]]
    for scope in scopes:
        with survey.volume.store.open(scope) as files:
            for key, stored in files.all().items():
                if stored.kid != kid or (scope, key) == (INSTANCE, PROBE_KEY):
                    continue
                if not (sealer.sealing_id and files.reseal(key, STORE_REF, plaintext_too=False, sealer=sealer)):
                    with survey.volume.root.child(ASIDE, kid, *_place(scope), create=True) as target:
                        files.move_aside(key, target, STORE_REF)
    survey.visit(scopes)


def needing_reentry(volume: Volume) -> list[str]:
    """What was moved aside and has no successor."""
    missing = set()
    for kid in volume.root.names(ASIDE):
        for scope in _scopes_aside(volume, kid):
            with volume.store.open(scope) as files:
                keys = set(volume.root.names(ASIDE, kid, *_place(scope))) - set(files.key_names())
            missing |= {scope.path(key) for key in keys}
    return sorted(missing)


def _place(scope: Scope) -> tuple[str, ...]:
    return scope.home or ("instance",)


def _scopes_aside(volume: Volume, kid: str) -> Iterator[Scope]:
    yield INSTANCE
    for parent, scope_of in (("workspaces", Scope.workspace), ("archived", Scope.archive), ("users", Scope.user)):
        yield from map(scope_of, volume.root.names(ASIDE, kid, parent))
