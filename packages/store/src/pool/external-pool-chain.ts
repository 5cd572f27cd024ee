import { ChainmeshError, equalBytes, fromKey, keyOf, KNOWN } from '@chainmesh/core'
import { guardListener, mapResult, unreferencedClock } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { computeTxId } from '../chain/block-decoder.js'
import { createMalformedVerdict } from '../verify/run-checks.js'
import { parseVerifyTxResult, VerifiedValueCache } from '../verify/verified-values.js'
import { limitRuleTime } from './rule-timeout.js'
import type { Chain, ChainBlock, Clock, Invalid, MaybePromise, Verdict } from '@chainmesh/core'
import type { StateReader } from '../state.js'
import type { VerifyTxResult } from '../verify/verified-values.js'
import type { PoolBlock, PoolChain, PoolDelta } from './pool-chain.js'
import type { AsyncPoolRules, MempoolInit } from './types.js'

/** More than a default pool holds, so that a peer that lags by a whole pool brings nothing back. About 50 MB. */
const MAX_CONFIRMED_IDS = 400_000

const NO_STATE: StateReader = {
  get() {
    throw new ChainmeshError('BAD_RULES', 'a pool rule called state.get, but createMempool has no option state')
  }
}

/** Adapts any `Chain`, or none. It remembers recent confirmations, as the port has no synchronous lookup. */
export class ExternalPoolChain implements PoolChain {
  readonly isStore: boolean = false
  readonly state: StateReader
  readonly #chain: Chain | undefined
  readonly #rules: AsyncPoolRules
  readonly #clock: Clock
  readonly #values = new VerifiedValueCache()
  // With `maxSize` and no `max`, the cache preallocates nothing.
  readonly #confirmedKeys = new LRUCache<string, true>({ maxSize: MAX_CONFIRMED_IDS, sizeCalculation: () => 1 })

  constructor({ chain, state = NO_STATE, rules = {}, clock = unreferencedClock }: MempoolInit<AsyncPoolRules>) {
    this.#chain = chain
    this.#rules = rules
    this.#clock = clock
    this.state = state
  }

  get hasChain(): boolean {
    return this.#chain !== undefined
  }

  readonly onError = (error: Error): void => {
    console.error(error)
  }

  getTxId(tx: Uint8Array): Uint8Array {
    return computeTxId(this.#rules, tx)
  }

  isConfirmed(key: string): boolean {
    return this.#confirmedKeys.has(key)
  }

  getVerifiedValue(tx: Uint8Array, id: Uint8Array): unknown {
    return this.#rules.verifyTx && this.#values.getValue(id, () => this.#runVerifyRule(tx))
  }

  addConfirmedKeys(keys: readonly string[]): void {
    for (const key of keys) this.#confirmedKeys.set(key, true)
  }

  async verifyTxs(txs: readonly Uint8Array[], keys: readonly string[]): Promise<Map<string, Invalid>> {
    if (this.#rules.verifyTx === undefined) return new Map()
    return collectVerdicts(keys, async index => this.#verifyTx(txs[index]!, keys[index]!))
  }

  async screenTxs(txs: readonly Uint8Array[], keys: readonly string[]): Promise<Map<string, Verdict>> {
    if (this.#chain?.findTx === undefined) return this.verifyTxs(txs, keys)
    return collectVerdicts<Verdict>(keys, async index =>
      (await limitRuleTime(this.#clock, 'findTx', this.#chain!.findTx!(fromKey(keys[index]!)))) === undefined
        ? this.#verifyTx(txs[index]!, keys[index]!)
        : KNOWN
    )
  }

  subscribe(listener: (delta: PoolDelta) => unknown): void {
    this.#chain?.on(
      'head',
      guardListener('head', change => {
        const disconnected = change.disconnected.map(block => this.#indexBlock(block))
        const connected = change.connected.map(block => this.#indexBlock(block))
        for (const key of disconnected.flatMap(({ txKeys }) => txKeys)) this.#confirmedKeys.delete(key)
        for (const { txKeys } of connected) this.addConfirmedKeys(txKeys)
        const stateKeys = change.provides?.map(keyOf) ?? []
        listener({ connected, disconnected, stateKeys, getStateBefore: () => this.state })
      })
    )
  }

  #indexBlock({ txs, txIds: chainIds }: ChainBlock): PoolBlock {
    // A chain may have ids of its own, such as hashes without signatures.
    const hasPoolIds = txs.length > 0 && chainIds !== undefined && equalBytes(chainIds[0]!, this.getTxId(txs[0]!))
    const txIds = hasPoolIds ? chainIds : txs.map(tx => this.getTxId(tx))
    return { txs, txIds, txKeys: txIds.map(keyOf) }
  }

  async #verifyTx(tx: Uint8Array, key: string): Promise<Invalid | undefined> {
    const result = await this.#runVerifyRule(tx)
    if (result?.outcome === 'invalid') return result
    if (result === undefined) this.#values.recordPassWithoutValue()
    else this.#values.recordValue(key, result)
    return undefined
  }

  #runVerifyRule(tx: Uint8Array): MaybePromise<VerifyTxResult> {
    let result
    try {
      result = this.#rules.verifyTx?.(tx)
    } catch (error) {
      return createMalformedVerdict('transaction', error)
    }
    return mapResult(limitRuleTime<unknown>(this.#clock, 'verifyTx', result), parseVerifyTxResult)
  }
}

async function collectVerdicts<Result extends Verdict>(
  keys: readonly string[],
  getVerdict: (index: number) => Promise<Result | undefined>
): Promise<Map<string, Result>> {
  const verdicts = await Promise.all(keys.map(async (_, index) => getVerdict(index)))
  return new Map(verdicts.flatMap((verdict, index) => (verdict === undefined ? [] : [[keys[index]!, verdict]])))
}
