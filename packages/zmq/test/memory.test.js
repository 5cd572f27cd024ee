import { once } from 'node:events'
import { join } from 'node:path'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import {
  ANY_PORT,
  connectSubscriber,
  createRange,
  FULL_TXS,
  MINER_DATA,
  STALLED_SOCKET_OPTIONS,
  startPublisher
} from './sockets.js'

const MIB = 1024 * 1024

const getEndpoint = (t, transport) => (transport === 'tcp' ? ANY_PORT : `ipc://${join(createTempDirectory(t), 'pub')}`)

test.serial('small messages queued for a stalled subscriber retain no other memory', async t => {
  const { publisher } = await startPublisher(t, { bind: getEndpoint(t, 'ipc') })
  await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
  const { receiveMessages } = await connectSubscriber(t, publisher, FULL_TXS)
  setFlagsFromString('--expose-gc')
  const collectGarbage = runInNewContext('gc')
  const padding = 'x'.repeat(30_000)
  const initialBytes = process.memoryUsage.rss()
  for (let round = 0; round < 100; round++) {
    for (let iteration = 0; iteration < 80; iteration++) {
      publisher.notify(MINER_DATA, () => ({ padding: padding.slice(0, 200) }))
      publisher.notify(FULL_TXS, () => [{ padding }])
    }
    await receiveMessages(80)
    // Uncollected messages would count as retained, and the collector's timing varies with the load.
    if (round % 10 === 0) collectGarbage()
  }
  // If they shared pool slabs with the other topic's 230 MiB, the 2 MiB of queued messages would retain all of it.
  const growthMib = (process.memoryUsage.rss() - initialBytes) / MIB
  t.true(growthMib < 200, `${growthMib} MiB`)
})

for (const transport of ['tcp', 'ipc']) {
  test.serial(`over ${transport}, an overrun affects only the stalled subscriber, and is counted`, async t => {
    const bind = getEndpoint(t, transport)
    const { publisher, drops } = await startPublisher(t, { bind, maxBacklogBytes: 4 * MIB })
    await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
    const { receiveMessage } = await connectSubscriber(t, publisher, 'json-full')
    const overrun = once(publisher, 'overrun')
    const padding = 'x'.repeat(200_000)
    for (const height of createRange(100)) {
      publisher.notify(MINER_DATA, () => ({ height, padding }))
      t.is((await receiveMessage()).body.height, height)
    }
    t.true((await overrun)[0] < 4 * MIB + 2 * padding.length)
    t.deepEqual(
      drops.map(({ code }) => code),
      createRange(21).map(() => 'NOT_SENT')
    )
    t.is(publisher.counts.dropped, 21)
  })

  test.serial(`over ${transport}, a subscriber that reads nothing is disconnected`, async t => {
    const { publisher } = await startPublisher(t, { bind: getEndpoint(t, transport), stallTimeoutMs: 200 })
    await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
    for (const height of createRange(16)) publisher.notify(MINER_DATA, () => ({ height, padding: 'x'.repeat(MIB) }))
    t.deepEqual(await once(publisher, 'wanted'), [[]])
    t.true(publisher.counts.dropped > 0)
  })
}
