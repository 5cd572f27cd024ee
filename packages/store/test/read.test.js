import { sha256 } from '@chainmesh/core'
import { openChain } from '@chainmesh/store'
import test from 'ava'
import {
  createBlock,
  createBranch,
  createNumberedTxs,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  openTempChain,
  toBytes
} from './fixtures/chains.js'

test('blocks of very different sizes are read completely, and remain valid after later reads and close', async t => {
  const directory = createTempDirectory(t)
  const blocks = [Buffer.alloc(32)]
  for (const byteLength of [0, 5, 40_000, 1, 3_000_000, 700_000, 700_000, 9]) {
    blocks.push(Buffer.concat([sha256(blocks.at(-1)), Buffer.alloc(byteLength, blocks.length)]))
  }
  const chain = await openChain({ directory, genesis: blocks[0] })
  await chain.import(blocks.slice(1))
  const reads = blocks.map((_, startHeight) => chain.read(startHeight, Infinity, Infinity))
  await chain.close()
  for (const [from, read] of reads.entries()) {
    t.is(read.length, blocks.length - from)
    t.true(read.every((block, index) => blocks[from + index].equals(block)))
  }
})

test('a confirmed transaction is found in a small or a large block, whether the rules return views or copies', async t => {
  const smallBlock = createBlock(GENESIS, 'a', 'bb')
  const largeBlock = createBlock(smallBlock, 'c'.repeat(600_000), 'dd')
  for (const txs of [decodeTxs, block => decodeTxs(block).map(tx => Buffer.from(tx))]) {
    const chain = await openTempChain(t, { rules: { txs } })
    await chain.import([smallBlock, largeBlock])
    t.deepEqual(
      ['a', 'bb', 'dd'].map(tx => chain.findTx(sha256(toBytes(tx))).tx),
      ['a', 'bb', 'dd'].map(toBytes)
    )
  }
})

test('reads respect count and maxBytes, and out-of-range heights and hashes return nothing', async t => {
  const chain = await openTempChain(t)
  const blocks = createBranch(GENESIS, createNumberedTxs('', 5))
  await chain.import(blocks)
  t.deepEqual(chain.read(1, 3, Infinity), blocks.slice(0, 3))
  t.deepEqual(chain.read(2, 9, blocks[0].length * 2), blocks.slice(1, 3))
  t.deepEqual(chain.read(5, 9, 1), blocks.slice(4))
  for (const height of [-1, 0.5, 6, 2 ** 32, NaN])
    t.deepEqual([chain.hashAt(height), chain.read(height, 1, 99)], [undefined, []])
  for (const key of [Buffer.alloc(0), Buffer.alloc(5000)])
    t.is(chain.get(key) ?? chain.findTx(key) ?? chain.state.get(key), undefined)
  t.like(await chain.import([toBytes('short')]), [{ code: 'MALFORMED' }])
  t.like(await chain.import([Buffer.concat([chain.status().hash, Uint8Array.of(9)])]), [{ code: 'MALFORMED' }])
})
