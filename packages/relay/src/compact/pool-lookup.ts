import { ChainmeshError, sleep } from '@chainmesh/core'
import type { Clock, Mempool } from '@chainmesh/core'
import type { PortGate } from '@chainmesh/core/internal'

// After this time the full block is faster. Every later block waits behind the lookup, so it must end.
const LOOKUP_TIMEOUT_MS = 5000

/** Calls `mempool.get`. Rejects with `TIMEOUT` if the pool does not respond. */
export async function getPooledTxs(
  mempool: Mempool,
  ids: Uint8Array[],
  gate: PortGate,
  clock: Clock
): Promise<Array<Uint8Array | undefined>> {
  const pooledTxs = await sleep(clock, LOOKUP_TIMEOUT_MS, Promise.resolve(gate.call(() => mempool.get(ids))))
  if (pooledTxs !== undefined) return pooledTxs
  throw new ChainmeshError('TIMEOUT', `mempool.get did not return within ${LOOKUP_TIMEOUT_MS} ms`)
}
