import { availableParallelism } from 'node:os'
import { requirePositive } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { requireVerifier, requireVerifierModule } from '../rule-validation.js'
import { cloneParams } from './clone-params.js'
import { loadVerifier, runBlockCheck, runChecks, runTxCheck } from './run-checks.js'
import { ParallelVerifier } from './parallel-verifier.js'
import { VerifiedValueCache } from './verified-values.js'
import type { Invalid } from '@chainmesh/core'
import type { ChainRules } from '../chain/types.js'
import type { VerifierMethod, VerifyResults } from './run-checks.js'
import type { Verifier, VerifierModule } from './types.js'

/** More than a default pool can hold, so that a pooled transaction is still cached when its block is imported. */
const VERIFIED_ID_CACHE_SIZE = 400_000

type TxFailures = Map<string, Invalid>

/** Runs the stateless checks of a chain and its pool, with a shared cache of verified transactions. */
export class StatelessVerifier {
  readonly #rules: Verifier
  readonly #parallelVerifier: ParallelVerifier | undefined
  /** The batches being verified, by job id. */
  readonly #runningJobs = new Map<number, Promise<TxFailures>>()
  /**
   * The job id of each transaction. After a job ends, only its valid transactions remain. Created lazily, because it
   * preallocates all slots.
   */
  #jobIdsByTx: LRUCache<string, number> | undefined
  #lastJobId: number = 0
  readonly #values = new VerifiedValueCache()

  /** `rules` is the object that contains `verify`. */
  static async open(verify: Verifier | VerifierModule = {}, rules?: ChainRules): Promise<StatelessVerifier> {
    if (!('module' in Object(verify))) return new StatelessVerifier(requireVerifier(verify as Verifier, rules))
    const { module, params, threads = availableParallelism() } = requireVerifierModule(verify as VerifierModule)
    requirePositive({ threads })
    // `params` is cloned on the main thread too, so that all threads receive the same types and an uncloneable value
    // fails immediately.
    const source = { url: module.toString(), params: cloneParams(params) }
    const verifier = await loadVerifier(source)
    return new StatelessVerifier(verifier, await ParallelVerifier.open(verifier, source, threads))
  }

  private constructor(verifier: Verifier, parallelVerifier?: ParallelVerifier) {
    this.#rules = verifier
    this.#parallelVerifier = parallelVerifier
  }

  get hasBlockCheck(): boolean {
    return this.#rules.verifyBlock !== undefined
  }

  async verifyBlocks(blocks: readonly Uint8Array[]): Promise<Array<[index: number, verdict: Invalid]>> {
    if (this.#rules.verifyBlock === undefined) return []
    return (await this.#runChecks('verifyBlock', blocks)) as Array<[number, Invalid]>
  }

  /** Reads are synchronous, so an asynchronous `verifyBlock` rejects no block here. */
  isRejectedInline(block: Uint8Array): boolean {
    const result = this.#rules.verifyBlock && runBlockCheck(this.#rules, block)
    if (!(result instanceof Promise)) return result !== undefined
    result.catch(() => {})
    return false
  }

  /** The value that `verifyTx` returned for a transaction that has passed it. */
  getVerifiedValue(tx: Uint8Array, id: Uint8Array): unknown {
    return this.#rules.verifyTx && this.#values.getValue(id, () => runTxCheck(this.#rules, tx))
  }

  /** Returns the failures by transaction key. Waits for a transaction that another call is already verifying. */
  async verifyTxs(verifyTxs: readonly Uint8Array[], keys: readonly string[]): Promise<TxFailures> {
    if (this.#rules.verifyTx === undefined || verifyTxs.length === 0) return new Map()
    const jobIdsByTx = (this.#jobIdsByTx ??= new LRUCache({ max: VERIFIED_ID_CACHE_SIZE }))
    const ownJobId = ++this.#lastJobId
    const otherJobs = new Set<Promise<TxFailures>>()
    const newIndexes: number[] = []
    keys.forEach((key, index) => {
      const jobId = jobIdsByTx.get(key)
      if (jobId === undefined) {
        jobIdsByTx.set(key, ownJobId)
        newIndexes.push(index)
      } else if (this.#runningJobs.has(jobId)) {
        otherJobs.add(this.#runningJobs.get(jobId)!)
      }
    })
    const ownFailures = this.#runJob(
      ownJobId,
      newIndexes.map(index => verifyTxs[index]!),
      newIndexes.map(index => keys[index]!)
    )
    this.#runningJobs.set(ownJobId, ownFailures)
    const failures = await Promise.all([ownFailures, ...otherJobs])
    return new Map(failures.flatMap(jobFailures => [...jobFailures]))
  }

  async close(): Promise<void> {
    await this.#parallelVerifier?.close()
  }

  async #runJob(jobId: number, txs: Uint8Array[], keys: string[]): Promise<TxFailures> {
    let unverifiedKeys: Iterable<string> = keys
    try {
      const failures: TxFailures = new Map()
      const results = await this.#runChecks('verifyTx', txs)
      for (const [index, result] of results) {
        if (result.outcome === 'invalid') failures.set(keys[index]!, result)
        else this.#values.recordValue(keys[index]!, result)
      }
      if (results.length < txs.length) this.#values.recordPassWithoutValue()
      unverifiedKeys = failures.keys()
      return failures
    } finally {
      for (const key of unverifiedKeys) this.#jobIdsByTx!.delete(key)
      this.#runningJobs.delete(jobId)
    }
  }

  async #runChecks(methodName: VerifierMethod, items: readonly Uint8Array[]): Promise<VerifyResults> {
    return this.#parallelVerifier?.run(methodName, items) ?? runChecks(this.#rules, methodName, items)
  }
}
