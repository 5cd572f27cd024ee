"""Joins a ledger node, follows its chain, and refunds each confirmed payment to a new account. Prints JSON lines."""

import argparse
import asyncio
import json
import signal
import sys
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import ledger
from block_sync import BlockSyncClient
from framing import ProtocolViolation, Stream
from kubo import start_kubo
from relay import RelaySender, receive_items
from status import StatusClient

FEE = 1
RETRY_SECONDS = 0.05


def print_event(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}, default=bytes.hex), flush=True)


class RefundAccount:
    """Its key is in memory only, so its first nonce is 0."""

    def __init__(self, network: bytes, sender: RelaySender) -> None:
        self._network, self._sender = network, sender
        self._key = Ed25519PrivateKey.generate()
        self._refunded_ids: set[bytes] = set()
        self.public_key = self._key.public_key().public_bytes_raw()

    async def process_transfer(self, transfer: ledger.Transfer, height: int) -> None:
        if transfer.sender == self.public_key:
            print_event("confirmed", id=transfer.id, height=height)
        elif transfer.recipient == self.public_key and transfer.amount > FEE and transfer.id not in self._refunded_ids:
            nonce = len(self._refunded_ids)
            self._refunded_ids.add(transfer.id)
            refund = ledger.sign_transfer(self._key, self._network, transfer.sender, transfer.amount - FEE, FEE, nonce)
            await self._sender.announce_item(refund)
            print_event("submitted", id=ledger.hash_bytes(refund))


async def follow_chain(status: StatusClient, block_sync: BlockSyncClient, account: RefundAccount) -> None:
    await block_sync.fetch_genesis()
    while True:
        head = await status.wait_for_head(block_sync.chain[-1].hash)
        blocks = await block_sync.fetch_blocks(head.height)
        for block in blocks:
            print_event("block", height=block.height, hash=block.hash, transfers=len(block.transfers))
            for transfer in block.transfers:
                await account.process_transfer(transfer, block.height)
        if not blocks:
            await asyncio.sleep(RETRY_SECONDS)


async def print_relayed_transfers(streams: asyncio.Queue[Stream], network: bytes) -> None:
    while True:
        with suppress(EOFError):  # The node may open another channel.
            async for body in receive_items(await streams.get(), ledger.TRANSFER_BYTES):
                transfer = ledger.verify_transfer(body, network)
                print_event("relayed", id=transfer.id, amount=transfer.amount)


async def run_peer(node_address: str, network: bytes) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, asyncio.current_task().cancel)
    async with start_kubo() as kubo:
        await kubo.accept_streams("status")  # A peer must list it in identify. This one only dials.
        relay_streams = await kubo.accept_streams("tx-relay")
        status = StatusClient(await kubo.open_stream("status", node_address))
        hello = await status.exchange_hellos(network, ledger.TRANSFER_BYTES, ledger.MAX_BLOCK_BYTES)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(status.answer_pings(lambda ping: print_event("pong", ping=ping)))
            tasks.create_task(print_relayed_transfers(relay_streams, network))
            sender = RelaySender(await kubo.open_stream("tx-relay", node_address))
            await sender.send_salt()
            tasks.create_task(sender.serve_pulls())
            account = RefundAccount(network, sender)
            block_sync = BlockSyncClient(await kubo.open_stream("block-sync", node_address), network)
            print_event("joined", agent=hello.agent, account=ledger.format_address(account.public_key))
            tasks.create_task(follow_chain(status, block_sync, account))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the node's multiaddr, ending in /p2p/<id>")
    parser.add_argument("network", type=bytes.fromhex, help="the genesis hash, in hex")
    arguments = parser.parse_args()
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(run_peer(arguments.address, arguments.network))
    except* (ProtocolViolation, EOFError, OSError) as errors:
        sys.exit(f"error: {errors.exceptions[0]}")
