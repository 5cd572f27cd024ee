"""Checks docs/spec/test-vectors.json. The formats that the peer does not use are implemented here."""

import json
import math
import struct
import unittest
from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf import descriptor_pool, json_format, message_factory

import ledger
from framing import Frame, FrameDecoder, Kind, ProtocolViolation, pack_items, unpack_items
from ledger import hash_bytes
from messages import PACKAGE_ROOT, chunks_pb
from relay import fold_bytes, get_short_id, hash_words, mix_word

Vector = dict[str, Any]
from_hex = bytes.fromhex


def decode_frames(vector: Vector, chunk_bytes: int) -> list[Frame]:
    decoder, data = FrameDecoder(vector["maxMessageBytes"]), from_hex(vector["hex"])
    offsets = range(0, len(data), chunk_bytes)
    return [frame for offset in offsets for frame in decoder.decode_frames(data[offset : offset + chunk_bytes])]


def encode_symbols(names: list[tuple[int, int, int]], key: bytes, symbol_count: int) -> bytes:
    check_key, seed_key = struct.unpack("<2I", key)
    symbols = [[0] * 4 for _ in range(symbol_count)]
    for name in names:
        check, seed, index = hash_words(check_key, *name), hash_words(seed_key, *name), 0
        while index < symbol_count:
            symbols[index] = [left ^ right for left, right in zip(symbols[index], (*name, check), strict=True)]
            chance = (mix_word((seed + (check | 1) * index) % 2**32) + 0.5) / 2**32
            index += math.ceil((index + 1.5) * (1 / math.sqrt(chance) - 1))
    return b"".join(struct.pack("<4I", *symbol) for symbol in symbols)


def get_compact_short_id(item_id: bytes, salt: bytes) -> bytes:
    first_word, words = int.from_bytes(item_id[:4], "little"), fold_bytes(item_id[4:])
    lanes = [hash_words(hash_words(seed, first_word, 0, 0), *words) for seed in struct.unpack("<2I", salt)]
    return struct.pack("<2I", *lanes)[:6]


def encode_chunk_manifest(vector: Vector) -> bytes:
    size = vector["envelopeSize"]
    envelope, chunk_bytes = bytes(index % 251 for index in range(size)), max(16384, math.ceil(size / 1024))
    hashes = b"".join(hash_bytes(envelope[offset : offset + chunk_bytes]) for offset in range(0, size, chunk_bytes))
    return chunks_pb.Manifest(
        block_hash=from_hex(vector["blockHash"]),
        block_size=vector["blockSize"],
        envelope_size=size,
        chunk_hashes=hashes,
    ).SerializeToString()


def encode_snapshot_manifest(vector: Vector) -> bytes:
    integers = [1, vector["height"], int(vector["weight"]), vector["bytes"]]
    items = [value.to_bytes(max(1, math.ceil(value.bit_length() / 8))) for value in integers]
    items += [from_hex(vector["network"]), from_hex(vector["hash"]), pack_items(map(from_hex, vector["ancestors"]))]
    return pack_items([*items, from_hex("".join(vector["chunkHashes"]))])


class VectorTest(unittest.TestCase):
    """Has one `check_` method for each group of vectors. A group without one fails."""

    def test_vectors(self) -> None:
        groups = json.loads((PACKAGE_ROOT / "docs/spec/test-vectors.json").read_bytes())
        self.assertTrue(groups)
        for group, vectors in groups.items():
            check_vector: Callable[[Vector], None] = getattr(self, f"check_{group.replace('-', '_')}")
            for vector in vectors:
                with self.subTest(group=group, name=vector["name"]):
                    check_vector(vector)

    def check_frames(self, vector: Vector) -> None:
        frames = [Frame(Kind[row["kind"]], row["length"], from_hex(row.get("payload", ""))) for row in vector["frames"]]
        self.assertEqual(b"".join(frame.encode() for frame in frames).hex(), vector["hex"])
        for chunk_bytes in (1, len(vector["hex"])):
            self.assertEqual(decode_frames(vector, chunk_bytes), frames)

    def check_invalid_frames(self, vector: Vector) -> None:
        self.assertRaises(ProtocolViolation, decode_frames, vector, 1)

    def check_packed_items(self, vector: Vector) -> None:
        items = [from_hex(item) for item in vector["items"]]
        self.assertEqual(pack_items(items).hex(), vector["hex"])
        self.assertEqual(unpack_items(from_hex(vector["hex"])), items)

    def check_invalid_packed_items(self, vector: Vector) -> None:
        self.assertRaises(ProtocolViolation, unpack_items, from_hex(vector["hex"]))

    def check_messages(self, vector: Vector) -> None:
        message_type = message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(vector["type"]))
        message = json_format.ParseDict(vector["json"], message_type())
        self.assertEqual(message.SerializeToString().hex(), vector["hex"])
        self.assertEqual(message_type.FromString(from_hex(vector["hex"])), message)

    def check_relay_short_ids(self, vector: Vector) -> None:
        self.assertEqual(get_short_id(from_hex(vector["id"]), vector["salt"]).hex(), vector["hex"])

    def check_compact_short_ids(self, vector: Vector) -> None:
        self.assertEqual(get_compact_short_id(from_hex(vector["id"]), from_hex(vector["salt"])).hex(), vector["hex"])

    def check_mempool_sets(self, vector: Vector) -> None:
        names = [fold_bytes(from_hex(item_id)) for item_id in vector["ids"]]
        self.assertEqual([struct.pack("<3I", *name).hex() for name in names], vector["names"])
        sums = [sum(name[index] for name in names) % 2**32 for index in range(3)]
        self.assertEqual(struct.pack("<4I", len(names), *sums).hex(), vector["digest"])
        self.assertEqual(encode_symbols(names, from_hex(vector["key"]), vector["symbolCount"]).hex(), vector["symbols"])

    def check_chunk_manifests(self, vector: Vector) -> None:
        self._check_encoding(encode_chunk_manifest(vector), vector)

    def check_snapshot_manifests(self, vector: Vector) -> None:
        self._check_encoding(encode_snapshot_manifest(vector), vector)

    def check_addresses(self, vector: Vector) -> None:
        public_key = Ed25519PrivateKey.from_private_bytes(from_hex(vector["seed"])).public_key().public_bytes_raw()
        self.assertEqual(public_key.hex(), vector["publicKey"])
        self.assertEqual(ledger.format_address(public_key), vector["address"])
        self.assertEqual(ledger.parse_address(vector["address"]), public_key)

    def check_genesis(self, vector: Vector) -> None:
        self._check_encoding(ledger.encode_genesis(vector["json"]), vector)

    def check_transfers(self, vector: Vector) -> None:
        key, network = Ed25519PrivateKey.from_private_bytes(from_hex(vector["seed"])), from_hex(vector["network"])
        fields = (from_hex(vector["to"]), int(vector["amount"]), int(vector["fee"]), int(vector["nonce"]))
        data = ledger.sign_transfer(key, network, *fields)
        self._check_encoding(data, vector)
        expected = ledger.Transfer(from_hex(vector["id"]), key.public_key().public_bytes_raw(), *fields)
        self.assertEqual(ledger.verify_transfer(data, network), expected)

    def check_invalid_transfers(self, vector: Vector) -> None:
        self.assertRaises(
            ProtocolViolation, ledger.verify_transfer, from_hex(vector["hex"]), from_hex(vector["network"])
        )

    def check_blocks(self, vector: Vector) -> None:
        block = self._verify_block(vector)
        self.assertEqual(
            (block.hash.hex(), block.parent.hex(), block.height, block.slot, block.parent_slot),
            (vector["hash"], vector["parent"], vector["height"], vector["slot"], vector["parentSlot"]),
        )
        self.assertEqual([transfer.id.hex() for transfer in block.transfers], vector["transferIds"])

    def check_invalid_blocks(self, vector: Vector) -> None:
        self.assertRaises(ProtocolViolation, self._verify_block, vector)

    def _verify_block(self, vector: Vector) -> ledger.Block:
        authorities = [ledger.parse_address(address) for address in vector["authorities"]]
        return ledger.verify_block(from_hex(vector["hex"]), from_hex(vector["network"]), authorities)

    def _check_encoding(self, encoding: bytes, vector: Vector) -> None:
        self.assertEqual((encoding.hex(), hash_bytes(encoding).hex()), (vector["hex"], vector["id"]))
