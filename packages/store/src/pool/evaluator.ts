import { ChainmeshError, fromKey, keyOf } from '@chainmesh/core'
import { isThenable, mapResult } from '@chainmesh/core/internal'
import { parseRuleResult } from '../rule-results.js'
import { createMalformedVerdict } from '../verify/run-checks.js'
import { createQueue } from './account-queues.js'
import { limitRuleTime } from './rule-timeout.js'
import { PoolRecorder, StateRecorder } from './rule-reader.js'
import type { Clock, Early, MaybePromise, Rejection } from '@chainmesh/core'
import type { LoadedAccount } from './account-queues.js'
import type { PoolContents } from './contents.js'
import type { AccountQueue, PoolEntry } from './entry.js'
import type { PoolChain } from './pool-chain.js'
import type { RecorderContext } from './rule-reader.js'
import type { AsyncPoolRules, PendingAccount, PoolReader, RuleState, TxTerms } from './types.js'

const FAILURE_OUTCOMES = ['early', 'refused', 'obsolete', 'invalid'] as const
const NO_TERMS: TxTerms = {}
const NO_READS: readonly string[] = []

/** A rule threw or rejected. */
export interface RuleFailure {
  error: unknown
}

/** What the rules say of one transaction, and what they read. */
export interface Evaluation {
  /** Empty if `describe` returned a verdict. */
  terms: TxTerms
  verdict: Early | Rejection | undefined
  reads: readonly string[]
  pool: PoolRecorder
  /** The sender's queue, which may not be stored. */
  queue: AccountQueue | undefined
}

/** Calls `evaluate`, and returns its exception or rejection as a value. */
export function catchFailure<Result>(evaluate: () => MaybePromise<Result>): MaybePromise<Result | RuleFailure> {
  try {
    const result = evaluate()
    return isThenable(result) ? Promise.resolve(result).catch((error: unknown) => ({ error })) : result
  } catch (error) {
    return { error }
  }
}

export function isStaleEvaluation(result: Evaluation | RuleFailure | undefined): boolean {
  return result !== undefined && 'pool' in result && result.pool.isStale()
}

/** Runs the pool's rules. It changes nothing, so evaluations may run concurrently. */
export class RuleEvaluator implements RecorderContext {
  readonly contents: PoolContents
  readonly chain: PoolChain
  /**
   * Whether the rules read only the store's state, and each operation ends in the tick in which it began. It is false
   * from the first promise that a rule returns.
   */
  isLockstep: boolean
  readonly #rules: AsyncPoolRules
  readonly #clock: Clock
  /** The loads in progress, which the transactions of one sender share. */
  readonly #accountLoads = new Map<string, Promise<LoadedAccount>>()

  constructor(contents: PoolContents, chain: PoolChain, rules: AsyncPoolRules, clock: Clock) {
    this.#clock = clock
    this.contents = contents
    this.chain = chain
    this.isLockstep = chain.isStore
    this.#rules = rules
  }

  /** If `visibleEntries` is given, the rules find no other parents. */
  evaluateTx(
    tx: Uint8Array,
    id: Uint8Array,
    visibleEntries?: ReadonlySet<PoolEntry>
  ): MaybePromise<Evaluation | RuleFailure> {
    const state = new StateRecorder(this.chain)
    const pool = new PoolRecorder(this, state, visibleEntries)
    const evaluation: Evaluation = { terms: NO_TERMS, verdict: undefined, reads: NO_READS, pool, queue: undefined }
    const runRules = (verified: unknown): MaybePromise<Evaluation> => {
      const terms = this.#describeTx(tx, id, state, pool, verified)
      return isThenable(terms)
        ? terms.then(result => this.#checkTx(evaluation, tx, state, result, verified))
        : this.#checkTx(evaluation, tx, state, terms, verified)
    }
    return catchFailure(() => mapResult(this.chain.getVerifiedValue(tx, id), runRules))
  }

  /** Runs `describe` alone. */
  describeConfirmedTx(
    tx: Uint8Array,
    id: Uint8Array,
    state: RuleState,
    pool: PoolReader<MaybePromise<PendingAccount>>
  ): MaybePromise<TxTerms | Early | Rejection> {
    if (this.#rules.describe === undefined) return NO_TERMS
    return mapResult(this.chain.getVerifiedValue(tx, id), verified => this.#describeTx(tx, id, state, pool, verified))
  }

  #checkTx(
    evaluation: Evaluation,
    tx: Uint8Array,
    state: StateRecorder,
    terms: TxTerms | Early | Rejection,
    verified: unknown
  ): MaybePromise<Evaluation> {
    if ('outcome' in terms) return this.#completeEvaluation(evaluation, state, terms)
    evaluation.terms = terms
    const result = this.#guardPromise('check', this.#rules.check?.(tx, state, evaluation.pool, verified))
    return isThenable(result)
      ? result.then(verdict => this.#completeEvaluation(evaluation, state, verdict))
      : this.#completeEvaluation(evaluation, state, result)
  }

  #completeEvaluation(
    evaluation: Evaluation,
    state: StateRecorder,
    result: Evaluation['verdict'] | void
  ): MaybePromise<Evaluation> {
    if (state.failure !== undefined) throw state.failure.error
    const verdict = (evaluation.verdict = parseRuleResult('check', result, FAILURE_OUTCOMES))
    evaluation.reads = state.getReads(
      !this.isLockstep && (state.isUsed || this.#rules.check !== undefined || verdict !== undefined)
    )
    const { sender } = evaluation.terms
    const queue = verdict === undefined ? sender && this.getQueue(sender.account) : undefined
    if (isThenable(queue)) return queue.then(loadedQueue => ({ ...evaluation, queue: loadedQueue }))
    evaluation.queue = queue
    return evaluation
  }

  #describeTx(
    tx: Uint8Array,
    id: Uint8Array,
    state: RuleState,
    pool: PoolReader<MaybePromise<PendingAccount>>,
    verified: unknown
  ): MaybePromise<TxTerms | Early | Rejection> {
    let result
    try {
      result = this.#rules.describe === undefined ? {} : this.#rules.describe(tx, id, state, pool, verified)
    } catch (error) {
      return createMalformedVerdict('transaction', error)
    }
    return mapResult(this.#guardPromise('describe', result), parseTerms)
  }

  /** Returns a new queue for an account without one. */
  getQueue(account: Uint8Array): MaybePromise<AccountQueue> {
    const key = keyOf(account)
    const storedQueue = this.contents.accounts.findQueue(key)
    if (storedQueue !== undefined) return storedQueue
    let load = this.#accountLoads.get(key) ?? this.loadAccount(key)
    if (isThenable(load) && !this.#accountLoads.has(key)) {
      load = load.finally(() => this.#accountLoads.delete(key))
      this.#accountLoads.set(key, load)
    }
    return mapResult(load, loadedAccount => createQueue(key, loadedAccount))
  }

  /** A load that began before a head change must not serve a transaction that arrives after it. */
  forgetAccountLoads(): void {
    this.#accountLoads.clear()
  }

  getPendingAccount(account: Uint8Array): MaybePromise<PendingAccount> {
    const { accounts } = this.contents
    return mapResult(this.getQueue(account), queue =>
      accounts.getPendingAccount(accounts.findQueue(queue.key) ?? queue)
    )
  }

  loadAccount(key: string): MaybePromise<LoadedAccount> {
    if (this.#rules.account === undefined)
      throw new ChainmeshError('BAD_RULES', 'the pool rule account is required if describe returns a sender')
    const state = new StateRecorder(this.chain)
    const result = this.#guardPromise('account', this.#rules.account(fromKey(key), state))
    return mapResult(result, ({ nonce, balance = 0n }) => ({ nonce, balance, reads: state.getReads(!this.isLockstep) }))
  }

  #guardPromise<Result>(ruleName: string, result: MaybePromise<Result>): MaybePromise<Result> {
    if (isThenable(result)) this.isLockstep = false
    return limitRuleTime(this.#clock, ruleName, result)
  }
}

function parseTerms(result: TxTerms | Early | Rejection | undefined): TxTerms | Early | Rejection {
  if (result === undefined || result === null) return createMalformedVerdict('transaction')
  return 'outcome' in result ? parseRuleResult('describe', result, FAILURE_OUTCOMES)! : result
}
