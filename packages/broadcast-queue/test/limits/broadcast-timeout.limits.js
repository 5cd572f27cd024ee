import { InlineQueue, MemoryStore } from '@chainmesh/broadcast-queue'
import { sleep } from '@chainmesh/core'
import { createId, testUpperBound } from '../../../../test/support/limits.js'
import { withSimulation } from '../../../../test/support/timing.js'

testUpperBound(
  'ms for a broadcast call',
  29_999,
  withSimulation(async (simulation, durationMs) => {
    const { clock } = simulation
    const broadcast = async () => {
      // The last timer is set after the queue's, so that the queue's fires first on a tie.
      await sleep(clock, 1)
      await sleep(clock, durationMs - 1)
    }
    const queue = new InlineQueue({ clock, broadcast, store: new MemoryStore({ silent: true }) })
    return (await simulation.settle(queue.enqueue({ txid: 'ab', tx: createId(0) }))).status === 'completed'
  })
)
