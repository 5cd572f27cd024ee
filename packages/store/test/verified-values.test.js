import { createMempool, openChain } from '@chainmesh/store'
import test from 'ava'
import {
  createBlock,
  createNumberedTxs,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  openTempChain,
  toBytes,
  toText
} from './fixtures/chains.js'

test('the pool and apply get the value of one verification', async t => {
  const [verifiedTxs, seenValues] = [[], []]
  const verifyTx = tx => (verifiedTxs.push(toText(tx)), { sender: toText(tx).toUpperCase() })
  const apply = ({ verified }) => void seenValues.push(...verified)
  const chain = await openTempChain(t, { rules: { verify: { verifyTx }, apply } })
  const describe = (tx, id, state, pool, verified) => (seenValues.push(verified), {})
  const check = (tx, state, pool, verified) => void seenValues.push(verified)
  await createMempool({ chain, rules: { describe, check } }).add([toBytes('a')])
  await chain.import([createBlock(GENESIS, 'a', 'b')])
  t.deepEqual(verifiedTxs, ['a', 'b'])
  t.is(seenValues.map(({ sender }) => sender).join(''), 'AAABB')
})

test('a value from a worker thread arrives as it was returned', async t => {
  const seenValues = []
  const verify = { module: new URL('fixtures/sender-verifier.js', import.meta.url), threads: 1 }
  const chain = await openTempChain(t, {
    rules: { verify, apply: ({ verified }) => void seenValues.push(...verified) }
  })
  const txs = createNumberedTxs('t', 10)
  await chain.import([createBlock(GENESIS, ...txs)])
  t.deepEqual(
    seenValues.map(({ sender }) => toText(sender)),
    txs
  )
  t.true(seenValues.some(({ threadId }) => threadId > 0))
})

test("a side block's values are computed again after a restart", async t => {
  const seenValues = []
  const rules = {
    txs: decodeTxs,
    verify: { verifyTx: toText },
    apply: ({ verified }) => void seenValues.push(...verified)
  }
  const init = { directory: createTempDirectory(t), genesis: GENESIS, rules }
  const firstChain = await openChain(init)
  const sideBlock = createBlock(GENESIS, 'side')
  await firstChain.import([createBlock(GENESIS, 'best'), sideBlock])
  await firstChain.close()
  const chain = await openTempChain(t, init)
  await chain.import([createBlock(sideBlock)])
  t.deepEqual(seenValues, ['best', 'side'])
})

test('a pool without the store passes on the value of an asynchronous verifyTx', async t => {
  const rules = { verifyTx: async tx => BigInt(tx.length), describe: (tx, id, state, pool, fee) => ({ fee }) }
  const pool = createMempool({ rules })
  await pool.add([toBytes('abc')])
  t.is(pool.getFee(pool.id(toBytes('abc'))).fee, 3)
  t.is(pool.getVerified(toBytes('abc')), 3n)
})

test('an Error or a function is no value', async t => {
  for (const result of [new Error('forged'), () => {}]) {
    const chain = await openTempChain(t, { rules: { verify: { verifyTx: () => result } } })
    await t.throwsAsync(chain.import([createBlock(GENESIS, 'a')]), { code: 'BAD_RULES', message: /^verifyTx must/ })
  }
})
