import { createNode } from '@chainmesh/node'
import { MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { createBranch, createNumberedTxs, GENESIS, openTempChain } from './fixtures/chains.js'

const BLOCKS = createBranch(GENESIS, createNumberedTxs('tx', 3000))

function blockThread(durationMs) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs)
}

test('a slow import is committed in parts, and returns every verdict', async t => {
  const chain = await openTempChain(t, { rules: { apply: () => blockThread(100) } })
  const heights = []
  chain.on('head', ({ head }) => heights.push(head.height))
  t.is((await chain.import(BLOCKS.slice(0, 8))).length, 8)
  t.true(heights.length > 1)
  t.is(heights.at(-1), 8)
})

test('a stop ends a sync whose blocks have become slow within a large batch', async t => {
  const [sourceChain, fastHeight] = [await openTempChain(t), 1500]
  await sourceChain.import(BLOCKS)
  const sourceNode = await createNode({ chain: sourceChain, mempool: new MemoryPool() })
  t.teardown(sourceNode.stop)
  const { promise: slowdown, resolve } = Promise.withResolvers()
  const apply = ({ height }) => {
    if (height <= fastHeight) return
    resolve()
    blockThread(50)
  }
  const chain = await openTempChain(t, { rules: { apply } })
  const node = await createNode({ chain, mempool: new MemoryPool(), bootstrap: sourceNode.addresses })
  await slowdown
  await node.stop()
  await chain.flush()
  t.true(chain.status().height < fastHeight + 100)
})
