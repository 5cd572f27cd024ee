import {
  ACCEPTED,
  asError,
  ChainmeshError,
  emitGuarded,
  EventEmitter,
  fromKey,
  keyOf,
  KNOWN,
  refused
} from '@chainmesh/core'
import { getBackoffMs, guardErrorReporter, SerialQueue } from '@chainmesh/core/internal'
import { POOL_FULL, PoolAdmission } from './admission.js'
import { ConflictHistory } from './conflict-history.js'
import { PoolContents } from './contents.js'
import { isStaleEvaluation, RuleEvaluator } from './evaluator.js'
import { ExpiryTimer } from './expiry-timer.js'
import { ExternalPoolChain } from './external-pool-chain.js'
import { HeadUpdate } from './head-update.js'
import { PriorityRanking } from './ranking/priority-ranking.js'
import { ReorgOrphanPool } from './reorg-orphan-pool.js'
import { Readmission } from './readmission.js'
import { resolvePoolSettings } from './settings.js'
import { commitInOrder, TaskRunner } from './task-runner.js'
import type { Cancel, Invalid, MaybePromise, MempoolEvents, TxFee, Verdict } from '@chainmesh/core'
import type { Evaluation, RuleFailure } from './evaluator.js'
import type { PoolChain } from './pool-chain.js'
import type { PoolContext } from './readmission.js'
import type { PoolSettings } from './settings.js'
import type { Task } from './task-runner.js'
import type { AsyncPoolRules, MempoolInit, PendingAccount, SelectLimits, StoreMempool } from './types.js'

/**
 * The orphan pool's capacity, as a fraction of `maxBytes` and in addition to it. By default it equals `maxReorgBytes`.
 */
const ORPHAN_SHARE = 1 / 4

/** After a rule has failed at a head, the transactions that it removed are retried without waiting for another. */
const RETRY_BACKOFF = { initialMs: 1000, maxMs: 60_000 }

const DISPLACED = refused(
  'DISPLACED',
  'the transaction was replaced or evicted by a later transaction of the same batch'
)

interface ProvisionEvents {
  provided: [keys: Uint8Array[]]
}

export class BoundedPool extends EventEmitter<MempoolEvents> implements StoreMempool<MaybePromise<PendingAccount>> {
  readonly #chain: PoolChain
  readonly #contents: PoolContents
  readonly #context: PoolContext
  readonly #settings: PoolSettings
  /** Keeps the calls of `add` in order, while their transactions are verified concurrently. */
  readonly #serialQueue = new SerialQueue()
  readonly #taskRunner = new TaskRunner(() => this.#emitChanges())
  readonly #expiryTimer: ExpiryTimer
  readonly #provisions = new EventEmitter<ProvisionEvents>()
  /** The update that has not started, to which further head changes are added. */
  #queuedUpdate: HeadUpdate | undefined
  #confirmedFees: ReadonlyMap<string, TxFee> = new Map()
  #isEmitting: boolean = false
  #failedUpdateCount: number = 0
  #cancelRetry: Cancel | undefined

  constructor(chain: PoolChain, init: MempoolInit<AsyncPoolRules>) {
    super()
    const { maxBytes, ttlMs, clock, feeLimits } = (this.#settings = resolvePoolSettings(init))
    const createdAt = clock.now()
    // V8 stores a small integer inside the entry, and a Unix time in a separate heap object.
    const contents = new PoolContents(new PriorityRanking(), () => Math.floor(clock.now() - createdAt))
    const reportError = init.onError === undefined ? chain.onError : guardErrorReporter(init.onError.bind(init))
    this.#chain = chain
    this.#contents = contents
    this.#expiryTimer = new ExpiryTimer(clock, this.#removeExpired)
    this.#context = {
      chain,
      contents,
      evaluator: new RuleEvaluator(contents, chain, init.rules ?? {}, clock),
      admission: new PoolAdmission(contents, maxBytes, feeLimits),
      orphans: new ReorgOrphanPool(maxBytes * ORPHAN_SHARE, ttlMs),
      conflictHistory: new ConflictHistory(chain),
      onError: error => {
        reportError(asError(error))
      }
    }
    chain.subscribe(delta => this.#updateHead(update => update.addDelta(delta)))
  }

  get size(): number {
    return this.#contents.entries.size
  }

  get bytes(): number {
    return this.#contents.bytes
  }

  id(tx: Uint8Array): Uint8Array {
    return this.#chain.getTxId(tx)
  }

  has(id: Uint8Array): boolean {
    return this.#contents.entries.has(keyOf(id))
  }

  get(ids: Uint8Array[]): Array<Uint8Array | undefined> {
    return ids.map(id => this.#contents.entries.get(keyOf(id))?.tx)
  }

  /** The pool counts as full if a transaction of its mean size would not fit. */
  getMinPriority(): number | undefined {
    if (this.size === 0 || this.bytes + this.bytes / this.size <= this.#settings.maxBytes) return undefined
    return this.#contents.ranking.getMinPriority()
  }

  getPriority(id: Uint8Array): number | undefined {
    const entry = this.#contents.entries.get(keyOf(id))
    return entry && this.#contents.ranking.getPriority(entry)
  }

  getVerified(tx: Uint8Array): unknown {
    return this.#chain.getVerifiedValue(tx, this.id(tx))
  }

  getFee(id: Uint8Array): TxFee | undefined {
    const key = keyOf(id)
    const entry = this.#contents.entries.get(key)
    return entry?.fee === undefined ? this.#confirmedFees.get(key) : { fee: entry.fee, size: entry.size }
  }

  getByNonce(account: Uint8Array, nonce: bigint): Uint8Array | undefined {
    const { accounts } = this.#contents
    const queue = accounts.findQueue(keyOf(account))
    return queue && accounts.findByNonce(queue, nonce)?.tx
  }

  *ids(): Generator<Uint8Array> {
    for (const key of this.#contents.entries.keys()) yield fromKey(key)
  }

  provider(key: Uint8Array): Uint8Array | undefined {
    const [provider] = this.#contents.providers.get(keyOf(key))
    return provider?.tx
  }

  getSpender(key: Uint8Array): Uint8Array | undefined {
    return this.#contents.spenders.get(keyOf(key))?.tx
  }

  isConfirmed(id: Uint8Array): boolean {
    return this.#chain.isConfirmed(keyOf(id))
  }

  pending(account: Uint8Array): MaybePromise<PendingAccount> {
    return this.#context.evaluator.getPendingAccount(account)
  }

  select(limits: SelectLimits = {}): Uint8Array[] {
    return this.#contents.ranking.select(limits)
  }

  async verify(txs: Uint8Array[], ids: Uint8Array[] = txs.map(tx => this.id(tx))): Promise<Array<Invalid | undefined>> {
    const keys = ids.map(keyOf)
    const failures = await this.#chain.verifyTxs(txs, keys)
    return keys.map(key => failures.get(key))
  }

  async add(txs: Uint8Array[], ids: Uint8Array[] = txs.map(tx => this.id(tx))): Promise<Verdict[]> {
    const keys = ids.map(keyOf)
    return this.#serialQueue.runWithInput(this.#chain.screenTxs(txs, keys), async screeningVerdicts =>
      this.#taskRunner.run(this.#admitTxs(txs, ids, keys, screeningVerdicts))
    )
  }

  async confirm(ids: Iterable<Uint8Array>, changedKeys: readonly Uint8Array[] = []): Promise<void> {
    const chain = this.#chain
    if (!(chain instanceof ExternalPoolChain) || chain.hasChain)
      throw new ChainmeshError('BAD_OPTION', 'confirm requires a pool without a chain: this one follows its blocks')
    const keys = Array.from(ids, id => {
      if (id instanceof Uint8Array) return keyOf(id)
      throw new ChainmeshError('BAD_OPTION', `confirm requires a list of Uint8Array ids, but it has a ${typeof id}`)
    })
    chain.addConfirmedKeys(keys)
    this.#updateHead(update => {
      update.addChangedKeys(changedKeys.map(keyOf))
      for (const key of keys) update.confirmation.confirmPooledTx(key)
    })
    await this.waitForUpdates()
  }

  subscribeProvided(listener: (keys: Uint8Array[]) => void): () => void {
    this.#provisions.on('provided', listener)
    return () => this.#provisions.off('provided', listener)
  }

  async waitForUpdates(): Promise<void> {
    await this.#taskRunner.drain()
  }

  *#admitTxs(
    txs: Uint8Array[],
    ids: Uint8Array[],
    keys: string[],
    screeningVerdicts: Map<string, Verdict>
  ): Task<Verdict[]> {
    const { chain, contents, evaluator, orphans } = this.#context
    const verdicts: Verdict[] = []
    const isKnown = (key: string): boolean => contents.entries.has(key) || chain.isConfirmed(key)
    yield* commitInOrder([...keys.keys()], {
      evaluate: index =>
        isKnown(keys[index]!) || screeningVerdicts.has(keys[index]!)
          ? undefined
          : evaluator.evaluateTx(txs[index]!, ids[index]!),
      isStale: isStaleEvaluation,
      commit: (index, result) => {
        const key = keys[index]!
        // The transaction may have been pooled or confirmed during an asynchronous evaluation.
        if (result === undefined)
          verdicts.push(screeningVerdicts.has(key) && !isKnown(key) ? screeningVerdicts.get(key)! : KNOWN)
        else verdicts.push(!evaluator.isLockstep && isKnown(key) ? KNOWN : this.#admitTx(txs[index]!, key, result))
      }
    })
    if (orphans.size > 0) {
      const readmission = new Readmission(this.#context)
      for (const [index, key] of keys.entries()) if (verdicts[index] === ACCEPTED) readmission.releaseDependants(key)
      yield* readmission.readmitReleasedOrphans()
    }
    // A child that arrived first can now find its parent in the reserve.
    const refusedKeys = keys.filter((_, index) => verdicts[index] === POOL_FULL)
    this.#reportProvided(refusedKeys.flatMap(key => contents.reserve.getProvidedKeys(key)))
    return verdicts.map((verdict, index) => {
      if (verdict === POOL_FULL) return contents.entries.has(keys[index]!) ? ACCEPTED : verdict
      return verdict === ACCEPTED && !isKnown(keys[index]!) ? DISPLACED : verdict
    })
  }

  #admitTx(tx: Uint8Array, key: string, result: Evaluation | RuleFailure): Verdict {
    if ('error' in result) throw result.error
    const verdict = this.#context.admission.admitTx(tx, key, result)
    return verdict.outcome === 'accepted'
      ? verdict
      : this.#context.conflictHistory.nameReplacement(key, result.terms, verdict)
  }

  /** Returns the keys that the confirmed transactions provide. With synchronous rules on the store, that is all. */
  #updateHead(addChange: (update: HeadUpdate) => void): Uint8Array[] {
    const update = this.#queuedUpdate ?? new HeadUpdate(this.#context)
    this.#context.evaluator.forgetAccountLoads()
    this.#contents.reserve.shrinkTo(0)
    this.#confirmedFees = update.confirmation.fees
    addChange(update)
    if (this.#queuedUpdate === undefined) {
      this.#queuedUpdate = update
      this.#taskRunner.run(this.#runUpdate(update)).catch(this.#context.onError)
    }
    this.#emitChanges()
    return update.confirmation.providedKeys
  }

  *#runUpdate(update: HeadUpdate): Task {
    this.#queuedUpdate = undefined
    yield* update.run()
    if (!this.#context.evaluator.isLockstep) this.#reportProvided(update.confirmation.providedKeys)
    this.#cancelRetry?.()
    this.#failedUpdateCount = update.hasFailed ? this.#failedUpdateCount + 1 : 0
    if (!update.hasFailed) return
    const delayMs = getBackoffMs(RETRY_BACKOFF, this.#failedUpdateCount)
    this.#cancelRetry = this.#settings.clock.after(delayMs, () => this.#updateHead(() => {}))
  }

  #reportProvided(keys: Uint8Array[]): void {
    if (keys.length > 0)
      emitGuarded<ProvisionEvents, 'provided'>(this.#provisions, 'provided', [keys], this.#context.onError)
  }

  readonly #removeExpired = (): void => {
    const cutoff = this.#contents.now - this.#settings.ttlMs
    this.#contents.removeExpired(cutoff)
    this.#context.orphans.deleteExpired(cutoff)
    this.#emitChanges()
  }

  #scheduleExpiry(): void {
    const { ttlMs } = this.#settings
    if (this.#expiryTimer.isScheduled || ttlMs === Infinity) return
    const { entries, now } = this.#contents
    const addedAt = Math.min(entries.values().next().value?.addedAt ?? Infinity, this.#context.orphans.oldestAddedAt)
    this.#expiryTimer.schedule(addedAt + ttlMs - now)
  }

  /** A change that a listener causes is emitted after the present event has reached every listener. */
  #emitChanges(): void {
    if (this.#isEmitting) return
    this.#isEmitting = true
    for (let hasChanges = true; hasChanges;) {
      this.#scheduleExpiry()
      const { added, removed } = this.#contents.takeChanges()
      if (removed.length > 0) this.#emit('removed', removed)
      if (added.length > 0) this.#emit('added', added)
      hasChanges = added.length + removed.length > 0
    }
    this.#isEmitting = false
  }

  #emit<Name extends keyof MempoolEvents>(name: Name, ...args: MempoolEvents[Name]): void {
    emitGuarded<MempoolEvents, Name>(this, name, args, this.#context.onError)
  }
}
