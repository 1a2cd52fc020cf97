"""A Workspace's own fields, merged into workspace.json."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

from nimblebrain_operator.api.documents import without_nulls
from nimblebrain_operator.api.kinds import Resource
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.api.workspace import MAX_ROUTES, MAX_SOURCES, Member, Route, WorkspaceSpec
from nimblebrain_operator.plan.outcome import Report, listed
from nimblebrain_operator.plan.paths import APPS, ROUTES, SOURCES, Path, same_json, value_at, with_value
from nimblebrain_operator.times import iso
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import WorkspaceClaim
from nimblebrain_operator.workdir.rows import mapping

# The runtime needs these, so dropping one from the spec only hands it back to the UI.
_REQUIRED = {("name",), ("members",)}


@dataclass(slots=True)
class Settings:
    document: Json
    claim: WorkspaceClaim
    changed: list[str] = field(default_factory=list)

    def set(self, path: Path, value: Any) -> None:
        if not same_json(value, value_at(self.document, path)):
            self.document = with_value(self.document, path, value)
            self.changed.append(".".join(path))


def app_keys(spec: WorkspaceSpec | None) -> set[str]:
    return {app.client_secret.key for app in spec.oauth_operator_apps.values() if app.client_secret} if spec else set()


def plan_settings(
    workspace: Resource[WorkspaceSpec],
    spec: WorkspaceSpec,
    document: Json,
    claim: WorkspaceClaim,
    available_keys: Container[str],
    route_author: str | None,
    now: float,
    report: Report,
) -> Settings:
    settings = Settings(document, claim)
    wanted = _plain_fields(spec, document)
    for name, app in spec.oauth_operator_apps.items():
        record = mapping(value_at(document, (APPS, name)))
        if app.client_secret and app.client_secret.key not in available_keys:
            message = f"the OAuth app for {name} needs key {app.client_secret.key}; add it to spec.secrets"
            report.problem(workspace.ref, Reason.CREDENTIAL_MISSING, message)
        elif record.get("clientId") != app.client_id:
            author = route_author or "nimblebrain-operator"
            record = record | {"clientId": app.client_id, "configuredAt": iso(now), "configuredBy": author}
        wanted[APPS, name] = record or None
    for path in claim.fields:
        if path not in wanted and path not in _REQUIRED:
            settings.set(path, None)
    for path, value in wanted.items():
        settings.set(path, value)
    if len(mapping(value_at(settings.document, SOURCES))) > max(MAX_SOURCES, len(mapping(value_at(document, SOURCES)))):
        settings.set(SOURCES, value_at(document, SOURCES))
        message = f"with those set in the UI there would be more than {MAX_SOURCES} notification sources; remove some"
        report.problem(workspace.ref, Reason.INVALID_SPEC, message)

    routes = _plan_routes(
        workspace.ref, spec.notifications.routes if spec.notifications else [], settings, route_author, report
    )
    settled = workspace.ref not in report.problems
    applied = spec.model_dump_json(exclude={"secrets", "adopt", "deletion_policy"}, exclude_defaults=True)
    digest = hashlib.sha256(f"{route_author} {applied}".encode()).hexdigest()[:16] if settled else ""
    if settings.changed and digest and digest == claim.digest:
        report.drift(workspace.ref, listed(settings.changed))
    settings.claim = replace(claim, fields=tuple(sorted(wanted)), routes=routes, digest=digest)
    return settings


def _plain_fields(spec: WorkspaceSpec, document: Json) -> dict[Path, Any]:
    fields: dict[Path, Any] = {
        ("name",): spec.name,
        ("about",): spec.about,
        ("members",): None if spec.members is None else _members(spec.members, document.get("members")),
        ("models", "default"): spec.models and spec.models.default,
        ("models", "fast"): spec.models and spec.models.fast,
        ("skillDirs",): spec.skill_dirs,
        ("connectorsAllowList",): spec.connectors_allow_list,
    }
    for name, source in spec.notifications.sources.items() if spec.notifications else ():
        fields[(*SOURCES, name, "maxLevel")] = source.max_level
    return {path: value for path, value in fields.items() if value is not None}


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _members(wanted: list[Member], current: Any) -> list[Json]:
    """Those already there keep their place and their other fields."""
    roles = {member.user_id: member.role for member in wanted}
    members = {str(member.get("userId")): member for member in _objects(current) if str(member.get("userId")) in roles}
    for user_id, role in roles.items():
        members[user_id] = members.get(user_id, {}) | {"userId": user_id, "role": role}
    return list(members.values())


def _plan_routes(
    resource: str, wanted: list[Route], settings: Settings, author: str | None, report: Report
) -> dict[str, bool]:
    """Merge routes by id, and say for each whether we stamped its author."""
    owned, by_id = settings.claim.routes, {route.id: route for route in wanted}
    if not wanted and not owned:
        return {}
    before = _objects(value_at(settings.document, ROUTES))
    routes = [route for route in before if str(route.get("id")) in by_id or str(route.get("id")) not in owned]
    places = {str(route.get("id")): index for index, route in enumerate(routes)}
    members = {str(member.get("userId")) for member in _objects(settings.document.get("members"))}
    claims = {route_id: stamped for route_id, stamped in owned.items() if route_id in by_id}
    for route in wanted:
        current = routes[places[route.id]] if route.id in places else {}
        content = {
            "match": route.match.model_dump(exclude_none=True),
            "deliver": [target.model_dump(exclude_none=True) for target in route.deliver],
        }
        same = same_json(without_nulls(content), without_nulls({name: current.get(name) for name in content}))
        # A route that was taken over as it stood keeps its author.
        if same and not claims.setdefault(route.id, False):
            continue
        if author not in members:
            who = f"{author}, who is not a member; add them to members" if author else "nobody; set --route-author"
            report.problem(resource, Reason.INVALID_SPEC, f"route {route.id} would run as {who}")
        elif not current and len(routes) >= MAX_ROUTES:
            message = f"with those made in the UI there would be more than {MAX_ROUTES} routes; remove some"
            report.problem(resource, Reason.INVALID_SPEC, message)
        else:
            claims[route.id] = True
            place = places.get(route.id, len(routes))
            routes[place : place + 1] = [current | {"id": route.id, "createdBy": author, **content}]
    if not same_json(routes, before):
        settings.set(ROUTES, routes or None)
    return claims
