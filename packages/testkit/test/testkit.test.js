import { invalid, sha256, toHex } from '@chainmesh/core'
import { makeBlock, makeBranch, MemoryChain, MemoryPool, randomLinks, seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'

const getOutcomes = verdicts => verdicts.map(({ outcome }) => outcome)

test('the chain keeps the first branch on a tie, and reports a reorganisation in order', async t => {
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, 2))
  const changes = []
  chain.on('head', ({ disconnected, connected }) =>
    changes.push([disconnected, connected].map(blocks => blocks.map(({ height }) => height)))
  )
  const side = makeBranch(chain.network, 3, { name: 'side' })
  t.deepEqual(getOutcomes(await chain.import(side)), ['stored', 'stored', 'accepted'])
  t.deepEqual(changes, [
    [
      [2, 1],
      [1, 2, 3]
    ]
  ])
  t.deepEqual(chain.read(1, 10, Infinity), side)
})

test("the chain's verdicts stop at a block that is early, invalid or against finality", async t => {
  const chain = new MemoryChain({ finalityDepth: 1 })
  const main = makeBranch(chain.network, 3)
  t.deepEqual(getOutcomes(await chain.import(main.slice(1))), ['early'])
  t.deepEqual(
    getOutcomes(await chain.import([main[0], ...main, makeBlock(sha256(main[2]), { invalid: true }), main[0]])),
    ['accepted', 'known', 'accepted', 'accepted', 'invalid']
  )
  t.deepEqual(getOutcomes(await chain.import([Uint8Array.of(1)])), ['invalid'])
  t.deepEqual(getOutcomes(await chain.import(makeBranch(chain.network, 5, { name: 'side' }))), ['obsolete'])
})

test('the chain reads within a budget, but at least one block, and none that is pruned', t => {
  const blocks = makeBranch(new MemoryChain().network, 5)
  const chain = new MemoryChain({ blocks })
  t.deepEqual(
    [chain.read(1, 5, blocks[0].length + blocks[1].length), chain.read(1, 5, 0), chain.read(6, 5, Infinity)],
    [blocks.slice(0, 2), [blocks[0]], []]
  )
  chain.lowest = 2
  t.deepEqual(chain.read(1, 5, Infinity), [])
})

test('the pool stores what its rule accepts, and emits each change', t => {
  const pool = new MemoryPool({ judge: ([first]) => (first === 0 ? invalid('ZERO', 'zero') : { outcome: 'accepted' }) })
  const events = []
  for (const name of ['added', 'removed']) pool.on(name, txs => events.push([name, ...txs.map(({ id }) => toHex(id))]))
  const [invalidTx, validTx] = [Uint8Array.of(0), Uint8Array.of(1)]
  t.deepEqual(getOutcomes(pool.add([invalidTx, validTx, validTx])), ['invalid', 'accepted', 'known'])
  t.deepEqual(pool.get([pool.id(invalidTx), ...pool.ids()]), [undefined, validTx])
  pool.remove([pool.id(invalidTx), pool.id(validTx)])
  t.deepEqual(
    events,
    ['added', 'removed'].map(name => [name, toHex(pool.id(validTx))])
  )
})

test('random links join every node, within the degree, and repeat for a seed', async t => {
  await fc.assert(
    fc.property(fc.integer({ min: 2, max: 30 }), fc.integer({ min: 2, max: 8 }), fc.nat(), (nodes, peers, seed) => {
      const links = randomLinks(nodes, peers, seededRandom(seed))
      const getNeighbours = node => links.filter(link => link.includes(node)).map(([a, b]) => a + b - node)
      const visitedNodes = new Set([0])
      for (const node of visitedNodes) getNeighbours(node).forEach(other => visitedNodes.add(other))
      t.is(visitedNodes.size, nodes)
      t.true(
        [...visitedNodes]
          .map(getNeighbours)
          .every(others => others.length <= peers + 1 && new Set(others).size === others.length)
      )
      t.deepEqual(randomLinks(nodes, peers, seededRandom(seed)), links)
    }),
    { seed: 1, numRuns: 30 }
  )
})
