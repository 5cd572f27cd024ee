/** The default limits of the plugins, tested through their public API on simulated nodes. */
import { ChainmeshError, early, invalid, requestResponse, sleep } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { makeBlock, MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addPassiveNode } from '../../packages/node-manager/test/simulated.js'
import { createArray, createId, KIB, MIB, testRejectionAbove, testUpperBound } from '../support/limits.js'
import { withSimulation } from '../support/timing.js'
import { createNumberedBytes, throwIfRejected } from './fixtures.js'

const TOO_LARGE = { code: 'TOO_LARGE' }

async function addNode(simulation, { bootstrap, pool, services, ...settings } = {}) {
  const [chain, mempool] = [new MemoryChain(), new MemoryPool(pool)]
  const host = await simulation.addHost({
    services: environment => ({
      ...chainmesh({ chain, mempool, bootstrap, nodeManager: { ...environment, ...settings } }),
      ...services
    })
  })
  return Object.assign(host, { chain, mempool })
}

/** `simulate` wraps the error of a scenario, and the tests match on the original. */
function throwCause(error) {
  throw error.cause
}

/** Runs `scenario(simulation, localNode, remoteNode)` on two connected nodes. */
const runOnNodePair = async (init, scenario) =>
  simulate(1, async simulation => {
    const localNode = await addNode(simulation, init)
    const remoteNode = await addNode(simulation, { ...init, bootstrap: [localNode.address] })
    await simulation.until(() => [localNode, remoteNode].every(node => node.services.nodeManager.list().length === 1))
    await scenario(simulation, localNode, remoteNode)
  }).catch(throwCause)

testRejectionAbove('bytes in a relayed transaction', MIB, TOO_LARGE, async bytes =>
  runOnNodePair({}, async (simulation, sender, receiver) => {
    throwIfRejected(await simulation.settle(sender.services.txRelay.publish([Buffer.alloc(bytes)])))
    await simulation.until(() => receiver.mempool.size === 1)
  })
)

testRejectionAbove('bytes in a relayed block', 16 * MIB, TOO_LARGE, async bytes =>
  runOnNodePair({}, async (simulation, sender, receiver) => {
    // The header and the transaction's length prefix take 37 bytes.
    const block = makeBlock(sender.chain.network, { txs: [Buffer.alloc(bytes - 37)] })
    if (block.length !== bytes) throw new Error(`block has ${block.length} bytes, expected ${bytes}`)
    throwIfRejected(await simulation.settle(sender.services.blockRelay.publish([block])))
    await simulation.until(() => receiver.chain.status().height === 1)
  })
)

const sendRequests = async (handler, requests) =>
  runOnNodePair(
    { services: { exchange: requestResponse({ name: 'test', handler }) } },
    async (simulation, client, server) => {
      await simulation.settle(
        Promise.all(requests.map(async request => client.services.exchange.request(server.id, request)))
      )
    }
  )
testRejectionAbove('bytes in a request', 64 * KIB, TOO_LARGE, async bytes =>
  sendRequests(() => Buffer.alloc(1), [Buffer.alloc(bytes)])
)
testRejectionAbove('bytes in a response', 4 * MIB, { code: 'REMOTE_FAILURE' }, async bytes =>
  sendRequests(() => Buffer.alloc(bytes), [Buffer.alloc(1)])
)
testRejectionAbove('pending requests', 1024, { code: 'BUSY' }, async requestCount =>
  sendRequests(request => request, createArray(requestCount, createNumberedBytes))
)

testRejectionAbove('ms for a response', 9999, { code: 'TIMEOUT' }, async delayMs =>
  simulate(1, async simulation => {
    const services = {
      exchange: requestResponse({
        name: 'test',
        handler: async request => sleep(simulation.clock, delayMs).then(() => request)
      })
    }
    const addZeroDelayNode = async bootstrap =>
      Object.assign(await addPassiveNode(simulation, { bytesPerSecond: Infinity, services, bootstrap }), {
        latencyMs: 0
      })
    const server = await addZeroDelayNode([])
    const client = await addZeroDelayNode([server.address])
    await simulation.run(1000)
    await simulation.settle(client.services.exchange.request(server.id, createId(0)))
  }).catch(throwCause)
)

testRejectionAbove("bytes of one peer's orphan transactions", 16 * MIB, { instanceOf: ChainmeshError }, async bytes =>
  runOnNodePair({ pool: { judge: () => early(createNumberedBytes(0)) } }, async (simulation, node, peer) => {
    const overheadBytes = 256 + 64 + 8
    const txs = createArray(32, index =>
      createNumberedBytes(index, MIB / 2 - overheadBytes + (index === 0 ? bytes - 16 * MIB : 0))
    )
    throwIfRejected(await simulation.settle(node.services.intake.txs.submit(txs, { via: 'relay', peer: peer.id })))
  })
)

testUpperBound('cached verdicts of invalid transactions', 10_000, async verdictCount => {
  let validationCount = 0
  await runOnNodePair(
    { pool: { judge: () => invalid('BAD', `validation ${++validationCount}`) } },
    async (simulation, node) => {
      for (const txs of [createArray(verdictCount, createNumberedBytes), [createNumberedBytes(0)]])
        await simulation.settle(node.services.txRelay.publish(txs))
    }
  )
  return validationCount <= verdictCount
})

testUpperBound(
  'stored bans',
  10_000,
  withSimulation(async (simulation, count) => {
    const node = await addNode(simulation)
    const bannedPeer = await addNode(simulation, { bootstrap: [node.address] })
    const { nodeManager } = node.services
    for (const peerId of [bannedPeer.id, ...createArray(count - 1, String)]) nodeManager.ban(peerId, 'test ban')
    await simulation.run(10_000)
    return nodeManager.get(bannedPeer.id) === undefined
  })
)

test(
  'a node that 51 nodes dial accepts 50 as peers',
  withSimulation(async (simulation, t) => {
    const node = await addNode(simulation, { minPeers: 0 })
    for (let count = 1; count <= 51; count++) {
      await addNode(simulation, { minPeers: 0, bootstrap: [node.address] })
      await simulation.run(1000)
      t.is(node.services.nodeManager.list().length, Math.min(count, 50))
    }
  })
)
