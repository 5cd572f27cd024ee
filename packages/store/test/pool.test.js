import { sha256, toHex } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import * as fc from 'fast-check'
import { createBlock, createBranch, toBytes, GENESIS, getOutcomes, openTempChain, toText } from './fixtures/chains.js'
import { createAccountRules, addTxs, UTXO_RULES, getPooledTxs, createTempPool } from './fixtures/pools.js'

const createRankComparator = getPriority => (leftTx, rightTx) => getPriority(rightTx) - getPriority(leftTx)

test('with no rules, the pool stores a copy of any transaction until it is confirmed, and readmits it when its block is disconnected', async t => {
  const { chain, pool, events } = await createTempPool(t)
  const frame = toBytes('one')
  t.deepEqual(getOutcomes(await pool.add([frame, frame])), ['accepted', 'known'])
  frame.fill(0)
  t.deepEqual(getPooledTxs(pool), ['one'])
  await chain.import([createBlock(GENESIS, 'one', 'two')])
  t.deepEqual(getOutcomes(await addTxs(pool, 'one')), ['known'])
  await chain.import(createBranch(GENESIS, ['two', 'three']))
  t.deepEqual(events, ['added one', 'confirmed one', 'added one'])
})

test('an early verdict names the missing nonce, which both the pool and a block provide', async t => {
  const { chain, pool } = await createTempPool(t, createAccountRules(10))
  const [firstVerdict, secondVerdict] = await addTxs(pool, 'a 1 1 0', 'b 1 1 0')
  const providedKeys = []
  pool.on('added', ([{ provides }]) => providedKeys.push(...provides.map(toHex)))
  chain.on('head', ({ provides }) => providedKeys.push(...provides.map(toHex)))
  await addTxs(pool, 'a 0 1 0')
  t.deepEqual(providedKeys, firstVerdict.needs.map(toHex))
  await chain.import([createBlock(GENESIS, 'b 0 1 0')])
  t.true(providedKeys.includes(toHex(secondVerdict.needs[0])))
  t.like(await addTxs(pool, 'b 0 2 9', 'b 1 10 0', 'b x'), [
    { code: 'NONCE_USED' },
    { code: 'INSUFFICIENT_BALANCE' },
    { code: 'MALFORMED' }
  ])
})

test('a replacement keeps the later nonces that can still be paid for', async t => {
  const { pool, events } = await createTempPool(t, createAccountRules(10))
  await addTxs(pool, 'a 0 3 1', 'a 1 3 1', 'a 2 3 1')
  t.like(await addTxs(pool, 'a 0 3 0', 'a 0 5 2'), [
    { outcome: 'obsolete', code: 'OUTRANKED' },
    { outcome: 'accepted' }
  ])
  t.deepEqual(events.slice(3), ['replaced a 0 3 1', 'obsolete a 2 3 1', 'added a 0 5 2'])
  t.deepEqual(pool.pending(toBytes('a')), { nonce: 2n, balance: 2n, spent: 8n, credited: 0n })
  t.is(pool.pending(toBytes('z')).balance, 18n)
})

test('a full pool evicts the lowest priority from the end of its queue, and a refusal evicts nothing', async t => {
  const sampleFixture = await createTempPool(t, createAccountRules(10))
  await addTxs(sampleFixture.pool, 'a 0 1 1')
  const { pool, events } = await createTempPool(t, createAccountRules(10), { maxBytes: sampleFixture.pool.bytes * 3 })
  await addTxs(pool, 'a 0 1 1', 'a 1 1 9', 'b 0 1 5')
  const oversizedTx = `c 0 1 ${'0'.repeat(sampleFixture.pool.bytes * 2)}4`
  t.deepEqual(
    (await addTxs(pool, 'c 0 1 0', 'a 2 1 9', oversizedTx)).map(({ code }) => code),
    Array(3).fill('POOL_FULL')
  )
  await addTxs(pool, 'c 0 1 2')
  t.deepEqual(events.slice(3), ['evicted a 1 1 9', 'added c 0 1 2'])
  t.like(await addTxs(pool, 'd 0 1 3', 'e 0 1 7', 'f 0 1 8'), [
    { code: 'DISPLACED' },
    { outcome: 'accepted' },
    { outcome: 'accepted' }
  ])
})

test('children are removed with a replaced parent, remain when it is confirmed, and follow it after a reorganisation', async t => {
  const { chain, pool, events } = await createTempPool(t, UTXO_RULES)
  await addTxs(pool, 'A>a 1', 'a>b 9', 'B>c 2', 'c>d 9', 'C>e 3')
  t.like(await addTxs(pool, 'Ab>x 99', 'B>y 3'), [{ code: 'REPLACES_ANCESTOR' }, { outcome: 'accepted' }])
  await chain.import([createBlock(GENESIS, 'A>a 1', 'C>f 0')])
  t.deepEqual(events.slice(5), ['replaced c>d 9', 'replaced B>c 2', 'added B>y 3', 'confirmed A>a 1', 'obsolete C>e 3'])
  t.deepEqual(pool.select().map(toText), ['a>b 9', 'B>y 3'])
  await chain.import(createBranch(GENESIS, ['C>g 0', 'D>h 0']))
  t.deepEqual(events.slice(10), ['added A>a 1'])
  t.deepEqual(pool.select().map(toText), ['B>y 3', 'A>a 1', 'a>b 9'])
  t.deepEqual(pool.select({ maxBytes: 14 }).map(toText), ['B>y 3', 'A>a 1'])
})

// Serial, because it blocks the event loop for seconds, which would delay concurrent tests.
test.serial('a queue of 200,000 transactions supports replacement, confirmation and readmission', async t => {
  const { chain: chainRules, pool: rules } = createAccountRules(200_000)
  const chain = await openTempChain(t, { rules: chainRules })
  const pool = createMempool({ chain, rules })
  await pool.add(Array.from({ length: 200_000 }, (_, nonce) => toBytes(`a ${nonce} 1 1`)))
  t.is(pool.size, 200_000)
  t.like(await addTxs(pool, 'a 150000 50001 2', 'a 150000 50000 2'), [
    { code: 'INSUFFICIENT_BALANCE' },
    { outcome: 'accepted' }
  ])
  await chain.import([createBlock(GENESIS, ...pool.select({ maxCount: 1000 }))])
  t.is(pool.size, 149_001)
  await chain.import([createBlock(GENESIS, 'b 0 1 1'), createBlock(createBlock(GENESIS, 'b 0 1 1'))])
  t.like(pool.pending(toBytes('a')), { nonce: 150_001n, balance: 0n })
})

test.serial('a pool of 40,000 selects and evicts by rank after a block confirms some of its transactions', async t => {
  const getPriority = tx => Number(tx.split(' ')[3])
  const createTransfers = (startIndex, transferCount, getPriorityAt) =>
    Array.from({ length: transferCount }, (_, index) => `${startIndex + index} 0 1 ${getPriorityAt(index)}`)
  const txs = createTransfers(100_000, 40_000, index => 1000 + ((index * 7919) % 5000))
  const sampleFixture = await createTempPool(t, createAccountRules(1))
  await addTxs(sampleFixture.pool, txs[0])
  const { chain, pool, events } = await createTempPool(t, createAccountRules(1), {
    maxBytes: sampleFixture.pool.bytes * txs.length
  })
  await pool.add(txs.map(toBytes))
  await chain.import([createBlock(GENESIS, ...txs.filter((_, index) => index % 100 === 0))])
  const remainingTxs = txs.filter((_, index) => index % 100 !== 0).sort(createRankComparator(getPriority))
  t.deepEqual(pool.select().map(toText), remainingTxs)
  await pool.add(createTransfers(200_000, 500, () => 9999).map(toBytes))
  t.deepEqual(
    events.filter(event => event.startsWith('evicted')),
    remainingTxs
      .slice(-100)
      .reverse()
      .map(tx => `evicted ${tx}`)
  )
})

test('any nonce of a long queue can be replaced, within the balance left by the lower nonces', async t => {
  const pool = createMempool({ chain: await openTempChain(t), rules: createAccountRules(1100).pool })
  await pool.add(Array.from({ length: 1100 }, (_, nonce) => toBytes(`a ${nonce} 1 1`)))
  for (const nonce of [0, 1, 511, 512, 513, 1023, 1024, 1099]) {
    const verdicts = await addTxs(pool, `a ${nonce} ${1101 - nonce} 2`, `a ${nonce} 1 2`)
    t.like(verdicts, [
      { reason: `cost ${1101 - nonce} exceeds the sender's available balance ${1100 - nonce}` },
      { outcome: 'accepted' }
    ])
  }
  t.is(pool.size, 1100)
})

const transferArbitrary = fc
  .tuple(fc.constantFrom('a', 'b'), fc.nat(3), fc.nat(5), fc.nat(2))
  .map(fields => fields.join(' '))

/** Adds `txs` repeatedly until none is accepted, as intake and mempool sync do. */
async function addUntilStable(pool, txs) {
  while (getOutcomes(await addTxs(pool, ...txs)).includes('accepted'));
}

test('transfers in any order leave one of the best affordable fee for each nonce', async t => {
  const { chain: chainRules, pool: rules } = createAccountRules(10)
  const chain = await openTempChain(t, { rules: chainRules })
  await fc.assert(
    fc.property(fc.array(transferArbitrary, { minLength: 10, maxLength: 30 }), async txs => {
      const pool = createMempool({ chain, rules })
      await addUntilStable(pool, txs)
      for (const sender of ['a', 'b']) {
        const queue = getPooledTxs(pool)
          .filter(tx => tx.startsWith(sender))
          .map(tx => tx.split(' '))
        for (let nonce = 0, remainingBalance = 10; nonce <= queue.length; remainingBalance -= queue[nonce++]?.[2]) {
          const affordableTxs = txs
            .map(tx => tx.split(' '))
            .filter(tx => tx[0] === sender && +tx[1] === nonce && tx[2] <= remainingBalance)
          t.is(Number(queue[nonce]?.[3] ?? -Infinity), Math.max(...affordableTxs.map(tx => tx[3])))
        }
      }
    }),
    { seed: 2, numRuns: 300 }
  )
})

const PAYMENTS = [
  'A>a 1',
  'A>b 2',
  'AB>cd 3',
  'B>e 1',
  'a>f 4',
  'ae>g 2',
  'c>h 1',
  'd>i 5',
  'hi>j 2',
  'C>k 0',
  'k>l 3',
  'lD>m 1',
  'D>n 2'
]

for (const [name, rules, tx] of [
  ['transfers', createAccountRules(10), transferArbitrary],
  ['payments', UTXO_RULES, fc.constantFrom(...PAYMENTS)]
]) {
  test(`through any blocks and reorganisations, pooled ${name} make a valid block and match the events`, async t => {
    const stepArbitrary = fc.record({
      submittedTxs: fc.array(tx, { minLength: 4 }),
      minedTxs: fc.array(tx),
      selectCount: fc.nat(2),
      depth: fc.nat(2)
    })
    const isValidBlock = (chain, txs) =>
      rules.chain.apply({ height: 1, txs: txs.map(toBytes) }, chain.state.draft()) === undefined
    const causes = new Set()

    await fc.assert(
      fc.property(fc.array(stepArbitrary, { minLength: 6 }), fc.constantFrom(4000, 1e6), async (steps, maxBytes) => {
        const { chain, pool, events, mirroredTxs } = await createTempPool(t, rules, { maxBytes })
        const assertPoolConsistent = () => {
          const [selectedTxs, contents] = [pool.select(), getPooledTxs(pool)]
          t.deepEqual([selectedTxs.map(toText).sort(), [...mirroredTxs.values()].sort()], [contents, contents])
          t.true(isValidBlock(chain, selectedTxs))
          t.true(pool.bytes <= maxBytes && (pool.size > 0 || pool.bytes === 0))
        }
        for (const { submittedTxs, minedTxs, selectCount, depth } of steps) {
          await addTxs(pool, ...submittedTxs)
          assertPoolConsistent()
          const txs = pool.select({ maxCount: selectCount }).map(toText)
          for (const otherTx of minedTxs.slice(0, 3)) if (isValidBlock(chain, [...txs, otherTx])) txs.push(otherTx)

          // Each block extends the head, or starts a branch that becomes the best branch.
          const forkHeight = Math.max(0, chain.status().height - depth)
          const [parent, ...replacedBlocks] = chain.read(forkHeight, Infinity, Infinity)
          const previousTxs = getPooledTxs(pool)
          const blocks = [createBlock(parent, ...txs)]
          while (blocks.length <= replacedBlocks.length) blocks.push(createBlock(blocks.at(-1)))
          await chain.import(blocks)
          assertPoolConsistent()
          // A transaction that is still valid is removed only by a conflict or an eviction.
          const missingTxs = previousTxs.filter(
            otherTx => !pool.has(sha256(toBytes(otherTx))) && isValidBlock(chain, [...pool.select(), otherTx])
          )
          if (maxBytes === 1e6 && replacedBlocks.length === 0) t.deepEqual(missingTxs, [])
        }
        for (const event of events) causes.add(event.split(' ')[0])
        await chain.close()
      }),
      { seed: 2, numRuns: 40 }
    )
    t.deepEqual([...causes].sort(), ['added', 'confirmed', 'evicted', 'obsolete', 'replaced'])
  })
}
