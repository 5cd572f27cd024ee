import { equalBytes } from '@chainmesh/core'
import type { ExcludedBlock, ExclusionProbe, ExclusionRetry } from './actions.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'

// Each retains a block or a header. Beyond it the oldest is dropped, and its branch may be downloaded once more.
const MAX_EXCLUSIONS = 8

// How soon `reconsider` takes effect, and how often a growing excluded branch is probed.
const CHECK_INTERVAL_MS = 1000

// A retry validates the block, so the interval is at least this multiple of its duration.
const RETRY_DURATION_FACTOR = 20

// An exclusion without peers is retained this long, for a peer that reconnects.
const UNUSED_TTL_MS = 600_000

interface ExclusionEntry {
  block: ExcludedBlock
  /** `Infinity` while a retry is in progress. */
  retryAt: number
  usedAt: number
}

/**
 * Tracks the blocks that a local decision excludes, and the peers whose branches contain them. Such a peer's claim is
 * ignored, without a penalty. One hash shows whether a peer is still on that branch, and a local retry of the block
 * shows whether the decision still holds.
 */
export class ExclusionTracker {
  readonly #registry: SyncPeerRegistry
  #exclusions: ExclusionEntry[] = []
  /** The time from which each peer may be probed: `Infinity` while a probe is in progress. */
  readonly #probeAtByPeer = new WeakMap<SyncPeer, number>()

  constructor(registry: SyncPeerRegistry) {
    this.#registry = registry
  }

  getNextTickAt(now: number): number {
    return this.#exclusions.length === 0 ? Infinity : now + CHECK_INTERVAL_MS / 2
  }

  /** The branch of `head`, which `peer` claimed, contains `block`. */
  addExclusion(block: ExcludedBlock, peer: SyncPeer, headHash: Uint8Array, now: number): void {
    let exclusion = this.#exclusions.find(other => equalBytes(other.block.hash, block.hash))
    if (exclusion === undefined) {
      if (this.#exclusions.length === MAX_EXCLUSIONS) this.#removeExclusion(this.#exclusions[0]!)
      this.#exclusions.push((exclusion = { block, retryAt: now + CHECK_INTERVAL_MS, usedAt: now }))
      for (const otherPeer of this.#registry.peers) otherPeer.isProbed = false
    }
    peer.exclusion = { block: exclusion.block, headHash }
    this.#registry.hasExclusions = true
  }

  runTick(now: number): void {
    if (this.#exclusions.length === 0) return
    const { peers, actions } = this.#registry
    for (const exclusion of this.#exclusions) {
      if (peers.some(peer => peer.exclusion?.block === exclusion.block)) exclusion.usedAt = now
      if (now - exclusion.usedAt >= UNUSED_TTL_MS) this.#removeExclusion(exclusion)
      if (exclusion.usedAt < now || now < exclusion.retryAt) continue
      exclusion.retryAt = Infinity
      actions.push({ type: 'check', check: { type: 'exclusion-retry', block: exclusion.block, startedAt: now } })
    }
    const blocks = this.#exclusions.map(({ block }) => block)
    for (const peer of blocks.length === 0 ? [] : peers) {
      const { id, head, exclusion } = peer
      const needsProbe =
        exclusion === undefined ? !peer.isProbed && now >= peer.dueAt : !equalBytes(exclusion.headHash, head.hash)
      if (!needsProbe || now < (this.#probeAtByPeer.get(peer) ?? now)) continue
      this.#probeAtByPeer.set(peer, Infinity)
      const heights = blocks.map(({ height }) => height)
      actions.push({
        type: 'check',
        check: { type: 'exclusion-probe', peer: id, headHash: head.hash, blocks, heights }
      })
    }
  }

  /** `hashes` is undefined if the request failed. */
  onProbeEnded({ peer: id, headHash, blocks }: ExclusionProbe, hashes: Uint8Array[] | undefined, now: number): void {
    const peer = this.#registry.peersById.get(id)
    if (peer === undefined) return
    const block = blocks.find(({ hash }, index) => hashes !== undefined && equalBytes(hash, hashes[index]!))
    const isExcluded = this.#exclusions.some(exclusion => exclusion.block === block)
    this.#probeAtByPeer.set(peer, isExcluded || hashes === undefined ? now + CHECK_INTERVAL_MS : now)
    if (hashes === undefined) return
    peer.isProbed = true
    peer.exclusion = isExcluded ? { block: block!, headHash } : undefined
  }

  onRetryEnded({ block, startedAt }: ExclusionRetry, isExcluded: boolean, now: number): void {
    const exclusion = this.#exclusions.find(other => other.block === block)
    if (exclusion === undefined) return
    exclusion.retryAt = now + Math.max(CHECK_INTERVAL_MS, RETRY_DURATION_FACTOR * (now - startedAt))
    if (isExcluded) return
    // The retry has stored the block, so the blocks before it need no second download.
    for (const peer of this.#registry.peers) {
      if (peer.exclusion?.block === block && 'block' in block.evidence)
        peer.resumeFrom = { height: block.height, hash: block.hash }
    }
    this.#removeExclusion(exclusion)
  }

  #removeExclusion(exclusion: ExclusionEntry): void {
    this.#exclusions = this.#exclusions.filter(other => other !== exclusion)
    this.#registry.hasExclusions = this.#exclusions.length > 0
    for (const peer of this.#registry.peers) {
      if (peer.exclusion?.block !== exclusion.block) continue
      peer.exclusion = undefined
      peer.isProbed = false
      peer.mayBeExcluded = true
    }
  }
}
