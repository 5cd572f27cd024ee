import { fromKey, keyOf, obsolete } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { getNonceKey } from './account-queues.js'
import type { Early, Rejection } from '@chainmesh/core'
import type { PoolChain } from './pool-chain.js'
import type { TxTerms } from './types.js'

/** The inputs of more than ten full Bitcoin blocks. About 20 MB. */
const MAX_CONFLICT_KEYS = 100_000

const ALREADY_SPENT = obsolete('ALREADY_SPENT', 'a confirmed transaction conflicts with this one, or with its ancestor')

/**
 * The recently confirmed spender of each conflict key or nonce. It names the winner to a wallet whose transaction was
 * outside the pool when it lost, as in a reorganisation.
 */
export class ConflictHistory {
  readonly #chain: PoolChain
  readonly #spenders = new LRUCache<string, string>({ maxSize: MAX_CONFLICT_KEYS, sizeCalculation: () => 1 })

  constructor(chain: PoolChain) {
    this.#chain = chain
  }

  setSpender(conflictKey: string, txKey: string): void {
    this.#spenders.set(conflictKey, txKey)
  }

  findSpender(conflictKey: string): string | undefined {
    const txKey = this.#spenders.peek(conflictKey)
    return txKey !== undefined && this.#chain.isConfirmed(txKey) ? txKey : undefined
  }

  /**
   * Records a transaction that lost to the confirmed `winnerKey`, and the keys that its descendants would wait for in
   * vain. Its rules may be unable to tell a spent input from a missing one.
   */
  addLoser(loserKey: string, providedKeys: readonly string[], winnerKey: string): void {
    for (const key of [loserKey, ...providedKeys]) this.setSpender(getLostKey(key), winnerKey)
  }

  /** Returns `verdict`, or an `obsolete` one that names the confirmed transaction that conflicts with this one or its ancestor. */
  nameReplacement(
    key: string,
    { spends = [], provides = [], sender }: TxTerms,
    verdict: Early | Rejection
  ): Early | Rejection {
    if (this.#spenders.size === 0 || verdict.outcome === 'invalid') return verdict
    const neededKeys = verdict.outcome === 'early' ? verdict.needs.map(keyOf) : []
    const conflictKeys = [key, ...neededKeys].map(getLostKey)
    // A chain may use a conflict key again, so an earlier spender alone makes nothing obsolete.
    if (verdict.outcome === 'obsolete' && verdict.replacedBy === undefined) {
      for (const conflictKey of spends) conflictKeys.push(keyOf(conflictKey))
      if (sender !== undefined) conflictKeys.push(getNonceKey(keyOf(sender.account), sender.nonce))
    }
    for (const conflictKey of conflictKeys) {
      const spenderKey = this.findSpender(conflictKey)
      if (spenderKey === undefined) continue
      this.addLoser(key, provides.map(keyOf), spenderKey)
      return { ...(verdict.outcome === 'obsolete' ? verdict : ALREADY_SPENT), replacedBy: fromKey(spenderKey) }
    }
    return verdict
  }
}

/** No byte string contains the first character, so it cannot collide with a conflict key. */
function getLostKey(key: string): string {
  return `\u0101${key}`
}
