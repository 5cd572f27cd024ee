"""Sends `hashes` queries above the initial credit with the Python peer's modules, and prints the sizes as JSON."""

import asyncio
import json
import sys

from block_sync import MAX_RANGE_BYTES, Query, Reply
from exchange import ExchangeClient
from framing import unpack_items
from kubo import start_kubo
from status import StatusClient


async def send_large_queries(node_address: str, network: bytes) -> None:
    async with start_kubo() as kubo:
        await kubo.accept_streams("status")
        status = StatusClient(await kubo.open_stream("status", node_address))
        await status.exchange_hellos(network, MAX_RANGE_BYTES, MAX_RANGE_BYTES)
        exchange = ExchangeClient(await kubo.open_stream("block-sync", node_address), MAX_RANGE_BYTES)
        query = Query(hashes=Query.Hashes(heights=range(2**52, 2**52 + 8192))).SerializeToString()
        replies = [Reply.FromString(await exchange.send_request(query)) for _ in range(3)]
        item_counts = [len(unpack_items(reply.items)) for reply in replies]
        print(json.dumps({"queryBytes": len(query), "itemCounts": item_counts}))


asyncio.run(asyncio.wait_for(send_large_queries(sys.argv[1], bytes.fromhex(sys.argv[2])), 60))
