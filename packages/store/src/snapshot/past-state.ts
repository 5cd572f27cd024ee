/**
 * Reads the state at an earlier height: the state of one commit, under the undo records of the blocks above that height.
 * Those are sorted in a scratch database, so memory does not grow with them.
 */
import { Buffer } from 'node:buffer'
import { rm } from 'node:fs/promises'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { fromKey } from '@chainmesh/core'
import { open } from 'lmdb'
import { BYTE_KEYS } from '../chain/database.js'
import { decodeWrites } from '../chain/state-overlay.js'
import { COMMIT_OPTIONS, commitBatch } from '../lmdb/commit.js'
import type { ChainDatabase } from '../chain/database.js'
import type { ReadView } from '../chain/staged-table.js'
import type { StateEntry } from './types.js'
import type { RootDatabase } from 'lmdb'

/** Decoding and writing this many keys, or visiting this many heights, takes about 5 ms. */
const BATCH_WORK = 2048

/** A commit of random keys rewrites most pages, so LMDB is given many batches to join into one. */
const MAX_PENDING_BATCHES = 32

/** A scratch value is one byte that says whether the key exists, and then its value. */
const [DELETED, PRESENT] = [Buffer.of(0), Buffer.of(1)]

export interface PastStateInit {
  db: ChainDatabase
  view: ReadView
  /** The entries of the state table in `view`. */
  state: Iterable<KeyValue>
  height: number
  headHeight: number
  scratchPath: string
  signal: AbortSignal
}

type KeyValue = { key: string; value: Uint8Array }

export async function* readPastState(init: PastStateInit): AsyncGenerator<StateEntry> {
  const { state, height, headHeight, scratchPath } = init
  await using resources = new AsyncDisposableStack()
  let changes: Iterable<KeyValue> = []
  if (height < headHeight) {
    resources.defer(async () => rm(scratchPath, { recursive: true, force: true }))
    const options = {
      ...BYTE_KEYS,
      ...COMMIT_OPTIONS,
      encoding: 'binary',
      noSync: true,
      overlappingSync: false
    } as const
    const scratch = open<Uint8Array, string>({ ...options, path: scratchPath, noSubdir: false })
    resources.defer(async () => scratch.close())
    await writeUndoRecords(init, scratch)
    changes = scratch.getRange({ start: undefined })
  }
  yield* mergeChanges(state, changes)
}

/** From the head down, so that each key ends with the value that it had before its first change. */
async function writeUndoRecords(
  { db, view, height, headHeight, signal }: PastStateInit,
  scratch: RootDatabase<Uint8Array, string>
): Promise<void> {
  const pendingCommits: Array<Promise<void>> = []
  let workCount = 0
  let batch: Array<[string, Uint8Array | undefined]> = []
  const submitBatch = async (): Promise<void> => {
    signal.throwIfAborted()
    const commit = commitBatch(scratch, 'the scratch database of a snapshot', () => {
      for (const [key, value] of batch) void scratch.put(key, value ? Buffer.concat([PRESENT, value]) : DELETED)
    })
    // It is awaited later, unless another has failed.
    commit.catch(() => {})
    ;[batch, workCount] = [[], 0]
    await (pendingCommits.push(commit) > MAX_PENDING_BATCHES ? pendingCommits.shift() : undefined)
    await yieldToEventLoop()
  }
  for (let undoHeight = headHeight; undoHeight > height; undoHeight--) {
    const record = db.undo.getValueInView(undoHeight, view)
    for (const write of record === undefined ? [] : decodeWrites(record)) {
      batch.push(write)
      if (++workCount >= BATCH_WORK) await submitBatch()
    }
    if (++workCount >= BATCH_WORK) await submitBatch()
  }
  await submitBatch()
  await Promise.all(pendingCommits)
}

function* mergeChanges(state: Iterable<KeyValue>, changes: Iterable<KeyValue>): Generator<StateEntry> {
  using changeIterator = Iterator.from(changes).map(entry => entry)
  let change = changeIterator.next().value
  /** Yields the changes up to `lastKey`, and returns whether one has that key. */
  function* takeChanges(lastKey?: string): Generator<StateEntry, boolean> {
    let isChanged = false
    for (
      ;
      change !== undefined && (lastKey === undefined || change.key <= lastKey);
      change = changeIterator.next().value
    ) {
      isChanged = change.key === lastKey
      if (change.value[0] === PRESENT[0]) yield [fromKey(change.key), change.value.subarray(1)]
    }
    return isChanged
  }
  for (const { key, value } of state) {
    const isChanged = change !== undefined && change.key <= key && (yield* takeChanges(key))
    if (!isChanged) yield [fromKey(key), value]
  }
  yield* takeChanges()
}
