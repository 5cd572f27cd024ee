import { MultiMap } from '../multi-map.js'
import type { AccountQueue, NonceSegment, PoolEntry } from './entry.js'
import type { PendingAccount } from './types.js'

/**
 * With segments of 512 nonces, finding a nonce or a prefix sum in a queue of 250,000 takes at most about 1,000 steps.
 */
const SEGMENT_BITS = 9n

/** The dependency key that a transaction with `nonce` provides, and that the next nonce needs. */
export function getNonceKey(account: string, nonce: bigint): string {
  return `nonce ${nonce} ${account}`
}

function addAmount(sums: Map<string, bigint>, key: string, amount: bigint): void {
  const sum = (sums.get(key) ?? 0n) + amount
  if (sum === 0n) sums.delete(key)
  else sums.set(key, sum)
}

/** The result of the `account` rule, and the state keys that it read. */
export type LoadedAccount = Pick<AccountQueue, 'nonce' | 'balance' | 'reads'>

/** The queue is stored when its first entry is added. */
export function createQueue(key: string, { nonce, balance, reads }: LoadedAccount): AccountQueue {
  return { key, nonce, balance, reads, spent: 0n, first: undefined, last: undefined }
}

/** The queue of each account that has pooled transactions, and the pending credits of each account. */
export class AccountQueues {
  readonly watchers: MultiMap<string, AccountQueue> = new MultiMap()
  readonly #queues = new Map<string, AccountQueue>()
  readonly #creditsByAccount = new Map<string, bigint>()

  findQueue(key: string): AccountQueue | undefined {
    return this.#queues.get(key)
  }

  getPendingAccount(queue: AccountQueue): PendingAccount {
    const creditedAmount = this.#creditsByAccount.get(queue.key) ?? 0n
    return {
      nonce: this.getNextNonce(queue),
      balance: queue.balance - queue.spent + creditedAmount,
      spent: queue.spent,
      credited: creditedAmount
    }
  }

  getNextNonce({ last, nonce }: AccountQueue): bigint {
    return last === undefined ? nonce : last.nonce + 1n
  }

  findByNonce(queue: AccountQueue, nonce: bigint): PoolEntry | undefined {
    let entry = queue.last
    while (entry !== undefined && entry.nonce > nonce)
      entry = (entry.segment!.first.nonce > nonce ? entry.segment!.first : entry).previous
    return entry?.nonce === nonce ? entry : undefined
  }

  /** The total cost of the entries with lower nonces. */
  getCostBefore(entry: PoolEntry): bigint {
    let totalCost = 0n
    let earlierEntry = entry.previous
    for (; earlierEntry !== undefined && earlierEntry.segment === entry.segment; earlierEntry = earlierEntry.previous)
      totalCost += earlierEntry.cost
    for (; earlierEntry !== undefined; earlierEntry = earlierEntry.segment!.first.previous)
      totalCost += earlierEntry.segment!.cost
    return totalCost
  }

  /** Sets the confirmed nonce and balance of a stored queue. */
  updateAccount(queue: AccountQueue, account: LoadedAccount): void {
    this.#updateWatchers(queue, 'delete')
    this.#updateWatchers(Object.assign(queue, account), 'add')
  }

  /** Inserts `entry` after `entry.previous`. */
  add(entry: PoolEntry): void {
    for (const [account, amount] of entry.credits) addAmount(this.#creditsByAccount, account, amount)
    const { queue, previous } = entry
    if (queue === undefined) return
    if (queue.first === undefined) {
      this.#queues.set(queue.key, queue)
      this.#updateWatchers(queue, 'add')
    }
    linkEntries(queue, entry, previous === undefined ? queue.first : previous.next)
    linkEntries(queue, previous, entry)
    const segment = (entry.segment = findSharedSegment(entry, previous) ??
      findSharedSegment(entry, entry.next) ?? { first: entry, cost: 0n })
    if (segment.first === entry.next) segment.first = entry
    segment.cost += entry.cost
    queue.spent += entry.cost
  }

  remove(entry: PoolEntry): void {
    for (const [account, amount] of entry.credits) addAmount(this.#creditsByAccount, account, -amount)
    const { queue, segment, next } = entry
    if (queue === undefined || segment === undefined) return
    if (segment.first === entry && next?.segment === segment) segment.first = next
    segment.cost -= entry.cost
    queue.spent -= entry.cost
    linkEntries(queue, entry.previous, entry.next)
    if (queue.first === undefined) {
      this.#queues.delete(queue.key)
      this.#updateWatchers(queue, 'delete')
    }
  }

  #updateWatchers(queue: AccountQueue, operation: 'add' | 'delete'): void {
    for (const key of queue.reads) this.watchers[operation](key, queue)
  }
}

function findSharedSegment(entry: PoolEntry, neighbour: PoolEntry | undefined): NonceSegment | undefined {
  return neighbour !== undefined && neighbour.nonce >> SEGMENT_BITS === entry.nonce >> SEGMENT_BITS
    ? neighbour.segment
    : undefined
}

function linkEntries(
  queue: AccountQueue,
  previousEntry: PoolEntry | undefined,
  nextEntry: PoolEntry | undefined
): void {
  if (previousEntry === undefined) queue.first = nextEntry
  else previousEntry.next = nextEntry
  if (nextEntry === undefined) queue.last = previousEntry
  else nextEntry.previous = previousEntry
}
