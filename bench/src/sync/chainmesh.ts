import { createNode } from '@chainmesh/node'
import { openChain } from '@chainmesh/store'
import { MemoryPool, until } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import { generateBatches, GENESIS } from './contender.ts'
import type { Contender } from './contender.ts'

/** A full node on the LMDB chain, with every setting at its default. The default rules link blocks by their SHA-256. */
export const contender: Contender = {
  async seed(directory, workload) {
    const chain = await openChain({ directory, genesis: GENESIS })
    for (const batch of generateBatches(workload)) await chain.import(batch)
    await chain.flush()
    const node = await createNode({ chain, mempool: new MemoryPool() })
    return node.addresses[0]!
  },

  async startDownloader(directory, { blocks }, address) {
    const chain = await openChain({ directory, genesis: GENESIS })
    const node = await createNode({ chain, mempool: new MemoryPool() })
    return {
      async download() {
        await node.host.dial(multiaddr(address))
        await until(chain, 'head', () => chain.status().height === blocks)
        await chain.flush()
      },
      readBlock: async index => chain.read(index + 1, 1, Infinity)[0]!
    }
  }
}
