import { Alarm, Exchange, hasCode } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { RoundSession } from './round-session.js'
import { TxFetcher } from './tx-fetcher.js'
import { findMissing } from './find-missing.js'
import { Query } from './pb/mempool-sync.js'
import { PoolObserver } from './pool-observer.js'
import { PoolProbe } from './pool-probe.js'
import { DigestPublisher } from './digest-publisher.js'
import { QueryHandler } from './query-handler.js'
import { RoundScheduler } from './round-scheduler.js'
import { FetchTracker } from './fetch-tracker.js'
import { joinNames } from './tx-names.js'
import { DIGEST_BYTES, getExchangeLimits, supportsFilters } from './wire.js'
import type { RoundOutcome } from './round-scheduler.js'
import type { MempoolSyncComponents, MempoolSyncContext, MempoolSyncSettings } from './types.js'
import type { TxName } from './tx-names.js'
import type { Peer } from '@chainmesh/core'
import type { Logger } from '@libp2p/interface'

// With the default rate, the burst covers the list of a pool of 300,000 transactions.
const WASTE_BURST_SECONDS = 16

// While the pool changes, its digest is checked this many times per `intervalMs`.
const POLLS_PER_INTERVAL = 4

// The batching delay of expiry notices, which must cross the network within the hold-down time.
const NOTICE_DELAY_MS = 100

/**
 * The state of one start of the service. Passes events to the index, the publisher and the scheduler, and executes
 * their decisions. It sets no timer while all digests are equal.
 */
export class MempoolSyncRunner {
  readonly #context: MempoolSyncContext
  readonly #settings: MempoolSyncSettings
  readonly #log: Logger
  readonly #exchange: Exchange
  readonly #publisher: DigestPublisher
  readonly #scheduler: RoundScheduler
  readonly #queryHandler: QueryHandler
  readonly #fetchTracker: FetchTracker
  readonly #wastedBytesLimiter: PeerRateLimiter
  readonly #timer: Alarm
  readonly #probe: PoolProbe
  readonly #rounds = new Map<string, RoundSession>()
  readonly #poolObserver: PoolObserver
  readonly #noticeTimer: Alarm
  /** The peers with a notice in flight. */
  readonly #notifyingPeers = new Set<string>()
  readonly #oversizedNames = new WeakMap<Peer, Set<TxName>>()
  #isStopped: boolean = false

  constructor(components: MempoolSyncComponents, context: MempoolSyncContext, settings: MempoolSyncSettings) {
    const { clock } = context.peers
    this.#context = context
    this.#settings = settings
    this.#log = components.logger.forComponent('chainmesh:mempool-sync')
    this.#publisher = new DigestPublisher(settings.intervalMs)
    this.#scheduler = new RoundScheduler(settings.intervalMs, clock.now())
    this.#queryHandler = new QueryHandler(context, (peer, digest, { missed, expired }) => {
      this.#scheduler.recordDigest(peer, digest, missed)
      this.#poolObserver.handleNotices(peer, expired)
    })
    this.#fetchTracker = new FetchTracker(context.index, context.intake.chain === undefined)
    this.#poolObserver = new PoolObserver(context, {
      fetchTracker: this.#fetchTracker,
      onAdded: () => this.#timer.scheduleBy(clock.now() + settings.settleMs),
      onRemoved: () => {
        this.#timer.scheduleBy(clock.now() + settings.intervalMs / POLLS_PER_INTERVAL)
        this.#noticeTimer.scheduleBy(clock.now() + NOTICE_DELAY_MS)
      },
      onRetryable: isUrgent => {
        if (isUrgent) this.#scheduler.markAllUrgent()
        if (this.#scheduler.markAllChanged()) this.#scheduleTick()
      }
    })
    this.#noticeTimer = new Alarm(clock, () => {
      for (const peer of this.#fetchTracker.expiredTxs.listPendingPeers()) void this.#sendNotices(peer)
    })
    this.#wastedBytesLimiter = new PeerRateLimiter(clock, {
      perSecond: settings.maxWastedBytesPerSecond,
      burst: WASTE_BURST_SECONDS * settings.maxWastedBytesPerSecond
    })
    this.#timer = new Alarm(clock, () => {
      this.#runTick()
    })
    this.#exchange = new Exchange(components, {
      ...getExchangeLimits(context.intake.txs.maxItemBytes, context.intake.name),
      handler: async (request, { peer, signal }) =>
        this.#queryHandler.handleQuery(peer, request, signal).finally(() => {
          this.#scheduleTick()
        }),
      onProgress: (peer, bytes) => {
        this.#rounds.get(peer)?.extendDeadline(bytes)
      }
    })
    this.#probe = new PoolProbe(context.peers, this.#exchange, peer => this.#rounds.get(peer)?.isReconciling === true)
  }

  async start(): Promise<void> {
    this.#setListeners('on')
    this.#poolObserver.start()
    this.#context.intake.deliveries.addProbe(this.#probe)
    this.#context.peers.list().forEach(this.#onJoin)
    await this.#exchange.start()
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    this.#setListeners('off')
    this.#poolObserver.stop()
    this.#timer.clear()
    this.#noticeTimer.clear()
    for (const session of this.#rounds.values()) session.abort()
    this.#context.intake.deliveries.removeProbe(this.#probe)
    await Promise.all([this.#exchange.stop(), this.#context.portGate.close(this.#context.peers.clock)])
  }

  #setListeners(method: 'on' | 'off'): void {
    const { peers, intake } = this.#context
    peers[method]('join', this.#onJoin)
    peers[method]('leave', this.#onLeave)
    intake[method]('behind', this.#onBehind)
    intake[method]('missed', this.#onMissed)
  }

  readonly #onJoin = ({ id }: Peer): void => {
    this.#publisher.addPeer(id)
    this.#scheduler.addPeer(id)
    if (supportsFilters(this.#context.peers.get(id), this.#context.intake.name))
      this.#fetchTracker.expiredTxs.addPeer(id)
    this.#scheduleTick()
  }

  readonly #onLeave = ({ id }: Peer): void => {
    this.#publisher.removePeer(id)
    this.#scheduler.removePeer(id)
    this.#fetchTracker.expiredTxs.removePeer(id)
    this.#rounds.get(id)?.abort()
    this.#rounds.delete(id)
    this.#scheduleTick()
  }

  readonly #onBehind = (isBehind: boolean): void => {
    if (isBehind) {
      for (const session of this.#rounds.values()) session.abort()
    } else {
      // The cached verdicts are stale, because the chain has advanced by many blocks.
      this.#fetchTracker.clearVerdicts()
      this.#scheduler.markAllUrgent()
      this.#scheduleTick()
    }
  }

  readonly #onMissed = (peer: string): void => {
    this.#publisher.recordMissed(peer, this.#context.peers.clock.now() + this.#settings.settleMs)
    this.#scheduleTick()
  }

  #scheduleTick(): void {
    if (!this.#isStopped) this.#timer.scheduleBy(0)
  }

  #runTick(): void {
    const { index, intake, peers } = this.#context
    const now = peers.clock.now()
    index.advanceTo(now)
    const { digest } = index
    const publishAt = this.#publisher.publishDigest(digest, now, (peer, hasMissedTxs) => {
      void this.#sendDigest(peer, Query.encode({ digest, missed: hasMissedTxs }))
    })
    const pausedUntil = intake.behind ? Infinity : this.#fetchTracker.pressure.pausedUntil
    const nextRound = now < pausedUntil ? pausedUntil : this.#scheduler.startNextRound(digest, now)
    if (typeof nextRound === 'string') void this.#runRound(nextRound)
    const pollAt = Math.max(index.nextSettleAt, now + this.#settings.intervalMs / POLLS_PER_INTERVAL)
    this.#timer.scheduleBy(
      Math.min(
        publishAt,
        pollAt,
        this.#queryHandler.expireSnapshots(now),
        typeof nextRound === 'string' ? now : nextRound
      )
    )
  }

  async #sendDigest(peer: string, query: Uint8Array): Promise<void> {
    const { peers } = this.#context
    try {
      await this.#exchange.request(peer, query)
      this.#publisher.onSendFinished(peer, true, peers.clock.now())
    } catch (error) {
      // A peer without this protocol, such as a bootstrap node, gets no further digest or notice, and its pool counts as empty.
      if (hasCode(error, 'UNSUPPORTED_PROTOCOL')) {
        this.#scheduler.recordDigest(peer, new Uint8Array(DIGEST_BYTES), false)
        this.#fetchTracker.expiredTxs.removePeer(peer)
      } else this.#publisher.onSendFinished(peer, false, peers.clock.now())
    }
    this.#scheduleTick()
  }

  /** Notices are not repeated after a failure: the peer's own pool then expires the transactions. */
  async #sendNotices(peer: string): Promise<void> {
    if (this.#notifyingPeers.has(peer)) return
    const { index, peers } = this.#context
    const expired = joinNames(this.#fetchTracker.expiredTxs.takeNotices(peer))
    this.#notifyingPeers.add(peer)
    if (expired.length > 0) {
      await this.#exchange.request(peer, Query.encode({ digest: index.digest, expired })).catch(() => {})
      this.#publisher.invalidateDigest(peer)
      this.#scheduleTick()
    }
    this.#notifyingPeers.delete(peer)
    if (!this.#isStopped) this.#noticeTimer.scheduleBy(peers.clock.now() + NOTICE_DELAY_MS)
  }

  async #runRound(peer: string): Promise<void> {
    const context = this.#context
    const { peers, counts } = context
    const session = new RoundSession(context, this.#exchange, peer, this.#wastedBytesLimiter)
    const connectedPeer = peers.get(peer)
    session.supportsFilters = supportsFilters(connectedPeer, context.intake.name)
    if (connectedPeer !== undefined)
      session.oversizedNames = this.#oversizedNames.getOrInsert(connectedPeer, session.oversizedNames)
    this.#rounds.set(peer, session)
    let outcome: RoundOutcome = 'no-progress'
    try {
      await new TxFetcher(context, session, this.#fetchTracker).fetchAll(
        findMissing(context, session, this.#fetchTracker)
      )
    } catch (error) {
      this.#log('round with %s failed - %e', peer, error)
      if (!hasCode(error, 'STOPPED')) outcome = session.isUnreportedViolation(error) ? 'faulty' : 'failed'
      if (session.isUnreportedViolation(error))
        peers.report(peer, { type: 'error', reason: `mempool-sync: ${error.message}` })
    }
    counts.rounds++
    // The next probe is due when the pause ends, whatever the peers' back-offs.
    if (peers.clock.now() < this.#fetchTracker.pressure.pausedUntil) this.#scheduler.markAllUrgent()
    if (this.#rounds.get(peer) !== session) return
    this.#rounds.delete(peer)
    this.#scheduler.onRoundEnded(peer, session.acceptedCount > 0 ? 'progress' : outcome, peers.clock.now())
    this.#scheduleTick()
  }
}
