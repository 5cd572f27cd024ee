/** Runs nodes of the checkout in its argument, on the parent's requests. It exits on disconnection. */
import { join } from 'node:path'
import type * as nodePackage from '@chainmesh/node'
import type * as testkitPackage from '@chainmesh/testkit'

/** Starts one node for each list of addresses, or else reports the process's usage. */
export type Request = { bootstrapLists: string[][]; minPeers?: number } | 'usage'

export interface Usage {
  cpuMs: number
  /** Of the first node. */
  peerCount: number
}

const checkout = process.argv[2]!
const { createNode } = (await import(join(checkout, 'dist/node.js'))) as typeof nodePackage
const { MemoryChain, MemoryPool } = (await import(join(checkout, 'dist/testkit.js'))) as typeof testkitPackage
const nodes: nodePackage.ChainmeshNode[] = []

async function handleRequest(request: Request): Promise<Usage | string[]> {
  if (request === 'usage') {
    const { user, system } = process.cpuUsage()
    return { cpuMs: (user + system) / 1000, peerCount: nodes[0]!.status().peers }
  }
  const { bootstrapLists, minPeers } = request
  for (const bootstrap of bootstrapLists)
    nodes.push(
      await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), bootstrap, nodeManager: { minPeers } })
    )
  return nodes.slice(-bootstrapLists.length).map(({ addresses }) => addresses[0]!)
}

process.on('disconnect', () => process.exit())
process.on('message', (request: Request) => void handleRequest(request).then(response => process.send!(response)))
