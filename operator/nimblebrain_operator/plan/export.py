"""Manifests that describe a workspace as it is. Each part is kept only if the planner would then change nothing."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from nimblebrain_operator.api.catalog import Catalog
from nimblebrain_operator.api.common import API_VERSION
from nimblebrain_operator.api.endpoints import slug
from nimblebrain_operator.api.kinds import CONNECTOR, WORKSPACE
from nimblebrain_operator.plan.outcome import Report, Verdict
from nimblebrain_operator.plan.paths import APPS, ROUTES, SOURCES, Path, value_at, with_value
from nimblebrain_operator.plan.settings import plan_settings
from nimblebrain_operator.plan.wanted_rows import wanted_row
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import PENDING, Ownership, WorkspaceClaim
from nimblebrain_operator.workdir.rows import mapping, reference_key

# A manifest goes into version control, so what only looks like a credential is left out too.
_SECRET_NAME = re.compile("auth(?!or$)|key|token|secret|pass|credential|cookie|session|signature|dsn", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"^(?i:bearer|basic) |://[^/\s]*:[^/\s]*@|(?<![\w-])(?=[\w-]*\d[\w-]*\d)[\w-]{24,}")


@dataclass
class Exporter:
    catalog: Catalog
    retain: bool
    only_unmanaged: bool = False
    # How many resources were found to exist already.
    managed: int = 0
    # The names in use, by kind.
    taken: set[tuple[str, str]] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)

    def reserve(self, records: Iterable[Ownership]) -> None:
        for record in records:
            self.taken |= {(CONNECTOR.name, name) for name in record.connectors}
            self.taken |= set() if record.workspace.released else {(WORKSPACE.name, record.workspace.name)}

    def export(self, document: Json, ownership: Ownership | None) -> Iterator[Json]:
        workspace_id = document["id"]
        claim = ownership.workspace if ownership else WorkspaceClaim(str(document.get("name")), released=True)
        name = self._name(WORKSPACE.name, claim.name, workspace_id) if claim.released else claim.name
        self.managed += not claim.released
        if claim.released or not self.only_unmanaged:
            spec = self._settings(document, claim) | self._common(claim.supplies, claim.retain)
            yield _manifest(WORKSPACE.name, name, {"adopt": workspace_id} | spec)

        claims = ownership.connectors if ownership else {}
        owners = {owned.server_name: (owner, owned) for owner, owned in claims.items()}
        counts = Counter(map(rows.server_name, document["connectors"]))
        for row in document["connectors"]:
            server_name = rows.server_name(row)
            if server_name in owners and self.only_unmanaged:
                continue
            found = "two rows have this name" if counts[server_name] > 1 else self._connector(row, name, document)
            if isinstance(found, str):
                self.left_out.append(f"connector {server_name!r} of workspace {workspace_id}: {found}")
            elif server_name in owners:
                owner, owned = owners[server_name]
                self.managed += 1
                spec = self._common(owned.supplies, owned.retain)
                yield _manifest(CONNECTOR.name, owner, found | spec)
            else:
                owner = self._name(CONNECTOR.name, f"{name}-{server_name}", workspace_id)
                yield _manifest(CONNECTOR.name, owner, found | self._common({}, retain=False))

    def _name(self, kind: str, text: str, workspace_id: str) -> str:
        name = slug(text)[:200].strip("-") or "workspace"
        while (kind, name) in self.taken:
            name += "-" + hashlib.sha256(f"{workspace_id} {name}".encode()).hexdigest()[:6]
        self.taken.add((kind, name))
        return name

    def _common(self, supplies: Mapping[str, str], retain: bool) -> Json:
        """Without the entries that it already has, a managed resource would revoke its keys."""
        secrets = [
            {
                "key": key,
                "secretKeyRef": dict(zip(("name", "key"), source.removeprefix(PENDING).split("/"), strict=False)),
            }
            for key, source in supplies.items()
        ]
        return ({"secrets": secrets} if secrets else {}) | (
            {"deletionPolicy": "Retain"} if retain or self.retain else {}
        )

    def _settings(self, document: Json, claim: WorkspaceClaim) -> Json:
        spec: Json = {}
        for path, value in _setting_candidates(document):
            trial = with_value({}, path, [value] if path == ROUTES else value)
            # A route that is managed came from a manifest, and would be removed if it were left out.
            unvetted = path == ROUTES and str(value["id"]) not in claim.routes
            problem = _literal_in(value["deliver"]) if unvetted else None
            if problem := problem or _changes_settings(trial, document):
                part = f"route {value['id']!r}" if path == ROUTES else ".".join(path)
                self.left_out.append(f"{part} of workspace {document['id']}: {problem}")
            else:
                spec = with_value(spec, path, [*(value_at(spec, path) or ()), value] if path == ROUTES else value)
        return spec

    def _connector(self, row: Json, workspace: str, document: Json) -> Json | str:
        """The spec that gives this very row, or why there is none."""
        if row.get("brokered"):
            return "it is brokered, which needs a call to the broker"
        if literal := _literal_in_row(row):
            return f"{literal}; replace it with a reference, or write this resource by hand"
        server_name, problem = rows.server_name(row), "no spec gives exactly this row"
        base = {"workspaceRef": {"name": workspace}, "serverName": server_name, "adopt": True}
        entries = [{"catalogId": name} for name in self.catalog.entries if slug(name) == server_name]
        for source in (*entries, _url_spec(row)):
            resource = CONNECTOR.parse(_manifest(CONNECTOR.name, "trial", base | source))
            if resource.spec is None:
                problem = resource.invalid
                continue
            wanted = wanted_row(resource.spec, server_name, self.catalog, document, {})
            if not isinstance(wanted, Verdict) and rows.essence(wanted.row) == rows.essence(row):
                return base | source
        return problem


def _manifest(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _pick(value: Any, *names: str) -> Json:
    return {name: value[name] for name in names if mapping(value).get(name) is not None}


def _setting_candidates(document: Json) -> Iterator[tuple[Path, Any]]:
    yield from (((name,), value) for name, value in _pick(document, "name", "about").items())
    yield ("members",), [_pick(member, "userId", "role") for member in document["members"]]
    yield from ((("models", slot), value) for slot, value in _pick(document.get("models"), "default", "fast").items())
    yield from (((name,), value) for name, value in _pick(document, "skillDirs", "connectorsAllowList").items())
    yield from (((APPS, name), _pick(app, "clientId")) for name, app in mapping(document.get(APPS)).items())
    for name, source in mapping(value_at(document, SOURCES)).items():
        yield (*SOURCES, name), _pick(source, "maxLevel")
    routes = value_at(document, ROUTES)
    for route in routes if isinstance(routes, list) else ():
        yield ROUTES, {name: mapping(route).get(name) for name in ("id", "match", "deliver")}


def _changes_settings(spec: Json, document: Json) -> str | None:
    workspace, report = WORKSPACE.parse(_manifest(WORKSPACE.name, "trial", spec)), Report()
    if workspace.spec is None:
        return workspace.invalid
    settings = plan_settings(workspace, workspace.spec, document, WorkspaceClaim(""), (), None, 0.0, report)
    return "no spec gives exactly this value" if settings.changed or report.problems else None


def _url_spec(row: Json) -> Json:
    transport = mapping(row.get("transport"))
    headers = mapping(transport.get("headers"))
    auth = mapping(transport.get("auth")) or {"type": "oauth"} | _pick(row, "scopes", "additionalAuthorizationParams")
    if auth.get("type") == "oauth" and row.get("oauthClient"):
        auth["client"] = _short_references(mapping(row["oauthClient"]))
    spec = {
        "url": row.get("url"),
        "transport": transport.get("type") if transport.get("type") != "streamable-http" else None,
        "auth": _short_references(auth),
        "headers": {name: value for name, value in headers.items() if not reference_key(value)},
        "secretHeaders": _short_references({name: value for name, value in headers.items() if reference_key(value)}),
    }
    return {name: value for name, value in spec.items() if value}


def _short_references(fields: Json) -> Json:
    return {name: {"key": key} if (key := reference_key(value)) else value for name, value in fields.items()}


def _literal_in_row(row: Json) -> str | None:
    transport = mapping(row.get("transport"))
    auth = mapping(transport.get("auth"))
    sites = _pick(auth, "token", "value") | _pick(row.get("oauthClient"), "clientSecret")
    if literal := next((name for name, value in sites.items() if not reference_key(value)), None):
        return f"its {literal} is a literal credential"
    config = {} if auth.get("provider") == "credential" else mapping(auth.get("config"))
    try:
        url = urlsplit(str(row.get("url")))
    except ValueError:
        return "its URL does not parse"
    if (
        url.username
        or _SECRET_VALUE.search(url.path)
        or _literal_in(dict(parse_qsl(url.query, keep_blank_values=True)))
    ):
        return "its URL may hold a literal credential"
    settings = {
        name: value for name, value in config.items() if name not in ("audience", "scope", "tokenUrl", "issuer")
    }
    return _literal_in([transport.get("headers"), settings, row.get("additionalAuthorizationParams")])


def _literal_in(value: Any, name: str = "") -> str | None:
    if isinstance(value, str):
        suspect = name != "tool" and (_SECRET_NAME.search(name) or _SECRET_VALUE.search(f"{value[:4096]} {name}"))
        return f"{name if len(name) < 24 else 'a field'!r} may hold a literal credential" if suspect else None
    if reference_key(value) or not isinstance(value, dict | list):
        return None
    children = value.items() if isinstance(value, dict) else ((name, child) for child in value)
    return next(filter(None, (_literal_in(child, child_name) for child_name, child in children)), None)
