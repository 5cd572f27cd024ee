import { invalid } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import {
  createBlock,
  createBranch,
  createNumberedTxs,
  GENESIS,
  getOutcomes,
  openTempChain,
  toBytes,
  toText
} from './fixtures/chains.js'

test('workers verify each transaction once, for pool and chain together, and calls keep their order', async t => {
  const calls = new Int32Array(new SharedArrayBuffer(8))
  const verify = { module: new URL('fixtures/verifier.js', import.meta.url), params: { calls }, threads: 2 }
  const chain = await openTempChain(t, { rules: { verify } })
  const pool = createMempool({ chain })
  t.like(await pool.add([toBytes('alone')]), [{ outcome: 'accepted' }])
  t.deepEqual([...calls], [1, 0])

  const txs = createNumberedTxs('tx', 600)
  const largeBlock = createBlock(GENESIS, 'alone', ...txs)
  const emptyBlock = createBlock(largeBlock)
  const [addVerdicts, ...importVerdicts] = await Promise.all([
    pool.add([...txs.slice(0, 300), 'forged', 'garbage'].map(toBytes)),
    chain.import([largeBlock]),
    chain.import([emptyBlock, createBlock(emptyBlock, 'tx0', 'forged')])
  ])
  t.like(addVerdicts.slice(300), [{ code: 'FORGED' }, { code: 'MALFORMED' }])
  t.deepEqual(importVerdicts.map(getOutcomes), [['accepted'], ['accepted', 'invalid']])
  t.is(calls[0] + calls[1], 603)
  t.true(calls[1] > calls[0])
  t.like(await pool.add([toBytes('forged')]), [{ code: 'FORGED' }])
})

test('the transactions of a block that fails verifyBlock are not verified, and a known block is not verified again', async t => {
  const checkedItems = []
  const verifyBlock = block => {
    checkedItems.push('block')
    return toText(block).endsWith('unproven') ? invalid('NO_PROOF', '') : undefined
  }
  const chain = await openTempChain(t, {
    rules: {
      verify: {
        verifyBlock,
        verifyTx: tx => {
          checkedItems.push(toText(tx))
        }
      }
    }
  })
  const blocks = createBranch(GENESIS, ['proven', 'unproven'])
  t.deepEqual(getOutcomes(await chain.import(blocks)), ['accepted', 'invalid'])
  t.deepEqual(getOutcomes(await chain.import([blocks[0]])), ['known'])
  t.deepEqual(checkedItems, ['block', 'block', 'proven'])
})

test('an asynchronous verifyBlock gives its verdict on the main thread and on workers', async t => {
  const calls = new Int32Array(new SharedArrayBuffer(8))
  const module = new URL('fixtures/verifier.js', import.meta.url)
  const chain = await openTempChain(t, {
    rules: { verify: { module, params: { calls, hasBlockCheck: true }, threads: 1 } }
  })
  for (const [tx, code] of [
    ['unbound', 'UNBOUND'],
    ['undecodable', 'MALFORMED']
  ]) {
    t.like(await chain.import([createBlock(GENESIS, tx)]), [{ code }])
    const verdicts = await chain.import(createBranch(GENESIS, [...createNumberedTxs(code, 9), tx, 'after']))
    t.is(verdicts.length, 10)
    t.is(verdicts[9].code, code)
  }
  t.true(calls[0] > 0 && calls[1] > 0)
})
