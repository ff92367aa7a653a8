"""An agent whose handlers manage a bucket. A folder stands in for the cloud, with a file for each bucket.

python agent.py NODE BROKER_URL DIR CLOUD_DIR TOKEN_FILE
"""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

import anyio

import reconvene


class Cloud(Protocol):
    """Each call raises `ConnectionError` while the cloud is out of reach."""

    async def quota(self, bucket: str) -> int | None: ...
    async def put(self, bucket: str, quota: int) -> None: ...
    async def delete(self, bucket: str) -> None: ...


class Folder:
    def __init__(self, path: str) -> None:
        self._path = anyio.Path(path)

    async def _file(self, bucket: str) -> anyio.Path:
        if not await self._path.is_dir():
            raise ConnectionError("the cloud is out of reach")
        return self._path / bucket

    async def quota(self, bucket: str) -> int | None:
        file = await self._file(bucket)
        return int(await file.read_text()) if await file.exists() else None

    async def put(self, bucket: str, quota: int) -> None:
        draft = await self._file(".draft")
        await draft.write_text(str(quota))
        await draft.replace(self._path / bucket)

    async def delete(self, bucket: str) -> None:
        await (await self._file(bucket)).unlink(missing_ok=True)


def handlers(cloud: Cloud) -> dict[str, Callable[..., Awaitable[Any]]]:
    """Each is safe to repeat, since a crash has it called again."""

    async def ensure(name: str, region: str, quota: int, call: reconvene.Invocation) -> dict[str, str]:
        if call.previous and quota < call.previous.arguments["quota"]:
            raise ValueError("a bucket cannot shrink")
        await cloud.put(bucket := f"{name}.{region}", quota)
        return {"id": bucket}

    async def inspect(call: reconvene.Invocation) -> bool | str:
        if call.previous is None:
            return "unknown"
        try:
            quota = await cloud.quota(call.previous.outputs["id"])
        except ConnectionError:
            return "unknown"
        return bool(quota == call.previous.arguments["quota"])

    async def delete(name: str, region: str, call: reconvene.Invocation) -> None:
        # A first run that failed gave no outputs, yet may have made the bucket.
        await cloud.delete(call.previous.outputs["id"] if call.previous else f"{name}.{region}")

    return {"ensure": ensure, "inspect": inspect, "delete": delete}


if __name__ == "__main__":
    node, broker, folder, cloud_folder, token_file = sys.argv[1:]
    token, known = Path(token_file).read_text(), handlers(Folder(cloud_folder))
    anyio.run(reconvene.Agent(node, broker=broker, dir=folder, token=token, handlers=known).run)
