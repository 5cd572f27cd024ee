import { asBuffer, fromKey, keyOf } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { getNonceKey } from './account-queues.js'
import { getRankTerms } from './entry.js'
import { catchFailure } from './evaluator.js'
import { RemovalSet } from './removal-set.js'
import { waitFor } from './task-runner.js'
import type { Early, MaybePromise, Rejection, TxFee } from '@chainmesh/core'
import type { AccountQueue, PoolEntry } from './entry.js'
import type { RuleFailure } from './evaluator.js'
import type { PoolBlock, PoolDelta } from './pool-chain.js'
import type { PoolContext, Readmission } from './readmission.js'
import type { Task } from './task-runner.js'
import type { PendingAccount, PoolReader, RuleState, TxTerms } from './types.js'

/** The first part of a head update: it removes confirmed transactions and their conflicts, and runs only `describe`. */
export class BlockConfirmation {
  /**
   * The keys provided by confirmed transactions that were never pooled. The keys of pooled transactions were emitted
   * when they were added.
   */
  readonly providedKeys: Uint8Array[] = []
  /** The fees of the confirmed transactions, by key. */
  readonly fees: Map<string, TxFee> = new Map()
  readonly staleQueues: Set<AccountQueue> = new Set()
  readonly staleEntries: Set<PoolEntry> = new Set()
  /** Entries that lost a dependency, to be readmitted if possible. Dependants first. */
  readonly suspendedEntries: PoolEntry[] = []
  readonly #context: PoolContext
  readonly #readmission: Readmission
  readonly #pendingDescriptions: Array<Promise<void>> = []
  #isReorganisation: boolean = false

  constructor(context: PoolContext, readmission: Readmission) {
    this.#context = context
    this.#readmission = readmission
  }

  confirmBlocks(delta: PoolDelta): void {
    this.#isReorganisation ||= delta.disconnected.length > 0
    const spentKeys = delta.connected.flatMap((block, blockIndex) => {
      if (block.txs.length === 0) return []
      const state = delta.getStateBefore(blockIndex)
      return this.#confirmBlock(block, { get: key => state.get(key), watch: () => {} })
    })
    this.#removeConflicts(spentKeys)
  }

  /** Returns the confirmed entry, if the transaction was pooled. */
  confirmPooledTx(key: string): PoolEntry | undefined {
    const { contents, orphans } = this.#context
    if (orphans.size > 0) orphans.delete(key)
    const entry = contents.entries.get(key)
    if (entry === undefined) return undefined
    const { spends, children, queue, nonce, fee, size } = entry
    this.#recordSpends(key, spends)
    if (fee !== undefined) this.fees.set(key, { fee, size })
    for (const child of children ?? []) this.staleEntries.add(child)
    if (queue !== undefined) {
      // Until the account is loaded again, no other transaction may take this nonce.
      if (nonce >= queue.nonce) queue.nonce = nonce + 1n
      if (this.#isReorganisation) this.#context.conflictHistory.setSpender(getNonceKey(queue.key, nonce), key)
      this.staleQueues.add(queue)
    }
    contents.remove(entry, 'confirmed')
    return entry
  }

  /** Completes what asynchronous rules have delayed: descriptions, and admissions that began before the head change. */
  *finish(): Task {
    if (this.#context.evaluator.isLockstep) return
    if (this.#pendingDescriptions.length > 0) yield* waitFor(Promise.all(this.#pendingDescriptions))
    this.#removeConflicts(this.#readmission.spentKeys.keys())
  }

  /** Returns the conflict keys of the transactions that were not pooled. */
  #confirmBlock({ txs, txIds, txKeys }: PoolBlock, state: RuleState): string[] {
    const { chain, evaluator } = this.#context
    const providers = new Map<string, Uint8Array>()
    const spentKeys: string[] = []
    const pool: PoolReader<MaybePromise<PendingAccount>> = {
      provider: key => providers.get(keyOf(key)),
      getSpender: () => undefined,
      isConfirmed: id => chain.isConfirmed(keyOf(id)),
      pending: account => evaluator.getPendingAccount(account)
    }
    txs.forEach((tx, index) => {
      const key = txKeys[index]!
      const entry = this.confirmPooledTx(key)
      for (const providedKey of entry?.provides ?? []) providers.set(providedKey, tx)
      if (entry !== undefined) return
      const record = (result: TxTerms | Early | Rejection | RuleFailure): void => {
        if ('error' in result) return this.#readmission.reportError(result.error)
        if ('outcome' in result) return
        for (const providedKey of result.provides ?? []) providers.set(keyOf(providedKey), tx)
        for (const spentKey of this.#recordTerms(key, tx, result)) spentKeys.push(spentKey)
      }
      const result = catchFailure(() => evaluator.describeConfirmedTx(tx, txIds[index]!, state, pool))
      if (isThenable(result)) this.#pendingDescriptions.push(result.then(terms => this.#guard(() => record(terms))))
      else this.#guard(() => record(result))
    })
    return spentKeys
  }

  /** Terms from plain JavaScript may have any type. */
  #guard(action: () => void): void {
    try {
      action()
    } catch (error) {
      this.#readmission.reportError(error)
    }
  }

  /** Returns the transaction's conflict keys. */
  #recordTerms(key: string, tx: Uint8Array, terms: TxTerms): string[] {
    const { spends = [], provides = [], sender, fee } = terms
    const spentKeys = spends.map(keyOf)
    this.#recordSpends(key, spentKeys)
    if (fee !== undefined) this.fees.set(key, { fee, size: getRankTerms(terms, tx.byteLength).size })
    for (const providedKey of provides) this.providedKeys.push(asBuffer(providedKey))
    if (sender !== undefined) {
      const account = keyOf(sender.account)
      const nonceKey = getNonceKey(account, sender.nonce)
      this.providedKeys.push(fromKey(nonceKey))
      if (this.#isReorganisation || this.#context.contents.accounts.findQueue(account) !== undefined)
        this.#context.conflictHistory.setSpender(nonceKey, key)
    }
    return spentKeys
  }

  #recordSpends(txKey: string, conflictKeys: readonly string[]): void {
    for (const conflictKey of conflictKeys) {
      this.#readmission.spentKeys.set(conflictKey, txKey)
      this.#context.conflictHistory.setSpender(conflictKey, txKey)
    }
  }

  #removeConflicts(spentKeys: Iterable<string>): void {
    const { contents, conflictHistory } = this.#context
    for (const key of contents.spenders.size === 0 ? [] : spentKeys) {
      const conflict = contents.spenders.get(key)
      if (conflict === undefined) continue
      const replacedBy = this.#readmission.spentKeys.get(key)!
      const removals = new RemovalSet().add(conflict)
      for (const { key: loserKey, provides } of removals.entries)
        conflictHistory.addLoser(loserKey, provides, replacedBy)
      contents.removeAll(removals, 'obsolete', replacedBy)
      // The confirmed transaction may provide the same keys, as when only its signatures differ.
      for (const entry of removals.entries) if (entry !== conflict) this.suspendedEntries.push(entry)
    }
  }
}
