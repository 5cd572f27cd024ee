import { fork } from 'node:child_process'
import { once } from 'node:events'
import { sha256 } from '@chainmesh/core'
import { openChain, readStoredGenesis, verifyChain } from '@chainmesh/store'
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
  toText
} from './fixtures/chains.js'
import { hashFiles } from './fixtures/files.js'
import { runWithUlimit } from './fixtures/scripts.js'

const LOCAL_BRANCH = createBranch(GENESIS, ['a=1', 'a=2', 'a=3'])
const HEAVIER_BRANCH = createBranch(GENESIS, ['b=1', 'b=2', 'b=3', 'b=4'])
const DISK_FULL = { message: 'the disk is full' }

/** A chain whose `apply` throws for each block whose transaction satisfies `failure.matches`. */
async function openFailingChain(t, init, matches = () => false) {
  const failure = { matches }
  const errors = []
  const applyOrThrow = (block, state) => {
    if (failure.matches(toText(block.txs[0]))) throw new Error(DISK_FULL.message)
    return applyBlock(block, state)
  }
  const rules = { apply: applyOrThrow, ...init.rules }
  const chain = await openTempChain(t, { ...init, rules, onError: error => errors.push(error.message) })
  return { chain, failure, errors }
}

/** Matches `tx` and every later call, including those for blocks of the local branch. */
function createFailurePredicate(tx) {
  let hasFailed = false
  return candidateTx => (hasFailed ||= candidateTx === tx)
}

/** Resolves with the directory of the killed process. `onOpen` is called while that process has the chain open. */
async function killInReorganisation(t, onOpen) {
  const directory = createTempDirectory(t)
  const child = fork(new URL('fixtures/killed-in-reorg.js', import.meta.url), [directory])
  await once(child, 'message')
  await onOpen?.(directory)
  child.send('continue')
  t.deepEqual(await once(child, 'exit'), [null, 'SIGKILL'])
  return directory
}

for (const [commitDescription, maxReorgBytes] of [
  ['one commit', 1e6],
  ['several commits', 1]
]) {
  for (const [retryDescription, blocks] of [
    ['its blocks', HEAVIER_BRANCH],
    ['a child', [createBlock(HEAVIER_BRANCH[3], 'c=5')]]
  ]) {
    test(`apply throws in a reorganisation of ${commitDescription}: the head is unchanged until ${retryDescription} can be applied`, async t => {
      const { chain, failure } = await openFailingChain(t, { maxReorgBytes })
      await chain.import(LOCAL_BRANCH)
      const head = chain.status()
      failure.matches = createFailurePredicate('b=3')
      await t.throwsAsync(chain.import(HEAVIER_BRANCH), DISK_FULL)
      await t.throwsAsync(chain.import(blocks), DISK_FULL)
      t.deepEqual([chain.status(), readState(chain), chain.read(1, 9, Infinity)], [head, { a: '123' }, LOCAL_BRANCH])

      failure.matches = () => false
      t.is(getOutcomes(await chain.import(blocks)).at(-1), 'accepted')
      t.deepEqual([chain.status().hash, readState(chain).b], [sha256(blocks.at(-1)), '1234'])
    })
  }
}

test('an exception from weight after a reorganisation of several commits leaves a consistent head', async t => {
  const getWeight = block => {
    if (toText(block).endsWith('weightless')) throw new Error(DISK_FULL.message)
    return 1n
  }
  // Some of these limits end the reorganisation with a step that is not yet committed.
  for (let maxReorgBytes = 1000; maxReorgBytes < 8000; maxReorgBytes += 1000) {
    const chain = await openTempChain(t, { rules: { apply: applyBlock, weight: getWeight }, maxReorgBytes })
    await chain.import(LOCAL_BRANCH)
    await t.throwsAsync(chain.import([...HEAVIER_BRANCH, createBlock(HEAVIER_BRANCH[3], 'weightless')]), DISK_FULL)
    t.deepEqual(readState(chain), chain.status().height === 4 ? { b: '1234' } : { a: '123' })
  }
})

test('a failed commit during a reorganisation restores the previous head, which can still be extended', async t => {
  const stdout = await runWithUlimit('-f 4096', 'full-disk-in-reorg.js', createTempDirectory(t))
  const expectedResult = { code: 'STORE_FAILED', state: { a: '123' }, outcome: 'accepted', finalState: { a: '1234' } }
  t.deepEqual(JSON.parse(stdout), expectedResult)
})

test('a disk that fills up in a reorganisation leaves enough free pages to return to the old head', async t => {
  const stdout = await runWithUlimit('-f 6400', 'disk-fills-during-reorg.js', createTempDirectory(t))
  t.deepEqual(JSON.parse(stdout), { code: 'STORE_FAILED', hasMoved: true, height: 100 })
})

test('a deferred branch is retried up to its tip, and a local failure does not finalize the lighter branch', async t => {
  const { chain, failure } = await openFailingChain(t, { finalityDepth: 3 })
  await chain.import(LOCAL_BRANCH)
  failure.matches = tx => tx === 'b=2'
  await t.throwsAsync(chain.import(HEAVIER_BRANCH), DISK_FULL)
  await t.throwsAsync(chain.import([createBlock(HEAVIER_BRANCH[3], 'b=5')]), DISK_FULL)
  await chain.import([createBlock(LOCAL_BRANCH[2], 'a=4')])
  t.is(chain.status().finalized, 0)
  failure.matches = () => false
  await chain.import([createBlock(HEAVIER_BRANCH[3], 'b=5')])
  t.deepEqual([readState(chain), chain.status().finalized], [{ b: '12345' }, 2])
})

test('apply throws while opening after a crash: the previous head is restored, and a later opening completes the reorganisation', async t => {
  const directory = await killInReorganisation(t)
  const { chain, errors } = await openFailingChain(t, { directory }, () => true)
  t.deepEqual(
    [chain.status().hash, readState(chain), errors],
    [sha256(LOCAL_BRANCH[2]), { a: '123' }, [DISK_FULL.message]]
  )
  await chain.close()
  t.deepEqual(readState((await openFailingChain(t, { directory })).chain), { b: '1234' })
})

test('reading a chain that crashed in a reorganisation changes nothing', async t => {
  const directory = await killInReorganisation(t)
  const files = hashFiles(directory)
  t.deepEqual(await readStoredGenesis(directory), GENESIS)
  t.like(await verifyChain({ directory, rules: { txs: decodeTxs, apply: applyBlock } }), { ok: true, height: 2 })
  t.deepEqual(hashFiles(directory), files)

  const chainWithoutApply = await openChain({ directory })
  t.deepEqual([chainWithoutApply.status().height, readState(chainWithoutApply)], [2, { a: '12' }])
  await chainWithoutApply.close()
})

test('a head listener that throws or rejects is reported, and changes no verdict and skips no listener', async t => {
  const { chain, errors } = await openFailingChain(t, {})
  const heights = []
  chain.on('head', () => {
    throw new Error('thrown')
  })
  chain.on('head', async () => {
    throw new Error('rejected')
  })
  chain.on('head', ({ head }) => heights.push(head.height))
  t.deepEqual(getOutcomes(await chain.import([LOCAL_BRANCH[0]])), ['accepted'])
  t.deepEqual([heights, errors], [[1], ['thrown', 'rejected']])
})

test('a best chain that exceeds the side limits is reported once, and is accepted with higher limits', async t => {
  const directory = createTempDirectory(t)
  const { chain, errors } = await openFailingChain(t, { directory, maxSideBlocks: 2 })
  await chain.import(LOCAL_BRANCH)
  for (let attempt = 0; attempt < 3; attempt++)
    t.is((await chain.import(HEAVIER_BRANCH)).at(-1).code, 'SIDE_BRANCH_TOO_LARGE')
  t.is(errors.length, 1)
  t.regex(errors[0], /maxSideBlocks \(2\).*restart with higher limits/)
  await chain.close()
  const reopenedChain = await openTempChain(t, { directory, rules: { apply: applyBlock }, maxSideBlocks: 3 })
  t.is(getOutcomes(await reopenedChain.import(HEAVIER_BRANCH)).at(-1), 'accepted')
})

test("when a rule throws, the import rejects, the block's writes are discarded, and the next import succeeds", async t => {
  const getWeight = block => (toText(block).endsWith('weightless') ? 0n : 1n)
  const chain = await openTempChain(t, { rules: { apply: applyBlock, weight: getWeight } })
  const validBlock = createBlock(GENESIS, 'a=1')
  await t.throwsAsync(chain.import([validBlock, createBlock(validBlock, 'b=2', 'throw')]), {
    message: 'injected apply failure'
  })
  await t.throwsAsync(chain.import(createBranch(validBlock, ['c=3', 'weightless'])), { code: 'BAD_RULES' })
  t.deepEqual(getOutcomes(await chain.import([validBlock, createBlock(validBlock, 'd=4')])), ['known', 'accepted'])
  t.deepEqual(readState(chain), { a: '1', d: '4' })
})

test('a crash unlocks the directory, and the interrupted reorganisation is completed on reopening', async t => {
  const directory = await killInReorganisation(t, lockedDirectory =>
    t.throwsAsync(openChain({ directory: lockedDirectory }), { code: 'DIRECTORY_LOCKED' })
  )
  const chain = await openTempChain(t, { directory, rules: { apply: applyBlock } })
  t.deepEqual(chain.read(1, 9, Infinity), createBranch(GENESIS, ['b=1', 'b=2', 'b=3', 'b=4']))
})

test('after a fatal disk error, imports and flushes reject and the chain closes', async t => {
  const directory = createTempDirectory(t)
  const stdout = await runWithUlimit('-f unlimited', 'meta-page-failure.js', directory)
  t.deepEqual(stdout.split('\n'), ['STORE_FAILED', 'STORE_FAILED', 'resolved'])
  const chain = await openTempChain(t, { directory })
  await chain.import(createBranch(GENESIS, ['a', 'b']))
  t.is(chain.status().height, 2)
})

test('a commit on a full disk rejects only its own call, and the chain can still import, flush and close', async t => {
  const directory = createTempDirectory(t)
  const stdout = await runWithUlimit('-f 4096', 'full-disk.js', directory)
  t.deepEqual(stdout.split('\n'), ['STORE_FAILED', 'accepted', 'STORE_FAILED'])
  const chain = await openTempChain(t, { directory })
  t.deepEqual(chain.read(1, 9, Infinity), [createBlock(GENESIS, 'a1')])
})
