import assert from 'node:assert/strict'
import { toHex } from '@chainmesh/core'
import { openChain, verifyChain } from '@chainmesh/store'
import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import { createTempDirectory, getOutcomes, openTempChain } from './fixtures/chains.js'
import {
  encodeBlock,
  extendBlocks,
  FUTURE_TIME,
  getHash,
  getHeader,
  HEADER_GENESIS,
  HEADER_RULES
} from './fixtures/header-rules.js'

const BEST = extendBlocks([HEADER_GENESIS], 10)
const OTHER = extendBlocks(BEST.slice(0, 3), 12, 'b')
const openHeaderChain = async (t, init) =>
  openTempChain(t, { genesis: HEADER_GENESIS, ...init, rules: { ...HEADER_RULES, ...init?.rules } })
const getCodes = verdicts => verdicts.map(verdict => verdict.code ?? verdict.outcome)
const checkpointAt = (blocks, height) => ({ height, hash: getHash(blocks[height]) })

test('a block whose header fails is not stored, on the best branch or on a side branch', async t => {
  const chain = await openHeaderChain(t)
  await chain.import([...BEST.slice(1), ...OTHER.slice(3, 8)])
  for (const [parent, weight] of [
    [BEST[10], 3],
    [OTHER[7], 3],
    [BEST[1], 1]
  ]) {
    const blocks = [
      encodeBlock(getHash(parent), weight + 1, 10_000),
      encodeBlock(getHash(parent), weight, 1),
      encodeBlock(getHash(parent), weight, FUTURE_TIME)
    ]
    const verdicts = await Promise.all(blocks.map(async block => chain.import([block])))
    t.deepEqual(getCodes(verdicts.flat()), ['BAD_WEIGHT', 'BAD_TIME', 'FUTURE'])
    t.true(blocks.every(block => chain.get(getHash(block)) === undefined))
  }
})

test('a header branch gives the weight that importing its blocks gives, and stores nothing', async t => {
  const chain = await openHeaderChain(t)
  await chain.import([...BEST.slice(1), ...OTHER.slice(3, 6)])
  const branch = chain.headers.openBranch(getHash(OTHER[5]))
  t.is(branch.extend(OTHER.slice(6, 9).map(getHeader)), undefined)
  t.is(branch.extend([getHeader(OTHER[10])]).outcome, 'early')
  t.is(branch.extend([new Uint8Array(3)]).code, 'MALFORMED')
  t.is(branch.extend(OTHER.slice(9).map(getHeader)), undefined)
  t.is(chain.headers.openBranch(getHash(OTHER[6])), undefined)
  await chain.import(OTHER.slice(6))
  t.like(chain.status(), branch.tip)
})

test('a header branch reads its own ancestors after a reorganisation, and fails once its base is dropped', async t => {
  const chain = await openHeaderChain(t)
  await chain.import(BEST.slice(1, 7))
  const branch = chain.headers.openBranch(getHash(BEST[6]))
  await chain.import(OTHER.slice(3))
  t.is(branch.extend(BEST.slice(7, 9).map(getHeader)), undefined)
  await chain.finalize(getHash(OTHER[4]))
  t.is(branch.extend(BEST.slice(9).map(getHeader)).outcome, 'early')
  const fromGenesis = chain.headers.openBranch(chain.network)
  t.is(fromGenesis.extend(BEST.slice(1).map(getHeader)).code, 'CONFLICTS_WITH_FINALITY')
  t.is(fromGenesis.tip.height, 2)
  await chain.invalidate(getHash(OTHER[9]))
  t.is(fromGenesis.extend(OTHER.slice(3).map(getHeader)).code, 'INVALIDATED')
  t.is(fromGenesis.tip.height, 8)
})

test('imports and header branches agree on random trees of blocks', async t => {
  for (let seed = 1; seed <= 5; seed++) {
    const random = seededRandom(seed)
    const chain = await openHeaderChain(t)
    const branches = [[HEADER_GENESIS]]
    for (const label of 'abcdefghijkl') {
      const parent = branches[Math.floor(random() * branches.length)]
      const base = parent.slice(0, 1 + Math.floor(random() * parent.length))
      const blocks = extendBlocks(base, 1 + Math.floor(random() * 80), label)
      const newBlocks = blocks.slice(base.length)
      const branch = chain.headers.openBranch(getHash(base.at(-1)))
      assert.equal(branch.extend(newBlocks.map(getHeader)), undefined, `seed ${seed}`)
      const previousWeight = chain.status().weight
      const verdicts = await chain.import(newBlocks)
      assert.equal(verdicts.at(-1).outcome, branch.tip.weight > previousWeight ? 'accepted' : 'stored', `seed ${seed}`)
      branches.push(blocks)
    }
    const expected = chain.read(0, Infinity, Infinity).map(getHeader)
    t.deepEqual(chain.headers.read(0, Infinity, Infinity).map(toHex), expected.map(toHex))
    t.is(chain.headers.read(1, 5, 150).length, 2)
  }
})

test('checkHeader reads 4,096 ancestors and no more, and large headers cannot exhaust a branch', async t => {
  const blocks = extendBlocks([HEADER_GENESIS], 4200)
  let depth = 4096
  const checkHeader = (_, { height, getHeader: getAncestor }) => {
    const ancestorHeight = Math.max(0, height - depth)
    assert.equal(toHex(getHash(getAncestor(ancestorHeight))), toHex(getHash(blocks[ancestorHeight])))
  }
  const chain = await openHeaderChain(t, { rules: { checkHeader } })
  t.is(chain.headers.openBranch(chain.network).extend(blocks.slice(1).map(getHeader)), undefined)
  depth = 20
  const paddedHeaders = blocks.slice(1, 30).map(block => Buffer.concat([block], 2 ** 20))
  t.is(chain.headers.openBranch(chain.network).extend(paddedHeaders).code, 'HEADERS_TOO_LARGE')
  depth = 4097
  await t.throwsAsync(chain.import(blocks.slice(1)), { code: 'BAD_RULES', message: /at height 4097 .* got 0/ })
  t.is(chain.status().height, 4096)
})

test('headers come from the blocks where a run without the rule has written or replaced them', async t => {
  const directory = createTempDirectory(t)
  const withoutHeaders = { directory, rules: { header: undefined, checkHeader: undefined } }
  const first = await openHeaderChain(t, { directory })
  await first.import(BEST.slice(1))
  await first.close()
  const second = await openHeaderChain(t, withoutHeaders)
  t.is(second.headers, undefined)
  await second.import(OTHER.slice(3, 13))
  await second.close()
  const third = await openHeaderChain(t, { directory })
  t.deepEqual(getOutcomes(await third.import(OTHER.slice(13))), ['accepted', 'accepted'])
  t.deepEqual(third.headers.read(0, 100, Infinity).map(toHex), OTHER.map(getHeader).map(toHex))
  await third.close()
  t.like(await verifyChain({ directory, rules: HEADER_RULES }), { ok: true, height: 14 })
  const checkHeader = (_, { height }) => (height === 9 ? { outcome: 'invalid', code: 'X', reason: 'x' } : undefined)
  t.like(await verifyChain({ directory, rules: { ...HEADER_RULES, checkHeader } }), { ok: false, height: 9 })
})

test('the default precheck passes only a whole, valid block that would become a head of minimumWeight', async t => {
  const chain = await openHeaderChain(t, { minimumWeight: 10n })
  const precheck = async block => (await chain.precheckBlock(block))?.code
  t.is(await precheck(BEST[1]), 'NOT_HEAVIEST')
  await chain.import(BEST.slice(1, 10))
  t.is(await precheck(BEST[10]), undefined)
  t.is(await precheck(Buffer.concat([BEST[10], Buffer.of(0)])), 'BAD_BODY')
  t.is(await precheck(encodeBlock(getHash(BEST[9]), 100, 10_000)), 'BAD_WEIGHT')
  t.is(await precheck(OTHER[3]), 'NOT_HEAVIEST')
  t.is((await chain.precheckBlock(OTHER[12])).outcome, 'early')
  t.is((await openHeaderChain(t, { rules: { verify: {} } })).precheckBlock, undefined)
})

test('a checkpoint rejects other blocks and headers at its height, and is final once reached', async t => {
  const chain = await openHeaderChain(t, {
    checkpoints: [checkpointAt(BEST, 5), checkpointAt(BEST, 8)],
    finalityDepth: 1
  })
  t.is(chain.headers.openBranch(chain.network).extend(OTHER.slice(1).map(getHeader)).code, 'CHECKPOINT_MISMATCH')
  t.is(getCodes(await chain.import(OTHER.slice(1))).at(-1), 'CHECKPOINT_MISMATCH')
  t.like(chain.status(), { height: 4, finalized: 0 })
  await chain.import(BEST.slice(3, 8))
  t.like(chain.status(), { height: 7, finalized: 5 })
  await chain.import(BEST.slice(8))
  t.like(chain.status(), { height: 10, finalized: 9 })
})

test('depth finalizes nothing below minimumWeight, so a cheap branch cannot capture a new node', async t => {
  const chain = await openHeaderChain(t, { minimumWeight: 25n, finalityDepth: 2 })
  await chain.import(BEST.slice(1))
  t.like(chain.status(), { height: 10, finalized: 0 })
  await chain.import(OTHER.slice(3))
  t.like(chain.status(), { height: 14, finalized: 12 })
})

test('a new checkpoint drops a conflicting side branch, and names a conflicting best branch', async t => {
  const directory = createTempDirectory(t)
  const chain = await openHeaderChain(t, { directory })
  await chain.import([...BEST.slice(1, 5), ...OTHER.slice(3, 8)])
  await chain.invalidate(getHash(OTHER[3]))
  await chain.close()
  await t.throwsAsync(openHeaderChain(t, { directory, checkpoints: [checkpointAt(OTHER, 4)] }), {
    code: 'CHECKPOINT_MISMATCH',
    message: new RegExp(`height 4 is ${toHex(getHash(BEST[4]))}`)
  })
  const reopened = await openHeaderChain(t, { directory, checkpoints: [checkpointAt(BEST, 6)] })
  await reopened.reconsider(getHash(OTHER[3]))
  t.like(reopened.status(), { height: 5, hash: getHash(OTHER[5]) })
})

test('bad header options name their cause', async t => {
  const hash = getHash(BEST[1])
  for (const [init, message] of [
    [{ minimumWeight: 5 }, /minimumWeight must be a non-negative bigint, got 5 \(number\)/],
    [{ checkpoints: { 1: hash } }, /must be an array/],
    [{ checkpoints: [{ height: '1', hash }] }, /checkpoints\[0\]\.height/],
    [{ checkpoints: [{ height: 1, hash: toHex(hash) }] }, /checkpoints\[0\]\.hash must be a Uint8Array/],
    [{ checkpoints: [{ height: 2, hash }, checkpointAt(BEST, 2)] }, /second hash for height 2/],
    [{ checkpoints: [{ height: 0, hash }] }, /height 0/],
    [{ rules: { header: getHeader } }, /must be given together/]
  ]) {
    const options = { directory: createTempDirectory(t), genesis: HEADER_GENESIS, rules: HEADER_RULES, ...init }
    await t.throwsAsync(openChain(options), { message })
  }
})
