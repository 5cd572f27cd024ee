/** Decides when the next probe is due, and selects its target. */
import { LRUCache } from 'lru-cache'
import { sampleAcrossBuckets } from '../bucketed-peer-table.js'
import type { AddressBookEntry, DialTarget } from '../discovery/address-entry.js'
import type { LocalView } from './sample-assessment.js'
import type { Random } from '@chainmesh/core'

// Half of Bitcoin Core's feeler interval, so that even a few nodes find the other side of a partition within minutes.
const PROBE_INTERVAL_MS = 60_000

// After a failed probe, which says nothing about the network, and while the tip is stale.
const SHORT_PROBE_INTERVAL_MS = 15_000

// While a peer claims a heavier head and the local one does not move, as when every peer has pruned the next block.
const STARVED_PROBE_INTERVAL_MS = 3000
const STARVED_AFTER_MS = 30_000

// The tip is stale after three times the recent block interval, as in Bitcoin Core. A chain may be idle for good, so
// the faster probing ends.
const STALE_INTERVAL_COUNT = 3
const STALE_PROBING_MS = 10 * 60_000

// A head rarely changes a decision within this time, and the other node is spared a flood of probes.
const MIN_REPROBE_MS = 30_000

// Release 0.1.0 takes a probe for a join, and logs it.
const MIN_LEGACY_REPROBE_MS = 10 * 60_000

// Most of a default peer set.
const MAX_LOST_PEERS = 32

/** A peer whose connection failed. */
interface LostPeer {
  runId: number
  /** It timed out, or a dial has failed since. */
  wasUnreachable: boolean
}

export class ProbeScheduler {
  readonly #random: Random
  readonly #probeTimes = new WeakMap<DialTarget, number>()
  readonly #lostPeers = new LRUCache<string, LostPeer>({ max: MAX_LOST_PEERS })
  readonly #legacyTargets = new WeakSet<DialTarget>()
  #lastProbe: { at: number; jitter: number; hasFailed: boolean }
  #localWeight: bigint | undefined
  #advancedAt: number
  #blockIntervalMs: number = Infinity
  #behindSince: number = Infinity

  constructor(random: Random, now: number) {
    this.#random = random
    this.#lastProbe = { at: now, jitter: 1, hasFailed: false }
    this.#advancedAt = now
  }

  /** Call periodically, and before `getNextProbeAt`. */
  observeHeads({ head, peers, now }: LocalView): void {
    if (head === undefined) return
    if (head.weight !== (this.#localWeight ?? head.weight)) {
      this.#blockIntervalMs = now - this.#advancedAt
      this.#advancedAt = now
      this.#behindSince = Infinity
    }
    this.#localWeight = head.weight
    const isBehind = peers.some(({ peer }) => (peer.head?.weight ?? 0n) > head.weight)
    this.#behindSince = isBehind ? Math.min(this.#behindSince, now) : Infinity
  }

  getNextProbeAt(now: number): number {
    const { at, jitter, hasFailed } = this.#lastProbe
    const staleMs = now - this.#advancedAt - Math.max(STALE_INTERVAL_COUNT * this.#blockIntervalMs, STARVED_AFTER_MS)
    const starvedMs = now - this.#behindSince - STARVED_AFTER_MS
    // A false claim can last for ever, so the shortest interval ends too.
    if (starvedMs >= 0 && starvedMs < STALE_PROBING_MS) return at + jitter * STARVED_PROBE_INTERVAL_MS
    const isUrgent = hasFailed || starvedMs >= 0 || (staleMs >= 0 && staleMs < STALE_PROBING_MS)
    return at + jitter * (isUrgent ? SHORT_PROBE_INTERVAL_MS : PROBE_INTERVAL_MS)
  }

  /**
   * Starts the next interval. It draws a category (lost peers, `bootstrapTargets`, or addresses that are proven or not,
   * and reachable or not), so that a large one cannot starve the others, and takes its least recently probed target.
   */
  selectTarget(entries: AddressBookEntry[], bootstrapTargets: DialTarget[], now: number): DialTarget | undefined {
    this.#lastProbe = { at: now, jitter: 0.5 + this.#random(), hasFailed: false }
    const getProbedAt = (target: DialTarget): number => this.#probeTimes.get(target) ?? -Infinity
    const getCategory = ({ peer, tier, isReachable }: AddressBookEntry): string =>
      this.#lostPeers.has(peer) ? 'lost' : `${tier === 'proven'} ${isReachable}`
    const getMinIntervalMs = (target: DialTarget): number =>
      this.#legacyTargets.has(target) && !this.#lostPeers.has(target.peer!) ? MIN_LEGACY_REPROBE_MS : MIN_REPROBE_MS
    const categories = [...Map.groupBy(entries, getCategory).values(), bootstrapTargets]
      .map((targets: DialTarget[]) => targets.filter(target => now - getProbedAt(target) >= getMinIntervalMs(target)))
      .filter(targets => targets.length > 0)
    const targets = categories[Math.floor(this.#random() * categories.length)]
    if (targets === undefined) return undefined
    const oldestProbeAt = targets.reduce((oldestAt, target) => Math.min(oldestAt, getProbedAt(target)), Infinity)
    const oldestTargets = targets
      .filter(target => getProbedAt(target) === oldestProbeAt)
      .map(target => ({ target, group: 'group' in target ? String(target.group) : '' }))
    const { target } = sampleAcrossBuckets(oldestTargets, this.#random).next().value!
    this.#probeTimes.set(target, now)
    return target
  }

  recordProbeResult(target: DialTarget, result: 'responded' | 'legacy' | 'failed'): void {
    if (result === 'failed') this.#lastProbe.hasFailed = true
    else this.#legacyTargets[result === 'legacy' ? 'add' : 'delete'](target)
  }

  recordLostPeer(peer: string, lostPeer: LostPeer): void {
    this.#lostPeers.set(peer, lostPeer)
  }

  recordDialFailure(peer: string): void {
    const lostPeer = this.#lostPeers.peek(peer)
    if (lostPeer !== undefined) lostPeer.wasUnreachable = true
  }

  /**
   * Returns true if `peer` was unreachable without having restarted. That was a partition, whose sides may have equal
   * heads and still need a link.
   */
  recordContact(peer: string, runId: number): boolean {
    const lostPeer = this.#lostPeers.peek(peer)
    this.#lostPeers.delete(peer)
    return lostPeer?.wasUnreachable === true && lostPeer.runId === runId
  }
}
