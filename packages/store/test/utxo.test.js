import { createUtxoRules } from '@chainmesh/store'
import test from 'ava'
import { createBlock, toBytes } from './fixtures/chains.js'
import {
  COIN,
  COIN_GENESIS,
  COIN_RULES,
  createTx,
  getCodes,
  getOutpoint,
  MINT_TX,
  openCoinChain,
  spendChange,
  spendCoin
} from './fixtures/coins.js'

const INVALID_TXS = [
  ['MALFORMED', 'not JSON'],
  ['MALFORMED', createTx([[MINT_TX, -1]], [1])],
  ['BAD_AMOUNT', createTx([[MINT_TX, 0]], [-1, COIN + 1])],
  ['OVERSPEND', spendCoin(0, -1)],
  [
    'DUPLICATE_INPUT',
    createTx(
      [
        [MINT_TX, 0],
        [MINT_TX, 0]
      ],
      [2 * COIN]
    )
  ],
  ['NOT_OWNER', spendCoin(0, 1, { signer: 'mallory' })],
  ['BAD_COINBASE', createTx([], [1])]
]

test('the pool and a block reject the same transactions', async t => {
  const { chain, addTxs, mineBlock } = await openCoinChain(t)
  for (const [code, tx] of INVALID_TXS) {
    t.like(await addTxs(tx), [{ outcome: 'invalid', code }])
    t.like(await mineBlock(spendCoin(1, 1), tx), { outcome: 'invalid', code })
  }
  t.is(chain.status().height, 0)
})

test('a missing input is early in the pool, and a spent one is obsolete; in a block both are invalid', async t => {
  const { addTxs, mineBlock } = await openCoinChain(t)
  await mineBlock(spendCoin(0, 1))
  const txs = [spendChange(spendCoin(1, 1), 1), spendCoin(0, 2)]
  t.deepEqual(getCodes(await addTxs(...txs)), ['early', 'INPUT_SPENT'])
  for (const tx of txs) t.like(await mineBlock(tx), { outcome: 'invalid', code: 'MISSING_INPUT' })
  t.like(await mineBlock(spendCoin(2, 1), spendCoin(2, 2)), { code: 'MISSING_INPUT' })
})

test('a coinbase creates at most the subsidy and the fees, and cannot overwrite an unspent one', async t => {
  const { mineBlock } = await openCoinChain(t)
  t.like(await mineBlock(createTx([], [61]), spendCoin(0, 10)), { code: 'BAD_COINBASE' })
  t.like(await mineBlock(createTx([], [60]), spendCoin(0, 10)), { outcome: 'accepted' })
  t.like(await mineBlock(createTx([], [60]), spendCoin(1, 10)), { code: 'DUPLICATE_OUTPUT' })
})

test('a coinbase is spendable from its maturity on, in the pool and in a block', async t => {
  const { addTxs, mineBlock, selectTxs } = await openCoinChain(t, { rules: { coinbaseMaturity: 2 } })
  const coinbase = createTx([], [50])
  const spend = spendChange(coinbase, 1)
  await mineBlock(coinbase)
  t.like(await addTxs(spend), [{ outcome: 'refused', code: 'IMMATURE_COINBASE' }])
  t.like(await mineBlock(spend), { outcome: 'invalid', code: 'IMMATURE_COINBASE' })
  await mineBlock()
  await addTxs(spend)
  t.deepEqual(selectTxs(), [spend])
  t.like(await mineBlock(spend), { outcome: 'accepted' })
})

test("an owner's outputs follow the best branch", async t => {
  const { utxo, chain, mineBlock } = await openCoinChain(t)
  const payment = createTx([[MINT_TX, 0]], [3, 4], { owner: 'bob' })
  const listAmounts = owner => Array.from(utxo.listOutputs(chain.state, toBytes(owner)), ({ amount }) => amount)
  await mineBlock(payment)
  t.deepEqual(listAmounts('bob'), [3n, 4n])
  t.is(listAmounts('alice').length, 299)
  t.like(utxo.getOutput(chain.state, getOutpoint(payment, 1)), { amount: 4n, height: 1, isCoinbase: false })
  const forkBlock = createBlock(COIN_GENESIS)
  await chain.import([forkBlock, createBlock(forkBlock)])
  t.deepEqual(listAmounts('bob'), [])
  t.is(listAmounts('alice').length, 300)
})

test('missing or misnamed UTXO rules are rejected', t => {
  const { authorize, ...otherRules } = COIN_RULES
  t.throws(() => createUtxoRules(otherRules), { code: 'BAD_RULES', message: /authorize/ })
  t.throws(() => createUtxoRules({ ...otherRules, authorise: authorize }), { code: 'BAD_RULES', message: /authorise/ })
  t.throws(() => createUtxoRules({ ...COIN_RULES, coinbaseMaturity: -1 }), { code: 'BAD_RULES' })
})
