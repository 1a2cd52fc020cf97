"""The ConnectorInstall resource."""

import re
from typing import Annotated, Literal

from pydantic import Field

from nimblebrain_operator.api import endpoints
from nimblebrain_operator.api.common import (
    LITERAL_HINT,
    NO_LITERAL,
    CatalogId,
    Credential,
    ObjectName,
    Reference,
    Supplies,
)
from nimblebrain_operator.api.endpoints import AuthorizationParameters, HeaderLiteral, HeaderName, ServerName, Url
from nimblebrain_operator.api.rules import Model, Rule, cel_matches, fields_for, immutable, matches, unchanged
from nimblebrain_operator.store.names import KEY_PATTERN, MAX_KEY_LENGTH, RESERVED_KEY_PATTERN, is_key, is_reserved_key

Transport = Literal["streamable-http", "sse"]
_MAX_HEADERS = 32
_CONFIG_HEADER_PATTERN = "[A-Za-z0-9_-]+"


class WorkspaceRef(Model):
    name: Annotated[
        ObjectName,
        Rule("workspaceRef cannot change; create a new ConnectorInstall and delete this one", "self == oldSelf"),
    ]
    """The name of a Workspace in this namespace."""


class OAuthClient(Model):
    client_id: Annotated[str, Field(min_length=1, max_length=512)]
    """The app's public client id."""
    client_secret: Credential | None = None
    """The key of the app's secret."""
    token_endpoint_auth_method: Literal["none", "client_secret_post", "client_secret_basic"] | None = None
    """How the app presents itself to the token endpoint."""


class Auth(Model):
    type: Literal["none", "bearer", "header", "provider", "oauth"]
    """How the connection authenticates. With oauth, a person still signs in through the browser."""
    token: Credential | None = None
    """For bearer: the key sent as Authorization: Bearer."""
    name: HeaderName | None = None
    """For header: the header's name."""
    value: Credential | None = None
    """For header: the key sent as it is."""
    provider: Annotated[str, Field(max_length=128), matches(KEY_PATTERN, "write a name like credential")] | None = None
    """For provider: credential, minted, or a gateway that nimblebrain.json declares."""
    config: (
        Annotated[
            dict[str, Annotated[str, Field(max_length=2048)]],
            Field(max_length=32),
            endpoints.no_credential_names("write {provider: credential, config: {key: acme.api_key}}"),
        ]
        | None
    ) = None
    """For provider: its settings. credential takes key and header; minted takes audience and scope."""
    scopes: Annotated[list[Annotated[str, Field(min_length=1, max_length=512)]], Field(max_length=100)] | None = None
    """For oauth: the scopes to ask for."""
    client: OAuthClient | None = None
    """For oauth: a registered app. Without one the runtime registers itself."""
    additional_authorization_params: AuthorizationParameters | None = None
    """For oauth: extra parameters of the authorization request."""


def _form(name: str, needs: list[str], allows: list[str], example: str) -> Rule:
    fields = ["token", "name", "value", "provider", "config", "scopes", "client", "additionalAuthorizationParams"]
    return fields_for("type", name, needs, [field for field in fields if field not in needs + allows], example)


def credential_config_holds(config: dict[str, object]) -> bool:
    key, header = config.get("key"), config.get("header", "Authorization")
    usable_key = isinstance(key, str) and len(key) <= MAX_KEY_LENGTH and is_key(key) and not is_reserved_key(key)
    return bool(usable_key and isinstance(header, str) and re.fullmatch(_CONFIG_HEADER_PATTERN, header))


_USABLE_KEY_CEL = (
    f"size(self.config[n]) <= {MAX_KEY_LENGTH} && {cel_matches('self.config[n]', KEY_PATTERN)}"
    f" && !{cel_matches('self.config[n]', RESERVED_KEY_PATTERN)}"
)
_USABLE_HEADER_CEL = cel_matches("self.config[n]", _CONFIG_HEADER_PATTERN)
CREDENTIAL_CONFIG_FIX = "write config: {key: acme.api_key} with a valid key, and optionally header: X-Api-Key"
CheckedAuth = Annotated[
    Auth,
    _form("none", [], [], "{type: none}"),
    _form("bearer", ["token"], [], "{type: bearer, token: {key: acme.api_key}}"),
    _form("header", ["name", "value"], [], "{type: header, name: X-Api-Key, value: {key: acme.api_key}}"),
    _form("provider", ["provider"], ["config"], "{type: provider, provider: credential, config: {key: acme.api_key}}"),
    _form("oauth", [], ["scopes", "client", "additionalAuthorizationParams"], "{type: oauth, scopes: [read]}"),
    Rule(
        CREDENTIAL_CONFIG_FIX,
        "self.?provider.orValue('') != 'credential' || (has(self.config) && 'key' in self.config"
        f" && self.config.all(n, (n != 'key' || ({_USABLE_KEY_CEL})) && (n != 'header' || {_USABLE_HEADER_CEL})))",
        lambda auth: auth.provider != "credential" or credential_config_holds(auth.config or {}),
    ),
    Rule(
        "write config: {audience: ..., scope: ...} for provider minted",
        "self.?provider.orValue('') != 'minted'"
        " || (has(self.config) && 'audience' in self.config && 'scope' in self.config)",
        lambda auth: auth.provider != "minted" or {"audience", "scope"} <= set(auth.config or ()),
    ),
]


class SecretHeader(Reference):
    label: Annotated[str, Field(max_length=200)] | None = None
    """What to call the value when it is missing. Never written to the volume."""
    help: Annotated[str, Field(max_length=1000)] | None = None
    """Where to get the value. Never written to the volume."""


SecretHeaders = Annotated[
    dict[str, Annotated[SecretHeader, NO_LITERAL, LITERAL_HINT]], Field(max_length=_MAX_HEADERS), endpoints.HEADER_NAMES
]


class ConnectorSpec(Model):
    """One connector in one workspace."""

    workspace_ref: WorkspaceRef
    """The Workspace to install into. Immutable."""
    url: Url | None = None
    """The MCP server. Needs auth beside it."""
    catalog_id: CatalogId | None = None
    """An entry of the operator's --catalog-dir, which supplies url, transport, auth and secretHeaders."""
    server_name: ServerName | None = None
    """The prefix of the connector's tools. Immutable. The default is the catalog id's slug, else metadata.name."""
    auth: CheckedAuth | None = None
    """How the connection authenticates."""
    transport: Transport | None = None
    """streamable-http (the default) or sse."""
    headers: Annotated[
        dict[str, HeaderLiteral],
        Field(max_length=_MAX_HEADERS),
        endpoints.HEADER_NAMES,
        endpoints.no_credential_names("move this header to secretHeaders and write {key: acme.api_key} as its value"),
    ] = {}
    """Literal headers. Never credentials."""
    secret_headers: SecretHeaders = {}
    """Headers whose values are read from the credential store on every request."""
    secrets: Supplies = []
    """Where the values of keys come from. A key that is not listed must be stored by other means."""
    adopt: bool = False
    """Take over a row of this serverName that someone else installed."""
    deletion_policy: Literal["Uninstall", "Retain"] = "Uninstall"
    """What deleting this resource does. Uninstall is the default; Retain only gives up ownership."""
    suspend: bool = False
    """Leave this connector's row and keys alone, and hold its deletion, until set back to false."""

    def server_name_for(self, resource_name: str) -> str:
        return self.server_name or (endpoints.slug(self.catalog_id) if self.catalog_id else resource_name)


def _distinct_headers(spec: ConnectorSpec) -> bool:
    names = [name.lower() for name in (*spec.headers, *spec.secret_headers)]
    return len(set(names)) == len(names)


CheckedConnectorSpec = Annotated[
    ConnectorSpec,
    Rule(
        "write either url or catalogId",
        "has(self.url) != has(self.catalogId)",
        lambda spec: (spec.url is None) != (spec.catalog_id is None),
    ),
    Rule(
        "write auth beside url: {type: none}, {type: bearer, token: {key: acme.api_key}} or {type: oauth}",
        "!has(self.url) || has(self.auth)",
        lambda spec: spec.url is None or spec.auth,
    ),
    Rule(
        "the catalog entry supplies auth, transport and secretHeaders; leave them out, or write url in its place",
        "!has(self.catalogId) || !(has(self.auth) || has(self.transport) || has(self.secretHeaders))",
        lambda spec: spec.catalog_id is None or not (spec.auth or spec.transport or spec.secret_headers),
    ),
    Rule(
        endpoints.HTTPS_NEEDED,
        endpoints.HTTPS_CEL,
        lambda spec: spec.url is None or endpoints.scheme_allowed(spec.url, spec.auth.provider),
    ),
    Rule(
        "write each header once: names in headers and secretHeaders are compared ignoring case",
        "!has(self.headers) || !has(self.secretHeaders)"
        " || self.headers.all(a, self.secretHeaders.all(b, a.lowerAscii() != b.lowerAscii()))",
        _distinct_headers,
    ),
    immutable("serverName", "serverName cannot change; create a new ConnectorInstall and delete this one"),
    Rule(
        "catalogId gives this connector its server name and cannot change; create a new ConnectorInstall",
        f"has(self.serverName) || ({unchanged('catalogId')})",
    ),
]
