// A node in a child process, for measuring the relay's memory: its pool stores nothing. It responds to each IPC
// message.
import { ACCEPTED, refused, systemClock } from '@chainmesh/core'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { txRelay } from '@chainmesh/relay'
import { loopbackHost, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { createTxs } from './fixtures.js'

const FULL = refused('FULL', 'the pool is full')

let [skippedMs, batchCount] = [0, 0]
const clock = { now: () => systemClock.now() + skippedMs, after: systemClock.after }
const chain = new MemoryChain()
const mempool = Object.assign(new MemoryPool(), { add: txs => txs.map(tx => (tx.length < 10 ? FULL : ACCEPTED)) })
const host = await loopbackHost({
  nodeManager: nodeManager({ chain, clock, minPeers: 0 }),
  intake: intake({ chain, mempool }),
  txRelay: txRelay({ maxRetainedBytes: 4 * 2 ** 20 })
})
const { services } = host
const faults = []
const originalReport = services.nodeManager.report.bind(services.nodeManager)
services.nodeManager.report = (peer, peerReport) => {
  if ('reason' in peerReport) faults.push({ peer, ...peerReport })
  originalReport(peer, peerReport)
}

process.on('disconnect', () => process.exit())
process.on('message', async ({ skipMs = 0, publish = 0, bytes, garbageBytes = 0, collect = true }) => {
  for (let allocatedBytes = 0; allocatedBytes < garbageBytes; allocatedBytes += 1000) Buffer.allocUnsafe(1000)
  skippedMs += skipMs
  await services.txRelay.publish(createTxs(`batch ${batchCount++}`, publish, bytes))
  // Buffers are freed one event loop iteration after the collection that finds them unreachable.
  for (let iteration = 0; collect && iteration < 2; iteration++) {
    await new Promise(setImmediate)
    globalThis.gc()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  process.send({
    memory: heapUsed + arrayBuffers,
    faults,
    peers: services.nodeManager.list().length,
    ...services.txRelay.counts
  })
})
process.send({ id: host.peerId.toString(), address: host.getMultiaddrs()[0].toString() })
