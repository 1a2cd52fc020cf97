"""The runtime's connector catalog, read from the same files and by the same rules."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, ValidationError

from nimblebrain_operator.api.common import CatalogId, Key
from nimblebrain_operator.api.connector import (
    CREDENTIAL_CONFIG_FIX,
    SecretHeaders,
    Transport,
    credential_config_holds,
)
from nimblebrain_operator.api.documents import SUFFIXES, Document, FieldPath, read_documents
from nimblebrain_operator.api.endpoints import HTTPS_NEEDED, AuthorizationParameters, Url, scheme_allowed, slug
from nimblebrain_operator.api.rules import Model, Rule, field_errors, field_name
from nimblebrain_operator.api.scalars import RuntimeLoader
from nimblebrain_operator.errors import UserError, describe


class _Open(Model, extra="ignore"):
    """The runtime reads more of an entry than an install needs."""


class Remote(_Open):
    type: Transport
    url: Url


class ProviderAuth(_Open):
    provider: str
    config: dict[str, JsonValue] = {}


class OperatorSetup(_Open):
    client_secret_key: Key


class ConnectorMeta(_Open):
    auth: str = "dcr"
    provider_auth: (
        Annotated[
            ProviderAuth,
            Rule(
                CREDENTIAL_CONFIG_FIX, holds=lambda a: a.provider != "credential" or credential_config_holds(a.config)
            ),
        ]
        | None
    ) = None
    secret_headers: SecretHeaders = {}
    required_scopes: list[str] | None = None
    additional_authorization_params: AuthorizationParameters | None = None
    operator_setup: OperatorSetup | None = None


class HostMeta(_Open):
    name: str = ""
    icon: str = ""
    placements: list[JsonValue] = []


class Meta(_Open):
    connector: ConnectorMeta = Field(default_factory=ConnectorMeta, alias="ai.nimblebrain/connector")
    host: HostMeta | None = Field(default=None, alias="ai.nimblebrain/host")


class Entry(_Open):
    name: CatalogId
    description: Annotated[str, Field(min_length=1, max_length=100)]
    version: str
    # Only the first is used, so the others need not be valid.
    remotes: Annotated[list[Remote], Field(min_length=1), BeforeValidator(lambda r: r[:1] if type(r) is list else r)]
    meta: Meta = Field(default_factory=Meta, alias="_meta")

    def refusal(self) -> str | None:
        """Why this entry cannot be installed from files alone."""
        connector = self.meta.connector
        if connector.auth in ("composio", "smithery"):
            return f"it is brokered by {connector.auth}, which needs a call to the broker; install it in the UI"
        if connector.auth not in ("provider", "dcr", "static"):
            return f"auth is {connector.auth!r}; write provider, dcr or static"
        if connector.auth == "provider" and not connector.provider_auth:
            return "auth: provider needs providerAuth beside it"
        if connector.auth == "static" and not connector.operator_setup:
            return "auth: static needs operatorSetup.clientSecretKey beside it"
        provider = (
            connector.provider_auth.provider if connector.auth == "provider" and connector.provider_auth else None
        )
        return None if scheme_allowed(self.remotes[0].url, provider) else HTTPS_NEEDED


@dataclass(frozen=True)
class Catalog:
    entries: dict[str, Entry] = field(default_factory=dict)
    # By id: why an entry that is there cannot be used.
    refused: dict[str, str] = field(default_factory=dict)
    # Files that could not be read, any of which might hold a missing entry.
    faults: list[str] = field(default_factory=list)


NO_CATALOG = Catalog(faults=["the operator has no --catalog-dir"])


def catalog_files(location: Path) -> list[Path]:
    if location.is_file():
        return [location]
    return sorted(path for path in location.iterdir() if path.suffix.lower() in SUFFIXES and not path.is_dir())


def load_catalog(location: Path | None) -> Catalog:
    """Never fails: what cannot be read is recorded, and stalls only the installs that need it."""
    if location is None:
        return NO_CATALOG
    catalog = Catalog()
    try:
        paths = catalog_files(location)
    except OSError as error:
        return Catalog(faults=[describe(error)])
    for path in paths:
        try:
            with path.open("rb") as file:
                for document in list(read_documents(file, path.name, RuntimeLoader)):
                    _add_document(catalog, document)
        except (OSError, UserError) as error:
            catalog.faults.append(describe(error))
    slugs = Counter(map(slug, catalog.entries))
    for name, entry in list(catalog.entries.items()):
        clash = f"another entry also gives the server name {slug(name)}; rename one" if slugs[slug(name)] > 1 else None
        if refusal := clash or entry.refusal():
            catalog.refused[name] = refusal
            del catalog.entries[name]
    return catalog


def _add_document(catalog: Catalog, document: Document) -> None:
    wrapped = isinstance(document.value, dict)
    servers: Any = document.value.get("servers") if wrapped else document.value
    if not isinstance(servers, list):
        raise UserError(f"{document.where()}: write `servers:` and a list of entries")
    for index, server in enumerate(servers):
        name = server.get("name") if isinstance(server, dict) else None
        if not isinstance(name, str) or name in catalog.entries:
            continue
        try:
            catalog.entries[name] = Entry.model_validate(server)
            catalog.refused.pop(name, None)
        except ValidationError as error:
            path, message = field_errors(error)[0]
            prefix: FieldPath = ("servers", index) if wrapped else (index,)
            catalog.refused.setdefault(name, f"{document.where(prefix + path)}: {field_name(path)}: {message}")
