/**
 * The state machine that decides whether the node looks for a snapshot, and whether block imports wait for it.
 *
 * A pinned snapshot is *required* while the head is known to be below it: at the genesis, or once its manifest has been
 * verified. Any other head may already be past it, as after a restart with the same option, so that node runs as usual
 * and only polls the peers that are ahead. Other snapshots need the chain's rule, and a node that is new or *stranded*:
 * its peers have pruned its next block.
 */
import type { SearchGoal } from './offer-tracker.js'
import type { Head } from '@chainmesh/core'

// Prompt for an operator who has just created the snapshot, at 40 bytes a request.
const POLL_INTERVAL_MS = 2000

// For a node that is probably past its pinned snapshot.
const PASSIVE_POLL_INTERVAL_MS = 30_000

// A new node's imports wait this long for a peer that is slow to supply its offers or a manifest.
const SEARCH_PAUSE_MS = 3000

// Its search continues beside block sync for this long, in which it meets its other peers.
const NEW_NODE_SEARCH_MS = 30_000

// An unpinned snapshot may prove false only when it is complete, so after this time block sync runs beside it.
const MAX_UNPINNED_PAUSE_MS = 120_000

// A restore drops the earlier blocks, so the node first waits this long for a peer that has the next one.
const STRANDED_DELAY_MS = 5000

// After this time without a block, a peer's claim to have the next one is disregarded.
const UNSERVED_CLAIM_MS = 300_000

export interface SearchDecision extends SearchGoal {
  isPinRequired: boolean
  isStranded: boolean
  /** Whether imports wait for pending offers and checks. */
  pausesForSearch: boolean
  /** Whether imports wait for the download of an unpinned snapshot. */
  pausesForDownload: boolean
}

export class SearchPolicy {
  #pinnedId: string | undefined
  #pinnedHeight: number | undefined
  readonly #canAuthenticate: boolean
  /** When a new node met its first peer that is ahead. */
  #firstSearchAt: number | undefined
  /** When its search began, or began again. */
  #searchAt: number = -Infinity
  /** Since when the head has been at `height`, with a peer that has pruned the next block. */
  #prunedGap: { height: number; since: number } | undefined

  constructor(pinnedId: string | undefined, canAuthenticate: boolean) {
    this.#pinnedId = pinnedId
    this.#canAuthenticate = canAuthenticate
  }

  /** Whether a later `getDecision` may differ although no peer has joined or changed its head. */
  get isTimeDependent(): boolean {
    return this.#prunedGap !== undefined || this.#searchAt > -Infinity
  }

  get canSearch(): boolean {
    return this.#pinnedId !== undefined || this.#canAuthenticate
  }

  /** The height of the pinned snapshot has been verified. */
  setPinnedHeight(height: number): void {
    this.#pinnedHeight = height
  }

  /** A peer that serves snapshots has joined. */
  onPeerJoined(peerHead: Head, localHead: Head, now: number): void {
    if (this.#pinnedId !== undefined || !this.#canAuthenticate || localHead.height > 0 || peerHead.height === 0) return
    this.#firstSearchAt ??= now
    if (now - this.#searchAt >= NEW_NODE_SEARCH_MS) this.#searchAt = now
  }

  /** A new node searches again after a download has failed. */
  onDownloadEnded(isRestored: boolean, now: number): void {
    if (isRestored) this.#firstSearchAt = undefined
    this.#searchAt = this.#firstSearchAt === undefined ? -Infinity : now
  }

  getDecision(localHead: Head, peerHeads: readonly Head[], now: number): SearchDecision {
    const { height } = localHead
    if (height >= (this.#pinnedHeight ?? Infinity)) this.#pinnedId = undefined
    const isPinRequired = this.#pinnedId !== undefined && height < (this.#pinnedHeight ?? 1)
    const aheadHeads = peerHeads.filter(head => head.weight > localHead.weight)
    const hasCaughtUp = height > 0 && peerHeads.length > 0 && aheadHeads.length === 0
    if (hasCaughtUp) this.#firstSearchAt = undefined
    if (hasCaughtUp || now - this.#searchAt >= NEW_NODE_SEARCH_MS) this.#searchAt = -Infinity
    const isStranded = this.#updateStranded(height, aheadHeads, now)
    const acceptsUnpinned = this.#canAuthenticate && !isPinRequired && (isStranded || this.#searchAt > -Infinity)
    const pausesForDownload = now - (this.#firstSearchAt ?? this.#prunedGap?.since ?? -Infinity) < MAX_UNPINNED_PAUSE_MS
    return {
      localHeight: height,
      pinnedId: this.#pinnedId,
      acceptsUnpinned,
      pollIntervalMs: isPinRequired || isStranded || acceptsUnpinned ? POLL_INTERVAL_MS : PASSIVE_POLL_INTERVAL_MS,
      isPinRequired,
      isStranded,
      pausesForSearch: pausesForDownload && now - this.#searchAt < SEARCH_PAUSE_MS,
      pausesForDownload
    }
  }

  #updateStranded(height: number, aheadHeads: readonly Head[], now: number): boolean {
    const prunedCount = aheadHeads.filter(({ lowest }) => lowest > height + 1).length
    if (prunedCount === 0) this.#prunedGap = undefined
    else if (this.#prunedGap?.height !== height) this.#prunedGap = { height, since: now }
    const delayMs = prunedCount === aheadHeads.length ? STRANDED_DELAY_MS : UNSERVED_CLAIM_MS
    return now - (this.#prunedGap?.since ?? now) >= delayMs
  }
}
