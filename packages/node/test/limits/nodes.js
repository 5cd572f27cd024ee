import { createNode } from '@chainmesh/node'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'

/** Starts a node with in-memory ports and an RPC server, and stops it in the test's teardown. */
export async function startRpcNode(t, init) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })
  t.teardown(node.stop)
  return node
}

/** A call of the RPC method `getOne`, which each test defines. */
export const CALL_BODY = '{"jsonrpc":"2.0","id":1,"method":"getOne"}'
