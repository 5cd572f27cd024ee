import { ChainmeshError, requestResponse, sleep } from '@chainmesh/core'
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addPassiveNode, createMockService, MINUTE, repeatAsync } from './simulated.js'

const REQUEST = Uint8Array.of(1)
const createQueryServices = (handler, init) => ({ query: requestResponse({ name: 'query', handler, ...init }) })
const createFailingServices = error => createQueryServices(async () => Promise.reject(error))
const neverRespond = async () => new Promise(() => {})

async function addClient(simulation, servers) {
  const services = createQueryServices(neverRespond, { timeoutMs: MINUTE })
  const client = await addPassiveNode(simulation, { services, bootstrap: servers.map(({ address }) => address) })
  await simulation.until(() => servers.every(client.hasPeer))
  return client
}

for (const [description, services] of [
  ['whose handler throws', createFailingServices(new Error('handler failure'))],
  ['that is busy', createFailingServices(new ChainmeshError('BUSY', 'busy'))],
  ['that does not know the request', createFailingServices(new ChainmeshError('UNSUPPORTED', 'unknown request'))],
  ['that resets the channel', { query: createMockService('query', channel => channel.abort(new Error('reset'))) }],
  ['that lacks the protocol', {}],
  ["that outlasts the caller's own deadline", createQueryServices(neverRespond)]
]) {
  test(`pick avoids a peer ${description}, which is not replaced`, async t =>
    simulate(1, async simulation => {
      const brokenPeer = Object.assign(await addPassiveNode(simulation, { services }), { latencyMs: 0 })
      const workingPeer = await addPassiveNode(simulation, {
        services: createQueryServices(async request => sleep(simulation.clock, 300).then(() => request))
      })
      workingPeer.latencyMs = 10
      const client = await addClient(simulation, [brokenPeer, workingPeer])
      client.latencyMs = 0
      const results = await repeatAsync(50, async () => {
        const deadline = new AbortController()
        simulation.clock.after(800, () => deadline.abort())
        const response = client.services.query.request(client.services.nodeManager.pick().id, REQUEST, deadline)
        return simulation.settle(response).then(
          () => 'served',
          () => 'failed'
        )
      })
      t.true(results.filter(result => result === 'failed').length <= 5)
      await repeatAsync(20, async () => {
        client.services.query.request(brokenPeer.id, REQUEST).catch(() => {})
        await simulation.run(1000)
      })
      t.deepEqual([client.describe().drops, client.describe().peers.map(({ errors }) => errors)], [[], [0, 0]])
    }))
}

test('speed is null until a response has shown it, and then the measured figure', async t =>
  simulate(1, async simulation => {
    const server = await addPassiveNode(simulation, {
      bytesPerSecond: 2500,
      services: createQueryServices(([kilobytes]) => new Uint8Array(kilobytes * 1000))
    })
    const client = await addClient(simulation, [server])
    const measureSpeed = async kilobytes => {
      await simulation.settle(client.services.query.request(server.id, Uint8Array.of(kilobytes)))
      return client.describe().peers[0].speed
    }
    t.is(await measureSpeed(0), null)
    const speed = await measureSpeed(10)
    t.true(speed > 2000 && speed <= 2500, `${speed} bytes a second`)
    await simulation.run(10 * MINUTE)
    t.is(client.describe().peers[0].speed, speed)
  }))

test('reconnecting gives a peer no more concurrent handlers', async t =>
  simulate(1, async simulation => {
    const pendingResponses = []
    const handler = async () => new Promise(resolve => pendingResponses.push(resolve))
    const server = await addPassiveNode(simulation, { services: createQueryServices(handler, { concurrency: 2 }) })
    const client = await addClient(simulation, [server])
    const sendRequests = async () => {
      for (let index = 0; index < 2; index++) client.services.query.request(server.id, REQUEST).catch(() => {})
      await simulation.run(1000)
    }
    await sendRequests()
    client.connections[0].abort()
    await simulation.run(3000)
    await sendRequests()
    t.is(pendingResponses.length, 2)
    pendingResponses[0](REQUEST)
    await simulation.run(0)
    t.is(pendingResponses.length, 3)
  }))
