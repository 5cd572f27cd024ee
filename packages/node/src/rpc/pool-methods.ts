/** The RPC methods over a pool. The parameter `name` selects a named pool. */
import { ChainmeshError, isRejection, toHex } from '@chainmesh/core'
import { batchCalls } from '@chainmesh/core/internal'
import { DetailedError } from './error-responses.js'
import { formatParam, parseHexParam } from './params.js'
import { PoolLister } from './pool-lister.js'
import { findLowest } from './pruning.js'
import { TxReader } from './tx-reader.js'
import type { AnyNode, Outbox } from '../types.js'
import type { MethodWithContext } from './dispatch.js'
import type { TxSendResult, TxStatusResult } from './messages.js'
import type { Chain, Mempool } from '@chainmesh/core'
import type { TxRelay } from '@chainmesh/relay'
import type { SequencePosition, ZmqPublisher } from '@chainmesh/zmq'

const METHOD_NAMES = ['tx_send', 'tx_status', 'tx_get', 'mempool_list'] as const

type PoolMethods = Record<(typeof METHOD_NAMES)[number], MethodWithContext>

type RpcNode = Omit<AnyNode, 'host'>

export function createPoolMethods(node: RpcNode, outbox: Outbox | undefined): Record<string, MethodWithContext> {
  const { chain, mempool, mempools, services } = node
  const methodsByName = new Map<unknown, PoolMethods>()
  const addPool = (name: string | undefined, pool: Mempool, relay: TxRelay, poolOutbox?: Outbox): void => {
    const lister = new PoolLister(pool, () => findSequencePosition(node, pool))
    const txReader = new TxReader(pool, chain)
    methodsByName.set(name, {
      tx_send: createTxSendMethod(pool, chain, relay, poolOutbox),
      tx_status: createTxStatusMethod(pool, chain, chain === undefined || name !== undefined),
      tx_get: async (params, context) => txReader.getTx(parseHexParam(params, 'id'), context),
      mempool_list: async (params, context) => lister.listPage(params, context)
    })
  }
  if (mempool !== undefined) addPool(undefined, mempool, services.txRelay!, outbox)
  for (const [name, pool] of Object.entries(mempools)) addPool(name, pool, services.messageTypes![name]!.txRelay)

  const selectPool = ({ name }: Record<string, unknown>): PoolMethods => {
    const methods = methodsByName.get(name ?? undefined)
    if (methods !== undefined) return methods
    const names = Object.keys(mempools).join(', ') || 'it has none'
    throw new ChainmeshError(
      'BAD_PARAMS',
      `"name" must be one of the node's named pools (${names}), not ${formatParam(name)}`
    )
  }
  return Object.fromEntries(
    METHOD_NAMES.map((method): [string, MethodWithContext] => [
      method,
      (params, context) => selectPool(params)[method](params, context)
    ])
  )
}

/** The publisher is the option `zmq`, or else one of the node's `services`. */
function findSequencePosition({ zmq, services }: RpcNode, mempool: Mempool): SequencePosition | undefined {
  const candidates = [zmq, ...Object.values(services)] as Array<Partial<ZmqPublisher> | undefined>
  return candidates.map(service => service?.getSequencePosition?.(mempool)).find(position => position !== undefined)
}

function createTxSendMethod(
  mempool: Mempool,
  chain: Chain | undefined,
  relay: TxRelay,
  outbox: Outbox | undefined
): MethodWithContext {
  const publishTx = batchCalls(
    async (
      submissions: Array<{ tx: Uint8Array; id: Uint8Array; replace: boolean | undefined }>
    ): ReturnType<Outbox['submit']> => {
      const [txs, ids] = [submissions.map(({ tx }) => tx), submissions.map(({ id }) => id)]
      return outbox?.submit(txs, ids, submissions) ?? relay.publish(txs, ids)
    }
  )
  return params => {
    const tx = parseHexParam(params, 'tx')
    const id = mempool.id(tx)
    const { replace } = params
    if (replace !== undefined && (typeof replace !== 'boolean' || outbox === undefined)) {
      throw new ChainmeshError(
        'BAD_PARAMS',
        outbox === undefined
          ? '"replace" requires a node with an outbox'
          : `"replace" must be a boolean, not ${formatParam(replace)}`
      )
    }
    return publishTx({ tx, id, replace }).then((verdict): TxSendResult => {
      if (!isRejection(verdict)) return { id: toHex(id), outcome: verdict.outcome, replaced: verdict.replaced }
      const replacedBy = verdict.outcome === 'obsolete' && verdict.replacedBy ? toHex(verdict.replacedBy) : undefined
      // An unidentified conflict may be this transaction's own first copy, in a pruned block.
      const lowest = verdict.outcome === 'obsolete' && replacedBy === undefined ? findLowest(chain) : undefined
      const details = { id: toHex(id), outcome: verdict.outcome, replacedBy, lowest }
      throw new DetailedError(verdict.code, verdict.reason, details)
    })
  }
}

/** With `isConfirmedByPool` there may be no block, and the pool's own record of confirmed ids is used too. */
function createTxStatusMethod(
  mempool: Mempool & { isConfirmed?(id: Uint8Array): boolean; waitForUpdates?(): Promise<void> },
  chain: Chain | undefined,
  isConfirmedByPool: boolean
): MethodWithContext {
  const findPendingTx = batchCalls(async (ids: Uint8Array[]) => mempool.get(ids))
  // The pool's record may lag behind a reorganisation, or be newer than the first `findTx`.
  const isConfirmedBelowLowest = async (id: Uint8Array): Promise<boolean> => {
    if (chain?.findTx === undefined) return false
    await mempool.waitForUpdates?.()
    return mempool.isConfirmed?.(id) === true && (await chain.findTx(id)) === undefined
  }
  return async (params): Promise<TxStatusResult> => {
    const id = parseHexParam(params, 'id')
    // In this order, a transaction that is confirmed between the two lookups is found by the second.
    const isPending = (await findPendingTx(id)) !== undefined
    const location = await chain?.findTx?.(id)
    if (location === undefined) {
      const lowest = findLowest(chain)
      if (isConfirmedByPool && mempool.isConfirmed?.(id) === true) return { id: toHex(id), status: 'confirmed' }
      if (isPending || lowest === undefined) return { id: toHex(id), status: isPending ? 'pending' : 'unknown' }
      if (await isConfirmedBelowLowest(id)) return { id: toHex(id), status: 'confirmed', final: true, lowest }
      return { id: toHex(id), status: 'unknown', lowest }
    }
    const { block, height } = location
    const head = chain!.status()
    const depth = { confirmations: head.height - height + 1, final: height <= head.finalized }
    return { id: toHex(id), status: 'confirmed', block: toHex(block), height, ...depth }
  }
}
