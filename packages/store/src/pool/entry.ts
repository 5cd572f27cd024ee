import { keyOf } from '@chainmesh/core'
import { createBufferAllocator, writeLatin1 } from '@chainmesh/core/internal'
import type { TxTerms } from './types.js'

/** The approximate heap size of an entry and its index slots, including an account's queue. */
export const ENTRY_BYTES = 700
/** The approximate heap overhead of each key, in addition to its length. */
export const KEY_BYTES = 100

const EMPTY: readonly never[] = []

const bodyAllocator = createBufferAllocator(2048)

/**
 * A pooled transaction. Its bytes and keys are stored as strings from `keyOf`, which retain no frame or buffer slab.
 */
export class PoolEntry {
  readonly key: string
  readonly body: string
  /** Unique, and lower for an older transaction. */
  readonly sequence: number
  readonly spends: readonly string[]
  readonly provides: readonly string[]
  readonly credits: ReadonlyArray<readonly [account: string, amount: bigint]>
  readonly nonce: bigint
  readonly cost: bigint
  /** The size that counts against `maxBytes`. */
  readonly bytes: number

  /** Each is a `number` if exactly representable, so that most comparisons do not dereference a bigint. */
  priority: number | bigint = 0
  fee: number | bigint | undefined
  size: number = 0
  /** Set by the fee ranking. */
  package: TxPackage | undefined

  /** The pool's time at admission. */
  addedAt: number = 0
  /** The state keys that its rules read. */
  reads: readonly string[]
  /** The pooled transactions that its rules found. */
  parents: Set<PoolEntry> | undefined
  children: Set<PoolEntry> | undefined
  queue: AccountQueue | undefined
  segment: NonceSegment | undefined
  /** The adjacent entries in nonce order. */
  previous: PoolEntry | undefined
  next: PoolEntry | undefined

  constructor(key: string, tx: Uint8Array, terms: TxTerms, sequence: number, reads: readonly string[]) {
    const { spends, provides, credits, sender } = terms
    this.key = key
    this.body = keyOf(tx)
    this.setRankTerms(getRankTerms(terms, tx.byteLength))
    this.sequence = sequence
    this.reads = reads
    this.spends = spends?.map(keyOf) ?? EMPTY
    this.provides = provides?.map(keyOf) ?? EMPTY
    this.credits = credits?.map(({ account, amount }) => [keyOf(account), amount] as const) ?? EMPTY
    this.nonce = sender?.nonce ?? 0n
    this.cost = sender?.cost ?? 0n
    this.bytes = ENTRY_BYTES + tx.byteLength
    for (const conflictKey of this.spends) this.bytes += KEY_BYTES + conflictKey.length
    for (const providedKey of this.provides) this.bytes += KEY_BYTES + providedKey.length
    for (const [account] of this.credits) this.bytes += KEY_BYTES + account.length
    // With a fee, the rules usually read each input, and its key is indexed a second time.
    if (this.fee !== undefined) for (const stateKey of reads) this.bytes += KEY_BYTES + stateKey.length
  }

  get tx(): Uint8Array {
    const tx = bodyAllocator.allocate(this.body.length)
    writeLatin1(this.body, tx)
    return tx
  }

  setRankTerms({ priority, fee, size }: RankTerms): void {
    this.priority = priority
    this.fee = fee
    this.size = size
  }

  /** The entries that must be confirmed before this one. */
  getDependencies(): PoolEntry[] {
    return concatEntries(this.parents, this.previous)
  }

  /** The entries that depend directly on this one. */
  getDependants(): PoolEntry[] {
    return concatEntries(this.children, this.next)
  }
}

export type RankTerms = Pick<PoolEntry, 'priority' | 'fee' | 'size'>

export function getRankTerms({ priority = 0, fee, size }: TxTerms, byteLength: number): RankTerms {
  return {
    // NaN is unordered, and would corrupt the priority index.
    priority: Number.isNaN(priority) ? -Infinity : toExactNumber(priority),
    fee: fee === undefined ? undefined : toExactNumber(fee),
    size: size === undefined ? Math.max(1, byteLength) : Number(size)
  }
}

function toExactNumber(value: number | bigint): number | bigint {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value
}

function concatEntries(entries: Set<PoolEntry> | undefined, neighbour: PoolEntry | undefined): PoolEntry[] {
  const neighbours = neighbour === undefined ? [] : [neighbour]
  return entries === undefined ? neighbours : [...entries, ...neighbours]
}

/** Consecutive entries of a queue whose nonces differ only in their low bits. */
export interface NonceSegment {
  first: PoolEntry
  cost: bigint
}

/** One sender's pooled transactions, as a linked list in nonce order, starting at the confirmed nonce. */
export interface AccountQueue {
  readonly key: string
  /** The confirmed nonce. */
  nonce: bigint
  /** The confirmed balance. */
  balance: bigint
  /** The state keys that the `account` rule read for `nonce` and `balance`. */
  reads: readonly string[]
  spent: bigint
  first: PoolEntry | undefined
  last: PoolEntry | undefined
}

/** A transaction with its unconfirmed ancestors. Ranks are floating-point; only replacement needs exact fees. */
export interface TxPackage {
  readonly entry: PoolEntry
  /** In no particular order. Empty if `isDeferred`. */
  readonly ancestors: readonly PoolEntry[]
  /**
   * A transaction beyond `maxAncestors` in its sender's queue has no package, so that a queue of any length is cheap. It ranks by its own
   * fee rate, and is selected only after its dependencies.
   */
  readonly isDeferred: boolean
  /** Of the transaction and its ancestors. */
  readonly fee: number
  readonly size: number
  /** The number of other packages that contain the transaction. */
  descendantCount: number
  selectionIndex: number
  evictionIndex: number
}
