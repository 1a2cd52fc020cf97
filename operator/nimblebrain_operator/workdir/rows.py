"""Reading a connector row, whoever wrote it and whatever shape it has."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from nimblebrain_operator.workdir.json_files import Json

# What a ConnectorInstall decides. The rest of a row (`ui`, `skillsLock`, unknown fields) belongs to the runtime.
MANAGED_FIELDS = ("url", "scopes", "additionalAuthorizationParams", "oauthClient", "brokered")
MANAGED_TRANSPORT_FIELDS = ("type", "auth", "headers")


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def reference(key: str) -> Json:
    return {"ref": "credential", "key": key}


def reference_key(value: Any) -> str | None:
    key = value.get("key") if isinstance(value, dict) and value.get("ref") == "credential" else None
    return key if isinstance(key, str) else None


def references_in(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Every reference at any depth, as its dotted path and its key."""
    if key := reference_key(value):
        yield path.lstrip("."), key
    elif isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list):
                yield from references_in(child, f"{path}.{name}")


def header_keys(row: Json) -> set[str]:
    """The keys whose values this row sends in a header."""
    transport = mapping(row.get("transport"))
    auth = mapping(transport.get("auth"))
    keys = {key for _, key in references_in(transport)}
    if auth.get("provider") == "credential" and isinstance(key := mapping(auth.get("config")).get("key"), str):
        keys.add(key)
    return keys


def named_keys(row: Json) -> set[str]:
    """The keys this row names, at any site."""
    return header_keys(row) | {key for _, key in references_in({**row, "transport": None})}


def sent_by(some_rows: Iterable[Json]) -> set[tuple[str, str]]:
    """Each key that the rows name, with the origin that it goes to."""
    return {(key, origin(row.get("url"))) for row in some_rows for key in named_keys(row)}


def server_name(row: Json) -> str:
    name = row.get("serverName")
    return name if isinstance(name, str) else ""


def client_id(row: Json) -> str | None:
    found = mapping(row.get("oauthClient")).get("clientId")
    return found if isinstance(found, str) else None


def origin(url: Any) -> str:
    try:
        parts = urlsplit(str(url))
        return f"{parts.scheme}://{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
    except ValueError:
        return ""


def essence(row: Json) -> Json:
    """The managed part of a row, in a form that is equal whenever the runtime would behave the same."""
    transport = mapping(row.get("transport"))
    fields = {name: row.get(name) for name in MANAGED_FIELDS}
    fields |= {name: transport.get(name) for name in MANAGED_TRANSPORT_FIELDS}
    fields["type"] = fields["type"] or "streamable-http"
    if row.get("oauthScope", "workspace") != "workspace":
        fields["oauthScope"] = row["oauthScope"]
    return {name: value for name, value in fields.items() if value}


def without_literals(row: Json) -> Json:
    """The essence with credentials that a person may have typed into the row blanked, so that it can be hashed."""
    fields = essence(row)
    for name in ("auth", "oauthClient"):
        if isinstance(fields.get(name), dict):
            fields[name] = {
                field: "" if field in ("token", "value", "clientSecret") and isinstance(value, str) else value
                for field, value in fields[name].items()
            }
    return fields


def digest(row: Json) -> str:
    return hashlib.sha256(json.dumps(without_literals(row), sort_keys=True).encode()).hexdigest()[:16]


def merge(current: Json, wanted: Json) -> Json:
    """`current` with its managed fields taken from `wanted`."""
    transport = _take(mapping(current.get("transport")), wanted["transport"], MANAGED_TRANSPORT_FIELDS)
    return _take(current, wanted, (*MANAGED_FIELDS, "oauthScope")) | {"transport": transport}


def _take(current: Json, wanted: Json, names: tuple[str, ...]) -> Json:
    kept = {name: value for name, value in current.items() if name not in names or name in wanted}
    return kept | {name: wanted[name] for name in names if name in wanted}
