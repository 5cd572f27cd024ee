/** The values that `verifyTx` returns. They are serialized, so that they are alike on every thread and retain no frame. */
import { asError, ChainmeshError, keyOf } from '@chainmesh/core'
import { isThenable, mapResult } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { deserializeValue, serializeValue } from '#platform'
import { parseRuleResult } from '../rule-results.js'
import type { Invalid, MaybePromise } from '@chainmesh/core'

/** Enough for the senders of a full default pool. */
const MAX_CACHE_BYTES = 64 * 1024 * 1024

/** The approximate heap size of a cache slot and the headers of its two strings. */
const SLOT_BYTES = 120

export interface EncodedValue {
  outcome: 'verified'
  encoding: string
}

export type VerifyTxResult = Invalid | EncodedValue | undefined

/** Throws `BAD_RULES` for a result that is neither a value nor a verdict. */
export function parseVerifyTxResult(result: unknown): VerifyTxResult {
  const isValue =
    result !== undefined &&
    result !== null &&
    typeof result !== 'boolean' &&
    !(result instanceof Error || isThenable(result) || 'outcome' in Object(result))
  if (!isValue) return parseRuleResult('verifyTx', result as Invalid | undefined, ['invalid'])
  try {
    return { outcome: 'verified', encoding: serializeValue(result) }
  } catch (cause) {
    throw new ChainmeshError('BAD_RULES', `verifyTx must return cloneable data: ${asError(cause).message}`, { cause })
  }
}

export class VerifiedValueCache {
  readonly #encodings = new LRUCache<string, string>({
    maxSize: MAX_CACHE_BYTES,
    sizeCalculation: (encoding, key) => SLOT_BYTES + encoding.length + key.length
  })
  /** Whether the rule returns values. It is unknown until a transaction has passed. */
  #hasValues: boolean | undefined

  recordValue(key: string, { encoding }: EncodedValue): void {
    this.#hasValues = true
    this.#encodings.set(key, encoding)
  }

  recordPassWithoutValue(): void {
    this.#hasValues ??= false
  }

  /** Returns a copy of the value. It calls `verifyAgain` if that is not cached, as after a restart. */
  getValue(id: Uint8Array, verifyAgain: () => MaybePromise<VerifyTxResult>): unknown {
    if (this.#hasValues === false) return undefined
    const key = keyOf(id)
    const encoding = this.#encodings.get(key)
    if (encoding !== undefined) return deserializeValue(encoding)
    return mapResult(verifyAgain(), result => {
      if (result?.outcome === 'invalid') return undefined
      if (result === undefined) return this.recordPassWithoutValue()
      this.recordValue(key, result)
      return deserializeValue(result.encoding)
    })
  }
}
