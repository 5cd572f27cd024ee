/** A worker process whose broadcaster and hooks call its parent over HTTP. It also receives entries over HTTP. */
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'

const [name, redis, serviceUrl] = process.argv.slice(2)

const createRemoteHook =
  action =>
  async ({ txid, tx, context }) => {
    const response = await fetch(serviceUrl, {
      method: 'POST',
      body: JSON.stringify({ action, worker: name, txid, tx: [...tx], context })
    })
    return response.json()
  }

const queue = await BullQueue.open({
  redis,
  broadcast: createRemoteHook('broadcast'),
  lookup: createRemoteHook('lookup'),
  promote: createRemoteHook('promote'),
  rollback: createRemoteHook('rollback'),
  concurrency: 4,
  leaseMs: 2000,
  retryDelayMs: 50,
  followIntervalMs: 50
})

const server = createServer(async (request, response) => {
  const { method, argument } = await json(request)
  const result = await queue[method](
    method === 'enqueue' ? { ...argument, tx: Uint8Array.from(argument.tx) } : argument
  ).catch(({ code }) => ({ code }))
  response.end(JSON.stringify(result ?? null))
})
await once(server.listen(0, '127.0.0.1'), 'listening')
console.log(JSON.stringify(`http://127.0.0.1:${server.address().port}`))
