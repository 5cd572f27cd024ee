"""Rebuilds a node's chain of block ids from its notifications, with none of Chainmesh's code.

Usage: zmq-follower.py ENDPOINT

After each message it prints the chain as a line of JSON. It fails at a gap, and exits when its standard input closes.
"""
import json
import sys

import zmq

TOPIC = b"json-minimal-chain_main"


def extend_chain(chain, message):
    """`chain` maps heights to ids. A height that does not advance is a reorganisation."""
    height, parent = message["first_height"], message["first_prev_id"]
    # Only a parent below the first received block is not verified.
    if chain and height - 1 >= min(chain) and chain.get(height - 1) != parent:
        sys.exit(f"gap: the parent of block {height} is {parent}, expected {chain.get(height - 1)}")
    retained_ids = {key: block_id for key, block_id in chain.items() if key < height}
    return retained_ids | dict(enumerate([parent, *message["ids"]], height - 1))


def follow_chain(endpoint):
    socket = zmq.Context.instance().socket(zmq.SUB)
    socket.connect(endpoint)
    socket.subscribe(TOPIC)
    chain = {}
    while zmq.select([socket, sys.stdin], [], [])[0] == [socket]:
        topic, _, body = socket.recv().partition(b":")
        assert topic == TOPIC
        chain = extend_chain(chain, json.loads(body))
        print(json.dumps({"from": min(chain), "ids": [chain[height] for height in sorted(chain)]}), flush=True)


follow_chain(sys.argv[1])
