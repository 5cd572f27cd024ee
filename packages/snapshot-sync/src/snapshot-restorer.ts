import { Alarm, asError, ChainmeshError, printable, toHex } from '@chainmesh/core'
import { Backoff } from '@chainmesh/core/internal'
import { checkOffer, describeVerdict } from './check-offer.js'
import { describeAttempt, describeFailure, describeSearch } from './describe-progress.js'
import { OfferTracker } from './offer-tracker.js'
import { RestoreAttempt } from './restore-attempt.js'
import { SearchPolicy } from './search-policy.js'
import { decodeOffers, SNAPSHOT_SYNC } from './wire.js'
import type { RestoreStatus } from './describe-progress.js'
import type { VerifiedSnapshot } from './offer-tracker.js'
import type { RestoreContext } from './restore-context.js'
import type { SearchDecision } from './search-policy.js'
import type { Offer } from './wire.js'
import type { Peer, SnapshotInfo, Verdict } from '@chainmesh/core'

// Short enough to update a progress bar. An idle node has no timer.
const TICK_MS = 250

// The size for ranking peers: a typical manifest with its anchor.
const RANKING_BYTES = 64 * 1024

// After an exception of the port. The maximum is the longest wait once a full disk has been cleared.
const PORT_BACKOFF = { initialMs: 1000, maxMs: 15_000 }

export interface RestorerCallbacks {
  /** Called on every tick. `status` is undefined while idle. */
  onStatus(status: RestoreStatus | undefined, pausesImports: boolean): void
  onRestored(snapshot: SnapshotInfo): void
  onFailure(error: Error): void
}

/** Passes events to the search policy and the offer tracker, and executes their decisions. */
export class SnapshotRestorer {
  readonly #context: RestoreContext
  readonly #callbacks: RestorerCallbacks
  readonly #policy: SearchPolicy
  readonly #offers = new OfferTracker()
  readonly #timer: Alarm
  readonly #portBackoff = new Backoff(PORT_BACKOFF)
  readonly #stopController = new AbortController()
  /** The checks and the attempt in progress, which may call the port. */
  readonly #tasks = new Set<Promise<void>>()
  /** Set while it runs, and after a failure of the port until it is retried. */
  #attempt: RestoreAttempt | undefined
  #isAttemptRunning: boolean = false
  #nextAttemptAt: number = -Infinity
  #portFailure: string | undefined
  #offerRejection: string | undefined
  #pinRejection: string | undefined

  constructor(context: RestoreContext, callbacks: RestorerCallbacks) {
    this.#context = context
    this.#callbacks = callbacks
    this.#policy = new SearchPolicy(context.settings.pinnedId, context.snapshots.canAuthenticate)
    this.#timer = new Alarm(context.nodeManager.clock, () => this.#runTick())
  }

  get #now(): number {
    return this.#context.nodeManager.clock.now()
  }

  start(): void {
    const { nodeManager, snapshots, settings } = this.#context
    if (!this.#policy.canSearch) return
    this.#callPort(() => {
      const localCopy = snapshots.list().find(({ id }) => toHex(id) === settings.pinnedId)
      if (localCopy !== undefined) this.#policy.setPinnedHeight(localCopy.height)
    })
    this.#setListeners('on')
    nodeManager.list().forEach(this.#onJoin)
    this.#runTick()
  }

  /** Resolves once the port is no longer in use. */
  async stop(): Promise<void> {
    this.#stopController.abort()
    this.#setListeners('off')
    this.#timer.clear()
    this.#attempt?.abort()
    await Promise.all(this.#tasks)
  }

  #setListeners(method: 'on' | 'off'): void {
    const { nodeManager } = this.#context
    nodeManager[method]('join', this.#onJoin)
    nodeManager[method]('head', this.#onPeerHead)
    nodeManager[method]('leave', this.#onLeave)
  }

  /** The tick is immediate, so that imports are paused before block sync acts on this peer's claim. */
  readonly #onJoin = ({ head, capabilities }: Peer): void => {
    if (head !== undefined && capabilities.has(SNAPSHOT_SYNC))
      this.#callPort(() => this.#policy.onPeerJoined(head, this.#context.chain.status(), this.#now))
    this.#runTick()
  }

  /** A peer that is one block ahead, as each is in turn on a node in sync, is no reason to search. */
  readonly #onPeerHead = ({ head }: Peer): void => {
    if (head === undefined || !this.#policy.canSearch) return
    this.#callPort(() => {
      if (head.height > this.#context.chain.status().height + 1) this.#scheduleTick(TICK_MS)
    })
  }

  readonly #onLeave = ({ id }: Peer): void => {
    this.#offers.removePeer(id)
    this.#scheduleTick(0)
  }

  #scheduleTick(delayMs: number): void {
    if (!this.#stopController.signal.aborted) this.#timer.scheduleBy(this.#now + delayMs)
  }

  #runTick(): void {
    if (this.#stopController.signal.aborted) return
    const { chain, nodeManager, settings } = this.#context
    const localHead = this.#callPort(() => chain.status())
    if (localHead === undefined) return this.#scheduleTick(PORT_BACKOFF.initialMs)
    const peers = nodeManager.list()
    const peerHeads = peers.flatMap(({ head }) => head ?? [])
    const decision = this.#policy.getDecision(localHead, peerHeads, this.#now)
    // An unpinned download outlasts the search that began it, and needs further sources and alternatives.
    if (this.#attempt !== undefined && this.#attempt.candidate.id !== settings.pinnedId)
      decision.acceptsUnpinned = !decision.isPinRequired
    this.#searchPeers(decision.pinnedId !== undefined || decision.acceptsUnpinned ? peers : [], decision)
    this.#advanceAttempt(decision)
    const status = this.#describeStatus(decision)
    if (status !== undefined) this.#scheduleTick(TICK_MS)
    else if (this.#policy.isTimeDependent) this.#scheduleTick(4 * TICK_MS)
    this.#callbacks.onStatus(status, this.#shouldPauseImports(decision))
  }

  #searchPeers(peers: Peer[], decision: SearchDecision): void {
    const { nodeManager } = this.#context
    const peerIds = peers
      .filter(({ head, capabilities }) => capabilities.has(SNAPSHOT_SYNC) && (head?.height ?? 0) > decision.localHeight)
      .map(({ id }) => ({ id, expectedMs: nodeManager.expectedMs(id, RANKING_BYTES) }))
      .sort((a, b) => a.expectedMs - b.expectedMs)
      .map(({ id }) => id)
    for (const action of this.#offers.takeActions(peerIds, decision, this.#now)) {
      const { peer } = action
      this.#startTask(action.type === 'poll' ? this.#pollPeer(peer) : this.#checkOffer(peer, action.offer))
    }
  }

  #advanceAttempt({ localHeight, pinnedId, isPinRequired }: SearchDecision): void {
    const attempt = this.#attempt
    if (attempt !== undefined && this.#isAttemptRunning) {
      const { id, manifest } = attempt.candidate
      attempt.downloader?.updateSources()
      if (attempt.step === 'importing' || attempt.isAborted) return
      const isSuperseded = id !== pinnedId && (isPinRequired || attempt.isTooSlow(this.#now))
      if (isSuperseded || localHeight >= manifest.height) attempt.abort()
      return
    }
    if (this.#now < this.#nextAttemptAt) return
    const retriedCandidate = isPinRequired && attempt?.candidate.id !== pinnedId ? undefined : attempt?.candidate
    const candidate = retriedCandidate ?? this.#offers.selectCandidate(pinnedId, this.#now)
    this.#attempt = undefined
    if (candidate !== undefined && candidate.manifest.height > localHeight) this.#startTask(this.#runAttempt(candidate))
  }

  #shouldPauseImports({ isPinRequired, pausesForSearch, pausesForDownload }: SearchDecision): boolean {
    if (isPinRequired) return true
    if (this.#attempt === undefined) return pausesForSearch && this.#offers.isBusy
    return pausesForDownload || (this.#isAttemptRunning && this.#attempt.step === 'importing')
  }

  #describeStatus(decision: SearchDecision): RestoreStatus | undefined {
    const { pinnedId, isPinRequired, isStranded, acceptsUnpinned } = decision
    const { isBusy } = this.#offers
    const isSearching = isPinRequired || (acceptsUnpinned && isBusy) || (isStranded && this.#policy.canSearch)
    if (this.#attempt === undefined && !isSearching) return undefined
    const status =
      this.#attempt === undefined
        ? describeSearch({ pinnedId: acceptsUnpinned ? undefined : pinnedId, isBusy, rejection: this.#offerRejection })
        : describeAttempt(this.#attempt)
    const failure = this.#pinRejection ?? (this.#portBackoff.isActive(this.#now) ? this.#portFailure : undefined)
    return failure === undefined ? status : describeFailure(status, failure)
  }

  #startTask(work: Promise<void>): void {
    const task = work.finally(() => {
      this.#tasks.delete(task)
      this.#scheduleTick(0)
    })
    this.#tasks.add(task)
  }

  async #pollPeer(peer: string): Promise<void> {
    const { chunkClient, settings } = this.#context
    const query = { kind: 'offers', id: settings.pinnedId } as const
    const payload = await chunkClient.request(peer, query, this.#stopController.signal)
    this.#offers.onPolled(peer, payload && chunkClient.parseResponse(peer, () => decodeOffers(payload)), this.#now)
  }

  async #checkOffer(peer: string, offer: Offer): Promise<void> {
    const result = await checkOffer(this.#context, peer, offer, this.#stopController.signal).catch((error: unknown) => {
      this.#reportPortFailure(error)
      this.#offerRejection = this.#portFailure
      return { type: 'unavailable' } as const
    })
    if (result.type === 'rejected') this.#offerRejection = printable(result.reason)
    if (result.type === 'verified' && offer.id === this.#context.settings.pinnedId)
      this.#policy.setPinnedHeight(result.candidate.manifest.height)
    this.#offers.onChecked(peer, result.type === 'verified' ? result.candidate : result.type, this.#now)
  }

  async #runAttempt(candidate: VerifiedSnapshot): Promise<void> {
    const attempt = (this.#attempt = new RestoreAttempt(this.#context, this.#offers, candidate))
    this.#isAttemptRunning = true
    try {
      const verdict = await attempt.run(
        () => this.#runTick(),
        error => this.#reportPortFailure(error)
      )
      this.#handleVerdict(candidate, verdict)
    } catch (error) {
      if (attempt.isAborted) return this.#endFailedAttempt(candidate, false)
      if ((attempt.downloader?.writeCount ?? 0) > 0) this.#portBackoff.recordSuccess()
      this.#reportPortFailure(error)
      this.#nextAttemptAt = this.#now + this.#portBackoff.recordFailure(this.#now)
      // A false snapshot may be the cause, as by its size, and must not keep a true one waiting.
      const hasAlternative = this.#offers.candidates.some(({ id }) => id !== candidate.id)
      if (hasAlternative && candidate.id !== this.#context.settings.pinnedId) this.#endFailedAttempt(candidate, false)
    } finally {
      this.#isAttemptRunning = false
    }
  }

  #handleVerdict(candidate: VerifiedSnapshot, verdict: Verdict | undefined): void {
    const { nodeManager, settings } = this.#context
    const { id, height, hash, bytes } = candidate.manifest
    if (verdict === undefined) {
      this.#attempt = undefined
      this.#policy.onDownloadEnded(true, this.#now)
      return this.#callbacks.onRestored({ id, height, hash, bytes })
    }
    const reason = `the rules reject the snapshot ${candidate.id}: ${printable(describeVerdict(verdict))}`
    if (verdict.outcome !== 'invalid' && verdict.outcome !== 'obsolete') throw new Error(reason)
    this.#endFailedAttempt(candidate, true)
    if (verdict.outcome === 'obsolete') return
    // The operator chose a pinned snapshot, so no peer is at fault.
    if (candidate.id !== settings.pinnedId)
      return nodeManager.report(candidate.sender, { type: 'invalid', reason: `snapshot-sync: ${reason}` })
    this.#pinRejection = reason
    this.#callbacks.onFailure(new ChainmeshError('SNAPSHOT_REJECTED', reason))
  }

  #endFailedAttempt({ id }: VerifiedSnapshot, isRejected: boolean): void {
    this.#attempt = undefined
    this.#offers.recordDownloadFailure(id, isRejected, this.#now)
    this.#policy.onDownloadEnded(false, this.#now)
  }

  #callPort<Result>(call: () => Result): Result | undefined {
    try {
      return call()
    } catch (error) {
      this.#reportPortFailure(error)
      return undefined
    }
  }

  /** Reports one failure for each back-off period. */
  #reportPortFailure(cause: unknown): void {
    if (this.#stopController.signal.aborted || this.#portBackoff.isActive(this.#now)) return
    const { message } = asError(cause)
    this.#portBackoff.recordFailure(this.#now)
    this.#portFailure = `the local chain fails to restore a snapshot: ${printable(message)}`
    this.#callbacks.onFailure(new ChainmeshError('PORT_FAILURE', `snapshot restore failed: ${message}`, { cause }))
  }
}
