/** The measured program, which is the same in the page and in the Node process. */
import { chainmesh } from 'chainmesh/plugins'
import { MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import { createLibp2p } from 'libp2p'
import { hostOptions } from './host-options.ts'

export interface SyncTarget {
  address: string
  height: number
}

export async function syncChain({ address, height }: SyncTarget): Promise<{ blocksPerSecond: number }> {
  const chain = new MemoryChain()
  const services = chainmesh({ chain, mempool: new MemoryPool(), bootstrap: [address] })
  const host = await createLibp2p({ ...hostOptions, services, start: false })
  const startedAt = performance.now()
  await host.start()
  await until(chain, 'head', () => chain.status().height === height)
  const blocksPerSecond = height / ((performance.now() - startedAt) / 1000)
  await host.stop()
  return { blocksPerSecond }
}
