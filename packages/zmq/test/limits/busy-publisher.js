import { connectSubscriber, MINER_DATA, startPublisher } from '../sockets.js'
import { MIB } from '../../../../test/support/limits.js'

const padding = 'x'.repeat(MIB)

/** Starts a publisher of 1 MiB messages, each of which one subscriber receives before the next is sent. */
export async function startBusyPublisher(t, options) {
  const { publisher } = await startPublisher(t, { stallTimeoutMs: 600_000, ...options })
  const { socket } = await connectSubscriber(t, publisher, 'json-full')
  let resolveDelivery
  publisher.on('overrun', () => resolveDelivery(false))
  // A socket subscribes again, after a new connection, only while it is being read.
  void (async () => {
    for await (const _ of socket) resolveDelivery(true)
  })()
  return {
    publisher,
    connectStalledSubscriber: async () =>
      connectSubscriber(t, publisher, '', { receiveHighWaterMark: 1, receiveBufferSize: 4096 }),
    /** Returns the number of messages sent. */
    async publishUntilOverrun(maxCount) {
      for (let sentCount = 0; sentCount < maxCount; sentCount++) {
        publisher.notify(MINER_DATA, () => ({ padding }))
        if (
          !(await new Promise(resolve => {
            resolveDelivery = resolve
          }))
        )
          return sentCount
      }
      return maxCount
    }
  }
}
