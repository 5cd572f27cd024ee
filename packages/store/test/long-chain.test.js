import { sha256, toHex } from '@chainmesh/core'
import test from 'ava'
import * as fc from 'fast-check'
import { GENESIS, openTempChain, createTempDirectory } from './fixtures/chains.js'

/** Blocks on different branches differ by their parent hash, so `marker` only needs to differ between siblings. */
function createMarkedBranch(parent, blockCount, marker, padding = 0) {
  return Array.from(
    { length: blockCount },
    () => (parent = Buffer.concat([sha256(parent), Buffer.alloc(1 + padding, marker)]))
  )
}

/** Opens a chain, and tracks its expected best branch in an array. */
async function createModelledChain(t) {
  const init = { directory: createTempDirectory(t), rules: { txs: () => [] } }
  let chain = await openTempChain(t, init)
  let bestBranch = [GENESIS]
  let disconnectedBlocks = []
  let markerCount = 0
  return {
    /** Replaces the top `depth` blocks with a branch that is `extraLength` blocks longer. */
    async importFork(depth, extraLength, padding) {
      const keptCount = Math.max(bestBranch.length - depth, 1)
      disconnectedBlocks = bestBranch.slice(keptCount)
      const branch = createMarkedBranch(
        bestBranch[keptCount - 1],
        disconnectedBlocks.length + extraLength,
        ++markerCount,
        padding
      )
      bestBranch = bestBranch.slice(0, keptCount).concat(branch)
      await chain.import(branch)
    },
    async reopenChain() {
      await chain.close()
      chain = await openTempChain(t, init)
    },
    close: async () => chain.close(),
    /** Checks the first block and the last `blockCount` blocks. */
    assertBlocks(blockCount = Infinity) {
      const startHeight = Math.max(bestBranch.length - blockCount, 0)
      const isSameBlock = (actualBlock, block) => actualBlock !== undefined && block.equals(actualBlock)
      const readBlocks = chain.read(startHeight, Infinity, Infinity)
      t.is(readBlocks.length, bestBranch.length - startHeight)
      t.is(toHex(chain.status().hash), toHex(sha256(bestBranch.at(-1))))
      t.is(chain.heightOf(sha256(GENESIS)), 0)
      t.is(
        bestBranch.slice(startHeight).findIndex((block, index) => {
          const hash = sha256(block)
          return !(
            isSameBlock(readBlocks[index], block) &&
            isSameBlock(chain.get(hash), block) &&
            isSameBlock(chain.hashAt(startHeight + index), hash) &&
            chain.heightOf(hash) === startHeight + index
          )
        }),
        -1
      )
      t.is(
        disconnectedBlocks.findIndex(
          block => chain.heightOf(sha256(block)) !== undefined || !isSameBlock(chain.get(sha256(block)), block)
        ),
        -1
      )
    }
  }
}

test('long batches of any block size are found by height and by hash, through reorganisations and restarts', async t => {
  const stepArbitrary = fc.record({
    depth: fc.oneof(fc.constant(0), fc.nat(150)),
    extraLength: fc.oneof(fc.constantFrom(1, 63, 64), fc.integer({ min: 1, max: 200 })),
    padding: fc.constantFrom(0, 500, 5000),
    shouldRestart: fc.boolean()
  })
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { minLength: 3, maxLength: 6 }), async steps => {
      const model = await createModelledChain(t)
      for (const { depth, extraLength, padding, shouldRestart } of steps) {
        await model.importFork(depth, extraLength, padding)
        if (shouldRestart) await model.reopenChain()
        model.assertBlocks()
      }
      await model.close()
    }),
    { seed: 1, numRuns: 12 }
  )
})

test('one import of many megabytes of small blocks is stored completely', async t => {
  const model = await createModelledChain(t)
  await model.importFork(0, 3000, 3000)
  model.assertBlocks()
})

test('hashes are found on both sides of a full index segment, when reorganisations and restarts cross its end', async t => {
  const model = await createModelledChain(t)
  // The segment fills exactly, is written, is opened again by a fork, and is written again.
  for (const [depth, extraLength, shouldRestart] of [
    [0, 2 ** 17 - 1],
    [0, 1],
    [1, 1],
    [70, 1],
    [0, 1, true],
    [90, 1, true],
    [0, 1],
    [5, 1]
  ]) {
    await model.importFork(depth, extraLength)
    model.assertBlocks(200)
    if (shouldRestart) await model.reopenChain()
    model.assertBlocks(200)
  }
  model.assertBlocks(20_000)
})
