/**
 * Converts the events of a node's chain and pool into rechecks of the entries that they affect. Entries are indexed by
 * pool id and by height, so an event costs time in proportion to its own size.
 */
import { Alarm, ChainmeshError, EventEmitter, toHex } from '@chainmesh/core'
import { guardListener, unreferencedClock } from '@chainmesh/core/internal'
import sortedBtree from 'sorted-btree'
import { ChainHistory, FIRST_BLOCK_HEIGHT } from './chain-history.js'
import { DEFAULT_MAX_ENTRIES, DEFAULT_MAX_REMEMBERED } from './settings.js'
import { isAccepted } from './status-machine.js'
import type { AddedTx, Chain, ChainBlock, Clock, HeadChange, Mempool, RemovedTx } from '@chainmesh/core'
import type { TxHistory } from './chain-history.js'
import type { QueueEntry } from './entry.js'
import type { EntryTableInit } from './settings.js'
import type { QueueInit, RelayingNode } from './types.js'

const BTree = sortedBtree.default

/** A chain may finalize blocks without an event. Each check compares two numbers, whatever the size of the queue. */
const FINALITY_CHECK_INTERVAL_MS = 250

/** The watcher's record of one unfinished entry. All ids are the pool's, in hex. */
export interface Watch extends TxHistory {
  readonly key: string
  readonly id: string
  /** The replacing transaction, from the pool's `removed` event or from the entry. */
  replacedBy: string | undefined
  /** The transaction that replaced `replacedBy`. It may or may not conflict with this entry. */
  nextReplacedBy: string | undefined
  /** Whether `replacedBy` has been in a block since the last send. Back in the pool, it may rank below this entry. */
  wasReplacementConfirmed: boolean
  /** Where a `head` event connected `replacedBy`, which may be pruned before it is looked up. */
  replacementBlock: { height: number; epoch: number } | undefined
  /** The height whose finality or disconnection changes the entry's status. */
  height: number | undefined
  /** Whether the entry's last step left it outside the pool and the chain. */
  isUnpooled: boolean
  onRemoved: (() => void) | undefined
}

export interface NodeWatcherInit {
  chain: Chain
  mempool: Mempool
  clock: Clock | undefined
  /** Beyond it the oldest watch is deleted, since another worker may have finished its entry. */
  maxWatches: number
  recheck: (keys: string[]) => void
}

/** Returns `undefined` unless `node` has a chain and a pool, and a lookup is possible. */
export function createNodeWatcher<Context>(
  node: RelayingNode | undefined,
  init: QueueInit<Context> & EntryTableInit,
  recheck: NodeWatcherInit['recheck']
): NodeWatcher | undefined {
  const { followChain = true, clock, maxEntries = DEFAULT_MAX_ENTRIES, maxRemembered = DEFAULT_MAX_REMEMBERED } = init
  if (typeof followChain !== 'boolean')
    throw new ChainmeshError('BAD_OPTION', `"followChain" must be a boolean, got ${typeof followChain}`)
  const { chain, mempool } = node?.services?.intake ?? {}
  if (!followChain || chain === undefined || mempool === undefined) return undefined
  if (init.lookup === undefined && chain.findTx === undefined) return undefined
  // Twice the most unfinished entries that `enqueue` admits, as a queue may have been written with higher bounds.
  return new NodeWatcher({ chain, mempool, clock, maxWatches: 2 * (maxEntries + maxRemembered), recheck })
}

export class NodeWatcher {
  readonly chain: Chain
  readonly mempool: Mempool
  readonly history: ChainHistory
  readonly #init: NodeWatcherInit
  readonly #clock: Clock
  readonly #watches = new Map<string, Watch>()
  /** By the entry's id, and by that of its replacing transaction. */
  readonly #watchesById = new Map<string, Set<Watch>>()
  readonly #watchesByHeight = new BTree<number, Set<Watch>>()
  readonly #finalityTimer: Alarm
  #isRunning = false

  constructor(init: NodeWatcherInit) {
    this.#init = init
    this.chain = init.chain
    this.mempool = init.mempool
    this.history = new ChainHistory(init.chain)
    this.#clock = init.clock ?? unreferencedClock
    this.#finalityTimer = new Alarm(this.#clock, guardListener('finality', this.#checkFinality))
  }

  start(): void {
    this.#setRunning(true)
  }

  stop(): void {
    this.#setRunning(false)
    this.#finalityTimer.clear()
  }

  /** Call it before the entry's transaction is looked up or sent, so that no event is missed. */
  watchEntry({ key, payload, progress }: QueueEntry): Watch {
    let watch = this.#watches.get(key)
    if (watch !== undefined) return watch
    if (this.#watches.size >= this.#init.maxWatches) this.deleteWatch(this.#watches.keys().next().value!)
    watch = {
      key,
      id: toHex(this.mempool.id(payload.tx)),
      replacedBy: undefined,
      nextReplacedBy: undefined,
      wasReplacementConfirmed: false,
      replacementBlock: undefined,
      height: undefined,
      minHeight: progress.minHeight ?? FIRST_BLOCK_HEIGHT,
      confirmedAt: progress.confirmedAt,
      epoch: undefined,
      isUnpooled: false,
      onRemoved: undefined
    }
    this.#watches.set(key, watch)
    this.#watchesById.getOrInsertComputed(watch.id, () => new Set()).add(watch)
    this.setReplacedBy(watch, progress.error?.replacedBy)
    return watch
  }

  /** Returns the entry with the `minHeight` of its watch, which a restart would lose. */
  withMinHeight<Context>(entry: QueueEntry<Context>): QueueEntry<Context> {
    const minHeight = this.#watches.get(entry.key)?.minHeight ?? FIRST_BLOCK_HEIGHT
    if (minHeight <= (entry.progress.minHeight ?? FIRST_BLOCK_HEIGHT)) return entry
    return { ...entry, progress: { ...entry.progress, minHeight } }
  }

  /** Call it once the result of a step is stored. */
  updateWatch({ key, progress }: QueueEntry): void {
    const watch = this.#watches.get(key)
    if (watch === undefined) return
    watch.onRemoved = undefined
    watch.isUnpooled = !isAccepted(progress)
    if (progress.isTerminal) this.deleteWatch(key, progress.error?.replacedBy)
  }

  /** Rechecks the entries that this one replaced. */
  deleteWatch(key: string, replacedBy?: string): void {
    const watch = this.#watches.get(key)
    if (watch === undefined) return
    this.setReplacedBy(watch, undefined)
    this.setHeight(watch, undefined)
    this.#watches.delete(key)
    this.#removeFromIdIndex(watch.id, watch)
    const replacedWatches = [...(this.#watchesById.get(watch.id) ?? [])]
    for (const replacedWatch of replacedWatches) replacedWatch.nextReplacedBy = replacedBy
    this.#recheck(replacedWatches)
  }

  /** The key of the unfinished entry whose transaction has `id`. */
  findKey(id: string): string | undefined {
    return this.#watchesById
      .get(id)
      ?.values()
      .find(watch => watch.id === id)?.key
  }

  getReplacedWatches(): Iterable<Watch> {
    return this.#watches.values().filter(({ replacedBy }) => replacedBy !== undefined)
  }

  /** Call it before each send. Resolves if the pool drops the transaction during the entry's current step. */
  async watchSend(entry: QueueEntry): Promise<void> {
    const watch = this.watchEntry(entry)
    watch.wasReplacementConfirmed = false
    return new Promise(resolve => {
      watch.onRemoved = resolve
    })
  }

  setReplacedBy(watch: Watch, replacedBy: string | undefined): void {
    if (watch.replacedBy === replacedBy || replacedBy === watch.id || this.#watches.get(watch.key) !== watch) return
    if (watch.replacedBy !== undefined) this.#removeFromIdIndex(watch.replacedBy, watch)
    watch.replacedBy = replacedBy
    watch.nextReplacedBy = undefined
    watch.replacementBlock = undefined
    watch.wasReplacementConfirmed = false
    if (replacedBy !== undefined) this.#watchesById.getOrInsertComputed(replacedBy, () => new Set()).add(watch)
  }

  setHeight(watch: Watch, height: number | undefined): void {
    if (watch.height === height || this.#watches.get(watch.key) !== watch) return
    if (watch.height !== undefined) {
      const watches = this.#watchesByHeight.get(watch.height)!
      watches.delete(watch)
      if (watches.size === 0) this.#watchesByHeight.delete(watch.height)
    }
    watch.height = height
    if (height === undefined) return
    if (!this.#watchesByHeight.has(height)) this.#watchesByHeight.set(height, new Set())
    this.#watchesByHeight.get(height)!.add(watch)
    this.#scheduleFinalityCheck()
  }

  #setRunning(isRunning: boolean): void {
    if (this.#isRunning === isRunning) return
    this.#isRunning = isRunning
    if (isRunning) this.history.startEpoch()
    const method = isRunning ? 'on' : 'off'
    // A node's own services may already have as many listeners as Node allows without a warning.
    for (const emitter of [this.chain, this.mempool]) {
      if (emitter instanceof EventEmitter && emitter.getMaxListeners() > 0)
        emitter.setMaxListeners(Math.max(1, emitter.getMaxListeners() + (isRunning ? 1 : -1)))
    }
    this.chain[method]('head', this.#onHead)
    this.mempool[method]('added', this.#onAdded)
    this.mempool[method]('removed', this.#onRemoved)
  }

  readonly #onHead = guardListener('head', (change: HeadChange): void => {
    const { head, connected, disconnected } = change
    const isJump = this.history.recordHeadChange(change)
    if (this.#watches.size === 0) return
    this.#recheck([
      ...this.#takeHeightRange(disconnected.at(-1)?.height ?? Infinity, Infinity),
      ...this.#takeHeightRange(0, head.finalized),
      ...disconnected.flatMap(block => this.#recordBlock(block, false)),
      ...connected.flatMap(block => this.#recordBlock(block, true)),
      ...(isJump ? this.#watches.values() : [])
    ])
  })

  /** Returns the watches that the block affects. It may be pruned before they are looked up. */
  #recordBlock({ height, hash, txs, txIds }: ChainBlock, isConnected: boolean): Watch[] {
    const { epoch } = this.history
    const confirmedAt = isConnected ? { height, hash: toHex(hash) } : undefined
    return (txIds ?? txs.map(tx => this.mempool.id(tx))).flatMap(id => {
      const watches = this.#getWatches(id)
      for (const watch of watches) {
        if (watch.id === toHex(id)) this.history.recordPosition(watch, confirmedAt, epoch, 0)
        else watch.replacementBlock = isConnected ? { height, epoch } : undefined
      }
      return watches
    })
  }

  readonly #onAdded = guardListener('added', (addedTxs: AddedTx[]): void => {
    if (this.#watches.size === 0) return
    const { finalized } = this.chain.status()
    const unpooledWatches: Watch[] = []
    for (const { id } of addedTxs) {
      for (const watch of this.#getWatches(id)) {
        if (watch.isUnpooled) unpooledWatches.push(watch)
        // A pool admits only an unconfirmed transaction, but may emit the event after a block has confirmed it.
        if (watch.epoch !== this.history.epoch && watch.id === toHex(id))
          this.history.recordPosition(watch, undefined, this.history.epoch, finalized)
      }
    }
    this.#recheck(unpooledWatches)
  })

  readonly #onRemoved = guardListener('removed', (removedTxs: RemovedTx[]): void => {
    if (this.#watches.size === 0) return
    const affectedWatches: Watch[] = []
    for (const { id, cause, replacedBy } of removedTxs) {
      // The `head` event covers a confirmation.
      if (cause === 'confirmed') continue
      for (const watch of this.#getWatches(id)) {
        affectedWatches.push(watch)
        if (watch.id === toHex(id)) {
          this.setReplacedBy(watch, replacedBy && toHex(replacedBy))
          watch.onRemoved?.()
        } else {
          watch.nextReplacedBy = replacedBy && toHex(replacedBy)
        }
      }
    }
    this.#recheck(affectedWatches)
  })

  readonly #checkFinality = (): void => {
    this.#scheduleFinalityCheck()
    this.#recheck(this.#takeHeightRange(0, this.chain.status().finalized))
  }

  #scheduleFinalityCheck(): void {
    if (this.#isRunning && this.#watchesByHeight.size > 0)
      this.#finalityTimer.scheduleBy(this.#clock.now() + FINALITY_CHECK_INTERVAL_MS)
  }

  /** Removes the watches from `minHeight` to `maxHeight` from the height index, and returns them. */
  #takeHeightRange(minHeight: number, maxHeight: number): Watch[] {
    const watches = this.#watchesByHeight.getRange(minHeight, maxHeight, true).flatMap(([, group]) => [...group])
    for (const watch of watches) this.setHeight(watch, undefined)
    return watches
  }

  #getWatches(id: Uint8Array): Watch[] {
    return [...(this.#watchesById.get(toHex(id)) ?? [])]
  }

  #removeFromIdIndex(id: string, watch: Watch): void {
    const watches = this.#watchesById.get(id)!
    watches.delete(watch)
    if (watches.size === 0) this.#watchesById.delete(id)
  }

  #recheck(watches: Watch[]): void {
    if (this.#isRunning && watches.length > 0) this.#init.recheck([...new Set(watches.map(({ key }) => key))])
  }
}
