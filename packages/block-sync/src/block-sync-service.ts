import {
  Alarm,
  asError,
  ChainmeshError,
  emitGuarded,
  EventEmitter,
  Exchange,
  hasCode,
  KNOWN,
  printable
} from '@chainmesh/core'
import { guardListener, NODE_MANAGER_CAPABILITY, PortGate, sumByteLengths } from '@chainmesh/core/internal'
import { INTAKE_CAPABILITY, requireChain, PORT_BACKOFF_MS } from '@chainmesh/intake/internal'
import { serviceDependencies } from '@libp2p/interface'
import { BranchChecker } from './branch-checker.js'
import { BLOCK_HEADERS } from './headers/headers-wire.js'
import { BlockFetcher } from './fetch/block-fetcher.js'
import { BLOCK_FETCH } from './fetch/fetch-wire.js'
import { reportBadReply, reportFailedRequest } from './report-error.js'
import { ImportRate } from './import-rate.js'
import { ImportPipeline } from './import-pipeline.js'
import { Query } from './pb/block-sync.js'
import { parseBlocksReply, parseHashesReply } from './validate-reply.js'
import { SyncScheduler } from './schedule/scheduler.js'
import { ServeRateLimiter } from './serve-rate-limiter.js'
import { CHAIN_READ_METHODS, guardChainRead, getHashes, serveQuery } from './serve.js'
import { getExchangeLimits } from './wire.js'
import type {
  BlockSync,
  BlockSyncComponents,
  BlockSyncEvents,
  BlockSyncInit,
  FetchBlockOptions,
  SyncProgress
} from './types.js'
import type { SchedulerAction, ImportBatch, HashesRequest, SyncRequest } from './schedule/actions.js'
import type { IsRelayDelivering } from './schedule/sync-peer.js'
import type { ChainReader } from './serve.js'
import type { Chain, Clock, Head, HeadChange, Peer, Verdict } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'
import type { Logger, Startable } from '@libp2p/interface'

// The interval of `progress` events, short enough to update a progress bar.
const PROGRESS_INTERVAL_MS = 250

/** The state that exists only between `start` and `stop`. */
interface SyncSession {
  scheduler: SyncScheduler
  importer: ImportPipeline
  tickTimer: Alarm
}

/** Passes events to the scheduler, and executes its actions. */
export class BlockSyncService extends EventEmitter<BlockSyncEvents> implements BlockSync, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/block-sync'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY]
  readonly #components: BlockSyncComponents
  readonly #init: Required<BlockSyncInit>
  readonly #log: Logger
  /** Created in `start`, like `#chainReader`, as it depends on intake. */
  #exchange: Exchange | undefined
  /** The chain guarded by `#gate`, for reads that may still be pending after `stop`. */
  #chainReader!: ChainReader
  #fetcher: BlockFetcher | undefined
  #checker: BranchChecker | undefined
  #gate = new PortGate()
  readonly #rateLimiter: ServeRateLimiter
  readonly #requestControllers = new Map<SyncRequest, AbortController>()
  readonly #importRate = new ImportRate()
  #session: SyncSession | undefined
  #targetHeight: number | undefined
  #progressAt: number = 0
  #announcedLowest: number = 0

  constructor(components: BlockSyncComponents, init: Required<BlockSyncInit>) {
    super()
    this.#components = components
    this.#init = init
    this.#log = components.logger.forComponent('chainmesh:block-sync')
    this.#rateLimiter = new ServeRateLimiter({ now: () => this.#clock.now() }, init.maxServeBytesPerSecond)
  }

  get syncing(): boolean {
    return this.#targetHeight !== undefined || (this.#session !== undefined && this.#components.intake.blocks.isPaused)
  }

  get #chain(): Chain {
    return this.#components.intake.chain
  }

  get #clock(): Clock {
    return this.#components.nodeManager.clock
  }

  progress(): SyncProgress {
    return this.#getProgress(this.#chain.status())
  }

  async fetchBlock(hash: Uint8Array, options: FetchBlockOptions = {}): Promise<Uint8Array> {
    if (this.#session === undefined) throw new ChainmeshError('STOPPED', 'block sync is not running')
    return this.#fetcher!.fetchBlock(hash, options)
  }

  #getProgress({ height }: Head): SyncProgress {
    return {
      syncing: this.syncing,
      height,
      target: Math.max(this.#targetHeight ?? 0, height),
      ...this.#importRate.getRates(this.#clock.now()),
      peers: this.#session?.scheduler.activePeerCount ?? 0,
      bufferedBytes: this.#session?.scheduler.bufferedBytes ?? 0
    }
  }

  beforeStart(): void {
    requireChain(this.#components, 'blockSync')
    this.#components.nodeManager.addCapability(BLOCK_FETCH)
    if (this.#chain.headers !== undefined) this.#components.nodeManager.addCapability(BLOCK_HEADERS)
  }

  async start(): Promise<void> {
    const { nodeManager, intake } = this.#components
    const maxBlockBytes = Math.min(this.#init.maxBlockBytes, intake.blocks.maxItemBytes)
    this.#gate = new PortGate()
    this.#chainReader = { ...this.#gate.wrap(this.#chain, CHAIN_READ_METHODS), network: this.#chain.network }
    this.#exchange = new Exchange(this.#components, {
      ...getExchangeLimits(maxBlockBytes),
      handler: async (request, { peer }) =>
        this.#rateLimiter.serveWithinLimit(peer, request, async () => {
          this.#announcePruning()
          return serveQuery(this.#chainReader, request, maxBlockBytes, nodeManager.get(peer)?.limits.maxBlockBytes)
        }),
      onProgress: (peer, bytes) => {
        this.#session?.scheduler.onBytesReceived(peer, bytes, this.#clock.now())
      }
    })
    const context = {
      components: this.#components,
      chain: this.#chainReader,
      gate: this.#gate,
      maxBlockBytes,
      rateLimiter: this.#rateLimiter
    }
    this.#fetcher = new BlockFetcher(context)
    this.#checker = new BranchChecker({
      ...this.#init,
      ...context,
      blocksExchange: this.#exchange,
      log: this.#log,
      // A check may end after a restart, which has another scheduler.
      updateScheduler: update => context.gate === this.#gate && this.#updateScheduler(update)
    })
    const getExpectedMs = (peer: string, bytes: number): number => nodeManager.expectedMs(peer, bytes)
    const settings = {
      ...this.#init,
      maxBlockBytes,
      getExpectedMs,
      isRelayDelivering: this.#isRelayDelivering,
      minimumWeight: this.#chain.minimumWeight,
      hasHeaders: this.#chain.headers !== undefined
    }
    this.#session = {
      scheduler: new SyncScheduler(this.#chain.status(), settings),
      importer: new ImportPipeline(this.#importBatch, (batch, verdicts) => {
        this.#updateScheduler((scheduler, now) => scheduler.onImported(batch, verdicts, now))
      }),
      tickTimer: new Alarm(this.#clock, this.#runTick)
    }
    intake.nodeState.setSyncReport(this.#session.scheduler.status.report)
    this.#setListeners('on')
    if (intake.blocks.isPaused) this.#onImportPause(true)
    nodeManager.list().forEach(this.#onClaim)
    // This is the last step of `start`, because a host that fails to start calls `stop` without awaiting `start`.
    await Promise.all([this.#exchange.start(), this.#fetcher.exchange.start(), this.#checker.exchange?.start()])
  }

  /** Ends the download. Intake's `stop` waits for the imports in flight. */
  beforeStop(): void {
    const session = this.#session
    if (session === undefined) return
    this.#session = this.#targetHeight = undefined
    this.#setListeners('off')
    this.#components.intake.setBehind(false)
    this.#components.intake.nodeState.setSyncReport(undefined)
    session.tickTimer.clear()
    for (const controller of this.#requestControllers.values()) controller.abort()
    session.importer.close()
    this.#fetcher?.abortFetches()
    this.#checker?.cancelAllChecks()
  }

  async stop(): Promise<void> {
    this.beforeStop()
    await Promise.all([
      this.#exchange?.stop(),
      this.#fetcher?.exchange.stop(),
      this.#checker?.exchange?.stop(),
      this.#gate.close(this.#clock)
    ])
  }

  /** A chain may prune without a `head` event, and a requester with the old claim would penalise this node. */
  #announcePruning(): void {
    try {
      const { lowest } = this.#chainReader.status()
      if (lowest !== this.#announcedLowest) this.#components.nodeManager.announceHead?.()
      this.#announcedLowest = lowest
    } catch (error) {
      this.#log.error('chain.status() failed - %e', error)
    }
  }

  #setListeners(method: 'on' | 'off'): void {
    const { nodeManager } = this.#components
    nodeManager[method]('join', this.#onClaim)
    nodeManager[method]('head', this.#onClaim)
    nodeManager[method]('leave', this.#onLeave)
    this.#chain[method]('head', this.#onHead)
    this.#components.intake[method]('importPause', this.#onImportPause)
    this.#components.intake.blocks[method]('early', this.#onEarly)
    this.#components.intake.blocks[method]('accepted', this.#onAccepted)
  }

  readonly #isRelayDelivering: IsRelayDelivering = (peer, { head, graceEndsAt }) => {
    const { blocks } = this.#components.intake
    return blocks.relay?.isDelivering(peer, graceEndsAt) === true || blocks.findExecutingSource(head.hash) !== undefined
  }

  readonly #onClaim = ({ id, head, capabilities }: Peer): void => {
    this.#updateScheduler((scheduler, now) =>
      head === undefined
        ? scheduler.onPeerLeft(id)
        : scheduler.onPeerHead(id, head, now, capabilities.has(BLOCK_HEADERS))
    )
  }

  readonly #onLeave = ({ id }: Peer): void => {
    this.#updateScheduler(scheduler => scheduler.onPeerLeft(id))
  }

  readonly #onImportPause = (isPaused: boolean): void => {
    this.#updateScheduler((scheduler, now) => scheduler.setPaused(isPaused, now))
  }

  readonly #onEarly = (arrivals: Arrival[]): void => {
    for (const {
      source: { peer }
    } of arrivals) {
      if (peer !== undefined) this.#updateScheduler((scheduler, now) => scheduler.onEarlyBlock(peer, now))
    }
  }

  readonly #onAccepted = (arrivals: Arrival[]): void => {
    for (const { source } of arrivals) {
      if (source.peer !== undefined) this.#session?.scheduler.onBlockAccepted(source.peer, this.#clock.now())
    }
  }

  readonly #onHead = guardListener('head', ({ head, connected }: HeadChange): void => {
    this.#updateScheduler((scheduler, now) => scheduler.onLocalHead(head, now, connected))
  })

  /** Defers the tick until buffered input has been read, so that one tick covers many events and none is re-entrant. */
  #updateScheduler(update: (scheduler: SyncScheduler, now: number) => void): void {
    if (this.#session === undefined) return
    const now = this.#clock.now()
    update(this.#session.scheduler, now)
    this.#session.tickTimer.scheduleBy(now)
  }

  readonly #runTick = (): void => {
    const { scheduler, tickTimer } = this.#session!
    const now = this.#clock.now()
    let localHead: Head
    try {
      localHead = this.#chain.status()
    } catch (error) {
      // Claims cannot be evaluated without the local head.
      this.#log.error('chain.status() failed - %e', error)
      scheduler.status.staleness.resetClaimBudget(now)
      return tickTimer.scheduleBy(now + PORT_BACKOFF_MS)
    }
    // The `head` event is lost if an earlier listener throws, and a true claim would then appear false.
    scheduler.onLocalHead(localHead, now)
    const actions = scheduler.runTick(now)
    tickTimer.scheduleBy(scheduler.getNextTickAt(now))
    for (const action of actions) this.#executeAction(action)
    const { report, staleness } = scheduler.status
    const { isPaused } = this.#components.intake.blocks
    const targetHeight = staleness.targetHeight ?? (isPaused ? localHead.height : undefined)
    // A listener of any of these may stop the service.
    if (this.#session !== undefined) this.#components.intake.nodeState.setSyncReport(report)
    if (this.#session !== undefined) this.#components.intake.setBehind(staleness.isFarBehind || isPaused)
    if (this.#session !== undefined) this.#emitProgress(targetHeight, localHead, now)
  }

  #executeAction(action: SchedulerAction): void {
    switch (action.type) {
      case 'request':
        return void this.#sendRequest(action.request)
      case 'cancel':
        return this.#requestControllers.get(action.request)?.abort()
      case 'check':
        return this.#session && this.#checker!.startCheck(action.check)
      case 'cancel-check':
        return this.#checker!.cancelCheck(action.check)
      case 'import':
        return this.#session?.importer.push(action.batch)
      case 'report':
        return this.#components.nodeManager.report(action.peer, action.report)
      case 'conflict':
        return this.#emitEvent('conflict', action.conflict)
    }
  }

  #emitProgress(targetHeight: number | undefined, localHead: Head, now: number): void {
    const wasSyncing = this.#targetHeight !== undefined
    this.#targetHeight = targetHeight
    if (this.syncing !== wasSyncing) {
      if (this.syncing) this.#importRate.restart(now)
      this.#emitEvent(this.syncing ? 'syncing' : 'synced', this.#getProgress(localHead))
    } else if (this.syncing && now - this.#progressAt >= PROGRESS_INTERVAL_MS) {
      this.#progressAt = now
      this.#emitEvent('progress', this.#getProgress(localHead))
    }
  }

  #emitEvent<Name extends keyof BlockSyncEvents>(name: Name, ...args: BlockSyncEvents[Name]): void {
    emitGuarded<BlockSyncEvents, Name>(this, name, args)
  }

  async #sendRequest(request: SyncRequest): Promise<void> {
    const controller = new AbortController()
    this.#requestControllers.set(request, controller)
    const query = Query.encode(request.type === 'blocks' ? { blocks: request } : { hashes: request })
    try {
      const body = await this.#exchange!.request(request.peer, query, controller).catch((error: unknown) => {
        if (!controller.signal.aborted) reportFailedRequest(this.#components.nodeManager, request.peer, error)
        throw error
      })
      await this.#handleReply(request, body).catch((error: unknown) => {
        reportBadReply(this.#components.nodeManager, request.peer, error)
        throw error
      })
    } catch (error) {
      if (hasCode(error, 'PORT_FAILURE')) this.#log.error('%e', error)
      else if (!controller.signal.aborted) this.#log('request to %s failed - %e', request.peer, error)
      this.#updateScheduler((scheduler, now) => scheduler.onRequestFailed(request, now))
    } finally {
      this.#requestControllers.delete(request)
    }
  }

  async #handleReply(request: SyncRequest, body: Uint8Array): Promise<void> {
    this.#gate.requireOpen()
    if (request.type === 'blocks') {
      const reply = parseBlocksReply(body, request, this.#chain)
      return this.#updateScheduler((scheduler, now) => scheduler.onBlocksReply(request, reply, body.byteLength, now))
    }
    const remoteHashes = parseHashesReply(body, request)
    if (request.type === 'checkpoints') {
      const [localNextHash] = await this.#getLocalHashes(request, request.heights.slice(1, 2))
      return this.#updateScheduler((scheduler, now) =>
        scheduler.onCheckpointsReply(request, remoteHashes, localNextHash, now)
      )
    }
    const localHashes = await this.#getLocalHashes(request, request.heights)
    return this.#updateScheduler((scheduler, now) => scheduler.onProbeReply(request, remoteHashes, localHashes, now))
  }

  /** Reads the local hashes to compare with the reply to `request`. The request cannot time out meanwhile. */
  async #getLocalHashes(request: HashesRequest, heights: number[]): Promise<Uint8Array[]> {
    this.#session?.scheduler.onLocalReadStarted(request)
    return guardChainRead(async () => getHashes(this.#chainReader, heights))
  }

  readonly #importBatch = async ({ blocks, links, senders, isDiscarded }: ImportBatch): Promise<Verdict[]> => {
    if (isDiscarded === true) return blocks.map(() => KNOWN)
    if (this.#session === undefined) return []
    try {
      const { intake } = this.#components
      const verdicts = await intake.blocks.importRange(blocks, links, senders, this.#init.maxBlockBytes)
      const importedBlocks = blocks.slice(
        0,
        verdicts.filter(({ outcome }) => outcome === 'accepted' || outcome === 'stored').length
      )
      this.#importRate.add(importedBlocks.length, sumByteLengths(importedBlocks), this.#clock.now())
      return verdicts
    } catch (error) {
      this.#log.error('block import failed - %e', error)
      const message = printable(asError(asError(error).cause ?? error).message)
      if (this.#session !== undefined) this.#session.scheduler.status.importFailure = message
      return []
    }
  }
}
