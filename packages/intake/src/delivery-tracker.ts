/**
 * Determines whether a peer has a transaction that this node has accepted.
 *
 * The relay has no acknowledgements, so while a caller waits, the tracker polls peers through the probes that the
 * protocol services register. A block that contains the transaction, or a peer that sends it, also confirms delivery.
 * Without a caller, the cost is one comparison per batch.
 */
import { Alarm, keyOf, sleep } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import type { Arrival } from './source.js'
import type { Clock, Peers } from '@chainmesh/core'

// Above the broadcast queue's default `maxEntries`. An evicted id costs one more probe.
const MAX_WATCHED_IDS = 262_144

// The idle timeout, after which all ids are deleted. It is twice the broadcast queue's longest default back-off.
const IDLE_TIMEOUT_MS = 600_000

// The poll interval doubles from about a LAN round trip up to a slow Internet round trip.
const MIN_POLL_INTERVAL_MS = 4
const MAX_POLL_INTERVAL_MS = 250

// The peers probed per poll. One confirmation suffices, and the second peer is a fallback if the first is slow.
// Successive polls rotate through all peers.
const PEERS_PER_POLL = 2
const MAX_TXS_PER_PROBE = 1024
const PROBE_TIMEOUT_MS = 10_000

export type PooledTx = Pick<Arrival, 'id' | 'item'>

/** A protocol-specific check of whether a peer has transactions. */
export interface DeliveryProbe {
  /** Whether the probe sends the transaction bodies. If so, it is used only for peers that no other probe lists. */
  readonly sendsBodies: boolean
  listPeers(): Iterable<string>
  /** Returns the subset of `txs` that the peer has. A rejection counts as an empty result. */
  probePeer(peer: string, txs: PooledTx[], signal: AbortSignal): Promise<PooledTx[]>
}

interface DeliveryWaiter extends PooledTx {
  /** Whether a probe with `sendsBodies` has the transaction in flight. */
  isSending: boolean
  callbacks: Set<(isDelivered: boolean) => void>
}

export class DeliveryTracker {
  readonly #components: { nodeManager: Peers }
  readonly #probes = new Set<DeliveryProbe>()
  /** Maps each id passed to `waitForDelivery` to whether its delivery has been confirmed since. */
  readonly #watchedIds = new LRUCache<string, boolean>({ maxSize: MAX_WATCHED_IDS, sizeCalculation: () => 1 })
  readonly #waiters = new Map<string, DeliveryWaiter>()
  readonly #probesInFlight = new Map<string, Timeout>()
  #timer: Alarm | undefined
  #pollIntervalMs: number = MIN_POLL_INTERVAL_MS
  #lastWatchAt: number = 0
  #nextPeerIndex: number = 0

  constructor(components: { nodeManager: Peers }) {
    this.#components = components
  }

  get #clock(): Clock {
    return this.#components.nodeManager.clock
  }

  start(): void {
    this.#timer = new Alarm(this.#clock, () => {
      this.#pollPeers()
    })
  }

  stop(): void {
    this.#timer?.clear()
    this.#timer = undefined
    for (const timeout of this.#probesInFlight.values()) timeout.abort()
    this.#failWaiters()
  }

  addProbe(probe: DeliveryProbe): void {
    this.#probes.add(probe)
  }

  removeProbe(probe: DeliveryProbe): void {
    this.#probes.delete(probe)
  }

  /**
   * Returns whether a peer or a block has the transaction: false after `timeoutMs`, or as soon as there is no peer to
   * probe. With a `timeoutMs` of 0 it sends nothing, and only reports a confirmation received since an earlier call.
   */
  async waitForDelivery({ id, item }: PooledTx, timeoutMs: number): Promise<boolean> {
    const key = keyOf(id)
    if (this.#watchedIds.get(key) === true) return this.#watchedIds.delete(key)
    this.#watchedIds.set(key, false)
    this.#lastWatchAt = this.#clock.now()
    if (timeoutMs <= 0 || this.#timer === undefined) return false

    const waiter: DeliveryWaiter = this.#waiters.get(key) ?? { id, item, isSending: false, callbacks: new Set() }
    const { promise, resolve } = Promise.withResolvers<boolean>()
    waiter.callbacks.add(resolve)
    this.#waiters.set(key, waiter)
    this.#pollIntervalMs = MIN_POLL_INTERVAL_MS
    this.#timer.scheduleBy(0)
    const isDelivered = (await sleep(this.#clock, timeoutMs, promise)) === true
    waiter.callbacks.delete(resolve)
    if (waiter.callbacks.size === 0) this.#waiters.delete(key)
    if (isDelivered) this.#watchedIds.delete(key)
    return isDelivered
  }

  /** Whether any id is watched. A hot path can skip `confirm` while it is false. */
  get isWatching(): boolean {
    if (this.#watchedIds.size > 0 && this.#clock.now() > this.#lastWatchAt + IDLE_TIMEOUT_MS) this.#watchedIds.clear()
    return this.#watchedIds.size > 0
  }

  /** Records that a peer or a block has `txs`. */
  confirm(txs: Iterable<{ id: Uint8Array }>): void {
    for (const { id } of txs) {
      const key = keyOf(id)
      if (this.#watchedIds.has(key)) this.#watchedIds.set(key, true)
      for (const resolve of this.#waiters.get(key)?.callbacks ?? []) resolve(true)
    }
  }

  #pollPeers(): void {
    if (this.#waiters.size === 0) return
    const probeByPeer = new Map<string, DeliveryProbe>()
    for (const probe of this.#probes) {
      for (const peer of probe.listPeers()) {
        if (!probe.sendsBodies || !probeByPeer.has(peer)) probeByPeer.set(peer, probe)
      }
    }
    if (probeByPeer.size === 0) return this.#failWaiters()
    const idlePeers = [...probeByPeer.keys()].filter(peer => !this.#probesInFlight.has(peer))
    for (let remainingProbes = Math.min(PEERS_PER_POLL, idlePeers.length); remainingProbes > 0; remainingProbes--) {
      const peer = idlePeers[this.#nextPeerIndex++ % idlePeers.length]!
      void this.#probePeer(peer, probeByPeer.get(peer)!)
    }
    this.#timer?.scheduleBy(this.#clock.now() + this.#pollIntervalMs)
    this.#pollIntervalMs = Math.min(2 * this.#pollIntervalMs, MAX_POLL_INTERVAL_MS)
  }

  async #probePeer(peer: string, probe: DeliveryProbe): Promise<void> {
    const { sendsBodies } = probe
    const waiters = this.#waiters
      .values()
      .filter(({ isSending }) => !(sendsBodies && isSending))
      .take(MAX_TXS_PER_PROBE)
      .toArray()
    if (waiters.length === 0) return
    using timeout = new Timeout(this.#clock, PROBE_TIMEOUT_MS)
    this.#probesInFlight.set(peer, timeout)
    if (sendsBodies) for (const waiter of waiters) waiter.isSending = true
    this.confirm(await probe.probePeer(peer, waiters, timeout.signal).catch(() => []))
    if (sendsBodies) for (const waiter of waiters) waiter.isSending = false
    this.#probesInFlight.delete(peer)
  }

  #failWaiters(): void {
    for (const { callbacks } of this.#waiters.values()) for (const resolve of callbacks) resolve(false)
  }
}
