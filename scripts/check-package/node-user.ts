// A user's program, which check-package.js compiles and runs against the installed package.
import { createNode } from 'chainmesh'
import { RpcClient } from 'chainmesh/rpc-client'
import { makeBranch, MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import type { NodeStatus } from 'chainmesh'

const chain = new MemoryChain()
const sourceNode = await createNode({
  chain: new MemoryChain({ blocks: makeBranch(chain.network, 3) }),
  mempool: new MemoryPool()
})
const syncingNode = await createNode({ chain, mempool: new MemoryPool(), bootstrap: sourceNode.addresses, rpc: {} })

// @ts-expect-error If libp2p's types did not resolve, `host` would be `any`, and this line would compile.
void syncingNode.host.noSuchMember

await until(chain, 'head', () => chain.status().height === 3)
const { height } = await new RpcClient(syncingNode.rpcUrl!).call<NodeStatus>('node_status')
console.log(`synced to height ${height}`)
await Promise.all([sourceNode.stop(), syncingNode.stop()])
