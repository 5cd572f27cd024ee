/** A full node on the LMDB chain, with default settings, that downloads the chain and prints its timing. */
import { createNode } from '@chainmesh/node'
import { openChain } from '@chainmesh/store'
import { makeGenesis, MemoryPool, until } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import { hashBlocks } from '../sync/contender.ts'
import { BLOCK_COUNT } from './topology.ts'
import { TextbookScheduler } from './textbook.ts'
import type { TextbookComponents } from './textbook.ts'

export type Scheduler = 'chainmesh' | 'textbook'

export interface Downloaded {
  seconds: number
  /** This process's CPU time over the same interval. */
  cpuSeconds: number
  digest: string
}

const [scheduler, directory, ...addresses] = process.argv.slice(2) as [Scheduler, string, ...string[]]
const chain = await openChain({ directory, genesis: makeGenesis() })
const services =
  scheduler === 'textbook'
    ? { blockSync: (components: TextbookComponents) => new TextbookScheduler(components) }
    : undefined
const node = await createNode({ chain, mempool: new MemoryPool(), services })

const startedAt = performance.now()
const cpuBefore = process.cpuUsage()
await Promise.all(addresses.map(async address => node.host.dial(multiaddr(address))))
await until(chain, 'head', () => chain.status().height === BLOCK_COUNT)
await chain.flush()
const seconds = (performance.now() - startedAt) / 1000
const { user, system } = process.cpuUsage(cpuBefore)

function* readStoredBlocks(): Generator<Uint8Array> {
  for (let height = 1; height <= BLOCK_COUNT; height++) yield chain.read(height, 1, Infinity)[0]!
}
console.log(
  JSON.stringify({
    seconds,
    cpuSeconds: (user + system) / 1e6,
    digest: await hashBlocks(readStoredBlocks())
  } satisfies Downloaded)
)
