/** Intake's time slices and retry intervals. */
import { early } from '@chainmesh/core'
import { LOCAL } from '@chainmesh/intake'
import { MemoryPool } from '@chainmesh/testkit'
import { BatchSizer } from '../../dist/batch-sizer.js'
import { addNode, extendBranch } from '../../../../test/simulation/nodes.js'
import { createId } from '../../../../test/support/limits.js'
import {
  getIntervals,
  HOUR,
  MINUTE,
  measureMsToSettle,
  waitForever,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

testDuration('a time slice of items that cost 1 ms each', 20, () => {
  const batchSizer = new BatchSizer()
  batchSizer.recordBatch(1000, 1000)
  return batchSizer.batchSize
})

testDuration(
  "a peer's transaction waits for a block",
  200,
  withSimulation(async simulation => {
    const {
      chain,
      host: {
        services: { intake }
      }
    } = await addNode(simulation)
    chain.import = waitForever
    void intake.blocks.submit(extendBranch([], 1), LOCAL)
    await simulation.run(0)
    return measureMsToSettle(simulation, intake.txs.submit([createId(0)], { via: 'relay', peer: 'peer' }))
  })
)

/** Returns the times at which a ready orphan is passed to a pool that throws. */
async function getRetryTimes(simulation) {
  const {
    mempool,
    host: {
      services: { intake }
    }
  } = await addNode(simulation, { mempool: new MemoryPool({ judge: () => early(createId(1)) }) })
  const retryTimes = []
  await simulation.settle(intake.txs.submit([createId(0)], LOCAL))
  mempool.add = () => {
    retryTimes.push(simulation.clock.elapsedMs)
    throw new Error('injected mempool failure')
  }
  intake.txs.provide([createId(1)])
  await simulation.run(HOUR)
  return retryTimes
}
testDuration(
  'the retry interval of a ready orphan',
  [SECOND, SECOND],
  withSimulation(async simulation => getIntervals(await getRetryTimes(simulation)).slice(0, 2))
)
testDuration(
  'the retry timeout of a ready orphan',
  2 * MINUTE,
  withSimulation(async simulation => (await getRetryTimes(simulation)).at(-1))
)
