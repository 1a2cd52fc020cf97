"""The row that a ConnectorInstall asks for, as the runtime's own install would write it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nimblebrain_operator.api.catalog import Catalog, Entry
from nimblebrain_operator.api.connector import Auth, ConnectorSpec, SecretHeader
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.api.workspace import OAuthApp
from nimblebrain_operator.plan.outcome import Verdict, listed
from nimblebrain_operator.plan.paths import APPS, value_at
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import RowClaim
from nimblebrain_operator.workdir.rows import reference

_ACRONYMS = {"api", "dsn", "id", "ip", "ssl", "tls", "uri", "url"}


@dataclass(frozen=True, slots=True)
class WantedRow:
    row: Json
    claim: RowClaim
    origin: str
    secret_headers: Mapping[str, SecretHeader]

    def describe_key(self, key: str) -> str:
        """What the install dialog would ask for."""
        header = next((header for header in self.secret_headers.values() if header.key == key), None)
        label = (header.label or "").strip() if header else ""
        return f"{key} ({label or derived_label(key)}{f': {header.help}' if header and header.help else ''})"


def derived_label(key: str) -> str:
    words = filter(None, re.split(r"[\s_-]", key.rpartition(".")[2]))
    spelled = {"db": "Database"} | {word: word.upper() for word in _ACRONYMS}
    return " ".join(spelled.get(word.lower(), word[0].upper() + word[1:]) for word in words)


def wanted_row(
    spec: ConnectorSpec, server_name: str, catalog: Catalog, document: Json, apps: Mapping[str, OAuthApp]
) -> WantedRow | Verdict:
    """`apps` are those the Workspace declares; `document` also has those set up in the UI."""
    if spec.url and spec.auth:
        auth, extras = _from_auth(spec.auth)
        return _build(spec, server_name, spec.url, spec.transport, auth, spec.secret_headers, extras)
    name = spec.catalog_id or ""
    if name in catalog.refused:
        return Verdict(Reason.INVALID_SPEC, f"catalog entry {name} cannot be installed: {catalog.refused[name]}")
    if name not in catalog.entries:
        fix = listed(catalog.faults, "; ", limit=3) or "add it, or correct catalogId"
        return Verdict(Reason.CATALOG_ENTRY_NOT_FOUND, f"the catalog has no entry {name}: {fix}")
    return _from_entry(spec, server_name, catalog.entries[name], document, apps.get(name))


def _from_auth(auth: Auth) -> tuple[Json | None, Json]:
    if auth.type == "oauth":
        client = auth.client and {
            "clientId": auth.client.client_id,
            "clientSecret": auth.client.client_secret and reference(auth.client.client_secret.key),
            "tokenEndpointAuthMethod": auth.client.token_endpoint_auth_method,
        }
        parameters = {"additionalAuthorizationParams": auth.additional_authorization_params}
        return None, {"scopes": auth.scopes, **parameters, "oauthClient": _present(client or {})}
    if auth.type == "provider":
        return {"type": "provider", "provider": auth.provider, "config": auth.config or {}}, {}
    token, value = (named and reference(named.key) for named in (auth.token, auth.value))
    return _present({"type": auth.type, "token": token, "name": auth.name, "value": value}), {}


def _from_entry(
    spec: ConnectorSpec, server_name: str, entry: Entry, document: Json, declared: OAuthApp | None
) -> WantedRow | Verdict:
    meta, host, remote = entry.meta.connector, entry.meta.host, entry.remotes[0]
    extras: Json = {
        "scopes": meta.required_scopes,
        "additionalAuthorizationParams": meta.additional_authorization_params,
    }
    auth, secret_headers, app = None, {}, None
    if meta.auth == "provider" and meta.provider_auth:
        auth = {"type": "provider", "provider": meta.provider_auth.provider, "config": meta.provider_auth.config}
        secret_headers = meta.secret_headers
    if meta.auth == "static" and meta.operator_setup:
        app, key = entry.name, meta.operator_setup.client_secret_key
        client_id = value_at(document, (APPS, app, "clientId"))
        if declared and declared.client_secret and declared.client_secret.key != key:
            fix = f"write {{key: {key}}} as the Workspace's oauthOperatorApps[{app}].clientSecret"
            return Verdict(Reason.INVALID_SPEC, f"catalog entry {app} reads its client secret from {key}; {fix}")
        if not isinstance(client_id, str):
            fix = f"add it to the Workspace's oauthOperatorApps, with its secret under key {key}"
            return Verdict(Reason.CREDENTIAL_MISSING, f"catalog entry {app} needs an OAuth app; {fix}")
        extras["oauthClient"] = {"clientId": client_id, "clientSecret": reference(key)}
    if host and host.name:
        extras["ui"] = {"name": host.name, "icon": host.icon} | _present({"placements": host.placements})
    if clash := {name.lower() for name in spec.headers} & {name.lower() for name in secret_headers}:
        return Verdict(Reason.INVALID_SPEC, f"the catalog entry sets header {listed(clash)}; remove it from headers")
    return _build(spec, server_name, remote.url, remote.type, auth, secret_headers, extras, app)


def _build(
    spec: ConnectorSpec,
    server_name: str,
    url: str,
    transport_type: str | None,
    auth: Json | None,
    secret_headers: Mapping[str, SecretHeader],
    extras: Json,
    app: str | None = None,
) -> WantedRow:
    headers = spec.headers | {name: reference(header.key) for name, header in secret_headers.items()}
    transport = _present({"type": transport_type or "streamable-http", "auth": auth, "headers": headers})
    row = {"url": url, "serverName": server_name, "transport": transport, "oauthScope": "workspace"} | _present(extras)
    claim = RowClaim(rows.digest(row), url, tuple(sorted(rows.named_keys(row))), rows.client_id(row), app)
    return WantedRow(row, claim, rows.origin(url), secret_headers)


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
