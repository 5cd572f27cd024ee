import { asError, ChainmeshError } from '@chainmesh/core'
import { cloneContext } from '#platform'
import { copyTx } from './copy-tx.js'
import { createInitialProgress } from './status-machine.js'
import { QUEUE_STATUSES } from './types.js'
import type { EntryProgress } from './status-machine.js'
import type { BlockReference, BroadcastPayload, BroadcastResult, QueueCounts } from './types.js'

export interface QueueEntry<Context = unknown> {
  /** The txid as `normalizeTxid` returns it. */
  readonly key: string
  readonly payload: BroadcastPayload<Context>
  readonly progress: EntryProgress
}

export interface EntryView<Context> {
  result: BroadcastResult
  payload: BroadcastPayload<Context>
  /** The block that confirms it, if the lookup named one. */
  confirmedAt?: BlockReference
}

/** Several times the longest id or address in use. */
const MAX_NAME_LENGTH = 256

// Entries that are enqueued together share one progress object.
let cachedInitialProgress = createInitialProgress(false, 0)

export function normalizeTxid(txid: string): string {
  requireName('txid', txid)
  // Most txids are already normalised. Returning the same string reuses its cached hash.
  if (!/[\sA-Zx]/.test(txid)) return txid
  return /^\s*(?:0x)?([0-9a-f]+)\s*$/i.exec(txid)?.[1]!.toLowerCase() ?? txid
}

/** Checks a payload and copies it, so that the caller's later changes cannot alter the retried bytes. */
export function createEntry<Context>(payload: BroadcastPayload<Context>, now: number): QueueEntry<Context> {
  const { txid, tx, context, orderKey, alreadySent, acceptDelayedBroadcast } = payload ?? {}
  const key = normalizeTxid(txid)
  if (!(tx instanceof Uint8Array) || tx.byteLength === 0)
    throw createBadPayloadError('"tx" must be a non-empty Uint8Array')
  if (orderKey !== undefined) requireName('orderKey', orderKey)
  return {
    key,
    payload: { txid, tx: copyTx(tx), context: copyContext(context), orderKey, alreadySent, acceptDelayedBroadcast },
    progress: getInitialProgress(alreadySent === true, now)
  }
}

export function toResult({ payload, progress }: QueueEntry): BroadcastResult {
  const { status, attempts, error, isTerminal, pendingHook } = progress
  // A listener for `final` gets a finished result, although its event is still pending.
  const finished = isTerminal && pendingHook === undefined
  return { txid: payload.txid, status, finished, attempts, ...(error && { error }) }
}

export function toEntryView<Context>(entry: QueueEntry<Context>): EntryView<Context> {
  const { confirmedAt } = entry.progress
  return { result: toResult(entry), payload: entry.payload, ...(confirmedAt && { confirmedAt }) }
}

export function createEmptyCounts(): QueueCounts {
  return Object.fromEntries(QUEUE_STATUSES.map(status => [status, 0])) as QueueCounts
}

function getInitialProgress(alreadySent: boolean, now: number): EntryProgress {
  if (cachedInitialProgress.dueAt !== now || cachedInitialProgress.mayHaveBeenSent !== alreadySent)
    cachedInitialProgress = createInitialProgress(alreadySent, now)
  return cachedInitialProgress
}

function copyContext<Context>(context: Context): Context {
  try {
    return context === undefined ? context : cloneContext(context)
  } catch (cause) {
    throw createBadPayloadError(`"context" cannot be stored: ${asError(cause).message}`)
  }
}

function requireName(fieldName: string, value: unknown): void {
  if (typeof value !== 'string' || value === '' || value.length > MAX_NAME_LENGTH) {
    throw createBadPayloadError(`"${fieldName}" must be a string of 1 to ${MAX_NAME_LENGTH} characters`)
  }
}

function createBadPayloadError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_PAYLOAD', message)
}
