import assert from 'node:assert/strict'
import { cpSync } from 'node:fs'
import { sha256, toHex } from '@chainmesh/core'
import { openChain } from '@chainmesh/store'
import { seededRandom } from '@chainmesh/testkit'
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
  readState
} from './fixtures/chains.js'
import { createExternalState } from './fixtures/external-state.js'

const BEST = createBranch(GENESIS, ['s=a', 's=b', 's=c'])
const OTHER = createBranch(GENESIS, ['s=w', 's=x', 's=y', 's=z'])

async function openForkedChain(t, init) {
  const options = {
    directory: createTempDirectory(t),
    genesis: GENESIS,
    rules: { txs: decodeTxs, apply: applyBlock },
    ...init
  }
  const fixture = {
    chain: await openChain(options),
    readText: () => readState(fixture.chain).s,
    async restart() {
      await fixture.chain.close()
      fixture.chain = await openChain(options)
    }
  }
  t.teardown(async () => fixture.chain.close())
  await fixture.chain.import([...BEST, ...OTHER.slice(0, 2)])
  return fixture
}

test('setHead selects a lighter branch, which neither a restart nor a heavier branch undoes', async t => {
  const fixture = await openForkedChain(t)
  await fixture.chain.setHead(sha256(OTHER[0]))
  await fixture.restart()
  t.is(fixture.readText(), 'w')
  t.deepEqual(await fixture.chain.import([createBlock(BEST[2], 's=d')]), [{ outcome: 'stored', isExcluded: true }])
  t.deepEqual(getOutcomes(await fixture.chain.import([OTHER[1]])), ['accepted'])
  t.is(fixture.readText(), 'wx')
  await fixture.chain.reconsider(sha256(BEST[0]))
  t.is(fixture.readText(), 'abcd')
})

test('setHead rewinds and advances, and a rewound chain may grow another way', async t => {
  const fixture = await openForkedChain(t)
  await fixture.chain.setHead(sha256(BEST[0]))
  await fixture.chain.import([createBlock(BEST[0], 's=n')])
  await fixture.restart()
  t.is(fixture.readText(), 'an')
  await fixture.chain.setHead(sha256(BEST[2]))
  t.is(fixture.readText(), 'abc')
})

test('an invalidated block and its descendants are refused until it is reconsidered', async t => {
  const fixture = await openForkedChain(t)
  await fixture.chain.invalidate(sha256(BEST[1]))
  await fixture.chain.invalidate(sha256(OTHER[2]))
  await fixture.restart()
  t.is(fixture.readText(), 'wx')
  for (const block of [BEST[2], createBlock(BEST[2]), OTHER[2], OTHER[3]])
    t.like(await fixture.chain.import([block]), [{ outcome: 'refused', code: 'INVALIDATED' }])
  await t.throwsAsync(fixture.chain.setHead(sha256(BEST[2])), { code: 'INVALIDATED' })
  await fixture.chain.reconsider(sha256(BEST[2]))
  t.is(fixture.readText(), 'abc')
})

test('a decision that cannot be applied names its cause, and leaves the head', async t => {
  const { chain, readText } = await openForkedChain(t)
  const badBlock = createBlock(OTHER[0], 'bad')
  await chain.import([badBlock])
  await t.throwsAsync(chain.setHead(sha256(badBlock)), { code: 'BLOCK_REJECTED', message: /BAD/ })
  await t.throwsAsync(chain.setHead(sha256(OTHER[3])), { code: 'NOT_FOUND' })
  await t.throwsAsync(chain.invalidate('00'), { code: 'BAD_PARAMS' })
  await chain.finalize(sha256(BEST[1]))
  await t.throwsAsync(chain.setHead(sha256(BEST[0])), { code: 'CONFLICTS_WITH_FINALITY' })
  await t.throwsAsync(chain.invalidate(sha256(BEST[1])), { code: 'CONFLICTS_WITH_FINALITY' })
  t.is(readText(), 'abc')
})

test('opening returns to the decided block if a crash interrupted a move away from it', async t => {
  const directory = createTempDirectory(t)
  const rules = { txs: decodeTxs, apply: applyBlock }
  const source = await openChain({ directory, genesis: GENESIS, rules, maxReorgBytes: 1 })
  await source.import([...BEST, ...OTHER])
  await source.setHead(sha256(BEST[2]))
  const copyDirectory = createTempDirectory(t)
  source.on('head', ({ head }) => head.height === 1 && cpSync(directory, copyDirectory, { recursive: true }))
  await source.setHead(sha256(OTHER[3]))
  await source.close()
  t.is(readState(await openTempChain(t, { directory: copyDirectory, rules })).s, 'abc')
})

test('random imports, decisions, restarts and hook failures keep both states on a branch that the decisions allow', async t => {
  let checkCount = 0
  for (let seed = 1; seed <= Number(process.env.DECISION_SEEDS ?? 8); seed++) {
    const random = seededRandom(seed)
    const pickElement = elements => elements[Math.floor(random() * elements.length)]
    const entries = []
    let failureShare = 0
    const externalState = createExternalState(entries, () => {
      if (random() < failureShare) throw new Error('injected hook failure')
    })
    const apply = async (block, state) => applyBlock(block, state)
    const options = {
      directory: createTempDirectory(t),
      genesis: GENESIS,
      onError() {},
      maxReorgBytes: pickElement([1, 1e6]),
      rules: { txs: decodeTxs, apply, externalState }
    }
    let chain = await openChain(options)
    const nodes = [{ block: GENESIS, path: [] }]
    const invalidNodes = new Set()
    let pinnedNode
    for (let step = 0; step < 50; step++) {
      const node = pickElement(nodes.slice(random() < 0.6 ? -3 : 0))
      const hash = sha256(node.block)
      const action = pickElement([
        'import',
        'import',
        'import',
        'import',
        'setHead',
        'invalidate',
        'reconsider',
        'restart'
      ])
      if (action === 'import') {
        const child = { block: createBlock(node.block, `s=${step},`), text: `${step},` }
        nodes.push(Object.assign(child, { path: [...node.path, child] }))
        failureShare = pickElement([0, 0, 0.2])
        await chain.import(child.path.map(({ block }) => block)).catch(error => assert.match(error.message, /injected/))
        failureShare = 0
        await chain.import([])
      } else if (action === 'restart') {
        await chain.close()
        chain = await openChain(options)
      } else if (node.path.length > 0 && chain.get(hash) !== undefined) {
        const isAllowed = action !== 'setHead' || !node.path.some(ancestor => invalidNodes.has(ancestor))
        await (isAllowed ? chain[action](hash) : assert.rejects(chain.setHead(hash), { code: 'INVALIDATED' }))
        if (action === 'setHead' && isAllowed) {
          pinnedNode = node
          assert.equal(toHex(chain.status().hash), toHex(hash), `seed ${seed}`)
        } else if (action === 'invalidate') {
          invalidNodes.add(node)
          if (pinnedNode?.path.includes(node)) pinnedNode = undefined
        } else if (action === 'reconsider') {
          for (const ancestor of node.path) invalidNodes.delete(ancestor)
          if (!pinnedNode?.path.includes(node) && !node.path.includes(pinnedNode)) pinnedNode = undefined
        }
      }
      const { path } = nodes.find(({ block }) => toHex(sha256(block)) === toHex(chain.status().hash))
      const context = `seed ${seed}, step ${step}, ${action}`
      assert.equal(readState(chain).s ?? '', path.map(({ text }) => text).join(''), context)
      assert.equal(toHex(entries.at(-1).hash), toHex(chain.status().hash), context)
      assert.ok(!path.some(ancestor => invalidNodes.has(ancestor)), context)
      assert.ok(pinnedNode === undefined || path.includes(pinnedNode), context)
      if (pinnedNode !== undefined) checkCount++
    }
    await chain.close()
  }
  t.true(checkCount > 20)
})

test('an invalidated block and its stored descendants are refused, however light they are', async t => {
  const { chain } = await openForkedChain(t)
  await chain.invalidate(sha256(OTHER[0]))
  for (const block of OTHER.slice(0, 3)) t.like(await chain.import([block]), [{ code: 'INVALIDATED' }])
})
