/**
 * Prints how long each end of a ZMQ connection takes to detect total packet loss. It must run in its own network
 * namespace.
 */
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { networkInterfaces } from 'node:os'
import { setTimeout as delay } from 'node:timers/promises'
import { zmqPublisher, zmqSubscriber } from '@chainmesh/zmq'

if (Object.keys(networkInterfaces()).join() !== 'lo')
  throw new Error('this script requires a network namespace whose only interface is lo')

const publisher = zmqPublisher({ bind: 'tcp://127.0.0.1:0' })()
await publisher.start()
const subscriber = zmqSubscriber({ endpoint: publisher.endpoints[0] })
void subscriber[Symbol.asyncIterator]().next()
await once(publisher, 'wanted')

const startedAt = performance.now()
const detectionTimes = Promise.all(
  [once(publisher, 'wanted'), once(subscriber, 'disconnected')].map(async event =>
    event.then(() => performance.now() - startedAt)
  )
)
// Drops packets long after the last TCP acknowledgement, and long before the first keep-alive probe.
await delay(5000)
execFileSync('nft', [
  'add table ip blackhole; add chain ip blackhole input { type filter hook input priority 0; policy drop; }'
])
const [publisherMs, subscriberMs] = await detectionTimes
console.log(JSON.stringify({ publisherMs, subscriberMs }))
subscriber.close()
await publisher.stop()
