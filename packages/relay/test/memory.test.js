import { fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout } from 'node:timers/promises'
import { packItems } from '@chainmesh/core'
import { ANNOUNCEMENT_BYTES, ANNOUNCEMENT_CREDIT, MAX_ENTRIES, Offer } from '@chainmesh/relay/internal'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { createTxs, startScriptedPeer, startNode } from './fixtures.js'

const MiB = 2 ** 20

async function startMeasuredNode(t) {
  const child = fork(new URL('measured-node.js', import.meta.url), { execArgv: ['--expose-gc'] })
  t.teardown(() => child.kill())
  const [{ id, address }] = await once(child, 'message')
  const measureMemory = async (command = {}) => {
    child.send(command)
    return (await once(child, 'message'))[0]
  }
  const measureMemoryWhen = async condition => {
    // The relay emits no event for rejected items, so this polls.
    while (!condition(await measureMemory({ collect: false }))) await setTimeout(20)
    return measureMemory()
  }
  return { id, addresses: [multiaddr(address)], measureMemory, measureMemoryWhen }
}

test('a peer that stops reading under load costs no memory, and is not reported', async t => {
  const node = await startMeasuredNode(t)
  const stalledPeer = await startScriptedPeer(t, node)
  await stalledPeer.sendDemand({ routes: new Uint8Array(32).fill(0xff) })
  const publishLoad = async () => node.measureMemory({ publish: 2000, bytes: 8000 })
  await publishLoad()
  const baseline = await publishLoad()
  let finalStats
  for (let round = 0; round < 6; round++) finalStats = await publishLoad()
  // The last batch may survive one or two collections, whereas a leak would never be collected.
  for (let attempt = 0; attempt < 20 && finalStats.memory - baseline.memory >= 3 * MiB; attempt++)
    finalStats = await setTimeout(100).then(node.measureMemory)
  t.true((await stalledPeer.readOfferWith('pushed')).labels.length > 0)
  t.deepEqual([finalStats.forwarded, finalStats.peers, finalStats.faults], [16_000, 1, []])
  t.true(finalStats.memory - baseline.memory < 3 * MiB, `memory grew by ${finalStats.memory - baseline.memory} bytes`)
})

test('full frames of unique tiny entries, with reconnects, use bounded memory, which is then freed', async t => {
  const node = await startMeasuredNode(t)
  const flooders = []
  const bodiesPerPeer = 8 * MAX_ENTRIES
  const runFlood = async () => {
    const peer = await startScriptedPeer(t, node)
    flooders.push(peer.id)
    for (let sentCount = 0; sentCount < ANNOUNCEMENT_CREDIT; sentCount += MAX_ENTRIES)
      await peer.sendOffer({ announced: randomBytes(MAX_ENTRIES * ANNOUNCEMENT_BYTES) })
    for (let sentCount = 0; sentCount < bodiesPerPeer; sentCount += MAX_ENTRIES) {
      await peer.pushItems(
        Array.from({ length: MAX_ENTRIES }, (_, index) =>
          Buffer.from(Uint32Array.of(flooders.length, sentCount + index).buffer)
        )
      )
    }
    const { memory } = await node.measureMemoryWhen(({ bodies }) => bodies === flooders.length * bodiesPerPeer)
    await peer.host.stop()
    return memory
  }
  const waitForIdle = async () => {
    await node.measureMemoryWhen(({ peers }) => peers === 0)
    // Advances the clock beyond the retention time. Publishing an item makes the relay read the clock.
    return node.measureMemory({ skipMs: 120_000, publish: 1, bytes: 100 })
  }

  // The first round includes JIT compilation, and is not measured.
  await runFlood()
  const baseline = await waitForIdle()
  const peakBytes = []
  for (let round = 0; round < 5; round++) peakBytes.push((await runFlood()) - baseline.memory)
  const finalStats = await waitForIdle()
  t.true(
    Math.max(...peakBytes) < 48 * MiB && peakBytes[4] < peakBytes[2] + 4 * MiB,
    `peak memory grew by ${peakBytes.join(', ')} bytes`
  )
  t.true(finalStats.memory - baseline.memory < 4 * MiB, `${finalStats.memory - baseline.memory} bytes were not freed`)
  t.deepEqual(
    finalStats.faults.filter(({ peer, type }) => type === 'invalid' || !flooders.includes(peer)),
    []
  )
})

test("maxRetainedBytes bounds real memory for items that fit Node's buffer pool", async t => {
  const node = await startMeasuredNode(t)
  const baseline = await node.measureMemory({ publish: 1, bytes: 9000 })
  // Without a copy, each item would retain a pool slab that is otherwise garbage.
  for (let round = 0; round < 400; round++) {
    await node.measureMemory({ publish: 1, bytes: 9000, garbageBytes: 60_000, collect: false })
  }
  const { memory } = await node.measureMemory()
  t.true(memory - baseline.memory < 8 * MiB, `memory grew by ${memory - baseline.memory} bytes`)
})

test('a tiny body pending validation counts as the whole frame that it retains', async t => {
  const node = await startNode(t)
  const addTxs = node.mempool.add.bind(node.mempool)
  let [validatedCount, maxPendingCount] = [0, 0]
  node.mempool.add = async txs => {
    // Simulates a slow pool.
    await setTimeout(50)
    maxPendingCount = Math.max(maxPendingCount, node.txRelay.counts.bodies - validatedCount)
    validatedCount += txs.length
    return addTxs(txs)
  }
  const peer = await startScriptedPeer(t, node)
  // Field 15, length-delimited, with 512 KiB of data.
  const unknownField = [Uint8Array.of((15 << 3) | 2), packItems([new Uint8Array(MiB / 2)])]
  for (const tx of createTxs('padded', 24)) {
    await peer.channel.write(Offer.encode({ pushed: packItems([tx]), labels: new Uint8Array(1) }), ...unknownField)
  }
  await node.waitForPoolSize(24)
  t.true(maxPendingCount <= 4, `${maxPendingCount} frames of 512 KiB were retained`)
})
