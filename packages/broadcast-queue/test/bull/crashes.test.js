import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { ServerProcess, temporaryFolder } from '@chainmesh/testkit/cluster'
import { createPayload, waitUntil } from '../fixtures.js'
import { testWithRedis, startRedis } from './redis.js'

const SENDER_COUNT = 12
const ENTRY_COUNT = 180

async function startHttpServer(t, handleRequest) {
  const server = createServer(async (request, response) => {
    // A worker may be killed in the middle of a request.
    const body = await json(request).catch(() => undefined)
    response.end(JSON.stringify((body && (await handleRequest(body))) ?? null))
  })
  t.teardown(() => {
    server.close().closeAllConnections()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

async function startWorker(t, name, directory, ...args) {
  const child = new ServerProcess({
    name,
    module: new URL('worker.js', import.meta.url),
    args: [name, ...args],
    logFile: join(directory.path, name)
  })
  t.teardown(() => child.kill())
  const url = await child.ready
  const callMethod = async (method, argument) =>
    (await fetch(url, { method: 'POST', body: JSON.stringify({ method, argument }) })).json()
  return { callMethod, kill: () => child.kill() }
}

testWithRedis(
  'two worker processes lose nothing when one is killed in mid-broadcast and Redis is killed and restarted',
  async t => {
    const payloads = Array.from({ length: ENTRY_COUNT }, (_, index) => {
      const { txid, tx } = createPayload(index)
      return { txid, tx: [...tx], orderKey: `sender-${index % SENDER_COUNT}`, context: { index } }
    })
    const deliveredTxs = new Map()
    const arrivals = []
    const promotedIndexes = new Set()
    const rolledBackTxids = []
    const stalledTxids = []
    const redisKilled = Promise.withResolvers()
    let shouldStall = false

    const serviceUrl = await startHttpServer(t, async ({ action, worker, txid, tx, context }) => {
      // Keeps the killed worker's entries and their successors unfinished until Redis has been killed too.
      if (action === 'lookup' && stalledTxids.includes(txid)) await redisKilled.promise
      if (action === 'lookup') return deliveredTxs.has(txid) ? { state: 'confirmed', final: true } : { state: 'absent' }
      if (action === 'promote') promotedIndexes.add(context.index)
      if (action === 'rollback') rolledBackTxids.push(txid)
      if (action !== 'broadcast') return undefined
      const isStalled = shouldStall && worker === 'crashing'
      // Every second stalled broadcast still reaches the network.
      if (!isStalled || stalledTxids.push(txid) % 2 === 0) {
        deliveredTxs.set(txid, tx)
        arrivals.push({ worker, index: context.index })
      }
      return isStalled ? new Promise(() => {}) : undefined
    })

    const redis = await startRedis(t)
    const directory = await temporaryFolder()
    t.teardown(() => directory.release())
    const [crashingWorker, survivingWorker] = await Promise.all(
      ['crashing', 'surviving'].map(async name => startWorker(t, name, directory, redis.socket, serviceUrl))
    )
    const enqueueRange = async (worker, startIndex, endIndex) => {
      for (const payload of payloads.slice(startIndex, endIndex))
        await waitUntil(async () => (await worker.callMethod('enqueue', payload)).txid === payload.txid)
    }

    await enqueueRange(crashingWorker, 0, 60)
    await waitUntil(() => new Set(arrivals.map(({ worker }) => worker)).size === 2)
    shouldStall = true
    await enqueueRange(crashingWorker, 60, 120)
    await waitUntil(() => stalledTxids.length >= 2)
    await crashingWorker.kill()

    await enqueueRange(survivingWorker, 120, 140)
    const enqueueDuringOutage = enqueueRange(survivingWorker, 140, ENTRY_COUNT)
    await redis.kill()
    t.true(deliveredTxs.size < 140, 'Redis was killed while acknowledged entries were unsent')
    redisKilled.resolve()
    await redis.start()
    await enqueueDuringOutage

    await waitUntil(
      async () =>
        (await survivingWorker.callMethod('counts')).confirmed === ENTRY_COUNT && promotedIndexes.size === ENTRY_COUNT
    )
    t.deepEqual(
      Object.values(await survivingWorker.callMethod('counts')).filter(entryCount => entryCount !== 0),
      [ENTRY_COUNT]
    )
    t.deepEqual(
      payloads.map(({ txid }) => deliveredTxs.get(txid)),
      payloads.map(({ tx }) => tx)
    )
    t.deepEqual(rolledBackTxids, [])
    for (let sender = 0; sender < SENDER_COUNT; sender++) {
      const filterBySender = indexes => indexes.filter(index => index % SENDER_COUNT === sender)
      t.deepEqual(
        filterBySender(arrivals.map(({ index }) => index)),
        filterBySender([...payloads.keys()]),
        "each transaction arrived once, in its sender's order"
      )
    }
  }
)
