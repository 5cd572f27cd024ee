/** The pool alone. It loads no native module, and runs in a browser. */
import { ChainmeshError } from '@chainmesh/core'
import { requireExternalPoolRules, requireOptions, requirePoolRules } from '../rule-validation.js'
import { BoundedPool } from './bounded-pool.js'
import { ExternalPoolChain } from './external-pool-chain.js'
import { createStorePoolChain, isStoreChain } from './store-pool-chain.js'
import type { MaybePromise } from '@chainmesh/core'
import type { AsyncPoolRules, MempoolInit, PendingAccount, PoolRules, StoreMempool } from './types.js'

export { getMinReplacementPriority } from './ranking/replacement.js'
export type {
  AsyncPoolRules,
  ConfirmedAccount,
  FeeLimits,
  MempoolInit,
  PendingAccount,
  PoolReader,
  PoolRules,
  RuleState,
  SelectLimits,
  StoreMempool,
  TxTerms
} from './types.js'

/**
 * Creates an empty pool that follows a chain from `openChain`, any other `Chain`, or none. With an asynchronous
 * `account`, `pending` may return a promise.
 */
export function createMempool(init?: MempoolInit<PoolRules & Pick<AsyncPoolRules, 'txId' | 'verifyTx'>>): StoreMempool
export function createMempool(init: MempoolInit<AsyncPoolRules>): StoreMempool<MaybePromise<PendingAccount>>
export function createMempool(init: MempoolInit<AsyncPoolRules> = {}): StoreMempool<MaybePromise<PendingAccount>> {
  const { chain, state, rules = {} } = requireOptions('createMempool', init)
  if (isStoreChain(chain)) {
    if (state !== undefined)
      throw new ChainmeshError('BAD_OPTION', 'a chain from openChain has its own state: omit the option state')
    requirePoolRules(rules, chain.rules)
    return new BoundedPool(createStorePoolChain(chain), init)
  }
  if (chain !== undefined && typeof chain?.on !== 'function')
    throw new ChainmeshError('BAD_OPTION', 'the option chain must be a Chain; if it is a promise, await it')
  if (state !== undefined && typeof state?.get !== 'function')
    throw new ChainmeshError('BAD_OPTION', 'the option state must have the method get')
  requireExternalPoolRules(rules)
  return new BoundedPool(new ExternalPoolChain(init), init)
}
