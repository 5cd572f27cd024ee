import { refused, sha256 } from '@chainmesh/core'
import { getMinReplacementPriority } from '@chainmesh/store'
import test from 'ava'
import { createBlock, createBranch, toBytes, GENESIS, getOutcomes, toText } from './fixtures/chains.js'
import {
  createAccountRules,
  addTxs,
  UTXO_RULES,
  PAYMENT_RULES,
  getPooledTxs,
  createTempPool
} from './fixtures/pools.js'

/** Replaces the whole best branch with a longer branch of empty blocks, and returns its tip. */
async function disconnectAll(chain) {
  const blocks = [createBlock(GENESIS)]
  while (blocks.length <= chain.status().height) blocks.push(createBlock(blocks.at(-1)))
  await chain.import(blocks)
  return blocks.at(-1)
}

test('a disconnected payment is an orphan until it is funded, and is readmitted with its later nonces', async t => {
  const { chain, pool } = await createTempPool(t, PAYMENT_RULES)
  await chain.import(createBranch(GENESIS, ['a 0 10 b', 'b 0 5 c', 'c 0 5 d']))
  await addTxs(pool, 'b 1 5 d')
  let tip = await disconnectAll(chain)
  for (const expectedTxs of [['a 0 10 b'], ['b 0 5 c', 'b 1 5 d'], ['c 0 5 d'], []]) {
    t.deepEqual(pool.select().map(toText), expectedTxs)
    await chain.import([(tip = createBlock(tip, ...expectedTxs))])
  }
})

test('a pooled payment whose funding is disconnected is readmitted when the funding is confirmed again', async t => {
  const { chain, pool } = await createTempPool(t, PAYMENT_RULES)
  await chain.import([createBlock(GENESIS, 'a 0 10 b')])
  await addTxs(pool, 'b 0 5 c', 'b 1 5 c')
  const tip = await disconnectAll(chain)
  t.deepEqual(getPooledTxs(pool), ['a 0 10 b'])
  await chain.import([createBlock(tip, 'a 0 10 b')])
  t.deepEqual(getPooledTxs(pool), ['b 0 5 c', 'b 1 5 c'])
})

test('the children of a refused parent wait for it, and are dropped if a block spends their input', async t => {
  let isRefused = true
  const checkTx = (tx, ...args) =>
    isRefused && toText(tx) === 'A>ab 1' ? refused('POLICY', '') : UTXO_RULES.pool.check(tx, ...args)
  const { chain, pool } = await createTempPool(t, {
    chain: UTXO_RULES.chain,
    pool: { ...UTXO_RULES.pool, check: checkTx }
  })
  await chain.import(createBranch(GENESIS, ['A>ab 1', 'a>c 1']))
  await addTxs(pool, 'c>d 1', 'bB>e 1')
  const tip = await disconnectAll(chain)
  t.deepEqual(getPooledTxs(pool), [])
  await chain.import([createBlock(tip, 'B>f 1')])
  isRefused = false
  await addTxs(pool, 'A>ab 1')
  t.deepEqual(pool.select().map(toText), ['A>ab 1', 'a>c 1', 'c>d 1'])
})

test('the orphan pool is bounded by a quarter of maxBytes, and keeps the lowest nonces', async t => {
  const { chain, pool } = await createTempPool(t, PAYMENT_RULES, { maxBytes: 40_000 })
  const txs = Array.from({ length: 30 }, (_, nonce) => `b ${nonce} 1 c`)
  await chain.import(createBranch(GENESIS, ['a 0 50 b', ...txs]))
  await chain.import([createBlock(await disconnectAll(chain), 'a 0 50 b')])
  t.deepEqual(pool.select().map(toText), txs.slice(0, 12))
})

for (const [name, rules, txs, confirmedTx] of [
  ['account', createAccountRules(10), ['a 0 1 1', 'a 1 1 1', 'a 2 1 1'], 'a 0 1 1'],
  ['check', UTXO_RULES, ['A>a 1', 'a>b 1', 'b>c 1'], 'A>a 1']
]) {
  test(`when ${name} throws on a new head, the block is accepted, and the pool recovers at the next`, async t => {
    let shouldThrow = false
    const callOrThrow = (...args) => {
      if (shouldThrow) throw new Error('injected rule failure')
      return rules.pool[name](...args)
    }
    const errors = []
    const failingRules = { chain: rules.chain, pool: { ...rules.pool, [name]: callOrThrow } }
    const onError = error => errors.push(error.message)
    const { chain, pool, mirroredTxs } = await createTempPool(t, failingRules, { onError })
    await addTxs(pool, ...txs)
    shouldThrow = true
    const block = createBlock(GENESIS, confirmedTx)
    t.deepEqual(getOutcomes(await chain.import([block])), ['accepted'])
    t.deepEqual([getPooledTxs(pool), mirroredTxs.size, pool.bytes, errors], [[], 0, 0, ['injected rule failure']])
    shouldThrow = false
    await chain.import([createBlock(block)])
    t.deepEqual(pool.select().map(toText), txs.slice(1))
  })
}

test('a listener of the pool that throws is reported, and changes no verdict and skips no listener', async t => {
  const errors = []
  const { chain, pool, events } = await createTempPool(t, {}, { onError: error => errors.push(error.message) })
  for (const name of ['added', 'removed'])
    pool.prependListener(name, () => {
      throw new Error(name)
    })
  const verdicts = [...(await addTxs(pool, 'one')), ...(await chain.import([createBlock(GENESIS, 'one')]))]
  t.deepEqual(getOutcomes(verdicts), ['accepted', 'accepted'])
  t.deepEqual(
    [events, errors],
    [
      ['added one', 'confirmed one'],
      ['added', 'removed']
    ]
  )
})

test('among equal priorities the oldest is selected first and evicted last, also after a reorganisation', async t => {
  const txs = Array.from({ length: 20 }, (_, index) => `${index + 10} 0 1 1`)
  const sampleFixture = await createTempPool(t, createAccountRules(10))
  await addTxs(sampleFixture.pool, ...txs)
  const { chain, pool } = await createTempPool(t, createAccountRules(10), { maxBytes: sampleFixture.pool.bytes })
  await addTxs(pool, ...txs)
  await chain.import(createBranch(GENESIS, txs.slice(0, 3)))
  await addTxs(pool, '90 0 1 1')
  await disconnectAll(chain)
  t.deepEqual(pool.select().map(toText), txs)
  const newerTxs = Array.from({ length: 20 }, (_, index) => `${index + 50} 0 1 1`)
  t.deepEqual(new Set((await addTxs(pool, ...newerTxs)).map(({ code }) => code)), new Set(['POOL_FULL']))
  await addTxs(pool, '99 0 1 2')
  t.deepEqual(pool.select().map(toText), ['99 0 1 2', ...txs.slice(0, -1)])
})

for (const [priority, tooLow, enough] of [
  [0, 0.99, 1],
  [5, 5, 6],
  [100, 109, 110],
  [15, 16, 16.5],
  [0.5, 1.49, 1.5],
  [-100, -91, -90],
  [-3, -2.5, -2],
  [0n, 0n, 1n],
  [15n, 16n, 17n],
  [-15n, -14n, -13n],
  [10n ** 30n + 1n, 11n * 10n ** 29n + 1n, 11n * 10n ** 29n + 2n],
  [8n * 10n ** 15n + 1n, 88n * 10n ** 14n + 1n, 88n * 10n ** 14n + 2n]
]) {
  test(`${typeof priority} priority ${priority} is replaced by ${enough}, and not by ${tooLow}`, async t => {
    t.is(getMinReplacementPriority(priority), enough)
    const describeTx = tx => ({ priority: { priority, tooLow, enough }[toText(tx)], spends: [toBytes('coin')] })
    const { pool } = await createTempPool(t, { pool: { describe: describeTx } })
    await addTxs(pool, 'priority')
    t.like(await addTxs(pool, 'tooLow', 'enough'), [{ code: 'OUTRANKED' }, { outcome: 'accepted' }])
  })
}

test('an equal priority never replaces, regardless of the id, and a replacement must exceed the priority of every conflict', async t => {
  const describeTx = tx => ({
    priority: Number(toText(tx).split(' ')[1]),
    spends: [...toText(tx).split(' ')[0]].map(toBytes)
  })
  const { pool } = await createTempPool(t, { pool: { describe: describeTx } })
  for (const prefix of ['A 5', 'B Infinity', 'C NaN']) {
    const txs = Array.from({ length: 50 }, (_, index) => toBytes(`${prefix} ${index}`))
    const verdicts = await pool.add(txs.sort((a, b) => Buffer.compare(sha256(b), sha256(a))))
    t.deepEqual(getOutcomes(verdicts), ['accepted', ...Array(49).fill('obsolete')])
  }
  await addTxs(pool, 'D 100')
  t.deepEqual(getOutcomes(await addTxs(pool, 'AD 105', 'AD 110')), ['obsolete', 'accepted'])
})
