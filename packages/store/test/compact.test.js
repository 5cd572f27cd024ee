import { packItems, sha256 } from '@chainmesh/core'
import test from 'ava'
import { createBlock, GENESIS, openTempChain, toText } from './fixtures/chains.js'

const compact = { shell: block => block.subarray(0, 32), join: (shell, txs) => Buffer.concat([shell, packItems(txs)]) }

test('a block that was just imported is split without hashing its transactions again', async t => {
  let hashCount = 0
  const chain = await openTempChain(t, {
    rules: {
      compact,
      txId: tx => {
        hashCount++
        return sha256(tx)
      }
    }
  })
  const block = createBlock(GENESIS, 'a', 'b')
  await chain.import([block])
  const { shell, txs, txIds } = chain.compact.split(block)
  t.deepEqual(txIds, txs.map(sha256))
  t.is(hashCount, 2)
  t.deepEqual(chain.compact.join(shell, txs), block)
})

test('an uncached block is decoded to be split, and chain.compact is undefined without the rule', async t => {
  const chain = await openTempChain(t, { rules: { compact } })
  t.deepEqual(chain.compact.split(createBlock(GENESIS, 'a', 'b')).txs.map(toText), ['a', 'b'])
  t.is(chain.compact.split(Buffer.alloc(33, 9)), undefined)
  t.is((await openTempChain(t)).compact, undefined)
})
