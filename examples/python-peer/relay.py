"""The simplest sender and receiver of `tx-relay`: docs/spec/relay.md."""

import secrets
import struct
from collections.abc import AsyncIterator

from framing import Channel, ProtocolViolation, Stream, pack_items, unpack_items
from ledger import hash_bytes
from messages import relay_pb

Offer, Demand = relay_pb.Offer, relay_pb.Demand
MAX_OFFER_BYTES = 2**20 + 320 * 1024
MAX_DEMAND_BYTES = 33_024
MAX_FIELD_ENTRIES = 4096
SHORT_ID_BYTES = 8


def mix_word(word: int) -> int:
    word = (word ^ word >> 16) * 0x2C1B3C6D % 2**32
    word = (word ^ word >> 15) * 0x297A2D39 % 2**32
    return word ^ word >> 15


def hash_words(seed: int, a: int, b: int, c: int) -> int:
    return mix_word(mix_word(mix_word(seed ^ a) ^ b) ^ c)


def fold_bytes(data: bytes) -> tuple[int, int, int]:
    """XORs the little-endian words of `data` into three words."""
    folded = bytearray(12)
    for index, byte in enumerate(data):
        folded[index % 12] ^= byte
    return struct.unpack("<3I", folded)


def get_short_id(item_id: bytes, salt: int) -> bytes:
    return item_id[:4].ljust(4, b"\0") + struct.pack("<I", hash_words(salt, *fold_bytes(item_id[4:])))


def split_short_ids(records: bytes, record_bytes: int) -> list[bytes]:
    """Returns the short id that starts each record."""
    if len(records) % record_bytes or len(records) > MAX_FIELD_ENTRIES * record_bytes:
        raise ProtocolViolation(f"{len(records)} bytes are not up to {MAX_FIELD_ENTRIES} records of {record_bytes}")
    return [records[offset : offset + SHORT_ID_BYTES] for offset in range(0, len(records), record_bytes)]


async def receive_items(stream: Stream, max_item_bytes: int) -> AsyncIterator[bytes]:
    """Pulls every item that is announced on a stream that the node opened, and yields the bodies."""
    channel = Channel(stream, MAX_OFFER_BYTES)
    await channel.send_message(Demand(max_item_bytes=max_item_bytes).SerializeToString())
    salt: int | None = None
    pending_pulls: list[bytes] = []
    is_last = False
    while pending_pulls or not is_last:
        offer = Offer.FromString(await channel.receive_message())
        if offer.HasField("salt") != (salt is None):
            raise ProtocolViolation("the first offer, and no other, must have a salt")
        salt = offer.salt if salt is None else salt
        is_last |= offer.last

        pulled = unpack_items(offer.pulled)
        answered = [get_short_id(hash_bytes(body), salt) for body in pulled]
        answered += split_short_ids(offer.missing, SHORT_ID_BYTES)
        for short_id in answered:
            if short_id not in pending_pulls:
                raise ProtocolViolation(f"short id {short_id.hex()} was not pulled")
            pending_pulls.remove(short_id)
        if answered:
            await channel.send_message(Demand(settled=len(answered)).SerializeToString())
        for pulls in (split_short_ids(offer.announced, 10), split_short_ids(offer.announced_large, 14)):
            if pulls:
                pending_pulls += pulls
                await channel.send_message(Demand(pulls=b"".join(pulls)).SerializeToString())
        for body in unpack_items(offer.pushed) + pulled:
            yield body
    channel.close()


class RelaySender:
    """Announces items on a stream that this peer opened, and serves the node's pulls."""

    def __init__(self, stream: Stream) -> None:
        self._channel = Channel(stream, MAX_DEMAND_BYTES)
        self._salt = secrets.randbits(32)
        self._bodies: dict[bytes, bytes] = {}

    async def send_salt(self) -> None:
        await self._channel.send_message(Offer(salt=self._salt).SerializeToString())

    async def announce_item(self, body: bytes) -> None:
        short_id = get_short_id(hash_bytes(body), self._salt)
        self._bodies[short_id] = body
        label_and_delay = bytes(2)
        await self._channel.send_message(Offer(announced=short_id + label_and_delay).SerializeToString())

    async def serve_pulls(self) -> None:
        while True:
            demand = Demand.FromString(await self._channel.receive_message())
            for short_id in split_short_ids(demand.pulls, SHORT_ID_BYTES):
                body = self._bodies.pop(short_id, None)
                offer = Offer(missing=short_id) if body is None else Offer(pulled=pack_items([body]))
                await self._channel.send_message(offer.SerializeToString())
