import { randomInt } from 'node:crypto'
import { ChainmeshError, keyOf } from '@chainmesh/core'
import { commitBatch, commitTransaction } from '../lmdb/commit.js'
import { createDamageError, openEnvironment, openEnvironmentReadOnly, toOpenError } from '../lmdb/environment.js'
import { findStoreFailure, requireWritable } from '../lmdb/fatal-error.js'
import { LOCK_FILE } from '../lock.js'
import { BlockChecksums } from './block-checksums.js'
import { HashIndex } from './hash-index.js'
import { HeightTable } from './height-table.js'
import { createChainClosedError, StagedTable } from './staged-table.js'
import type { Buffer } from 'node:buffer'
import type { Database, DatabaseOptions, RootDatabase, Transaction } from 'lmdb'
import type { LmdbEnvironment, EnvironmentLayout } from '../lmdb/environment.js'
import type { ReadView, SharedTableState } from './staged-table.js'

/** `bytes` is the size that counts against `maxSideBytes`, and `checksum` is the block's CRC-32. See also `SideBlock`. */
export type SideHeader = [
  parent: Uint8Array,
  height: number,
  hexWeight: string,
  bytes: number,
  checksum?: number | undefined,
  isParked?: boolean
]

/** `sequence` orders the records by age. See `RetiredBlocks`. */
export type RetiredRecord = [sequence: number, byteLength: number, checksum: number]

/**
 * `start` and `end` are the byte range in the block. They are set if the block is small and the rules returned a view
 * of it.
 */
export type TxLocation = [height: number, index: number, start?: number, end?: number]

/** The version of the table layout below. Pruning or a restore raises it, as format 1 has every block. */
const [FORMAT_VERSION, PRUNED_FORMAT_VERSION] = [1, 2]

/**
 * `lowest` is the first height above the genesis that has a block, and `firstPosition` the first that has a hash.
 * `stateTable` says which of the two holds the state, and `restoredAt` is the height of the last restored snapshot.
 * See `readUndoFloor` for the last two.
 */
type MetaKey =
  | 'format'
  | 'seed'
  | 'height'
  | 'finalized'
  | 'lowest'
  | 'firstPosition'
  | 'stateTable'
  | 'restoredAt'
  | 'undoFloor'
  | 'undoFloorAt'

/** Keys are raw bytes on disk. Encoding them directly from the strings of `keyOf` avoids a `Buffer` for each key. */
export const BYTE_KEYS: DatabaseOptions = {
  keyEncoder: {
    // `clearAsync` passes an empty `Buffer`.
    writeKey: (key: string | Buffer, target: Buffer, startOffset: number): number =>
      typeof key === 'string' ? startOffset + target.write(key, startOffset, 'latin1') : startOffset,
    readKey: (source: Buffer, startOffset: number, endOffset: number): string =>
      source.toString('latin1', startOffset, endOffset)
  }
} as DatabaseOptions
const NUMBER_KEYS: DatabaseOptions = { keyEncoding: 'uint32' }
const RAW_VALUES: DatabaseOptions = { encoding: 'binary' }

/**
 * The LMDB tables of a chain. Writes are staged in memory and committed in one batch on LMDB's write thread, so the
 * event loop never blocks on the disk. Readers use the previous view until the commit is published, together with its head.
 */
export class ChainDatabase {
  readonly meta: StagedTable<MetaKey, number>
  /** The best branch. Keyed by height, so that sync appends and range reads are sequential. */
  readonly blocks: HeightTable
  readonly positions: HeightTable
  readonly blockHeaders: StagedTable<number, Uint8Array>
  readonly undo: StagedTable<number, Uint8Array>
  readonly heights: HashIndex
  readonly txs: StagedTable<string, TxLocation>
  readonly state: StagedTable<string, Uint8Array>
  /** Empty, except while a snapshot is loaded. */
  readonly spareState: StagedTable<string, Uint8Array>
  readonly prunedTxIds: StagedTable<number, Uint8Array>
  readonly sideBlocks: StagedTable<string, Uint8Array>
  readonly sideHeaders: StagedTable<string, SideHeader>
  /** The state writes of side blocks that were once on the best branch. */
  readonly sideRedo: StagedTable<string, Uint8Array>
  readonly retiredRecords: StagedTable<string, RetiredRecord>
  /** The blocks that `setHead` and `invalidate` have named. */
  readonly overrides: StagedTable<string, 'pinned' | 'invalid'>
  /** The blocks of the latest import, which an external state may have connected before a crash. */
  readonly journal: StagedTable<string, Uint8Array>
  readonly checksums: BlockChecksums

  readonly #root: RootDatabase
  readonly #environment: LmdbEnvironment
  readonly #layout: EnvironmentLayout
  readonly #sharedState: SharedTableState = { view: undefined, stagedBytes: 0 }
  readonly #tables: Array<Pick<StagedTable<never, never>, 'stageWrites' | 'discardWrites'>> = []
  #isReplacing = false

  static async open(directory: string): Promise<ChainDatabase> {
    const layout = getLayout(directory)
    const environment = openEnvironment(layout)
    return closeOnError(environment, layout, () => {
      requireFormat(environment.root, directory)
      // Each new table would otherwise wait for the disk in a transaction of its own.
      const db = environment.root.transactionSync(() => new ChainDatabase(environment, layout))
      // A read transaction can access only the tables that were open when it began.
      db.#loadView()
      // A crash may have interrupted the loading of a snapshot.
      for (const _ of db.spareState.getPublishedRange()) {
        db.spareState.clear()
        break
      }
      if (db.meta.get('format') === undefined) {
        db.meta.set('format', FORMAT_VERSION)
        db.meta.set('seed', randomInt(2 ** 31))
      }
      db.loadHashIndex()
      return db
    })
  }

  /**
   * Writes nothing, and leaves `heights` empty until `loadHashIndex`. Resolves with `undefined` if `directory` is
   * unused.
   */
  static async openReadOnly(directory: string, scanPages: boolean): Promise<ChainDatabase | undefined> {
    const layout = getLayout(directory)
    const environment = await openEnvironmentReadOnly(layout, scanPages)
    return (
      environment &&
      closeOnError(environment, layout, () => {
        requireFormat(environment.root, directory)
        const db = new ChainDatabase(environment, layout)
        db.#loadView()
        return db
      })
    )
  }

  private constructor(environment: LmdbEnvironment, layout: EnvironmentLayout) {
    const root = (this.#root = environment.root)
    this.#environment = environment
    this.#layout = layout
    const openTable = <Key extends string | number, Value>(
      name: string,
      options: DatabaseOptions
    ): StagedTable<Key, Value> => {
      const table = new StagedTable(
        root.openDB(name, { ...options }) as Database<Value, Key> | undefined,
        this.#sharedState
      )
      this.#tables.push(table)
      return table
    }
    const openNumberedTable = (name: string): StagedTable<number, Uint8Array> =>
      openTable(name, { ...NUMBER_KEYS, ...RAW_VALUES })
    this.meta = openTable('meta', BYTE_KEYS)
    this.positions = new HeightTable(
      openNumberedTable('headers'),
      openNumberedTable('header-groups'),
      this.#sharedState
    )
    this.checksums = new BlockChecksums(openTable('block-checksums', NUMBER_KEYS), this.positions)
    this.blocks = new HeightTable(
      openNumberedTable('blocks'),
      openNumberedTable('block-groups'),
      this.#sharedState,
      this.checksums
    )
    this.blockHeaders = openNumberedTable('block-headers')
    this.undo = openNumberedTable('undo')
    this.txs = openTable('txs', BYTE_KEYS)
    this.state = openTable('state', { ...BYTE_KEYS, ...RAW_VALUES })
    this.spareState = openTable('state-1', { ...BYTE_KEYS, ...RAW_VALUES })
    this.prunedTxIds = openNumberedTable('pruned-tx-ids')
    this.sideBlocks = openTable('side-blocks', { ...BYTE_KEYS, ...RAW_VALUES })
    this.sideHeaders = openTable('side-headers', BYTE_KEYS)
    this.sideRedo = openTable('side-redo', { ...BYTE_KEYS, ...RAW_VALUES })
    this.retiredRecords = openTable('retired-blocks', BYTE_KEYS)
    this.overrides = openTable('overrides', BYTE_KEYS)
    this.journal = openTable('journal', { ...BYTE_KEYS, ...RAW_VALUES })
    this.heights = new HashIndex(openNumberedTable('hash-segments'), this.positions)
    // These stage their writes in the underlying tables, so they must be flushed first.
    this.#tables.unshift(this.blocks, this.positions, this.heights, this.checksums)
  }

  get stagedBytes(): number {
    return this.#sharedState.stagedBytes
  }

  /**
   * Commits the staged writes atomically. `onPublish` runs in the same tick in which they become visible to readers.
   */
  async commit(onPublish: () => void): Promise<void> {
    await commitBatch(this.#root, 'the chain', () => {
      for (const table of this.#tables) table.stageWrites()
    }).catch(this.#recoverAndRethrow)
    this.#renewView()
    this.heights.publishWrites()
    if (this.#isReplacing) this.state.swapWith(this.spareState)
    this.discardWrites()
    onPublish()
  }

  /** Stages nothing: staged writes outlive minor collections, which makes V8 enlarge its heap during a long load. */
  async writeSpareState(entries: Iterable<[key: Uint8Array, value: Uint8Array]>): Promise<void> {
    await commitTransaction(this.#root, 'the chain', () => {
      for (const [key, value] of entries) this.spareState.putInTransaction(keyOf(key), value)
    }).catch(this.#recoverAndRethrow)
    this.#renewView()
  }

  discardWrites(): void {
    for (const table of this.#tables) table.discardWrites()
    this.#sharedState.stagedBytes = 0
    this.#isReplacing = false
  }

  /** Stages the deletion of every block, and makes the spare state the state. */
  stageReplacement(): void {
    const { blocks, positions, checksums, blockHeaders, heights, undo, txs, state } = this
    for (const table of [blocks, positions, checksums, blockHeaders, heights, undo, txs, state]) table.clear()
    for (const table of [this.sideBlocks, this.sideHeaders, this.sideRedo, this.retiredRecords]) table.clear()
    this.meta.set('stateTable', 1 - (this.meta.get('stateTable') ?? 0))
    this.#isReplacing = true
  }

  stageLowest(lowest: number, firstPosition: number): void {
    this.meta.set('format', PRUNED_FORMAT_VERSION)
    this.meta.set('lowest', lowest)
    this.meta.set('firstPosition', firstPosition)
    this.heights.removeBelow(firstPosition)
  }

  /** Keeps the published commit readable until the result is disposed. Meanwhile LMDB cannot reuse its pages. */
  retainView(): ReadView & Disposable {
    const { view } = this.#sharedState
    if (view === undefined) throw this.#sharedState.failure ?? createChainClosedError()
    // `useReadTransaction` could return a commit that is not yet published. LMDB's types omit this method.
    ;(view.transaction as Transaction & { use(): void }).use()
    return { ...view, [Symbol.dispose]: () => view.transaction.done() }
  }

  /** The record of the published best branch at `height`, or `undefined` if it is pruned or above the head. */
  findPosition(height: number): Uint8Array | undefined {
    return height === 0 || height >= this.heights.firstHeight ? this.positions.getPublishedValue(height) : undefined
  }

  async flush(): Promise<void> {
    requireWritable(this.#root, 'the chain')
    await this.#root.flushed
  }

  async close(): Promise<void> {
    this.#releaseView()
    await this.#environment.close()
  }

  loadHashIndex(): void {
    this.heights.load(this.meta.get('seed')!, this.meta.get('firstPosition') ?? 0)
  }

  createDamageError(damage: string): ChainmeshError<'STORE_DAMAGED'> {
    return createDamageError(this.#layout, damage)
  }

  readonly #recoverAndRethrow = async (commitError: unknown): Promise<never> => {
    // The open view would hide a fatal error.
    this.#releaseView()
    this.#renewView()
    // LMDB's `flushed` and `close` wait for the latest commit to be flushed, which a failed commit never is. An empty
    // commit needs no disk space.
    await commitBatch(this.#root, 'the chain', () => {}).catch(() => {})
    throw commitError
  }

  #loadView(): void {
    this.#renewView()
    if (this.meta.get('stateTable') === 1) this.state.swapWith(this.spareState)
  }

  #renewView(): void {
    const previousView = this.#sharedState.view
    this.#sharedState.failure = findStoreFailure(this.#root, 'the chain')
    if (this.#sharedState.failure !== undefined) throw this.#sharedState.failure
    this.#root.resetReadTxn()
    this.#sharedState.view = { transaction: this.#root.useReadTransaction() }
    previousView?.transaction.done()
  }

  #releaseView(): void {
    this.#sharedState.view?.transaction.done()
    this.#sharedState.view = undefined
  }
}

function getLayout(directory: string): EnvironmentLayout {
  return {
    description: `the chain in ${directory}`,
    recovery: `Restore ${directory} from a backup, or remove its data.mdb, lock.mdb and ${LOCK_FILE} and sync again`,
    dataDirectory: directory,
    lockDirectory: directory,
    options: { maxDbs: 32 }
  }
}

function requireFormat(root: RootDatabase, directory: string): void {
  const meta = root.openDB('meta', { ...BYTE_KEYS }) as Database | undefined
  const format: unknown = meta?.get('format') ?? FORMAT_VERSION
  if (format === FORMAT_VERSION || format === PRUNED_FORMAT_VERSION) return
  const formatMismatch = `format ${Number(format)}, and this version reads up to format ${PRUNED_FORMAT_VERSION}`
  throw new ChainmeshError('NEWER_FORMAT', `the chain in ${directory} has ${formatMismatch}`)
}

async function closeOnError(
  environment: LmdbEnvironment,
  layout: EnvironmentLayout,
  load: () => ChainDatabase
): Promise<ChainDatabase> {
  try {
    return load()
  } catch (cause) {
    await environment.close()
    throw toOpenError(layout, cause)
  }
}
