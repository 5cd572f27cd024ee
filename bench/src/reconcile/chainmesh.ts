import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as delay } from 'node:timers/promises'
import { intake } from '@chainmesh/intake'
import { mempoolSync } from '@chainmesh/mempool-sync'
import { Query } from '@chainmesh/mempool-sync/internal'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import type { Pools } from './pools.ts'
import type { Peers } from '@chainmesh/core'
import type { MempoolSyncCounts } from '@chainmesh/mempool-sync'
import type { Libp2p } from '@libp2p/interface'

const DIGEST_QUERY_BYTES = Query.encode({ digest: new Uint8Array(16) }).length

// Long enough for a redundant round to appear in the byte count.
const OBSERVATION_MS = 1000
const TIMEOUT_MS = 30_000

async function startNode(
  txs: Uint8Array[]
): Promise<{ host: Libp2p<{ nodeManager: Peers }>; mempool: MemoryPool; counts: MempoolSyncCounts }> {
  const [chain, mempool] = [new MemoryChain(), new MemoryPool()]
  mempool.add(txs)
  const host = await loopbackHost({
    nodeManager: nodeManager({ chain, minPeers: 0 }),
    intake: intake({ chain, mempool }),
    // Allows only the round that a new connection triggers.
    mempoolSync: mempoolSync({ intervalMs: TIMEOUT_MS })
  })
  return { host, mempool, counts: host.services.mempoolSync.counts }
}

/**
 * Two real hosts on one event loop, each of which fetches its missing transactions. `bytes` is the larger direction's,
 * including its digest. `stallMs` is the longest gap between the ticks of a 1 ms timer.
 */
export async function measureChainmesh({
  local,
  remote,
  missingCount
}: Pools): Promise<{ bytes: number; stallMs: number; elapsedMs: number }> {
  const [a, b] = [await startNode(local), await startNode(remote)]
  try {
    await connect(a.host, b.host)
    const stalls = monitorEventLoopDelay({ resolution: 1 })
    stalls.enable()
    const startedAt = performance.now()
    while ([a, b].some(({ mempool }) => mempool.size < local.length + missingCount)) {
      if (performance.now() > startedAt + TIMEOUT_MS)
        throw new Error(`the pools did not converge within ${TIMEOUT_MS} ms`)
      await delay(5)
    }
    const elapsedMs = performance.now() - startedAt
    await delay(OBSERVATION_MS)
    stalls.disable()
    return {
      bytes: DIGEST_QUERY_BYTES + Math.max(a.counts.overheadBytes, b.counts.overheadBytes),
      stallMs: stalls.max / 1e6,
      elapsedMs
    }
  } finally {
    await Promise.all([a.host.stop(), b.host.stop()])
  }
}
