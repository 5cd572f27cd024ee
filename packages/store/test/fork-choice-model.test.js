import { sha256, toHex } from '@chainmesh/core'
import test from 'ava'
import * as fc from 'fast-check'
import {
  applyBlock,
  createBlock,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  getOutcomes,
  openTempChain,
  readState,
  toBytes,
  toText
} from './fixtures/chains.js'
import { ModelChain } from './fixtures/model-chain.js'

const readBestBranch = chain => chain.read(0, Infinity, Infinity).map(toHex)

test('any tree of blocks, imported in any order and across restarts, matches the reference model', async t => {
  const WRITES = ['a=1', 'a=2', 'a=', 'b=1', 'b=', 'c=3']
  const blockArbitrary = fc.record({
    backOffset: fc.nat(3),
    weight: fc.integer({ min: 1, max: 3 }),
    writes: fc.array(fc.constantFrom(...WRITES), { maxLength: 3 }),
    fault: fc
      .option(fc.constantFrom('bad', 'future'), { nil: undefined })
      .chain(fault => fc.constantFrom(fault, ...Array(6)))
  })
  const callArbitrary = fc.record({ backOffset: fc.nat(5), count: fc.integer({ min: 1, max: 4 }), reopen: fc.nat(9) })
  const limitsArbitrary = fc.record({
    finalityDepth: fc.constantFrom(0, 2, 4, Infinity),
    maxReorgBytes: fc.constantFrom(1, 1e6)
  })
  const scenario = [
    fc.array(blockArbitrary, { minLength: 25 }),
    fc.array(callArbitrary, { minLength: 14 }),
    limitsArbitrary
  ]
  const seenOutcomes = new Set()

  await fc.assert(
    fc.property(...scenario, async (blockSpecs, calls, init) => {
      const nodes = [{ block: GENESIS, weight: 1, writes: [] }]
      for (const { backOffset, weight, writes, fault } of blockSpecs) {
        const parent = nodes.at(-1 - backOffset) ?? nodes[0]
        nodes.push({
          parent,
          weight,
          writes,
          fault,
          block: createBlock(parent.block, `#${nodes.length}`, ...writes, fault ?? 'fine', `${weight}`)
        })
      }
      const model = new ModelChain(nodes[0], init.finalityDepth)
      const directory = createTempDirectory(t)
      const mirroredBranch = [toHex(GENESIS)]
      const openModelledChain = async () => {
        const chain = await openTempChain(t, {
          ...init,
          directory,
          rules: { apply: applyBlock, weight: block => BigInt(toText(decodeTxs(block).at(-1)) ?? 1) }
        })
        return chain.on('head', ({ connected, disconnected }) => {
          for (const { block } of disconnected) t.is(mirroredBranch.pop(), toHex(block))
          for (const { block } of connected) mirroredBranch.push(toHex(block))
          if (disconnected.length > 0) seenOutcomes.add('reorganisation')
        })
      }

      let chain = await openModelledChain()
      let nextIndex = 1
      for (const { backOffset, count, reopen } of calls) {
        const batch = nodes.slice(Math.max(0, nextIndex - backOffset), (nextIndex += count))
        const verdicts = getOutcomes(await chain.import(batch.map(({ block }) => block)))
        t.deepEqual(
          verdicts,
          batch.slice(0, verdicts.length).map(node => model.import(node))
        )
        t.true(verdicts.length === batch.length || !['accepted', 'known', 'stored'].includes(verdicts.at(-1)))
        for (const outcome of verdicts) seenOutcomes.add(outcome)
        if (reopen === 0) chain = await chain.close().then(openModelledChain)

        const bestBranch = model.getBranch(model.head)
        t.deepEqual([readBestBranch(chain), mirroredBranch], Array(2).fill(bestBranch.map(({ block }) => toHex(block))))
        t.like(chain.status(), { weight: BigInt(model.getWeight(model.head)), finalized: model.finalized })
        t.deepEqual(readState(chain), model.getState())
        t.deepEqual(
          nodes.map(({ block }) => chain.get(sha256(block)) !== undefined),
          nodes.map(node => model.storedNodes.has(node))
        )
        t.deepEqual(
          WRITES.map(tx => chain.findTx(sha256(toBytes(tx)))?.height ?? -1),
          WRITES.map(tx => bestBranch.findIndex(node => node.writes.includes(tx)))
        )
      }
      await chain.close()
    }),
    { seed: 2, numRuns: 60 }
  )
  t.deepEqual([...seenOutcomes].sort(), [
    'accepted',
    'early',
    'invalid',
    'known',
    'obsolete',
    'refused',
    'reorganisation',
    'stored'
  ])
})
