import { early, sha256 } from '@chainmesh/core'
import { resolveBridgeSettings } from '../../dist/settings.js'
import { TopicBridge } from '../../dist/topic-bridge.js'
import { createId, testUpperBound } from '../../../../test/support/limits.js'
import { withSimulation } from '../../../../test/support/timing.js'

testUpperBound(
  'ms for which a message with the verdict early stays pending',
  4999,
  withSimulation(async (simulation, delayMs) => {
    const topicBridge = new TopicBridge({
      queue: { id: sha256, submit: async () => [early(createId(1))] },
      clock: simulation.clock,
      holdMs: resolveBridgeSettings({}).holdMs,
      hasSubscribers: () => false,
      publishQueue: { delete: () => false }
    })
    const validationResult = topicBridge.validateMessage('peer', createId(0))
    await simulation.run(delayMs)
    topicBridge.bridgeItem(sha256(createId(0)), createId(0))
    return (await validationResult) === 'accept'
  })
)
