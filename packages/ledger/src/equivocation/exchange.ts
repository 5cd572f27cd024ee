/**
 * The `equivocations` protocol. Nodes download only the heavier of two branches, so most would see only one of the two
 * blocks. A node sends its proofs to each peer that joins, and to all peers when it records a new one.
 */
import { Alarm, requestResponse } from '@chainmesh/core'
import { NODE_MANAGER_CAPABILITY } from '@chainmesh/core/internal'
import { serviceDependencies, start, stop } from '@libp2p/interface'
import { MAX_AUTHORITIES } from '../genesis.js'
import { PROOF_BYTES } from './detector.js'
import type { EquivocationDetector } from './detector.js'
import type { Peer, ProtocolComponents, RequestResponse } from '@chainmesh/core'
import type { Logger, Metrics, Startable } from '@libp2p/interface'

// A reorganisation can produce thousands of proofs at once, of which only each authority's latest is sent.
const MIN_BROADCAST_INTERVAL_MS = 500

// Several times the rate that `MIN_BROADCAST_INTERVAL_MS` allows an honest peer.
const MAX_REQUESTS_PER_SECOND = 10

const EMPTY_RESPONSE = new Uint8Array(0)

export interface EquivocationComponents extends ProtocolComponents {
  metrics?: Metrics | undefined
}

export class EquivocationExchange implements Startable {
  readonly [Symbol.toStringTag] = '@chainmesh/equivocations'
  readonly [serviceDependencies] = [NODE_MANAGER_CAPABILITY]

  readonly #components: EquivocationComponents
  readonly #detector: EquivocationDetector
  readonly #log: Logger
  readonly #requests: RequestResponse
  #alarm: Alarm | undefined
  #broadcastAt = -Infinity

  constructor(components: EquivocationComponents, detector: EquivocationDetector) {
    this.#components = components
    this.#detector = detector
    this.#log = components.logger.forComponent('chainmesh:equivocations')
    this.#requests = requestResponse({
      name: 'equivocations',
      handler: (proofs, { peer }) => this.#receiveProofs(proofs, peer),
      maxRequestBytes: MAX_AUTHORITIES * PROOF_BYTES,
      maxResponseBytes: 1,
      maxRequestsPerSecond: MAX_REQUESTS_PER_SECOND
    })(components)
    const counter = components.metrics?.registerCounter('chainmesh_equivocations_total', {
      help: 'Slots for which an authority is known to have signed two blocks'
    })
    if (counter !== undefined)
      detector.on('equivocation', () => {
        counter.increment()
      })
  }

  async start(): Promise<void> {
    const { nodeManager } = this.#components
    this.#alarm = new Alarm(nodeManager.clock, () => {
      this.#broadcastAt = nodeManager.clock.now()
      nodeManager.list().forEach(this.#sendProofs)
    })
    this.#detector.on('equivocation', this.#scheduleBroadcast)
    // Started first, so that its listeners run before `#sendProofs` when a peer joins.
    const startPromise = start(this.#requests)
    nodeManager.on('join', this.#sendProofs)
    await startPromise
  }

  async stop(): Promise<void> {
    this.#components.nodeManager.off('join', this.#sendProofs)
    this.#detector.off('equivocation', this.#scheduleBroadcast)
    this.#alarm?.clear()
    await stop(this.#requests)
  }

  readonly #scheduleBroadcast = (): void => {
    this.#alarm?.scheduleBy(this.#broadcastAt + MIN_BROADCAST_INTERVAL_MS)
  }

  readonly #sendProofs = ({ id }: Peer): void => {
    const proofs = this.#detector.getProofs()
    if (proofs.length === 0) return
    this.#requests.request(id, proofs).catch((error: unknown) => {
      this.#log('cannot send to %s - %e', id, error)
    })
  }

  #receiveProofs(proofs: Uint8Array, peer: string): Uint8Array {
    for (let offset = 0; offset < proofs.byteLength; offset += PROOF_BYTES) {
      const rejection = this.#detector.addProof(proofs.subarray(offset, offset + PROOF_BYTES))
      if (rejection === undefined) continue
      this.#components.nodeManager.report(peer, { type: 'invalid', reason: `equivocations: ${rejection.reason}` })
      break
    }
    return EMPTY_RESPONSE
  }
}
