import { asError, printable, sleep } from '@chainmesh/core'
import { getBackoffMs } from '@chainmesh/core/internal'
import { pEvent } from 'p-event'
import type { GossipBridgeComponents } from './types.js'
import type { Multiaddr } from '@multiformats/multiaddr'

// The node manager's schedule: fast for nodes that start together, and reconnecting within a minute after an outage.
const REDIAL_BACKOFF = { initialMs: 200, maxMs: 60_000 }

// A connection of this age resets the back-off.
const STABLE_CONNECTION_MS = 30_000

/**
 * Redials `address` until `signal` aborts. Gossipsub has no peer discovery, and libp2p stops redialling a lost peer.
 */
export async function maintainConnection(
  { connectionManager, nodeManager: { clock, random } }: GossipBridgeComponents,
  address: Multiaddr,
  { signal, onUnreachable }: { signal: AbortSignal; onUnreachable: (reason: string) => void }
): Promise<void> {
  for (let retryCount = 1; !signal.aborted; retryCount++) {
    try {
      const connection = await connectionManager.openConnection(address, { signal })
      const openedAt = clock.now()
      if (connection.status === 'open') await pEvent(connection, 'close', { signal })
      if (clock.now() - openedAt >= STABLE_CONNECTION_MS) retryCount = 1
    } catch (error) {
      if (signal.aborted) return
      onUnreachable(printable(asError(error).message))
    }
    // `sleep` rejects only if `signal` aborts, which ends the loop.
    await sleep(clock, getBackoffMs({ ...REDIAL_BACKOFF, random }, retryCount), signal).catch(() => {})
  }
}
