"""A bare asynchronous API client, for the load and for the floor."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp
import orjson

CONCURRENCY = 8


class Client:
    def __init__(self, server: str, ca_file: Path, token: str) -> None:
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=ca_file))
        headers = {"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"}
        self.session = aiohttp.ClientSession(
            server, connector=connector, headers=headers, timeout=aiohttp.ClientTimeout()
        )

    async def send(self, method: str, path: str, body: Any) -> None:
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with self.session.request(
            method, path, data=orjson.dumps(body), headers={"Content-Type": form}
        ) as answer:
            await answer.read()
            answer.raise_for_status()

    async def watch(self, path: str, **params: str) -> AsyncIterator[Any]:
        """The server ends a watch that falls behind, so this takes it up again."""
        # With no version, the watch fails unless the server's cache catches up with etcd within three seconds.
        params["resourceVersion"] = "0"
        while True:
            async with self.session.get(path, params={"watch": "true", **params}) as answer:
                # The first watch of a new CRD is refused while the server's cache starts.
                if answer.status == HTTPStatus.TOO_MANY_REQUESTS:
                    await asyncio.sleep(int(answer.headers["Retry-After"]))
                    continue
                answer.raise_for_status()
                async for line in answer.content:
                    event = orjson.loads(line)
                    if event["type"] == "ERROR":
                        raise RuntimeError(f"the watch of {path} failed: {event['object']['message']}")
                    params["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                    yield event
