"""The ledger's addresses, genesis, transfers and blocks: docs/spec/ledger.md."""

import hashlib
import json
import struct
import unicodedata
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from framing import ProtocolViolation

TRANSFER_BYTES = 153
HEADER_BYTES = 147
SIGNATURE_BYTES = 64
MAX_BLOCK_BYTES = HEADER_BYTES + 25_000 * TRANSFER_BYTES
TRANSFER_FIELDS = struct.Struct(">B32s32sQQQ")
HEADER_FIELDS = struct.Struct(">B32s6s6s6s32s")
BECH32_ALPHABET = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"


def hash_bytes(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def format_address(public_key: bytes) -> str:
    """Encodes `public_key` in Bech32m (BIP 350), with the prefix `cm`."""
    words = [int.from_bytes(public_key) << 4 >> shift & 31 for shift in range(255, -1, -5)]
    checksum = 1
    for word in [*(byte >> 5 for byte in b"cm"), 0, *(byte & 31 for byte in b"cm"), *words, *[0] * 6]:
        high_bits, checksum = checksum >> 25, (checksum & 0x1FFFFFF) << 5 ^ word
        for bit, generator in enumerate((0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)):
            checksum ^= generator if high_bits >> bit & 1 else 0
    words += [(checksum ^ 0x2BC830A3) >> shift & 31 for shift in range(25, -1, -5)]
    return "cm1" + "".join(BECH32_ALPHABET[word] for word in words)


def parse_address(address: str) -> bytes:
    value = 0
    for character in address[3:55]:
        value = value << 5 | BECH32_ALPHABET.index(character)
    public_key = (value >> 4).to_bytes(32)
    if format_address(public_key) != address:
        raise ValueError(f"address '{address}' is not a public key in Bech32m")
    return public_key


def encode_genesis(genesis: dict[str, Any]) -> bytes:
    accounts = [{"address": row["address"].lower(), "balance": str(int(row["balance"]))} for row in genesis["accounts"]]
    canonical = {
        "version": genesis["version"],
        "name": unicodedata.normalize("NFC", genesis["name"].strip()),
        "blockIntervalMs": genesis["blockIntervalMs"],
        "authorities": sorted(address.lower() for address in genesis["authorities"]),
        "accounts": sorted(accounts, key=lambda account: account["address"]),
    }
    return json.dumps(canonical, separators=(",", ":"), ensure_ascii=False).encode()


def verify_signature(public_key: bytes, context: bytes, signed_data: bytes) -> None:
    """Verifies that the last 64 bytes of `signed_data` sign `context` and the bytes before them."""
    fields, signature = signed_data[:-SIGNATURE_BYTES], signed_data[-SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, context + fields)
    except InvalidSignature:
        raise ProtocolViolation(f"the signature of {format_address(public_key)} is invalid") from None


@dataclass(frozen=True)
class Transfer:
    id: bytes
    sender: bytes
    recipient: bytes
    amount: int
    fee: int
    nonce: int


def sign_transfer(key: Ed25519PrivateKey, network: bytes, recipient: bytes, amount: int, fee: int, nonce: int) -> bytes:
    fields = TRANSFER_FIELDS.pack(1, key.public_key().public_bytes_raw(), recipient, amount, fee, nonce)
    return fields + key.sign(b"chainmesh transfer" + network + fields)


def verify_transfer(data: bytes, network: bytes) -> Transfer:
    if len(data) != TRANSFER_BYTES or data[0] != 1:
        raise ProtocolViolation(f"{data.hex()} is not a transfer of version 1")
    transfer = Transfer(hash_bytes(data), *TRANSFER_FIELDS.unpack_from(data)[1:])
    if transfer.amount + transfer.fee >= 2**64:
        raise ProtocolViolation(f"amount {transfer.amount} plus fee {transfer.fee} is not below 2^64")
    verify_signature(transfer.sender, b"chainmesh transfer" + network, data)
    return transfer


@dataclass(frozen=True)
class Block:
    hash: bytes
    parent: bytes = b""
    height: int = 0
    slot: int = 0
    parent_slot: int = 0
    transfers: tuple[Transfer, ...] = ()


def verify_block(data: bytes, network: bytes, authorities: list[bytes]) -> Block:
    """Checks all that needs neither the parent nor the accounts."""
    header, body = data[:HEADER_BYTES], data[HEADER_BYTES:]
    if len(header) != HEADER_BYTES or header[0] != 1:
        raise ProtocolViolation(f"{header.hex()} is not a header of version 1")
    _, parent, *integers, body_hash = HEADER_FIELDS.unpack_from(header)
    height, slot, parent_slot = map(int.from_bytes, integers)
    if hash_bytes(body) != body_hash or slot <= parent_slot:
        raise ProtocolViolation(f"block {height} has a wrong hash of the transfers, or its slots do not ascend")
    verify_signature(authorities[slot % len(authorities)], b"chainmesh block" + network, header)
    offsets = range(0, len(body), TRANSFER_BYTES)
    transfers = tuple(verify_transfer(body[offset : offset + TRANSFER_BYTES], network) for offset in offsets)
    return Block(hash_bytes(header), parent, height, slot, parent_slot, transfers)
