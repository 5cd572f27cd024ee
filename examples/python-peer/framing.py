"""Channels with credit, and packed items: docs/spec/framing.md."""

import asyncio
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

INITIAL_CREDIT = 65_536
MESSAGE_COST = 64
MAX_HEADER_BYTES = 5


class ProtocolViolation(Exception):
    """The remote peer sent data that the specification forbids."""


class Kind(IntEnum):
    WHOLE = 0
    BEGIN = 1
    PART = 2
    CREDIT = 3


class Frame(NamedTuple):
    kind: Kind
    length: int
    payload: bytes = b""

    def encode(self) -> bytes:
        return encode_varint(self.length * 4 + self.kind) + self.payload


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def decode_varint(data: bytes, offset: int) -> tuple[int, int] | None:
    """Returns the value at `offset` and the offset after it, or None if `data` ends first."""
    value = 0
    for index, byte in enumerate(data[offset : offset + MAX_HEADER_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    if len(data) - offset >= MAX_HEADER_BYTES:
        raise ProtocolViolation(f"a varint exceeds {MAX_HEADER_BYTES} bytes")
    return None


def pack_items(items: Iterable[bytes]) -> bytes:
    return b"".join(encode_varint(len(item)) + item for item in items)


def unpack_items(data: bytes) -> list[bytes]:
    items, offset = [], 0
    while offset < len(data):
        prefix = decode_varint(data, offset)
        if prefix is None or sum(prefix) > len(data):
            raise ProtocolViolation(f"the packed item at offset {offset} is truncated")
        length, start = prefix
        if data[offset:start] != encode_varint(length):
            raise ProtocolViolation(f"the length at offset {offset} is not a minimal varint")
        offset = start + length
        items.append(data[start:offset])
    return items


def get_cost(kind: Kind, length: int) -> int:
    return {Kind.WHOLE: MESSAGE_COST + length, Kind.BEGIN: MESSAGE_COST, Kind.PART: length, Kind.CREDIT: 0}[kind]


class FrameDecoder:
    """Splits a byte stream into frames, and checks each header before its payload is buffered."""

    def __init__(self, max_message_bytes: int) -> None:
        self.max_message_bytes = max_message_bytes
        self.remote_credit = INITIAL_CREDIT
        self._buffer = b""
        self._missing_bytes = 0  # Of the message that a BEGIN started.

    def decode_frames(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        while header := decode_varint(self._buffer, 0):
            value, start = header
            kind, length = Kind(value % 4), value // 4
            self._check_header(kind, length)
            end = start + (length if kind in (Kind.WHOLE, Kind.PART) else 0)
            if end > len(self._buffer):
                return
            payload, self._buffer = self._buffer[start:end], self._buffer[end:]
            self.remote_credit -= get_cost(kind, length)
            self._missing_bytes += {Kind.BEGIN: length, Kind.PART: -length}.get(kind, 0)
            yield Frame(kind, length, payload)

    def check_end(self) -> None:
        if self._buffer or self._missing_bytes:
            raise ConnectionError("the stream ended inside a message")

    def _check_header(self, kind: Kind, length: int) -> None:
        if get_cost(kind, length) > self.remote_credit:
            raise ProtocolViolation(f"{kind.name} {length} exceeds the credit of {self.remote_credit}")
        if kind is Kind.PART and not 0 < length <= self._missing_bytes:
            raise ProtocolViolation(f"PART {length} arrived while {self._missing_bytes} bytes were missing")
        if kind in (Kind.WHOLE, Kind.BEGIN):
            if self._missing_bytes:
                raise ProtocolViolation(f"{kind.name} arrived inside a message")
            if length > self.max_message_bytes:
                raise ProtocolViolation(f"{kind.name} {length} exceeds the limit of {self.max_message_bytes}")


Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Channel:
    """Sends and receives messages on one stream, with a fixed window of INITIAL_CREDIT."""

    def __init__(self, stream: Stream, max_message_bytes: int) -> None:
        self._reader, self._writer = stream
        self._decoder = FrameDecoder(max_message_bytes)
        self._frames: asyncio.Queue[Frame | Exception] = asyncio.Queue()  # Bounded by the granted credit.
        self._consumed_credit = 0
        self._credit = INITIAL_CREDIT
        self._credit_changed = asyncio.Event()
        self._send_lock = asyncio.Lock()
        # A separate task, so that CREDIT is processed while the application is not receiving.
        self._read_task = asyncio.create_task(self._read_frames())

    async def send_message(self, message: bytes) -> None:
        async with self._send_lock:
            await self._wait_for_credit(MESSAGE_COST)
            if get_cost(Kind.WHOLE, len(message)) <= self._credit:
                self._write_frame(Frame(Kind.WHOLE, len(message), message))
            else:
                self._write_frame(Frame(Kind.BEGIN, len(message)))
                while message:
                    await self._wait_for_credit(1)
                    part, message = message[: self._credit], message[self._credit :]
                    self._write_frame(Frame(Kind.PART, len(part), part))
            await self._writer.drain()

    async def receive_message(self) -> bytes:
        """Raises EOFError if the remote peer closed the stream between messages."""
        first_frame = await self._take_frame()
        message = bytearray(first_frame.payload)
        while len(message) < first_frame.length:
            message += (await self._take_frame()).payload
        return bytes(message)

    def close(self) -> None:
        self._writer.close()

    def _write_frame(self, frame: Frame) -> None:
        self._credit -= get_cost(frame.kind, frame.length)
        self._writer.write(frame.encode())

    async def _wait_for_credit(self, cost: int) -> None:
        while self._credit < cost:
            if self._read_task.done():
                raise ConnectionError(f"the stream ended with a credit of {self._credit}, and {cost} is required")
            self._credit_changed.clear()
            await self._credit_changed.wait()

    async def _take_frame(self) -> Frame:
        frame = await self._frames.get()
        if isinstance(frame, Exception):
            self._frames.put_nowait(frame)
            raise frame
        self._consumed_credit += get_cost(frame.kind, frame.length)
        if self._consumed_credit >= INITIAL_CREDIT // 2:
            self._write_frame(Frame(Kind.CREDIT, self._consumed_credit))
            self._decoder.remote_credit += self._consumed_credit
            self._consumed_credit = 0
        return frame

    async def _read_frames(self) -> None:
        try:
            while data := await self._reader.read(INITIAL_CREDIT):
                for frame in self._decoder.decode_frames(data):
                    if frame.kind is Kind.CREDIT:
                        self._credit += frame.length
                        self._credit_changed.set()
                    else:
                        self._frames.put_nowait(frame)
            self._decoder.check_end()
            self._frames.put_nowait(EOFError("the remote peer closed the channel"))
        except (ProtocolViolation, OSError) as error:
            self._frames.put_nowait(error)
            self.close()
        finally:
            self._credit_changed.set()
