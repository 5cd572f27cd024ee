import { createMempool } from '@chainmesh/store'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { createBlock, createBranch, GENESIS, getOutcomes } from './fixtures/chains.js'
import { addTxs, createAccountRules, createTempPool, getPooledTxs, PAYMENT_RULES } from './fixtures/pools.js'

const HOUR_MS = 3600_000

test('a transaction expires after 24 hours with its later nonces, and can be added again', async t => {
  const clock = new ManualClock()
  const { pool } = await createTempPool(t, createAccountRules(100), { clock })
  const removals = []
  pool.on('removed', txs => removals.push(...txs.map(({ cause, expired }) => [cause, expired])))
  await addTxs(pool, 'a 0 1 1')
  clock.advance(HOUR_MS)
  await addTxs(pool, 'a 1 1 1', 'b 0 1 1')
  clock.advance(23 * HOUR_MS - 100)
  t.is(pool.size, 3)
  clock.advance(100)
  t.deepEqual(getPooledTxs(pool), ['b 0 1 1'])
  t.deepEqual(
    removals,
    Array.from({ length: 2 }, () => ['evicted', true])
  )
  t.deepEqual(getOutcomes(await addTxs(pool, 'a 0 1 1')), ['accepted'])
  clock.advance(24 * HOUR_MS)
  t.deepEqual([pool.size, clock.pending], [0, 0])
})

test('a reorganisation returns a transaction with a new time to live, which also bounds a wait for funding', async t => {
  const clock = new ManualClock()
  const { chain, pool } = await createTempPool(t, PAYMENT_RULES, { clock, ttlMs: HOUR_MS })
  await addTxs(pool, 'a 0 50 b')
  await chain.import(createBranch(GENESIS, ['a 0 50 b', 'b 0 10 c']))
  clock.advance(2 * HOUR_MS)
  const branch = [createBlock(GENESIS)]
  while (branch.length < 3) branch.push(createBlock(branch.at(-1)))
  await chain.import(branch)
  clock.advance(HOUR_MS - 100)
  t.deepEqual(getPooledTxs(pool), ['a 0 50 b'])
  clock.advance(100)
  await chain.import([createBlock(branch.at(-1), 'a 0 50 b')])
  t.is(pool.size, 0)
})

test('ttlMs must be positive, and Infinity disables expiry', async t => {
  const clock = new ManualClock()
  const { chain, pool } = await createTempPool(t, {}, { clock, ttlMs: Infinity })
  await addTxs(pool, 'kept')
  t.is(clock.pending, 0)
  for (const ttlMs of [0, -1, NaN, '60000']) t.throws(() => createMempool({ chain, ttlMs }), { code: 'BAD_OPTION' })
})
