"""The dialler's side of the `status` protocol: docs/spec/peers.md."""

import asyncio
import secrets
import time
from collections.abc import Callable

from framing import Channel, ProtocolViolation, Stream
from messages import status_pb

Status = status_pb.Status
MAX_STATUS_BYTES = 102_496


class StatusClient:
    """Tracks the node's head. It claims no head itself, since it serves no blocks."""

    def __init__(self, stream: Stream) -> None:
        self._channel = Channel(stream, MAX_STATUS_BYTES)
        self._head_changed = asyncio.Event()
        self._head = Status.Head()

    async def exchange_hellos(self, network: bytes, max_tx_bytes: int, max_block_bytes: int) -> Status.Hello:
        hello = Status.Hello(
            network=network,
            run=secrets.randbits(32),
            agent="python-peer",
            max_tx_bytes=max_tx_bytes,
            max_block_bytes=max_block_bytes,
        )
        await self._send_status(Status(hello=hello, time=time.time() * 1000, peer_count=0))
        status = await self._receive_status()
        if status.hello.network != network:
            raise ProtocolViolation(f"hello.network is '{status.hello.network.hex()}', expected '{network.hex()}'")
        return status.hello

    async def answer_pings(self, on_pong: Callable[[int], None]) -> None:
        """Reads the channel until it ends."""
        while True:
            status = await self._receive_status()
            if status.HasField("ping"):
                await self._send_status(Status(pong=status.ping, time=time.time() * 1000))
                on_pong(status.ping)

    async def wait_for_head(self, known_hash: bytes) -> Status.Head:
        """Returns the node's head once its hash differs from `known_hash`."""
        while self._head.hash in (b"", known_hash):
            self._head_changed.clear()
            await self._head_changed.wait()
        return self._head

    async def _send_status(self, status: Status) -> None:
        await self._channel.send_message(status.SerializeToString())

    async def _receive_status(self) -> Status:
        status = Status.FromString(await self._channel.receive_message())
        if status.HasField("goodbye"):
            self._channel.close()
            raise ConnectionError(f"the node sent the goodbye {status.goodbye.code}: {status.goodbye.reason}")
        if status.HasField("head"):
            self._head = status.head
            self._head_changed.set()
        return status
