import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { sha256 } from '@chainmesh/core'
import { openChain, verifyChain } from '@chainmesh/store'
import test from 'ava'
import {
  applyBlock,
  createBlock,
  createBranch,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  getOutcomes,
  openTempChain,
  readState,
  toBytes
} from './fixtures/chains.js'

/** Yields after each transaction. */
async function applyAsynchronously({ txs }, state) {
  for (const tx of txs) {
    const verdict = applyBlock({ txs: [tx] }, state)
    await yieldToEventLoop()
    if (verdict !== undefined) return verdict
  }
  return undefined
}

test('readers see none of a block while apply is waiting', async t => {
  const [isWaiting, mayContinue] = [Promise.withResolvers(), Promise.withResolvers()]
  const apply = async (block, state) => {
    applyBlock(block, state)
    if (block.height === 0) return
    isWaiting.resolve()
    await mayContinue.promise
  }
  const chain = await openTempChain(t, { rules: { apply } })
  const verdicts = chain.import([createBlock(GENESIS, 'a=1')])
  await isWaiting.promise
  t.deepEqual([readState(chain), chain.status().height], [{}, 0])
  mayContinue.resolve()
  t.deepEqual([getOutcomes(await verdicts), readState(chain)], [['accepted'], { a: '1' }])
})

test('a verdict or a rejection after some writes discards them, also in a reorganisation', async t => {
  const init = { directory: createTempDirectory(t), rules: { txs: decodeTxs, apply: applyAsynchronously } }
  const chain = await openChain({ ...init, genesis: GENESIS })
  const block = createBlock(GENESIS, 'a=1')
  t.deepEqual(getOutcomes(await chain.import([block, createBlock(block, 'b=1', 'bad')])), ['accepted', 'invalid'])
  await t.throwsAsync(chain.import([createBlock(block, 'b=1', 'throw')]), { message: /injected/ })
  t.deepEqual(getOutcomes(await chain.import(createBranch(GENESIS, ['c=1', 'bad']))), ['stored', 'invalid'])
  t.deepEqual(readState(chain), { a: '1' })
  await chain.import(createBranch(GENESIS, ['c=1', 'c=2']))
  t.deepEqual(readState(chain), { c: '12' })
  await chain.close()
  t.like(await verifyChain(init), { ok: true, height: 2 })
})

test('the state cannot be used after the promise of apply has settled', async t => {
  let retainedState
  await openTempChain(t, { rules: { apply: async (block, state) => void (retainedState = state) } })
  t.throws(() => retainedState.put(toBytes('a'), toBytes('1')), { code: 'BAD_RULES', message: /had settled/ })
})

test("hashAt gives a block's own ancestors, which may not be committed yet", async t => {
  let hashes
  const apply = ({ hashAt }) => void (hashes = [0, 1, 2].map(hashAt))
  const chain = await openTempChain(t, { rules: { apply } })
  const blocks = createBranch(GENESIS, ['a', 'b'])
  await chain.import([createBlock(GENESIS, 'other'), ...blocks])
  t.deepEqual(hashes, [sha256(GENESIS), sha256(blocks[0]), undefined])
})
