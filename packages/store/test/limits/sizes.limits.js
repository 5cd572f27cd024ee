/** The size and count limits of the chain store and the pool, at their defaults. */
import { createHash } from 'node:crypto'
import { sha256 } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import { StatelessVerifier } from '../../dist/verify/stateless-verifier.js'
import { createBlock, createBranch, GENESIS, openTempChain } from '../fixtures/chains.js'
import { createNumberedBytes, throwIfRejected } from '../../../../test/limits/fixtures.js'
import { createArray, createId, MIB, testRejectionAbove, testUpperBound } from '../../../../test/support/limits.js'

const computeHash = (data, outputLength) => createHash('shake256', { outputLength }).update(data).digest()

test('250,000 side blocks are stored, and one more evicts the oldest', async t => {
  const chain = await openTempChain(t)
  // The best branch must outweigh any single child of the genesis.
  await chain.import(createBranch(GENESIS, ['a', 'b']))
  const createSideBlock = index => createBlock(GENESIS, `${index}`)
  const isStored = index => chain.get(sha256(createSideBlock(index))) !== undefined
  for (let offset = 0; offset < 250_000; offset += 10_000)
    await chain.import(createArray(10_000, index => createSideBlock(offset + index)))
  t.deepEqual([0, 1].map(isStored), [true, true])
  await chain.import([createSideBlock(250_000)])
  t.deepEqual([0, 1].map(isStored), [false, true])
})

testUpperBound(
  'MiB that a reorganisation moves in one commit',
  61,
  async (mebibytes, t) => {
    const chain = await openTempChain(t)
    const createLargeBranch = (name, blockCount) =>
      createBranch(
        GENESIS,
        createArray(blockCount, index => `${name}${index}`.padEnd(MIB))
      )
    await chain.import(createLargeBranch('a', Math.floor(mebibytes / 2)))
    const heavierBranch = createLargeBranch('b', Math.ceil(mebibytes / 2))
    await chain.import(heavierBranch.slice(0, -1))
    let commitCount = 0
    chain.on('head', () => commitCount++)
    await chain.import(heavierBranch.slice(-1))
    t.is(chain.status().height, heavierBranch.length)
    return commitCount === 1
  },
  6
)

testUpperBound("bytes in a block's hash", 64, async (bytes, t) => {
  const getLink = block =>
    block.length === GENESIS.length
      ? { hash: sha256(block), parent: block }
      : { hash: computeHash(block, bytes), parent: block.subarray(0, 32) }
  const chain = await openTempChain(t, { rules: { link: getLink } })
  return (await chain.import([createBlock(GENESIS, 'a')]))[0].outcome === 'accepted'
})

for (const [limit, step] of [
  [8, -1],
  [64, 1]
]) {
  testRejectionAbove(
    "bytes in a transaction's id",
    limit,
    { code: 'BAD_RULES', message: /txId returned \d+ bytes, and must return 8 to 64/ },
    async (bytes, t) => {
      const chain = await openTempChain(t, { rules: { txId: tx => computeHash(tx, bytes) } })
      await chain.import([createBlock(GENESIS, 'a')])
    },
    step
  )
}

testUpperBound('cached ids of verified transactions', 400_000, async txCount => {
  let verifyCallCount = 0
  const verifier = await StatelessVerifier.open({
    verifyTx: () => {
      verifyCallCount++
    }
  })
  const createCacheKey = index => createId(index).toString('latin1')
  for (const cacheKeys of [createArray(txCount, createCacheKey), [createCacheKey(0)]])
    await verifier.verifyTxs(
      cacheKeys.map(() => GENESIS),
      cacheKeys
    )
  return verifyCallCount === txCount
})

testRejectionAbove('bytes in a state key', 1024, { message: /1,?024/ }, async (bytes, t) => {
  const chain = await openTempChain(t, {
    rules: {
      apply: ({ height }, state) => {
        if (height > 0) state.put(Buffer.alloc(bytes, 1), createNumberedBytes(0))
      }
    }
  })
  throwIfRejected(await chain.import([createBlock(GENESIS, 'a')]))
})

testUpperBound('bytes in the pool', 256 * MIB, async (bytes, t) => {
  const pool = createMempool({ chain: await openTempChain(t) })
  const txCount = 256
  for (let index = 0; index < txCount; index++)
    await pool.add([createNumberedBytes(index, MIB - 700 + (index === 0 ? bytes - txCount * MIB : 0))])
  return pool.size === txCount
})

for (const [description, keptCount, blockBytes] of [
  ['100,000 blocks', 100_000, 0],
  ['256 MiB of blocks', 255, MIB]
]) {
  test(`${description} that finality dropped from a former best branch are kept for indexers`, async t => {
    const chain = await openTempChain(t)
    const getTexts = (name, blockCount, length) => createArray(blockCount, index => `${name}${index}`.padEnd(length))
    const droppedBlocks = createBranch(GENESIS, getTexts('a', keptCount + 1, blockBytes))
    await chain.import(droppedBlocks)
    await chain.import(createBranch(GENESIS, getTexts('b', keptCount + 2, 0)))
    await chain.finalize(chain.hashAt(1))
    const isKept = block => chain.getDisconnected(sha256(block)) !== undefined
    t.deepEqual(
      [0, 1, keptCount].map(index => isKept(droppedBlocks[index])),
      [false, true, true]
    )
  })
}
