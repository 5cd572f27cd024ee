"""A `block-sync` client that follows one node's best branch: docs/spec/sync.md."""

import json

from exchange import ExchangeClient
from framing import ProtocolViolation, Stream, unpack_items
from ledger import Block, hash_bytes, parse_address, verify_block
from messages import block_sync_pb

Query, Reply = block_sync_pb.Query, block_sync_pb.Reply
MAX_RANGE_BYTES = 4 * 2**20
MAX_RANGE_BLOCKS = 256


class BlockSyncClient:
    def __init__(self, stream: Stream, network: bytes) -> None:
        self._exchange = ExchangeClient(stream, MAX_RANGE_BYTES + 41 * 1024)
        self._network = network
        self._authorities: list[bytes] = []
        self.chain = [Block(hash=network)]  # Indexed by height.

    async def fetch_genesis(self) -> None:
        items = await self._send_query(Query(genesis=True))
        if [hash_bytes(item) for item in items] != [self._network]:
            raise ProtocolViolation(f"the node sent no genesis with the hash {self._network.hex()}")
        self._authorities = [parse_address(address) for address in json.loads(items[0])["authorities"]]

    async def fetch_blocks(self, head_height: int) -> list[Block]:
        """Appends the next blocks up to `head_height` and returns them, or removes a block that was reorganised."""
        tip = self.chain[-1]
        heights = range(tip.height, max(tip.height, min(head_height, tip.height + MAX_RANGE_BLOCKS)) + 1)
        hashes = await self._send_query(Query(hashes=Query.Hashes(heights=heights)))
        if len(hashes) != len(heights):
            raise ProtocolViolation(f"the node sent {len(hashes)} hashes for {len(heights)} heights")
        if hashes[0] != tip.hash and tip.height > 0:
            self.chain.pop()
            return []

        # Every block is an end, so that the reply is never TOO_LARGE.
        ends = [Query.Checkpoint(height=heights[index], hash=hashes[index]) for index in range(1, len(hashes))]
        ends = [end for end in ends if end.hash]
        if not ends:
            return []
        blocks_query = Query.Blocks(**{"from": tip.height + 1}, ends=ends, max_bytes=MAX_RANGE_BYTES)
        items = await self._send_query(Query(blocks=blocks_query))
        if len(items) > len(ends):
            raise ProtocolViolation(f"the node sent {len(items)} blocks, expected at most {len(ends)}")
        for item, end in zip(items, ends, strict=False):
            block, parent = verify_block(item, self._network, self._authorities), self.chain[-1]
            expected = (end.hash, parent.hash, parent.height + 1, parent.slot)
            if (block.hash, block.parent, block.height, block.parent_slot) != expected:
                raise ProtocolViolation(f"block {end.height} does not link {parent.hash.hex()} to {end.hash.hex()}")
            self.chain.append(block)
        return self.chain[tip.height + 1 :]

    async def _send_query(self, query: Query) -> list[bytes]:
        """Returns the reply's items, or none if its status is not OK."""
        reply = Reply.FromString(await self._exchange.send_request(query.SerializeToString()))
        return unpack_items(reply.items) if reply.status == Reply.OK else []
