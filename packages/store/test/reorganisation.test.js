/** Reorganisations, side branches and finality, including regression tests for bugs known from other chains. */
import { sha256, toHex } from '@chainmesh/core'
import test from 'ava'
import {
  applyBlock,
  createBlock,
  createBranch,
  createNumberedTxs,
  GENESIS,
  getOutcomes,
  openTempChain,
  toBytes,
  toText
} from './fixtures/chains.js'
import { addTxs, createAccountRules, createTempPool, getPooledTxs, UTXO_RULES } from './fixtures/pools.js'

test('a transaction that was looked up is found in its new block and at its new index, or not at all', async t => {
  const chain = await openTempChain(t)
  const padding = 'x'.repeat(600_000)
  await chain.import([createBlock(GENESIS, 'moved', 'dropped', padding)])
  const findTxs = () => ['moved', 'dropped'].map(tx => chain.findTx(sha256(toBytes(tx))))
  t.like(findTxs(), [{ index: 0 }, { index: 1 }])
  const siblingBlock = createBlock(GENESIS, padding, 'other', 'moved')
  await chain.import([siblingBlock, createBlock(siblingBlock)])
  t.deepEqual(findTxs(), [{ tx: toBytes('moved'), block: sha256(siblingBlock), height: 1, index: 2 }, undefined])
})

test('after a reorganisation that the rules reject, the local head is still known, and can be extended', async t => {
  const chain = await openTempChain(t, { rules: { apply: applyBlock }, maxReorgBytes: 1 })
  const [firstBlock, secondBlock, thirdBlock] = createBranch(GENESIS, ['a=1', 'a=2', 'a=3'])
  await chain.import([firstBlock, secondBlock])
  t.deepEqual(getOutcomes(await chain.import(createBranch(firstBlock, ['b=1', 'bad']))), ['stored', 'invalid'])
  t.deepEqual(getOutcomes(await chain.import([secondBlock, thirdBlock])), ['known', 'accepted'])
})

test('after a confirmed nonce decreases, transactions are still selected in nonce order', async t => {
  const { chain, pool } = await createTempPool(t, createAccountRules(10))
  await chain.import(createBranch(GENESIS, ['a 0 1 1', 'a 1 1 1']))
  await addTxs(pool, 'a 2 1 9')
  await chain.import(createBranch(GENESIS, ['b 0 1 1', 'b 1 1 1', 'b 2 1 1']))
  t.deepEqual(pool.select().map(toText), ['a 0 1 1', 'a 1 1 1', 'a 2 1 9'])
})

test('transactions that the new branch confirms or conflicts with are not readmitted', async t => {
  const { chain, pool } = await createTempPool(t, UTXO_RULES)
  await chain.import([createBlock(GENESIS, 'A>a 1', 'a>b 1', 'B>c 1', 'C>d 1')])
  await chain.import(createBranch(GENESIS, ['A>x 1', 'B>c 1']))
  t.deepEqual(getPooledTxs(pool), ['C>d 1'])
})

test('an invalid side block is named in the verdict, emits no head event, and a valid block with its hash is then accepted', async t => {
  // The hash covers the parent and the first transaction only.
  const decodeLink = block => ({ hash: sha256(block.subarray(0, 35)), parent: block.subarray(0, 32) })
  const chain = await openTempChain(t, { rules: { apply: applyBlock, link: decodeLink } })
  await chain.import([createBlock(GENESIS, 'a1')])
  const [validBlock, child] = createBranch(GENESIS, ['b1', 'b2'])
  const headHeights = []
  chain.on('head', ({ head }) => headHeights.push(head.height))

  t.deepEqual(getOutcomes(await chain.import([createBlock(GENESIS, 'b1', 'bad')])), ['stored'])
  t.like(await chain.import([child]), [{ outcome: 'invalid', block: sha256(validBlock) }])
  t.deepEqual(getOutcomes(await chain.import([validBlock, child])), ['stored', 'accepted'])
  t.deepEqual(headHeights, [2])
})

test('a reorganisation far larger than maxReorgBytes completes in bounded steps', async t => {
  const chain = await openTempChain(t, { maxReorgBytes: 50_000 })
  const createLargeBranch = (name, blockCount) =>
    createBranch(GENESIS, createNumberedTxs(name.repeat(1000), blockCount))
  await chain.import(createLargeBranch('a', 500))
  const stepSizes = []
  chain.on('head', ({ connected, disconnected }) => stepSizes.push(connected.length + disconnected.length))
  const heavierBranch = createLargeBranch('b', 501)
  for (let startIndex = 0; startIndex < heavierBranch.length; startIndex += 100)
    await chain.import(heavierBranch.slice(startIndex, startIndex + 100))
  t.deepEqual(chain.read(1, Infinity, Infinity), heavierBranch)
  t.true(Math.max(...stepSizes) <= 50)
})

test('side branches are evicted oldest first, and a single branch over the limit is refused', async t => {
  const chain = await openTempChain(t, { maxSideBlocks: 4, onError: () => {} })
  await chain.import(createBranch(GENESIS, createNumberedTxs('a', 9)))
  const [growingBranch, idleBranch] = [
    createBranch(GENESIS, createNumberedTxs('b', 5)),
    createBranch(GENESIS, createNumberedTxs('c', 2))
  ]
  await chain.import([growingBranch[0], ...idleBranch, growingBranch[1], growingBranch[2]])
  t.deepEqual(
    [...idleBranch, growingBranch[0]].map(block => chain.get(sha256(block))),
    [undefined, undefined, growingBranch[0]]
  )
  t.like(await chain.import(growingBranch.slice(3)), [
    { outcome: 'stored' },
    { outcome: 'refused', code: 'SIDE_BRANCH_TOO_LARGE' }
  ])
  t.truthy(chain.get(sha256(growingBranch[3])))
})

test('a block finalized by finalize is never disconnected', async t => {
  const chain = await openTempChain(t)
  const [localBranch, conflictingBranch] = [
    createBranch(GENESIS, ['a1', 'a2']),
    createBranch(GENESIS, ['b1', 'b2', 'b3'])
  ]
  await chain.import([...localBranch, conflictingBranch[0]])
  await t.throwsAsync(chain.finalize(sha256(conflictingBranch[0])), { code: 'NOT_ON_BEST_BRANCH' })
  await chain.finalize(sha256(localBranch[0]))
  t.is(chain.status().finalized, 1)
  t.like(await chain.import(conflictingBranch), [{ outcome: 'obsolete', code: 'CONFLICTS_WITH_FINALITY' }])
})

test('a block that was read from a group is not returned again once a reorganisation has replaced it', async t => {
  const chain = await openTempChain(t)
  const originalBranch = createBranch(GENESIS, createNumberedTxs('a', 130))
  const replacement = createBranch(originalBranch[69], createNumberedTxs('b', 70))
  await chain.import(originalBranch)
  for (const block of originalBranch.slice(99, 101)) t.is(toHex(chain.get(sha256(block))), toHex(block))
  await chain.import(replacement)
  for (const block of [...replacement, ...originalBranch]) t.is(toHex(chain.get(sha256(block))), toHex(block))
})
