/** The rules for a pool's optional members and fields. Each is skipped for a pool or a fixture that does not use it. */
import { assertMatches, assertOutcome, assertRule, formatValue, matchesExpected, skipRule } from './assertions.js'
import { embedInFrame } from './bytes.js'
import { getNeeds, includesAllKeys } from './pool-rules.js'
import type { CheckContext, ConformanceRule } from './check-context.js'
import type { RemovedTx, TxFee, Verdict } from '@chainmesh/core'

function bindGetFee({ pool }: CheckContext): (tx: Uint8Array) => TxFee | undefined {
  if (pool.getFee === undefined) skipRule('the pool has no getFee()')
  return tx => pool.getFee!(embedInFrame(pool.id(tx)))
}

/** A fee may be a `number` or a `bigint`. */
function assertFee(description: string, actual: TxFee | undefined, expected: TxFee): void {
  assertRule(
    ['number', 'bigint'].includes(typeof actual?.fee) &&
      String(actual!.fee) === String(expected.fee) &&
      actual!.size === expected.size,
    `${description} is ${formatValue(actual)}, expected ${formatValue(expected)}`
  )
}

/** Imports a block with `tx`, and returns the fee that the pool gives during the `head` event. */
async function getFeeDuringHead(context: CheckContext, tx: Uint8Array): Promise<TxFee | undefined> {
  const getFee = bindGetFee(context)
  const fees: Array<Promise<{ fee: TxFee | undefined }>> = []
  context.chain.on('head', () => {
    fees.push(Promise.try(() => ({ fee: getFee(tx) })))
  })
  await context.growChain(1, [tx])
  return (await fees[0])?.fee
}

function findRemoval(context: CheckContext, tx: Uint8Array): RemovedTx | undefined {
  return context.removed.find(({ id }) => matchesExpected(id, context.pool.id(tx)))
}

async function addValidTxs(context: CheckContext, ...txs: Uint8Array[]): Promise<void> {
  for (const verdict of await context.add(txs)) assertOutcome('a valid transaction', verdict, 'accepted')
}

function assertReplacedBy(
  context: CheckContext,
  txs: { parent: Uint8Array; child: Uint8Array },
  replacement: Uint8Array
): void {
  for (const [role, tx] of Object.entries(txs)) {
    assertMatches(`the removal of the ${role}`, findRemoval(context, tx), { replacedBy: context.pool.id(replacement) })
    assertRule(findRemoval(context, tx)!.cause !== 'confirmed', `the replaced ${role} is reported as confirmed`)
  }
}

function bindConfirm(context: CheckContext): (txs: Uint8Array[]) => Promise<unknown> {
  const { pool } = context
  if (context.hasChain) skipRule('the chain confirms transactions')
  if (pool.confirm === undefined) skipRule('the pool has no confirm()')
  return async txs => pool.confirm!(txs.map(tx => embedInFrame(pool.id(tx))))
}

export const OPTIONAL_POOL_RULES: Record<string, ConformanceRule> = {
  'pool-fee': {
    description:
      'getFee() gives the fee and size of a pooled transaction, from its added event on, and otherwise undefined',
    async check(context) {
      const getFee = bindGetFee(context)
      const tx = await context.createTx()
      const expectedFee = await context.getExpectedFee(tx)
      assertMatches('getFee() of an unknown transaction', getFee(tx), undefined)
      let feeWhenAdded: TxFee | undefined
      context.pool.on('added', () => {
        feeWhenAdded = getFee(tx)
      })
      await addValidTxs(context, tx)
      assertFee('getFee()', getFee(tx), expectedFee)
      assertFee('getFee() during added', feeWhenAdded, expectedFee)
    }
  },
  'pool-fee-confirmed': {
    description: "during head, getFee() gives the fee of a block's transaction that was pooled",
    async check(context) {
      const tx = await context.createTx()
      const expectedFee = await context.getExpectedFee(tx)
      await addValidTxs(context, tx)
      assertFee('getFee() during head', await getFeeDuringHead(context, tx), expectedFee)
    }
  },
  'pool-fee-unpooled': {
    description: "during head, getFee() gives the fee of a block's transaction that was never pooled",
    async check(context) {
      const tx = await context.createTx()
      const expectedFee = await context.getExpectedFee(tx)
      assertFee('getFee() during head', await getFeeDuringHead(context, tx), expectedFee)
    }
  },
  'pool-replaced-by': {
    description: 'replacedBy names the replacement, in the removal of a transaction and of its descendants',
    async check(context) {
      const [parent, child, replacement] = await context.createReplacementTxs()
      await addValidTxs(context, parent, child)
      await addValidTxs(context, replacement)
      assertReplacedBy(context, { parent, child }, replacement)
    }
  },
  'pool-replaced-by-block': {
    description: 'replacedBy names a confirmed conflict that was never pooled, also for descendants',
    async check(context) {
      const [parent, child, replacement] = await context.createReplacementTxs()
      await addValidTxs(context, parent, child)
      await context.growChain(1, [replacement])
      await context.waitForPool(() => context.removed.length >= 2)
      assertReplacedBy(context, { parent, child }, replacement)
    }
  },
  'pool-outranked-by': {
    description: 'the replacedBy of an obsolete verdict names the pooled conflict',
    async check(context) {
      const [parent, , replacement] = await context.createReplacementTxs()
      await addValidTxs(context, replacement)
      const [verdict] = await context.add([parent])
      assertMatches('the verdict', verdict, { outcome: 'obsolete', replacedBy: context.pool.id(replacement) })
    }
  },
  'pool-provided': {
    description: 'once subscribeProvided() names what an early transaction needs, the transaction is accepted',
    async check(context) {
      const [parent, child] = await context.createTxPair('dependentTxs')
      const neededKeys = (await getNeeds(context, child)) ?? skipRule('the pool queues such transactions itself')
      // As intake does, but without its delay.
      let retry: Promise<Verdict[]> | undefined
      context.pool.subscribeProvided?.(() => {
        if (includesAllKeys(context.providedKeys, neededKeys)) void (retry ??= context.add([child])).catch(() => {})
      })
      await context.growChain(1, [parent])
      await context.waitForPool(() => retry !== undefined)
      assertRule(
        context.providedKeys.every(key => key instanceof Uint8Array),
        `subscribeProvided() gave ${formatValue(context.providedKeys)}, expected byte arrays`
      )
      const [verdict] = await (retry ?? skipRule('the pool does not report their keys by subscribeProvided()'))
      assertOutcome('the transaction, when its keys were provided,', verdict, 'accepted')
    }
  },
  'pool-spender': {
    description:
      'getSpender() gives the pooled transaction that spends a key, through a conflict, until it is confirmed',
    async check(context) {
      const { pool } = context
      if (pool.getSpender === undefined) skipRule('the pool has no getSpender()')
      const [first, second] = await context.createTxPair('conflictingTxs')
      const key = embedInFrame(await context.getConflictKey(first))
      assertMatches('getSpender() on an empty pool', await pool.getSpender(key), undefined)
      await addValidTxs(context, first)
      assertMatches('getSpender()', await pool.getSpender(key), first)
      await context.add([second])
      const spender = (await context.isPooled(second)) ? second : first
      assertMatches('getSpender() after a conflict', await pool.getSpender(key), spender)
      await context.confirmTxs([spender])
      assertMatches('getSpender() after the confirmation', await pool.getSpender(key), undefined)
    }
  },
  'pool-confirm': {
    description: 'confirm() removes each pooled transaction once, before it resolves, and ignores other ids',
    async check(context) {
      const confirm = bindConfirm(context)
      const { txs, ids } = await context.fillPool(2)
      const tx = txs[0]!
      await confirm([await context.createInvalidTx(), tx, tx])
      assertMatches('ids()', [...context.pool.ids()], [ids[1]])
      await confirm([tx])
      assertMatches('removed', context.removed, [{ id: ids[0], cause: 'confirmed' }])
    }
  },
  'pool-confirm-known': {
    description: 'after confirm(), a transaction is known and is not pooled again, even if it never was',
    async check(context) {
      const confirm = bindConfirm(context)
      const txs = await context.createTxs(2)
      await addValidTxs(context, txs[0]!)
      await confirm(txs)
      for (const verdict of await context.add(txs)) assertOutcome('a confirmed transaction', verdict, 'known')
      assertMatches('size', context.pool.size, 0)
    }
  }
}
