import { createMempool, getOutpointKey } from '@chainmesh/store'
import test from 'ava'
import { createBlock, toBytes, toText } from './fixtures/chains.js'
import {
  COIN,
  COIN_GENESIS,
  createTx,
  createTxChain,
  getCodes,
  getId,
  getOutpoint,
  MINT_TX,
  openCoinChain,
  spendChange,
  spendCoin
} from './fixtures/coins.js'

const PARENT = spendCoin(0, 1)
const CHILD = spendChange(PARENT, 1_000_000)
const OTHERS = [1, 2, 3].map(index => spendCoin(index, 10))

test('a child pays for its parent in a selection', async t => {
  const { addTxs, selectTxs } = await openCoinChain(t)
  await addTxs(...OTHERS, PARENT, CHILD)
  t.deepEqual(selectTxs({ maxCount: 3 }), [PARENT, CHILD, OTHERS[0]])
  t.deepEqual(selectTxs({ maxCount: 1 }), [OTHERS[0]])
  t.deepEqual(selectTxs({ maxSize: 399 }), [PARENT, CHILD, OTHERS[0]])
})

test('a full pool keeps a parent whose child pays, and evicts a child that pays nothing', async t => {
  const freeChild = spendChange(CHILD, 0)
  const probe = await openCoinChain(t)
  await probe.addTxs(PARENT, CHILD, freeChild, OTHERS[0])
  const { pool, addTxs, selectTxs } = await openCoinChain(t, { maxBytes: probe.pool.bytes + 200 })
  await addTxs(PARENT, CHILD, freeChild, OTHERS[0])
  const richTxs = [4, 5].map(index => spendCoin(index, 500))
  t.deepEqual(getCodes(await addTxs(OTHERS[1])), ['accepted'])
  t.false(pool.has(getId(freeChild)))
  t.is(pool.getMinPriority(), 0.1)
  t.deepEqual(getCodes(await addTxs(OTHERS[2], ...richTxs, spendCoin(6, 500))), [
    'POOL_FULL',
    'accepted',
    'accepted',
    'POOL_FULL'
  ])
  t.deepEqual(selectTxs(), [PARENT, CHILD, ...richTxs])
})

test('a child pays for the admission of its parent to a full pool, in one batch or a later one', async t => {
  const { pool, addTxs, selectTxs } = await openCoinChain(t, { maxBytes: 6000 })
  const richTxs = [1, 2, 3, 4].map(index => spendCoin(index, 1000))
  await addTxs(...richTxs)
  t.deepEqual(getCodes(await addTxs(PARENT, spendChange(PARENT, 1500))), ['POOL_FULL', 'POOL_FULL'])
  t.deepEqual(selectTxs(), richTxs)
  t.deepEqual(getCodes(await addTxs(CHILD)), ['accepted'])
  t.deepEqual(selectTxs(), [PARENT, CHILD, ...richTxs.slice(0, 2)])
  t.is(pool.getPriority(getId(PARENT)), 1_000_001 / 200)
  const otherParent = spendCoin(5, 1)
  t.deepEqual(getCodes(await addTxs(otherParent, spendChange(otherParent, 5000))), ['accepted', 'accepted'])
  t.false(pool.has(getId(richTxs[0])))
  t.deepEqual(getCodes(await addTxs(spendChange(richTxs[0], 100_000))), ['accepted'])
  t.true(pool.has(getId(richTxs[0])) && pool.bytes <= 6000)
})

test('a refused parent that a block has invalidated is not admitted by its child', async t => {
  const { addTxs, mineBlock } = await openCoinChain(t, { maxBytes: 6000 })
  await addTxs(...[1, 2, 3, 4].map(index => spendCoin(index, 1000)), PARENT)
  await mineBlock(spendCoin(0, 2))
  t.deepEqual(getCodes(await addTxs(CHILD)), ['early'])
})

test('the descendants of a disconnected transaction name the conflict that replaced it', async t => {
  const { chain, addTxs, mineBlock, removedTxs } = await openCoinChain(t)
  const [parent, child, grandchild] = createTxChain(spendCoin(0, 10), 3, 10)
  const winner = spendCoin(0, 1)
  await mineBlock(parent)
  await addTxs(child)
  const forkBlock = createBlock(COIN_GENESIS, winner)
  await chain.import([forkBlock, createBlock(forkBlock)])
  t.like(removedTxs, [{ id: getId(child), replacedBy: getId(winner) }])
  const expectedVerdict = { outcome: 'obsolete', replacedBy: getId(winner) }
  t.like(await addTxs(child, grandchild), [expectedVerdict, expectedVerdict])
})

test('a large transaction evicts a whole cheap chain, and never its own parent', async t => {
  const { addTxs, selectTxs } = await openCoinChain(t, { maxBytes: 12_000 })
  await addTxs(PARENT, ...createTxChain(spendCoin(1, 10), 8, 10))
  const largeTx = spendChange(PARENT, 100_000, { padding: 'x'.repeat(9000) })
  t.deepEqual(getCodes(await addTxs(largeTx)), ['accepted'])
  t.deepEqual(selectTxs(), [PARENT, largeTx])
})

test('a replacement pays for all that it removes plus its own size, and each removal names it', async t => {
  const { pool, addTxs, removedTxs } = await openCoinChain(t)
  const txs = createTxChain(spendCoin(0, 10), 50, 10_000)
  await addTxs(...txs)
  const [verdict] = await addTxs(spendCoin(0, 490_109))
  t.like(verdict, { code: 'OUTRANKED', replacedBy: getId(txs[0]) })
  t.regex(verdict.reason, /at least 490110/)
  const replacement = spendCoin(0, 490_110)
  t.deepEqual(getCodes(await addTxs(replacement)), ['accepted'])
  t.deepEqual(
    removedTxs,
    txs.toReversed().map(tx => ({ id: getId(tx), cause: 'replaced', replacedBy: getId(replacement) }))
  )
  t.is(toText(pool.getSpender(getOutpointKey(getOutpoint(MINT_TX, 0)))), replacement)
})

test('a replacement with a lower fee rate is refused, whatever its total', async t => {
  const { addTxs } = await openCoinChain(t)
  const verdicts = await addTxs(spendCoin(0, 10_000), spendCoin(0, 200_000, { size: 100_000 }))
  t.deepEqual(getCodes(verdicts), ['accepted', 'OUTRANKED'])
})

test('a removal names the last of several replacements in one batch', async t => {
  const { addTxs, removedTxs } = await openCoinChain(t)
  await addTxs(spendCoin(0, 10))
  await addTxs(spendCoin(0, 1000), spendCoin(0, 2000))
  t.like(removedTxs, [{ replacedBy: getId(spendCoin(0, 2000)) }])
})

test('ancestors, descendants and the removals of one replacement are bounded', async t => {
  const { pool, addTxs, mineBlock } = await openCoinChain(t)
  const txs = createTxChain(spendCoin(0, 10), 102, 10)
  t.deepEqual(getCodes(await addTxs(...txs)).slice(99), ['accepted', 'TOO_MANY_ANCESTORS', 'early'])
  await mineBlock(txs[0])
  t.deepEqual(getCodes(await addTxs(txs[100])), ['accepted'])

  const payout = createTx([[MINT_TX, 1]], Array(100).fill(10_000))
  const children = Array.from({ length: 100 }, (_, index) => createTx([[payout, index]], [9990]))
  t.deepEqual(getCodes(await addTxs(payout, ...children)).slice(99), ['accepted', 'TOO_MANY_DESCENDANTS'])
  t.deepEqual(getCodes(await addTxs(createTx([[payout, 0]], [5000]))), ['accepted'])

  await addTxs(spendCoin(2, 10))
  const sweep = createTx(
    [
      [txs[0], 0],
      [MINT_TX, 1],
      [MINT_TX, 2]
    ],
    [1]
  )
  t.deepEqual(getCodes(await addTxs(sweep)), ['TOO_MANY_REPLACEMENTS'])
  t.is(pool.size, 201)
})

test('a disconnected chain that exceeds maxAncestors returns as its ancestors confirm', async t => {
  const { chain, pool, mineBlock, selectTxs } = await openCoinChain(t, { maxAncestors: 4 })
  const txs = createTxChain(spendCoin(0, 10), 10, 10)
  await mineBlock(...txs)
  const forkBlock = createBlock(COIN_GENESIS)
  await chain.import([forkBlock, createBlock(forkBlock)])
  const minedTxs = []
  while (pool.size > 0) {
    t.true(pool.size <= 4)
    minedTxs.push(...selectTxs())
    await mineBlock(...selectTxs())
  }
  t.deepEqual(minedTxs, txs)
})

test('a confirmed conflict is named, whether the loser was pooled or disconnected', async t => {
  const { chain, addTxs, mineBlock, removedTxs } = await openCoinChain(t)
  const [pooledTx, disconnectedTx] = [spendCoin(0, 10), spendCoin(1, 10)]
  const winners = [spendCoin(0, 1), spendCoin(1, 1)]
  await mineBlock(disconnectedTx)
  await addTxs(pooledTx, spendChange(pooledTx, 10))
  const forkBlock = createBlock(COIN_GENESIS, ...winners)
  await chain.import([forkBlock, createBlock(forkBlock)])
  t.deepEqual(
    removedTxs.map(({ cause, replacedBy }) => [cause, replacedBy]),
    Array(2).fill(['obsolete', getId(winners[0])])
  )
  t.like(await addTxs(disconnectedTx), [{ outcome: 'obsolete', replacedBy: getId(winners[1]) }])
})

test('a child stays pooled when its parent confirms with other signatures', async t => {
  const { addTxs, mineBlock, selectTxs, removedTxs } = await openCoinChain(t)
  const parent = spendCoin(0, 10, { txid: 'parent' })
  const child = spendChange(parent, 10)
  await addTxs(parent, child)
  await mineBlock(spendCoin(0, 10, { txid: 'parent', signature: 'other' }))
  t.deepEqual(selectTxs(), [child])
  t.like(removedTxs, [{ id: getId(parent) }])
})

test('during a head event, the pool gives the fee of each connected transaction that it never held', async t => {
  const { chain, pool } = await openCoinChain(t)
  const txs = [spendCoin(0, 7)]
  for (const fee of [8, 9]) txs.push(spendChange(txs.at(-1), fee))
  const fees = []
  chain.on('head', () => fees.push(...txs.map(tx => pool.getFee(getId(tx)))))
  const firstBlock = createBlock(COIN_GENESIS, txs[0], txs[1])
  await chain.import([firstBlock, createBlock(firstBlock, txs[2])])
  t.deepEqual(
    fees.map(({ fee, size }) => [Number(fee), size]),
    [
      [7, 100],
      [8, 100],
      [9, 100]
    ]
  )
})

const NONCE_RULES = {
  describe(tx) {
    const [account, nonce, fee, cost = 0] = toText(tx).split(' ')
    return {
      fee: BigInt(fee),
      size: 10,
      sender: { account: toBytes(account), nonce: BigInt(nonce), cost: BigInt(cost) }
    }
  },
  account: () => ({ nonce: 0n, balance: 100n })
}

test("a later nonce pays for an earlier one, and a sender's queue has no length limit", async t => {
  const pool = createMempool({ rules: NONCE_RULES })
  const queue = Array.from({ length: 5000 }, (_, nonce) => `a ${nonce} ${nonce === 1 ? 1000 : 1}`)
  await pool.add(['b 0 100', ...queue].map(toBytes))
  t.deepEqual(pool.select().map(toText), [queue[0], queue[1], 'b 0 100', ...queue.slice(2)])
})

test('a replacement of a nonce pays a tenth more, and for the later nonces that it leaves unfunded', async t => {
  const pool = createMempool({ rules: NONCE_RULES })
  await pool.add(['a 0 1000 10', 'a 1 5000 50'].map(toBytes))
  const verdicts = await pool.add(['a 0 1099 10', 'a 0 6009 60', 'a 0 6010 60'].map(toBytes))
  t.deepEqual(getCodes(verdicts), ['OUTRANKED', 'OUTRANKED', 'accepted'])
  t.is(pool.size, 1)
})

test('a fee that depends on the state is ranked again when that state changes', async t => {
  let baseFee = 0
  const describe = (tx, id, state) => {
    state.watch(toBytes('base fee'))
    const [tip, cap] = toText(tx).split(' ').map(Number)
    return { fee: Math.min(tip, cap - baseFee), size: 1 }
  }
  const pool = createMempool({ rules: { describe } })
  await pool.add(['9 10', '5 100', '1 2'].map(toBytes))
  baseFee = 8
  await pool.confirm([], [toBytes('base fee')])
  t.deepEqual(pool.select().map(toText), ['5 100', '9 10'])
})

test('a fee or a size that cannot be ranked is refused, and a missing fee is an error in the rules', async t => {
  const terms = [
    { fee: 1 },
    { fee: NaN },
    { fee: -1n },
    { fee: Infinity },
    { fee: 1, size: 0 },
    { fee: 1, size: NaN },
    {}
  ]
  const pool = createMempool({ rules: { describe: ([index]) => terms[index] } })
  const txs = terms.map((_, index) => Uint8Array.of(index))
  t.deepEqual(getCodes(await pool.add(txs.slice(0, -1))), ['accepted', ...Array(5).fill('BAD_FEE')])
  await t.throwsAsync(pool.add(txs.slice(-1)), { code: 'BAD_RULES', message: /fee for every/ })
  for (const options of [
    { maxAncestors: 0 },
    { maxDescendants: 1.5 },
    { maxReplacedTxs: 1001 },
    { incrementalFeeRate: 0 }
  ])
    t.throws(() => createMempool(options), { code: 'BAD_OPTION', message: new RegExp(Object.keys(options)[0]) })
})

test('a failed state read in describe is a local failure, and not an invalid transaction', async t => {
  const state = {
    get() {
      throw new Error('injected read failure')
    }
  }
  const pool = createMempool({
    state,
    rules: { describe: (tx, id, ruleState) => ({ fee: ruleState.get(tx) ? COIN : 0 }) }
  })
  await t.throwsAsync(pool.add([toBytes('a')]), { message: 'injected read failure' })
})
