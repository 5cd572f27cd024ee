"""The client of an exchange, with one pending request: docs/spec/framing.md#exchange."""

import asyncio

from framing import Channel, ProtocolViolation, Stream
from messages import exchange_pb

ENVELOPE_BYTES = 32
BUSY_RETRY_SECONDS = 0.25


class ExchangeClient:
    def __init__(self, stream: Stream, max_body_bytes: int) -> None:
        self._channel = Channel(stream, max_body_bytes + ENVELOPE_BYTES)
        self._request_id = 0

    async def send_request(self, body: bytes) -> bytes:
        """Returns the response's body. Repeats the request while the server is BUSY."""
        while True:
            self._request_id = (self._request_id + 1) % 2**32
            await self._channel.send_message(exchange_pb.Request(id=self._request_id, body=body).SerializeToString())
            response = exchange_pb.Response.FromString(await self._channel.receive_message())
            if response.id != self._request_id:
                raise ProtocolViolation(f"response id is {response.id}, expected {self._request_id}")
            if response.status == exchange_pb.Response.OK:
                return response.body
            if response.status != exchange_pb.Response.BUSY:
                raise ConnectionError(f"request {response.id} failed with status {response.status}")
            await asyncio.sleep(BUSY_RETRY_SECONDS)
