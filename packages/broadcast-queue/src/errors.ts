import { asError, ChainmeshError, printable, toHex } from '@chainmesh/core'
import type { BroadcastFailure } from './types.js'

/** Thrown by a broadcaster to report a classified failure. */
export class BroadcastError extends ChainmeshError<BroadcastFailure['kind']> {
  override readonly name: string = 'BroadcastError'
  /** The txid of the conflicting transaction, for a `doubleSpend`. */
  readonly replacedBy: string | undefined

  constructor(
    kind: BroadcastFailure['kind'],
    reason: string,
    options?: ErrorOptions & { replacedBy?: string | Uint8Array | undefined }
  ) {
    super(kind, reason, options)
    this.replacedBy = toTxid(options?.replacedBy)
  }
}

/**
 * An error is a definite rejection only by its `code`, or by the `outcome` from a Chainmesh node's `tx_send`. Messages
 * are never matched, because a false match would unlock inputs that are spent.
 */
export function classifyBroadcastError(error: unknown): BroadcastFailure['kind'] {
  const { code, data } = (error ?? {}) as { code?: unknown; data?: { outcome?: unknown } }
  if (code === 'doubleSpend' || data?.outcome === 'obsolete') return 'doubleSpend'
  if (code === 'invalidTx' || data?.outcome === 'invalid') return 'invalidTx'
  return 'serviceError'
}

/** The `lowest` of a pruned node's `tx_send` rejection, whose conflict may be the transaction's own first copy. */
export function getRemoteLowest(error: unknown): number | undefined {
  const lowest = (error as { data?: { lowest?: unknown } } | undefined)?.data?.lowest
  return Number.isSafeInteger(lowest) ? (lowest as number) : undefined
}

export function createFailure(failureKind: BroadcastFailure['kind'], error: unknown): BroadcastFailure {
  const failure = { kind: failureKind, reason: printable(asError(error).message) }
  const { replacedBy, data } = (error ?? {}) as { replacedBy?: unknown; data?: { replacedBy?: unknown } }
  return failureKind === 'doubleSpend' ? withReplacedBy(failure, toTxid(replacedBy ?? data?.replacedBy)) : failure
}

export function withReplacedBy(failure: BroadcastFailure, replacedBy: string | undefined): BroadcastFailure {
  return replacedBy === undefined ? failure : { ...failure, replacedBy }
}

function toTxid(id: unknown): string | undefined {
  if (id instanceof Uint8Array) return toHex(id)
  return typeof id === 'string' ? printable(id) : undefined
}

export function createNotFoundError(txid: string): ChainmeshError {
  return new ChainmeshError('NOT_FOUND', `transaction ${printable(txid)} is not in the queue`)
}

export function createQueueFullError(maxEntries: string): ChainmeshError {
  const message =
    `the broadcast queue is at its limit of ${maxEntries} unfinished (maxEntries), which includes ` +
    'the confirmed entries beyond maxRemembered: try again once some have confirmed, or become final'
  return new ChainmeshError('QUEUE_FULL', message)
}

export function createQueueClosedError(): ChainmeshError {
  return new ChainmeshError('QUEUE_CLOSED', 'the broadcast queue is closed')
}
