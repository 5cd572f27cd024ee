import { asError, ChainmeshError, equalBytes, hasCode } from '@chainmesh/core'
import { SerialQueue, SNAPSHOT_ANCESTORS } from '@chainmesh/core/internal'
import { readUndoFloor } from '../chain/best-branch.js'
import { MAX_ANCESTORS } from '../chain/header-reader.js'
import { getPositionWeight } from '../chain/position-record.js'
import { encodeAnchor } from './anchor.js'
import { readPastState } from './past-state.js'
import type { SnapshotDirectory } from './snapshot-directory.js'
import type { ChainSettings } from '../chain/chain-settings.js'
import type { HeaderBranchContext } from '../chain/header-branch.js'
import type { Head, SnapshotInfo } from '@chainmesh/core'

/** In a sync a snapshot is always due. After each, the pause is this many times its duration. */
const PAUSE_FACTOR = 9

/** With no interval, nothing replaces a snapshot, so it may keep this many blocks beyond `retainBlocks`. */
const MAX_EXTRA_BLOCKS = 20_000

export interface SnapshotTakerInit extends HeaderBranchContext {
  chain: { status(): Head; hashAt(height: number): Uint8Array | undefined }
  files: SnapshotDirectory
  signal: AbortSignal
  onSnapshot(snapshot: SnapshotInfo): void
  onError(error: Error): void
}

/** The highest multiple of the interval that is final or deep enough, or `Infinity` if there is none. */
export function getDueHeight(
  { height, finalized }: Pick<Head, 'height' | 'finalized'>,
  { snapshotInterval, snapshotDepth }: ChainSettings
): number {
  const settledHeight = Math.max(finalized, height - snapshotDepth)
  if (snapshotInterval === 0 || settledHeight < snapshotInterval) return Infinity
  return settledHeight - (settledHeight % snapshotInterval)
}

/** Takes snapshots one at a time: on request at the head, and in the background at multiples of the interval. */
export class SnapshotTaker {
  readonly #init: SnapshotTakerInit
  readonly #serialQueue = new SerialQueue()
  /** The last multiple of the interval whose snapshot was taken, has failed, or is impossible. */
  #doneHeight: number = 0
  /** The height of the snapshot that is being written. */
  #activeHeight: number = Infinity
  /** Set from the time that a due snapshot is queued until the pause after it ends. */
  #isScheduled: boolean = false
  #pauseTimer: NodeJS.Timeout | undefined

  constructor(init: SnapshotTakerInit) {
    this.#init = init
  }

  /** The height of the snapshot that is due on this head and not yet taken, or `Infinity`. Its undo records must stay. */
  getPendingHeight(head: Pick<Head, 'height' | 'finalized'>): number {
    const dueHeight = getDueHeight(head, this.#init.settings)
    return dueHeight > this.#doneHeight ? dueHeight : Infinity
  }

  /** The lowest height whose block a snapshot needs, or `Infinity`. A node that starts from one syncs the later blocks. */
  getLowestNeededHeight(): number {
    const { chain, db, files, settings } = this.#init
    const head = chain.status()
    const isNeeded = ({ height }: SnapshotInfo): boolean =>
      settings.snapshotInterval > 0 ||
      (height !== db.meta.getPublishedValue('restoredAt') &&
        head.height - height < settings.retainBlocks + MAX_EXTRA_BLOCKS)
    return Math.min(
      files.list().findLast(isNeeded)?.height ?? Infinity,
      this.#activeHeight,
      this.getPendingHeight(head)
    )
  }

  /** Deletes the snapshots whose later blocks are no longer all stored. */
  onPruned(): void {
    this.#init.files.deleteDisconnected().catch(this.#init.onError)
  }

  /** `forkHeight` is the height of the common ancestor, if blocks were disconnected. */
  onHeadChanged(forkHeight: number = Infinity): void {
    const { chain, files, signal, onError } = this.#init
    this.#doneHeight = Math.min(this.#doneHeight, forkHeight)
    if (forkHeight < Infinity) files.deleteDisconnected().catch(onError)
    if (this.#isScheduled || signal.aborted || this.getPendingHeight(chain.status()) === Infinity) return
    this.#isScheduled = true
    void this.#serialQueue.run(async () => this.#takeDueSnapshot())
  }

  async takeAtHead(): Promise<SnapshotInfo> {
    return this.#serialQueue.run(async () => {
      const { height } = this.#init.chain.status()
      if (height > 0) return this.#takeSnapshot(height)
      throw new ChainmeshError('BAD_PARAMS', 'cannot take a snapshot at height 0: the chain has only its genesis')
    })
  }

  /** Call it after the signal has aborted. */
  async stop(): Promise<void> {
    await this.#serialQueue.drain()
    clearTimeout(this.#pauseTimer)
  }

  async #takeDueSnapshot(): Promise<void> {
    const { chain, db, settings, signal, onError } = this.#init
    const height = this.getPendingHeight(chain.status())
    const startedAt = performance.now()
    let isDone = height < Infinity
    try {
      // The undo records are gone if the height became final while snapshots were off.
      if (isDone && readUndoFloor(db, 'getPublishedValue') <= height) await this.#takeSnapshot(height)
    } catch (error) {
      if (hasCode(error, 'NOT_ON_BEST_BRANCH')) isDone = false
      else if (!signal.aborted) onError(asError(error))
    }
    if (signal.aborted) return
    if (isDone) this.#doneHeight = height
    const endPause = (): void => {
      this.#isScheduled = false
      this.onHeadChanged()
    }
    // The kept snapshots delay pruning, so they must stay recent.
    const pauseMs = settings.retainBlocks < Infinity ? 0 : PAUSE_FACTOR * (performance.now() - startedAt)
    this.#pauseTimer = setTimeout(endPause, pauseMs).unref()
  }

  /** Everything is read from the commit that is published when this is called. */
  async #takeSnapshot(height: number): Promise<SnapshotInfo> {
    const { chain, db, files, headerReader, reader, rules, signal } = this.#init
    signal.throwIfAborted()
    const hash = chain.hashAt(height)!
    const existingSnapshot = files.list().find(snapshot => equalBytes(snapshot.hash, hash))
    if (existingSnapshot !== undefined) return existingSnapshot
    const listAncestors = (maxCount: number): number[] =>
      Array.from({ length: Math.min(height - 1, maxCount) }, (_, depth) => height - 1 - depth)
    const headers = listAncestors(rules.header === undefined ? 0 : MAX_ANCESTORS).map(ancestorHeight =>
      headerReader.readBestHeader(ancestorHeight, 'getPublishedValue')
    )
    const source = {
      height,
      hash,
      weight: getPositionWeight(db.positions.getPublishedValue(height)!),
      ancestors: listAncestors(SNAPSHOT_ANCESTORS).map(ancestorHeight => chain.hashAt(ancestorHeight)!),
      anchor: encodeAnchor({ block: reader.readPublishedBlock(height), proof: new Uint8Array(), headers })
    }
    const headHeight = chain.status().height
    using view = db.retainView()
    const state = db.state.getRangeInView(view)
    this.#activeHeight = height
    try {
      const scratchPath = await files.createTemporaryPath()
      const entries = readPastState({ db, view, state, height, headHeight, scratchPath, signal })
      const snapshot = await files.write({ ...source, entries }, signal)
      this.#init.onSnapshot(snapshot)
      return snapshot
    } finally {
      this.#activeHeight = Infinity
    }
  }
}
