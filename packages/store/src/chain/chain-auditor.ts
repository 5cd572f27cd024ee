/** The checks that `verifyChain` runs on each block of the best branch, and on the indexes, state and side blocks. */
import { asError, equalBytes, fromKey, hasCode, keyOf, toHex } from '@chainmesh/core'
import { runCheckHeader } from './header-checks.js'
import { getPositionKey, getPositionWeight } from './position-record.js'
import { PrunedTxIds } from './pruned-tx-ids.js'
import { decodeWrites, StateOverlay } from './state-overlay.js'
import { runApply, TipBlock } from './tip-block.js'
import type { ChainContext } from './tip-block.js'
import type { TxLocation } from './database.js'
import type { DecodedBlock } from './block-decoder.js'
import type { StagedTable } from './staged-table.js'

/** An inconsistency in the stored chain, as opposed to an exception from the rules or an I/O error. */
export class CorruptionError extends Error {
  readonly height: number | undefined

  constructor(reason: string, height?: number) {
    super(reason)
    this.height = height
  }
}

/**
 * Calls `readValue`, and converts any exception except `BAD_RULES`, such as a decoding error, to a `CorruptionError`.
 */
export function readOrThrowCorruption<Result>(height: number | undefined, readValue: () => Result): Result {
  try {
    return readValue()
  } catch (error) {
    if (error instanceof CorruptionError || hasCode(error, 'BAD_RULES')) throw error
    throw new CorruptionError(asError(error).message, height)
  }
}

type StateWrites = Map<string, Uint8Array | undefined>

/**
 * Checks the blocks of the best branch in order from the genesis, and throws a `CorruptionError` at the first failure.
 */
export class ChainAuditor {
  /** The number of distinct transactions in the blocks checked so far. */
  txCount: number = 0
  weight: bigint = 0n
  readonly #context: ChainContext
  readonly #replayedState: StagedTable<string, Uint8Array>
  readonly #replayedHeight: number
  readonly #prunedTxIds: PrunedTxIds
  readonly #finalizedHeight: number
  #parentKey: string | undefined

  /** `replayedState` is the state at `replayedHeight`: -1 before the genesis, or `Infinity` if there is none to replay. */
  constructor(
    context: ChainContext,
    replayedState: StagedTable<string, Uint8Array>,
    replayedHeight: number,
    finalizedHeight: number
  ) {
    this.#replayedHeight = replayedHeight
    this.#prunedTxIds = new PrunedTxIds(context.db.prunedTxIds, Infinity)
    this.#context = context
    this.#replayedState = replayedState
    this.#finalizedHeight = finalizedHeight
  }

  /** Continues after pruned blocks. Their weight cannot be checked. */
  skipTo({ block }: DecodedBlock, height: number): void {
    const { db, decoder } = this.#context
    this.#parentKey = getPositionKey(db.positions.getPublishedValue(height - 1)!)
    this.weight = getPositionWeight(db.positions.getPublishedValue(height)!) - decoder.getWeight(block, height)
  }

  async checkBlock(block: DecodedBlock, height: number): Promise<void> {
    this.weight += this.#context.decoder.getWeight(block.block, height)
    const reason =
      readOrThrowCorruption(height, () => this.#checkPosition(block, height) ?? this.#checkTxIndex(block, height)) ??
      this.#checkHeader(block, height) ??
      (await this.#replayBlock(block, height))
    if (reason !== undefined) throw new CorruptionError(reason, height)
    this.#parentKey = block.key
  }

  /** Call after the last `checkBlock`. Yields after each record, so that the caller can pause or abort. */
  *checkTables(headHeight: number): Generator<void> {
    const { db } = this.#context
    if ((db.blocks.getPublishedValue(headHeight + 1) ?? db.positions.getPublishedValue(headHeight + 1)) !== undefined) {
      throw new CorruptionError(`a block is stored above the head, which is at height ${headHeight}`, headHeight + 1)
    }
    let indexedCount = 0
    for (const _ of db.txs.getPublishedRange()) {
      indexedCount++
      yield
    }
    if (indexedCount !== this.txCount) {
      throw new CorruptionError(`the transaction index has ${indexedCount} entries, expected ${this.txCount}`)
    }
    if (this.#context.rules.apply !== undefined && this.#replayedHeight < Infinity) yield* this.#checkState()
    yield* this.#checkSideBlocks()
  }

  #checkHeader({ header, parentKey }: DecodedBlock, height: number): string | undefined {
    if (header === undefined || height === 0) return undefined
    const { headerReader, rules } = this.#context
    const readAncestor = headerReader.createAncestorReader({ key: parentKey, height: height - 1 }, 'getPublishedValue')
    const verdict = runCheckHeader(rules, header, height, readAncestor)
    return verdict && `checkHeader rejects the block: ${verdict.code}: ${verdict.reason}`
  }

  #checkPosition({ key, parentKey }: DecodedBlock, height: number): string | undefined {
    const { positions, heights } = this.#context.db
    const record = positions.getPublishedValue(height)
    if (record === undefined || getPositionKey(record) !== key) return 'the block does not match its stored hash'
    if (height > 0 && parentKey !== this.#parentKey)
      return `the block's parent is not the block at height ${height - 1}`
    const storedWeight = getPositionWeight(record)
    if (storedWeight !== this.weight) return `the stored weight is ${storedWeight}, expected ${this.weight}`
    return heights.getPublishedValue(key) === height
      ? undefined
      : `the hash index does not map the block's hash to height ${height}`
  }

  #checkTxIndex(block: DecodedBlock, height: number): string | undefined {
    for (const [index, key] of block.txKeys.entries()) {
      const location = this.#context.db.txs.getPublishedValue(key)
      const isFirst = location?.[0] === height && location[1] === index
      if (isFirst) this.txCount++
      // Its first occurrence is pruned, so the index has no entry or a later one.
      else if (this.#prunedTxIds.has(key)) continue
      const isCorrect =
        location !== undefined &&
        (isFirst ? matchesRange(block, location) : this.#isEarlierCopy(key, location, block, height, index))
      if (!isCorrect) return `the transaction index has a missing or incorrect entry for transaction ${index}`
    }
    return undefined
  }

  /** For duplicate transactions, the index stores the location of the first occurrence. */
  #isEarlierCopy(key: string, location: TxLocation, block: DecodedBlock, height: number, index: number): boolean {
    const [firstHeight, firstIndex] = location
    if (firstHeight >= height) return firstHeight === height && firstIndex < index && block.txKeys[firstIndex] === key
    const { decoder, reader } = this.#context
    const tx = decoder.decodeStoredTxs(reader.readPublishedBlock(firstHeight))[firstIndex]
    return tx !== undefined && keyOf(decoder.getTxId(tx)) === key
  }

  async #replayBlock(block: DecodedBlock, height: number): Promise<string | undefined> {
    const { db, rules } = this.#context
    if (rules.apply === undefined || height <= this.#replayedHeight) return undefined
    const overlay = new StateOverlay(key => this.#replayedState.get(key))
    const failure = await runApply(rules, new TipBlock(block, height, this.#context), overlay)
    if (failure instanceof Error) throw failure
    if (failure !== undefined) return `apply rejects the block: ${failure.code}: ${failure.reason}`
    if (height > this.#finalizedHeight) {
      const record = db.undo.getPublishedValue(height)
      const storedWrites: StateWrites =
        record === undefined ? new Map() : readOrThrowCorruption(height, () => decodeWrites(record))
      if (!areWritesEqual(storedWrites, decodeWrites(overlay.createUndoRecord())))
        return 'the stored undo record differs from the replayed undo record'
    }
    for (const [key, value] of overlay.writes) this.#replayedState.set(key, value)
    return undefined
  }

  *#checkState(): Generator<void> {
    const { state } = this.#context.db
    for (const [table, otherTable] of [
      [state, this.#replayedState],
      [this.#replayedState, state]
    ] as const) {
      for (const { key, value } of table.getPublishedRange()) {
        if (!areValuesEqual(value, otherTable.getPublishedValue(key))) {
          throw new CorruptionError(`the state differs from a replay at key ${toHex(fromKey(key))}`)
        }
        yield
      }
    }
  }

  *#checkSideBlocks(): Generator<void> {
    const { db, decoder, reader } = this.#context
    for (const {
      key,
      value: [parent, height, hexWeight]
    } of db.sideHeaders.getPublishedRange()) {
      const { block, parentKey } = decoder.decodeStoredBlock(reader.readSideBlock(key, 'getPublishedValue')!)
      const parentWeight = this.#getWeightAt(parentKey, height - 1)
      const isLinked = parentKey === keyOf(parent) && parentWeight !== undefined
      if (!isLinked || BigInt(`0x${hexWeight}`) !== parentWeight + decoder.getWeight(block, height)) {
        throw new CorruptionError(
          `side block ${toHex(fromKey(key))} has a parent, height or weight that does not match its stored header`
        )
      }
      yield
    }
  }

  /** The cumulative weight of the block `key` on any branch, or `undefined` if it is not stored at `height`. */
  #getWeightAt(key: string, height: number): bigint | undefined {
    const { positions, heights, sideHeaders } = this.#context.db
    const sideHeader = sideHeaders.getPublishedValue(key)
    if (sideHeader !== undefined) return sideHeader[1] === height ? BigInt(`0x${sideHeader[2]}`) : undefined
    return heights.getPublishedValue(key) === height
      ? getPositionWeight(positions.getPublishedValue(height)!)
      : undefined
  }
}

function matchesRange({ block, txs }: DecodedBlock, [, index, start, end]: TxLocation): boolean {
  return start === undefined || equalBytes(block.subarray(start, end), txs[index]!)
}

function areValuesEqual(leftValue: Uint8Array | undefined, rightValue: Uint8Array | undefined): boolean {
  return leftValue === undefined || rightValue === undefined
    ? leftValue === rightValue
    : equalBytes(leftValue, rightValue)
}

function areWritesEqual(leftWrites: StateWrites, rightWrites: StateWrites): boolean {
  return (
    leftWrites.size === rightWrites.size &&
    leftWrites.entries().every(([key, value]) => rightWrites.has(key) && areValuesEqual(value, rightWrites.get(key)))
  )
}
