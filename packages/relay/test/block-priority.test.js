import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { measureBlockDelays } from '../../../test/support/saturated-network.js'

test('transactions at twice the rate of the links add under 1.5 s to the spread of a block', async t => {
  const measureRun = async options =>
    simulate(1, async simulation =>
      measureBlockDelays(simulation, { nodeCount: 6, peerCount: 3, blockCount: 2, ...options })
    )
  const idleRun = await measureRun({ offeredBytesPerSecond: 0 })
  const { delaysMs, itemBytesPerSecond, penalties } = await measureRun()
  t.true(Math.max(...delaysMs) < Math.max(...idleRun.delaysMs) + 1500, `${delaysMs} against ${idleRun.delaysMs} ms`)
  t.true(itemBytesPerSecond > 200_000, `${itemBytesPerSecond} B/s of transactions`)
  t.deepEqual(penalties, [])
})
