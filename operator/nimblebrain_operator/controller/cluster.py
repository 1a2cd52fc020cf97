"""The API server, spoken to in raw JSON.

The typed models of the `kubernetes` package are left out: they cost 30 MiB, print Secret values in their repr, and put
response bodies in their errors.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Any

import aiohttp
import orjson

from nimblebrain_operator.api.common import API_VERSION
from nimblebrain_operator.controller.login import Access, Login
from nimblebrain_operator.errors import UserError

Body = dict[str, Any]
MANAGER = "nimblebrain-operator"
# A field selector that matches nothing, since no name can be this.
NO_OBJECT = "metadata.name=-"
# What RBAC and admission policies answer with.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_PAGE_SIZE = 250
_CONNECTIONS = 8
_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)
# Longer than any backoff, so a failure is forgotten only if nothing needs that call any more.
_FAILURE_MEMORY_SECONDS = 30
_PREFIXES = {"deployments": "/apis/apps/v1"} | dict.fromkeys(("secrets", "pods", "events", "namespaces"), "/api/v1")


class ApiError(UserError):
    """Never holds the response body, which can echo a value. Status 0 means that there was no answer."""

    def __init__(self, request: str, status: int, cause: str = "") -> None:
        fixes = {401: "; check the credentials", 403: "; check the Role"}
        answer = f"{status} {HTTPStatus(status).phrase}" if status in set(HTTPStatus) else cause or str(status)
        super().__init__(f"{request}: {answer}{fixes.get(status, '')}")
        self.status = status

    @property
    def outage(self) -> bool:
        """It says nothing about the object."""
        return self.status in (0, 401, 403, 429) or self.status >= 500


class Cluster:
    def __init__(self, login: Login, access: Access, namespace: str) -> None:
        self.namespace = namespace
        self.server = access.server
        self._login, self._access = login, access
        self._failures: dict[str, tuple[float, str]] = {}
        self._session = self.new_session(limit=_CONNECTIONS)

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(cls, login: Login, namespace: str | None) -> AsyncIterator["Cluster"]:
        cluster = cls(login, await login.load(), namespace or login.default_namespace())
        async with cluster._session:
            yield cluster

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType, limit: int = 0) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=limit, ssl=self._access.tls),
            headers={"User-Agent": MANAGER, "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(*middlewares, self._authorise),
            proxy=self._access.proxy,
            timeout=_TIMEOUT,
        )

    def failures(self) -> list[str]:
        """The kinds of call that are failing now."""
        recent = time.monotonic() - _FAILURE_MEMORY_SECONDS
        return [text for when, text in self._failures.values() if when > recent]

    def record(self, call: str, error: ApiError | None) -> None:
        if error and error.outage:
            self._failures[call] = (time.monotonic(), str(error))
        else:
            self._failures.pop(call, None)

    async def get(self, plural: str, name: str) -> Body | None:
        try:
            return await self._request("GET", plural, name)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def pages(self, plural: str, **selectors: str) -> AsyncIterator[list[Body]]:
        params = {"limit": str(_PAGE_SIZE), **selectors}
        while True:
            page = await self._request("GET", plural, params=params)
            yield page["items"]
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def list_all(self, plural: str, **selectors: str) -> list[Body]:
        return [item async for page in self.pages(plural, **selectors) for item in page]

    async def create(self, plural: str, body: Body) -> Body:
        return await self._request("POST", plural, body=body, content_type="application/json")

    async def patch(self, plural: str, name: str, patch: Body | Sequence[Body]) -> Body:
        """A merge patch, or a JSON patch if it is a list. `name` may end in a subresource."""
        form = "merge" if isinstance(patch, dict) else "json"
        return await self._request("PATCH", plural, name, body=patch, content_type=f"application/{form}-patch+json")

    async def delete(self, plural: str, name: str) -> None:
        await self._request("DELETE", plural, name)

    async def namespace_terminating(self) -> bool:
        namespace = await self.get("namespaces", self.namespace)
        return namespace is None or "deletionTimestamp" in namespace["metadata"]

    async def _request(
        self,
        method: str,
        plural: str,
        name: str = "",
        *,
        params: dict[str, str] | None = None,
        body: object = None,
        content_type: str | None = None,
    ) -> Body:
        scope = "" if plural == "namespaces" else f"/namespaces/{self.namespace}"
        url = f"{self.server}{_PREFIXES.get(plural, f'/apis/{API_VERSION}')}{scope}/{plural}/{name}".rstrip("/")
        data, headers = (orjson.dumps(body), {"Content-Type": content_type}) if content_type else (None, None)
        error, result = None, {}
        try:
            async with self._session.request(method, url, params=params, data=data, headers=headers) as response:
                content = await response.read()
            if response.ok:
                result = orjson.loads(content)
            else:
                error = ApiError(f"{method} {plural}/{name}".rstrip("/"), response.status)
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as failure:
            error = ApiError(f"{method} {plural}", 0, f"no answer from {self.server} ({type(failure).__name__})")
        # Events are a courtesy, and nothing retries them.
        if plural != "events":
            self.record(f"{method} {plural}", error)
        if error:
            raise error
        return result

    async def _authorise(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = self._access.tls_server_name
        token = await self._sign(request)
        response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED:
            # The token may have been rotated since it was read.
            with contextlib.suppress(UserError):
                self._access = await self._login.load()
            if await self._sign(request) != token:
                response.release()
                return await send(request)
        return response

    async def _sign(self, request: aiohttp.ClientRequest) -> str | None:
        token = await self._access.authorization()
        if token:
            request.headers["Authorization"] = token
        return token
