import { fromKey, keyOf, sleep, systemClock } from '@chainmesh/core'
import { getNonceKey } from './account-queues.js'
import { BlockConfirmation } from './block-confirmation.js'
import { getRankTerms } from './entry.js'
import { catchFailure, isStaleEvaluation } from './evaluator.js'
import { NEXT_HEAD } from './pool-chain.js'
import { Readmission } from './readmission.js'
import { RemovalSet } from './removal-set.js'
import { commitInOrder } from './task-runner.js'
import type { LoadedAccount } from './account-queues.js'
import type { AccountQueue, PoolEntry } from './entry.js'
import type { Evaluation, RuleFailure } from './evaluator.js'
import type { PoolBlock, PoolDelta } from './pool-chain.js'
import type { PoolContext } from './readmission.js'
import type { Task } from './task-runner.js'

/** Outside the store, a head may run the rules for the whole pool. This many take about 10 ms. */
const RULE_CALLS_PER_SLICE = 4096

const NO_ENTRIES: ReadonlySet<PoolEntry> = new Set()

/**
 * Updates the pool for the head changes that arrive before it runs. It visits only the entries that the blocks and
 * their state writes affect. It never throws: a transaction for which a rule throws is removed, and is retried by the
 * next update.
 */
export class HeadUpdate {
  readonly confirmation: BlockConfirmation
  readonly #context: PoolContext
  readonly #readmission: Readmission
  readonly #changedKeys: Array<Iterable<string>> = [[NEXT_HEAD]]
  /** In descending order of height. */
  readonly #disconnectedBlocks: PoolBlock[] = []

  constructor(context: PoolContext) {
    this.#context = context
    this.#readmission = new Readmission(context)
    this.confirmation = new BlockConfirmation(context, this.#readmission)
  }

  /** Removes the confirmed transactions and their conflicts at once, so that no later selection has them. */
  addDelta(delta: PoolDelta): void {
    // The spender of a key may be in one of these blocks.
    if (delta.disconnected.length > 0) this.#readmission.spentKeys.clear()
    for (const block of delta.disconnected) this.#disconnectedBlocks.push(block)
    this.addChangedKeys(delta.stateKeys)
    this.confirmation.confirmBlocks(delta)
    for (const entry of delta.isStateReplaced === true ? this.#context.contents.entries.values() : []) {
      this.confirmation.staleEntries.add(entry)
      if (entry.queue !== undefined) this.confirmation.staleQueues.add(entry.queue)
    }
  }

  addChangedKeys(keys: Iterable<string>): void {
    this.#changedKeys.push(keys)
  }

  *run(): Task {
    const { contents, evaluator } = this.#context
    const readmission = this.#readmission
    const { staleQueues, staleEntries, providedKeys } = this.confirmation
    // An admission that began before the head change may have added to it.
    contents.reserve.shrinkTo(0)
    yield* this.confirmation.finish()
    for (const keys of contents.entries.size === 0 ? [] : this.#changedKeys) {
      for (const key of keys) {
        for (const queue of contents.accounts.watchers.get(key)) staleQueues.add(queue)
        for (const entry of contents.watchers.get(key)) staleEntries.add(entry)
      }
    }

    const queues = Array.from(staleQueues, queue => ({ queue, nonce: queue.nonce }))
    yield* this.#runInSlices(queues, slice =>
      commitInOrder(slice, {
        evaluate: ({ queue }) => queue.first && catchFailure(() => evaluator.loadAccount(queue.key)),
        commit: ({ queue, nonce }, result) => {
          // If a later head has confirmed a nonce meanwhile, its update loads the account again.
          if (result !== undefined && queue.first !== undefined && queue.nonce === nonce)
            this.#refreshQueue(queue, result)
        }
      })
    )
    yield* this.#runInSlices([...staleEntries], entries =>
      commitInOrder(entries, {
        // A new parent could be a descendant of `entry`. An entry that needs a new parent is removed and readmitted.
        evaluate: entry =>
          contents.hasEntry(entry)
            ? evaluator.evaluateTx(entry.tx, fromKey(entry.key), entry.parents ?? NO_ENTRIES)
            : undefined,
        isStale: isStaleEvaluation,
        commit: (entry, result) => {
          if (result !== undefined && contents.hasEntry(entry)) this.#updateEntry(entry, result)
        }
      })
    )

    for (const keys of [...this.#changedKeys, readmission.spentKeys.keys(), providedKeys.values().map(keyOf)])
      readmission.releaseOrphans(keys)
    yield* this.#readmitDisconnectedTxs()
    yield* readmission.readmitTxs(this.confirmation.suspendedEntries.reverse(), this.#isReorganisation)
    yield* readmission.readmitReleasedOrphans()
  }

  /** Whether a rule has thrown. */
  get hasFailed(): boolean {
    return this.#readmission.hasFailed
  }

  get #isReorganisation(): boolean {
    return this.#disconnectedBlocks.length > 0
  }

  *#runInSlices<Item>(items: Item[], runSlice: (items: Item[]) => Task): Task {
    const sliceLength = this.#context.evaluator.isLockstep ? items.length : RULE_CALLS_PER_SLICE
    for (let start = 0; start < items.length; start += sliceLength) {
      if (start > 0) yield sleep(systemClock, 0)
      yield* runSlice(items.slice(start, start + sliceLength))
    }
  }

  #refreshQueue(queue: AccountQueue, result: LoadedAccount | RuleFailure): void {
    const { contents, conflictHistory } = this.#context
    if ('error' in result) {
      this.#readmission.reportError(result.error)
      return this.#suspendEntry(queue.first!)
    }
    contents.accounts.updateAccount(queue, result)
    while (queue.first !== undefined && queue.first.nonce < queue.nonce) {
      const replacedBy = conflictHistory.findSpender(getNonceKey(queue.key, queue.first.nonce))
      contents.removeAll(new RemovalSet().add(queue.first, { keepLaterNonces: true }), 'obsolete', replacedBy)
    }
    if (queue.first !== undefined && queue.first.nonce > queue.nonce) this.#suspendEntry(queue.first)
    while (queue.last !== undefined && queue.spent > queue.balance) {
      // The funding transaction may have been disconnected, and may be confirmed again.
      if (this.#isReorganisation) this.#suspendEntry(queue.last)
      else contents.removeAll(new RemovalSet().add(queue.last), 'obsolete')
    }
  }

  #updateEntry(entry: PoolEntry, result: Evaluation | RuleFailure): void {
    const { contents } = this.#context
    if ('error' in result) {
      this.#readmission.reportError(result.error)
    } else if (result.verdict === undefined) {
      const terms = getRankTerms(result.terms, entry.body.length)
      if (contents.ranking.canRank(terms)) return contents.update(entry, result.reads, result.pool.parents, terms)
    }
    this.#suspendEntry(entry)
  }

  #suspendEntry(root: PoolEntry): void {
    const removals = new RemovalSet().add(root)
    for (const entry of removals.entries) this.confirmation.suspendedEntries.push(entry)
    this.#context.contents.removeAll(removals, 'obsolete')
  }

  *#readmitDisconnectedTxs(): Task {
    const blocks = this.#disconnectedBlocks
    let sequence = this.#context.admission.reserveOldestSequences(blocks.reduce((sum, { txs }) => sum + txs.length, 0))
    for (const { txs, txKeys } of blocks.toReversed()) {
      const candidates = txs.map((tx, index) => ({ key: txKeys[index]!, body: keyOf(tx), sequence: sequence++ }))
      yield* this.#readmission.readmitTxs(candidates, true)
    }
  }
}
