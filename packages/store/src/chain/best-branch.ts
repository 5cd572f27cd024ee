import { equalBytes, fromKey } from '@chainmesh/core'
import { isThenable, mapResult } from '@chainmesh/core/internal'
import { copyBytes } from '../copy-bytes.js'
import { encodeHeaderRecord } from './header-reader.js'
import { encodePosition, getPositionKey, getPositionWeight } from './position-record.js'
import { decodeWrites, encodeWrites, StateOverlay } from './state-overlay.js'
import { runApply, TipBlock } from './tip-block.js'
import type { Head, MaybePromise } from '@chainmesh/core'
import type { ChainDatabase, TxLocation } from './database.js'
import type { DecodedBlock } from './block-decoder.js'
import type { ExternalStateDriver } from './external-state-driver.js'
import type { TableView } from './staged-table.js'
import type { BlockPosition } from './position-record.js'
import type { ApplyFailure, ChainContext, IndexedBlock } from './tip-block.js'

export interface BranchContext extends ChainContext {
  externalState: ExternalStateDriver | undefined
}

/** The net effect of the staged writes. */
export interface BranchDelta {
  /** In descending order of height. */
  disconnected: IndexedBlock[]
  connected: IndexedBlock[]
  stateKeys: Set<string>
  /** The writes that would revert each connected block that changed the state, by height. */
  undoRecords: Map<number, Uint8Array>
  /** Set if a snapshot has replaced the whole state. */
  isStateReplaced?: boolean
}

export function createDelta(): BranchDelta {
  return { disconnected: [], connected: [], stateKeys: new Set(), undoRecords: new Map() }
}

/** LMDB copies a whole block to read any part of it. Up to this size, the copy costs little more than the lookup. */
const MAX_RANGED_BLOCK_BYTES = 512 * 1024

export function getTxLocation({ block, txs }: DecodedBlock, height: number, index: number): TxLocation {
  if (block.byteLength > MAX_RANGED_BLOCK_BYTES) return [height, index]
  const tx = txs[index]!
  const startOffset = tx.byteOffset - block.byteOffset
  const endOffset = startOffset + tx.byteLength
  return tx.buffer === block.buffer && startOffset >= 0 && endOffset <= block.byteLength
    ? [height, index, startOffset, endOffset]
    : [height, index]
}

/**
 * The height up to which undo records are deleted. It is below the finalized height while a due snapshot needs them. The
 * stored value holds only for the finalized height that was stored with it, as earlier releases do not maintain it.
 */
export function readUndoFloor({ meta }: ChainDatabase, view: TableView): number {
  const finalized = meta[view]('finalized') ?? 0
  return meta[view]('undoFloorAt') === finalized ? meta[view]('undoFloor')! : finalized
}

/**
 * The best branch, including staged writes. Connects and disconnects one block at a time, with its state and indexes.
 */
export class BestBranch {
  /** At height -1 until the genesis is connected. */
  tip: BlockPosition
  finalized: number
  readonly #db: ChainDatabase
  readonly #context: BranchContext
  #delta: BranchDelta = createDelta()
  #undoFloor: number

  constructor(context: BranchContext) {
    const { db } = context
    this.#db = db
    this.#context = context
    const height = db.meta.get('height')
    this.tip = height === undefined ? { key: '', height: -1, weight: 0n } : this.getPosition(height)
    this.finalized = db.meta.get('finalized') ?? 0
    this.#undoFloor = readUndoFloor(db, 'get')
  }

  get head(): Head {
    const { key, height, weight } = this.tip
    const lowest = this.#db.meta.get('lowest') ?? 0
    return { height, hash: copyBytes(fromKey(key)), weight, finalized: this.finalized, lowest }
  }

  findBlock(key: string): BlockPosition | undefined {
    const height = this.#db.heights.get(key)
    return height === undefined ? undefined : this.getPosition(height)
  }

  /**
   * Connects a child of the tip, with the writes of `redoRecord` if given, or else by `apply`. A failure changes
   * nothing.
   */
  connectBlock(
    decodedBlock: DecodedBlock,
    weight: bigint,
    redoRecord?: Uint8Array
  ): MaybePromise<ApplyFailure | undefined> {
    const block = new TipBlock(decodedBlock, this.tip.height + 1, this.#context)
    const hasWrites = this.#context.rules.apply !== undefined || redoRecord !== undefined
    const overlay = hasWrites ? new StateOverlay(key => this.#db.state.get(key)) : undefined
    const result = this.#executeBlock(block, overlay, redoRecord)
    if (isThenable(result))
      return result.then(failure => failure ?? this.#appendBlock(decodedBlock, block, weight, overlay))
    return result ?? this.#appendBlock(decodedBlock, block, weight, overlay)
  }

  #executeBlock(
    block: TipBlock,
    overlay: StateOverlay | undefined,
    redoRecord: Uint8Array | undefined
  ): MaybePromise<ApplyFailure | undefined> {
    const { rules, externalState } = this.#context
    if (redoRecord !== undefined) for (const [key, value] of decodeWrites(redoRecord)) overlay!.writes.set(key, value)
    const result = redoRecord === undefined ? overlay && runApply(rules, block, overlay) : undefined
    // The first commit connects the genesis, which an external state may already have.
    if (externalState === undefined || block.height === 0) return result
    return mapResult(result, failure => failure ?? externalState.connectBlock(block, redoRecord !== undefined))
  }

  #appendBlock(
    decodedBlock: DecodedBlock,
    block: TipBlock,
    weight: bigint,
    overlay: StateOverlay | undefined
  ): undefined {
    const { height } = block
    if (overlay !== undefined && overlay.writes.size > 0) this.#writeOverlay(overlay, height)
    const { blocks, blockHeaders, positions, heights } = this.#db
    blocks.push(height, decodedBlock.block)
    positions.push(height, encodePosition(decodedBlock.key, weight))
    heights.push(decodedBlock.key)
    if (decodedBlock.header !== undefined)
      blockHeaders.set(height, encodeHeaderRecord(decodedBlock.key, decodedBlock.header))
    if (decodedBlock.txs.length > 0) this.#indexTxs(decodedBlock, height)
    this.tip = { key: decodedBlock.key, height, weight }

    // A disconnect and a reconnect of one block cancel out. Bytes are compared, because one hash may have two
    // encodings.
    const { connected, disconnected } = this.#delta
    const isReconnected =
      connected.length === 0 && disconnected.length > 0 && equalBytes(disconnected.at(-1)!.block, block.block)
    if (isReconnected) disconnected.pop()
    else connected.push(block)
    return undefined
  }

  /** Disconnects the tip, and returns it with the state writes that would reconnect it. */
  disconnectTip(): { decoded: DecodedBlock; redoRecord: Uint8Array } {
    const { blocks, blockHeaders, positions, heights, state, txs, undo } = this.#db
    const { height } = this.tip
    const decodedBlock = this.#context.decoder.decodeStoredBlock(this.#context.reader.readStagedBlock(height))
    const record = undo.get(height)
    const undoWrites = record === undefined ? new Map<string, undefined>() : decodeWrites(record)
    const redoRecord = encodeWrites(undoWrites.keys(), key => state.get(key))
    this.#writeState(undoWrites)
    blocks.pop(height)
    positions.pop(height)
    heights.pop(height)
    if (decodedBlock.header !== undefined) blockHeaders.set(height, undefined)
    undo.set(height, undefined)
    this.#delta.undoRecords.delete(height)
    for (const key of decodedBlock.txKeys) {
      if (txs.get(key)?.[0] === height) txs.set(key, undefined)
    }
    this.tip = this.getPosition(height - 1)

    const { connected, disconnected } = this.#delta
    if (connected.pop() === undefined) disconnected.push(new TipBlock(decodedBlock, height, this.#context))
    return { decoded: decodedBlock, redoRecord }
  }

  /** Finalizes the blocks up to `height`, and deletes their undo records up to `maxUndoHeight`. */
  finalizeBlocks(height: number, maxUndoHeight: number): void {
    const { meta, undo } = this.#db
    meta.set('finalized', (this.finalized = height))
    const undoFloor = Math.max(Math.min(height, maxUndoHeight), this.#undoFloor)
    const hasUndoRecords = this.#context.rules.apply !== undefined
    while (hasUndoRecords && this.#undoFloor < undoFloor) undo.set(++this.#undoFloor, undefined)
    this.#undoFloor = undoFloor
    if (undoFloor === height) return
    meta.set('undoFloor', undoFloor)
    meta.set('undoFloorAt', height)
  }

  /** Stages the head's height for a commit, and returns the changes since the previous call. */
  takeDelta(): BranchDelta {
    const delta = this.#delta
    this.#delta = createDelta()
    this.#db.meta.set('height', this.tip.height)
    return delta
  }

  #indexTxs(decodedBlock: DecodedBlock, height: number): void {
    const { txs } = this.#db
    decodedBlock.txKeys.forEach((key, index) => {
      // The index keeps the first occurrence, so that disconnecting a duplicate does not delete the entry.
      if (txs.get(key) === undefined) txs.set(key, getTxLocation(decodedBlock, height, index))
    })
  }

  #writeOverlay(overlay: StateOverlay, height: number): void {
    if (height > 0) {
      const undoRecord = overlay.createUndoRecord()
      this.#db.undo.set(height, undoRecord)
      this.#delta.undoRecords.set(height, undoRecord)
    }
    this.#writeState(overlay.writes)
  }

  #writeState(writes: Map<string, Uint8Array | undefined>): void {
    for (const [key, value] of writes) {
      this.#db.state.set(key, value)
      this.#delta.stateKeys.add(key)
    }
  }

  getPosition(height: number): BlockPosition {
    const record = this.#db.positions.get(height)
    return { key: getPositionKey(record), height, weight: getPositionWeight(record) }
  }
}
