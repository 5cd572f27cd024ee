import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { measureBlockDelays } from '../support/saturated-network.js'

// Twelve nodes on links of 500 kB/s are offered 1 MB/s. Without that traffic, a block of 100 kB takes 2.5 s.
for (const [title, maxDelayMs, options] of [
  ['the transaction relay', 5000, { traffic: 'all' }],
  ['a relay of messages', 5000, { traffic: 'relay' }],
  ['mempool sync', 5000, { traffic: 'mempoolSync' }],
  ['transactions between all pairs of nodes', 5000, { peerCount: 11 }],
  ['transactions of 50 kB, which are pulled', 5000, { itemBytes: 50_000 }],
  ['transactions, if pools have its own', 1500, { isPooled: true }],
  ['transactions, if it has 500 kB', 15_000, { blockBytes: 500_000 }]
]) {
  test.serial(`a block goes ahead of ${title}`, async t => {
    const { delaysMs, itemBytesPerSecond, penalties } = await simulate(1, async simulation =>
      measureBlockDelays(simulation, { blockCount: 4, ...options })
    )
    t.true(Math.max(...delaysMs) <= maxDelayMs, `blocks took ${delaysMs} ms`)
    t.true(itemBytesPerSecond > 100_000, `${itemBytesPerSecond} B/s of other items`)
    t.deepEqual(penalties, [])
  })
}
