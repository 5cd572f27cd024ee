import { once } from 'node:events'
import { blockSync } from '@chainmesh/block-sync'
import { sha256 } from '@chainmesh/core'
import { MemoryChain, until } from '@chainmesh/testkit'
import test from 'ava'
import { extendChain, connectPeers, waitForSync, ServingChain, startNode, startServer } from './nodes.js'

const KIB = 1024

for (const blockCount of [1, 49, 50, 51, 10_000]) {
  test(`a new node downloads a chain of ${blockCount}`, async t => {
    const blocks = extendChain([], blockCount)
    const [node, server] = await Promise.all([startNode(t, new MemoryChain()), startServer(t, blocks)])
    await connectPeers(node, server)
    await waitForSync(node, blocks)
    t.true(Buffer.concat(node.chain.read(1, blockCount, Infinity)).equals(Buffer.concat(blocks)))
    t.is(server.chain.servedCount, blockCount)
    t.deepEqual([...node.faults, ...server.faults], [])
  })
}

test('several peers serve different ranges at the same time', async t => {
  const blocks = extendChain([], 3000, { blockBytes: KIB })
  const node = await startNode(t, new MemoryChain())
  const servers = await Promise.all([1, 2, 3].map(async () => startServer(t, blocks)))
  // No server replies until all have received a request.
  const firstHeightByServer = new Map()
  const allRequested = Promise.withResolvers()
  for (const server of servers) {
    server.chain.beforeRead = async fromHeight => {
      if (!firstHeightByServer.has(server)) firstHeightByServer.set(server, fromHeight)
      if (firstHeightByServer.size === servers.length) allRequested.resolve()
      await allRequested.promise
    }
  }
  await connectPeers(node, ...servers)
  await waitForSync(node, blocks)
  t.true(servers.every(({ chain }) => chain.servedCount > 0))
  t.true(new Set(firstHeightByServer.values()).size > 1)
  t.deepEqual(node.faults, [])
})

test('a node follows a peer whose chain continues to grow', async t => {
  let blocks = extendChain([], 60)
  const [node, server] = await Promise.all([startNode(t, new MemoryChain()), startServer(t, blocks)])
  await connectPeers(node, server)
  for (const blockCount of [1, 120, 3]) {
    await waitForSync(node, blocks)
    blocks = extendChain(blocks, blockCount)
    await server.chain.import(blocks.slice(-blockCount))
  }
  await waitForSync(node, blocks)
  t.is(server.chain.servedCount, blocks.length)
  t.deepEqual(node.faults, [])
})

test('a pruned peer is requested only the blocks that it stores', async t => {
  const blocks = extendChain([], 600)
  const chain = new ServingChain({ blocks })
  chain.lowest = 321
  chain.beforeRead = fromHeight => {
    t.true(fromHeight >= chain.lowest)
  }
  const [node, prunedPeer, archivePeer] = await Promise.all([
    startNode(t, new MemoryChain()),
    startNode(t, chain),
    startServer(t, blocks.slice(0, 320))
  ])
  await connectPeers(node, prunedPeer, archivePeer)
  await waitForSync(node, blocks)
  t.is(chain.servedCount, 280)
  t.deepEqual(node.faults, [])
})

for (const [sharedCount, localCount, remoteCount] of [
  [0, 5, 6],
  [120, 1, 2],
  [777, 1500, 1600]
]) {
  test(`a node reorganises ${localCount} blocks to a heavier branch from height ${sharedCount}, and fetches only that branch`, async t => {
    const commonBlocks = extendChain([], sharedCount)
    const heavierBranch = extendChain(commonBlocks, remoteCount, { name: 'heavier' })
    const node = await startNode(
      t,
      new MemoryChain({ blocks: extendChain(commonBlocks, localCount, { name: 'stale' }) })
    )
    const server = await startServer(t, heavierBranch)
    const headEvent = once(node.chain, 'head')
    await connectPeers(node, server)
    await waitForSync(node, heavierBranch)
    const [{ disconnected }] = await headEvent
    t.is(disconnected.length, localCount)
    t.is(server.chain.servedCount, remoteCount)
    t.deepEqual([...node.faults, ...server.faults], [])
  })
}

test('peers on a lighter branch are not reported for lacking the heavier one', async t => {
  const commonBlocks = extendChain([], 130)
  const heavierBranch = extendChain(commonBlocks, 900, { name: 'heavier' })
  const [node, ...servers] = await Promise.all([
    startNode(t, new MemoryChain()),
    startServer(t, extendChain(commonBlocks, 800)),
    startServer(t, heavierBranch)
  ])
  await connectPeers(node, ...servers)
  await waitForSync(node, heavierBranch)
  t.deepEqual(node.faults, [])
})

test('a reorganisation of the serving peer during the download is followed', async t => {
  const firstBranch = extendChain([], 2000, { blockBytes: KIB })
  const secondBranch = extendChain(firstBranch.slice(0, 25), 2100, { name: 'second' })
  const [node, server] = await Promise.all([startNode(t, new MemoryChain()), startServer(t, firstBranch)])
  server.chain.beforeRead = async fromHeight => {
    if (fromHeight > 100) await server.chain.import(secondBranch)
  }
  await connectPeers(node, server)
  await waitForSync(node, secondBranch)
  t.truthy(node.chain.get(sha256(firstBranch[50])))
  t.deepEqual(node.faults, [])
})

test('a heavier branch that forks below the finalized height emits conflict, and is not followed', async t => {
  const commonBlocks = extendChain([], 20)
  const node = await startNode(t, new MemoryChain({ blocks: extendChain(commonBlocks, 30), finalityDepth: 10 }))
  const server = await startServer(t, extendChain(commonBlocks, 100, { name: 'conflicting' }))
  const conflictEvent = once(node.sync, 'conflict')
  await connectPeers(node, server)
  t.deepEqual(await conflictEvent, [{ peer: server.id, finalized: 40 }])
  t.is(node.chain.status().height, 50)
})

for (const [description, blocks] of Object.entries({
  'of equal size': extendChain([], 1000, { blockBytes: 8 * KIB }),
  'that jump in size': extendChain(extendChain([], 400), 100, { blockBytes: 100 * KIB })
})) {
  test(`maxBufferBytes is enforced while the first range is withheld, with blocks ${description}`, async t => {
    const maxBufferBytes = 1024 * KIB
    const [node, ...servers] = await Promise.all([
      startNode(t, new MemoryChain(), { maxBufferBytes }),
      startServer(t, blocks),
      startServer(t, blocks)
    ])
    let peakBytes = 0
    const samplePeak = () => {
      peakBytes = Math.max(peakBytes, node.sync.progress().bufferedBytes)
    }
    node.sync.on('progress', samplePeak)
    node.chain.on('head', samplePeak)
    let hasWithheld = false
    for (const { chain } of servers) {
      chain.beforeRead = async () => {
        samplePeak()
        if (hasWithheld) return
        hasWithheld = true
        await new Promise(() => {})
      }
    }
    await connectPeers(node, ...servers)
    await waitForSync(node, blocks)
    t.true(peakBytes > 0 && peakBytes <= maxBufferBytes, `${peakBytes} bytes were buffered`)
    t.deepEqual(node.faults, [])
  })
}

test('the download waits for a chain that is slow to import', async t => {
  const maxBufferBytes = 512 * KIB
  const blocks = extendChain([], 1000, { blockBytes: 8 * KIB })
  const importResumed = Promise.withResolvers()
  class SlowChain extends MemoryChain {
    async import(...batch) {
      await importResumed.promise
      return super.import(...batch)
    }
  }
  const [node, server] = await Promise.all([startNode(t, new SlowChain(), { maxBufferBytes }), startServer(t, blocks)])
  await connectPeers(node, server)
  await until(node.sync, 'progress', () => node.sync.progress().bufferedBytes > 0 && node.sync.progress().peers === 0)
  const fetchedBytes = Buffer.concat(blocks.slice(0, server.chain.servedCount)).length
  importResumed.resolve()
  t.true(fetchedBytes <= maxBufferBytes, `${fetchedBytes} bytes were fetched`)
  await waitForSync(node, blocks)
  t.is(server.chain.servedCount, blocks.length)
})

test('blocks larger than maxBufferBytes and than a multi-block reply are fetched individually', async t => {
  const blocks = extendChain(extendChain(extendChain([], 60), 2, { blockBytes: 5000 * KIB }), 60)
  const [node, server] = await Promise.all([
    startNode(t, new MemoryChain(), { maxBufferBytes: 256 * KIB }),
    startServer(t, blocks)
  ])
  await connectPeers(node, server)
  await waitForSync(node, blocks)
  t.deepEqual(node.faults, [])
})

test('syncing, progress and synced are emitted in order', async t => {
  const blocks = extendChain([], 500, { blockBytes: KIB })
  const [node, server] = await Promise.all([startNode(t, new MemoryChain()), startServer(t, blocks)])
  const events = []
  for (const name of ['syncing', 'progress', 'synced'])
    node.sync.on(name, progress => events.push({ name, ...progress }))
  server.chain.beforeRead = async fromHeight => {
    if (fromHeight > 1) await until(node.sync, 'progress', () => events.some(({ height }) => height > 0))
  }
  t.like(node.sync.progress(), { syncing: false, height: 0, target: 0, peers: 0, bufferedBytes: 0 })
  await connectPeers(node, server)
  await waitForSync(node, blocks)

  t.regex(events.map(({ name }) => name).join(' '), /^syncing( progress)+ synced$/)
  t.like(events[0], { syncing: true, height: 0, target: 500 })
  t.like(
    events.find(({ height }) => height > 0),
    { name: 'progress', syncing: true, target: 500, peers: 1 }
  )
  const lastEvent = events.at(-1)
  t.like(lastEvent, { syncing: false, height: 500, target: 500, peers: 0, bufferedBytes: 0 })
  t.is(Math.round(lastEvent.bytesPerSecond / lastEvent.blocksPerSecond), KIB)
})

test('a listener that throws does not stop the download', async t => {
  const blocks = extendChain([], 100)
  const [node, server] = await Promise.all([startNode(t, new MemoryChain()), startServer(t, blocks)])
  node.sync.on('syncing', () => {
    throw new Error('injected listener failure')
  })
  await connectPeers(node, server)
  await waitForSync(node, blocks)
  t.is(node.chain.status().height, 100)
})

test('stop waits for the import in progress', async t => {
  const [importStarted, importResumed] = [Promise.withResolvers(), Promise.withResolvers()]
  let activeImportCount = 0
  class SlowChain extends MemoryChain {
    async import(...batch) {
      activeImportCount++
      importStarted.resolve()
      await importResumed.promise
      activeImportCount--
      return super.import(...batch)
    }
  }
  const [node, server] = await Promise.all([startNode(t, new SlowChain()), startServer(t, extendChain([], 500))])
  await connectPeers(node, server)
  await importStarted.promise
  const importCountAtStop = node.host.stop().then(() => activeImportCount)
  setTimeout(importResumed.resolve, 100)
  t.is(await importCountAtStop, 0)
  t.false(node.sync.syncing)
})

test('the error for a non-positive option names it', t => {
  t.throws(() => blockSync({ maxBufferBytes: 0 }), { code: 'BAD_OPTION', message: /maxBufferBytes/ })
})
