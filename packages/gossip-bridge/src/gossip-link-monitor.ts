import { Alarm } from '@chainmesh/core'
import { waitForRoundTrip } from '@chainmesh/core/internal'
import type { Clock } from '@chainmesh/core'
import type { Connection } from '@libp2p/interface'

// Silence is counted in checks and not in time, so that a pause of the local process is not held against a peer.
const CHECK_INTERVAL_MS = 5000
const CHECKS_UNTIL_PROBE = 2
const CHECKS_UNTIL_DEAD = 6

export interface PeerActivity {
  connection: Connection
  /** The bytes received on the peer's gossipsub stream. */
  receivedBytes: number
  /** The bytes buffered for sending to the peer. */
  backlogBytes: number
}

export interface GossipLinkMonitorInit {
  clock: Clock
  listPeers(): PeerActivity[]
  onDead(connection: Connection, reason: string): void
}

interface ConnectionState extends Omit<PeerActivity, 'connection'> {
  silentCheckCount: number
  probe: AbortController | undefined
}

/**
 * Detects a gossipsub peer whose link has died without closing. The node manager monitors only Chainmesh peers, and
 * `createNode` disables libp2p's own check. A probe can wait behind bulk data, so any transfer counts as a response.
 */
export class GossipLinkMonitor {
  readonly #init: GossipLinkMonitorInit
  readonly #timer: Alarm
  readonly #states = new Map<Connection, ConnectionState>()

  constructor(init: GossipLinkMonitorInit) {
    this.#init = init
    this.#timer = new Alarm(init.clock, () => this.#checkPeers())
  }

  start(): void {
    this.#timer.scheduleBy(this.#init.clock.now() + CHECK_INTERVAL_MS)
  }

  stop(): void {
    this.#timer.clear()
    this.#retainConnections(new Set())
  }

  #checkPeers(): void {
    const peers = this.#init.listPeers()
    this.#retainConnections(new Set(peers.map(({ connection }) => connection)))
    for (const { connection, receivedBytes, backlogBytes } of peers) {
      const initialState = { receivedBytes, backlogBytes, silentCheckCount: 0, probe: undefined }
      const state = this.#states.getOrInsert(connection, initialState)
      const hasTransferred = receivedBytes !== state.receivedBytes || backlogBytes < state.backlogBytes
      const silentCheckCount = hasTransferred ? 0 : state.silentCheckCount + 1
      Object.assign(state, { receivedBytes, backlogBytes, silentCheckCount })
      if (silentCheckCount >= CHECKS_UNTIL_DEAD)
        this.#init.onDead(connection, `the peer has not responded for ${CHECKS_UNTIL_DEAD * CHECK_INTERVAL_MS} ms`)
      else if (silentCheckCount >= CHECKS_UNTIL_PROBE && state.probe === undefined)
        void this.#probeConnection(connection, state)
    }
    this.start()
  }

  async #probeConnection(connection: Connection, state: ConnectionState): Promise<void> {
    const { signal } = (state.probe = new AbortController())
    const [{ status }] = await Promise.allSettled([
      waitForRoundTrip(async (protocol, options) => connection.newStream(protocol, options), signal)
    ])
    if (status === 'fulfilled') state.silentCheckCount = 0
    state.probe = undefined
  }

  #retainConnections(connections: Set<Connection>): void {
    for (const [connection, { probe }] of this.#states) {
      if (connections.has(connection)) continue
      probe?.abort()
      this.#states.delete(connection)
    }
  }
}
