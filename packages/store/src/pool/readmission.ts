import { fromKey, keyOf } from '@chainmesh/core'
import { getNonceKey } from './account-queues.js'
import { isStaleEvaluation } from './evaluator.js'
import { NEXT_HEAD } from './pool-chain.js'
import { commitInOrder } from './task-runner.js'
import type { PoolAdmission } from './admission.js'
import type { ConflictHistory } from './conflict-history.js'
import type { PoolContents } from './contents.js'
import type { Evaluation, RuleEvaluator, RuleFailure } from './evaluator.js'
import type { PoolChain } from './pool-chain.js'
import type { ReorgOrphanPool, ReadmissionCandidate } from './reorg-orphan-pool.js'
import type { Task } from './task-runner.js'

export interface PoolContext {
  chain: PoolChain
  contents: PoolContents
  evaluator: RuleEvaluator
  admission: PoolAdmission
  orphans: ReorgOrphanPool
  conflictHistory: ConflictHistory
  onError: (error: unknown) => void
}

/** Readmits a set of transactions to the pool, each followed by the orphans that depend on it. It never throws. */
export class Readmission {
  /** The conflict keys that the connected blocks spend, each with its spender's key. */
  readonly spentKeys: Map<string, string> = new Map()
  /** Whether a rule has thrown in this pass. */
  hasFailed: boolean = false
  readonly #context: PoolContext
  readonly #releasedOrphans: ReadmissionCandidate[] = []

  constructor(context: PoolContext) {
    this.#context = context
    context.orphans.startGeneration()
  }

  /** Only the first error is reported, as a broken rule may throw for every transaction. */
  reportError(error: unknown): void {
    if (!this.hasFailed) this.#context.onError(error)
    this.hasFailed = true
  }

  /** Queues the orphans that wait for any of `dependencies`. */
  releaseOrphans(dependencies: Iterable<string>): void {
    const { orphans } = this.#context
    for (const dependency of orphans.size === 0 ? [] : dependencies) {
      for (const orphan of orphans.takeDependants(dependency)) this.#releasedOrphans.push(orphan)
    }
  }

  /** Queues the orphans that wait for the transaction with this `key`, if it is pooled. */
  releaseDependants(key: string): void {
    const { contents, orphans } = this.#context
    const entry = orphans.size === 0 ? undefined : contents.entries.get(key)
    if (entry === undefined) return
    orphans.delete(key)
    this.releaseOrphans(entry.provides)
    if (entry.queue !== undefined) this.releaseOrphans([getNonceKey(entry.queue.key, entry.nonce)])
  }

  *readmitReleasedOrphans(): Task {
    // This also visits the orphans that are released meanwhile.
    yield* this.readmitTxs(this.#releasedOrphans, true)
    this.#releasedOrphans.length = 0
  }

  /**
   * With `canBecomeOrphans`, or once a rule has thrown, a transaction that lacks its funding, its previous nonce or its
   * parent is added to the orphan pool.
   */
  *readmitTxs(candidates: readonly ReadmissionCandidate[], canBecomeOrphans: boolean): Task {
    const { evaluator } = this.#context
    yield* commitInOrder(candidates, {
      evaluate: ({ key, body }) => (this.#isKnown(key) ? undefined : evaluator.evaluateTx(fromKey(body), fromKey(key))),
      isStale: isStaleEvaluation,
      commit: (candidate, result) => {
        if (result === undefined || this.#isKnown(candidate.key)) return
        try {
          this.#readmitTx(candidate, result, canBecomeOrphans || this.hasFailed)
        } catch (error) {
          this.reportError(error)
          this.#context.orphans.add(candidate, [NEXT_HEAD], this.#context.contents.now)
        }
      }
    })
  }

  #isKnown(key: string): boolean {
    return this.#context.contents.entries.has(key) || this.#context.chain.isConfirmed(key)
  }

  #readmitTx(candidate: ReadmissionCandidate, result: Evaluation | RuleFailure, canBecomeOrphan: boolean): void {
    if ('error' in result) throw result.error
    const { contents, admission, orphans, conflictHistory } = this.#context
    const { key, body, sequence } = candidate
    const spends = result.terms.spends?.map(keyOf) ?? []
    const spentKey = spends.find(conflictKey => this.spentKeys.has(conflictKey))
    if (spentKey !== undefined) return this.#dropLoser(key, result, this.spentKeys.get(spentKey)!)
    const verdict = result.verdict && conflictHistory.nameReplacement(key, result.terms, result.verdict)
    if (verdict?.outcome === 'obsolete' && verdict.replacedBy)
      return this.#dropLoser(key, result, keyOf(verdict.replacedBy))
    const dependencies: string[] = []
    const { outcome } = admission.admitTx(fromKey(body), key, result, sequence, dependencies)
    if (outcome === 'accepted') return this.releaseDependants(key)
    if (!canBecomeOrphan || dependencies.length === 0 || (outcome !== 'early' && outcome !== 'refused')) return
    // The orphan also depends on its conflict keys, so that it is dropped when a block spends one of them.
    orphans.add(candidate, [...dependencies, ...spends], contents.now)
  }

  #dropLoser(key: string, { terms }: Evaluation, winnerKey: string): void {
    const providedKeys = terms.provides?.map(keyOf) ?? []
    this.#context.conflictHistory.addLoser(key, providedKeys, winnerKey)
    this.#context.contents.setReplacedBy(key, winnerKey)
    this.releaseOrphans(providedKeys)
  }
}
