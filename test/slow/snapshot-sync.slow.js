// Nodes with real stores, on loopback.
import { createHash } from 'node:crypto'
import test from 'ava'
import { toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { MemoryPool, until } from '@chainmesh/testkit'
import { createBranch, createTempDirectory, GENESIS } from '../../packages/store/test/fixtures/chains.js'
import { openSnapshotChain } from '../../packages/store/test/fixtures/snapshots.js'

const SNAPSHOT_HEIGHT = 400
// The snapshot has about 80 chunks.
const BLOCKS = createBranch(
  GENESIS,
  Array.from({ length: 450 }, (_, index) => `key${index}=${String(index).padEnd(50_000, '.')}`)
)
const STORE_INIT = { finalityDepth: 5, snapshotInterval: SNAPSHOT_HEIGHT, retainBlocks: 20 }

function hashState({ state }) {
  const hash = createHash('sha256')
  for (const [key, value] of state.entries()) hash.update(key).update(value)
  return hash.digest('hex')
}

async function startNode(t, chain, init) {
  const errors = []
  const onError = error => errors.push(error)
  const node = await createNode({
    chain,
    mempool: new MemoryPool(),
    listen: ['/ip4/127.0.0.1/tcp/0'],
    onError,
    ...init
  })
  t.teardown(async () => node.stop())
  return Object.assign(node, { errors })
}

async function startServer(t, init) {
  const { chain, waitForSnapshot } = await openSnapshotChain(t, STORE_INIT)
  await chain.import(BLOCKS.slice(0, -1))
  const snapshot = await waitForSnapshot(SNAPSHOT_HEIGHT)
  await chain.import(BLOCKS.slice(-1))
  return Object.assign(await startNode(t, chain, init), { snapshot })
}

const waitForLastBlock = async ({ chain }) => until(chain, 'head', () => chain.status().height === BLOCKS.length)

test.serial('a node resumes a pinned snapshot from pruned peers, and restarts with the same option', async t => {
  const serverInit = { snapshotSync: { maxServeBytesPerSecond: 3e6 } }
  const servers = [await startServer(t, serverInit), await startServer(t, serverInit)]
  const [{ snapshot }] = servers
  const init = { snapshot: toHex(snapshot.id), bootstrap: servers.map(({ addresses }) => addresses[0]) }
  const directory = createTempDirectory(t)
  const restartNode = async (previousNode, nodeInit) => {
    await previousNode?.stop()
    await previousNode?.chain.close()
    return startNode(t, (await openSnapshotChain(t, { ...STORE_INIT, directory })).chain, nodeInit)
  }

  let node = await restartNode(undefined, init)
  await until(node.services.snapshotSync, 'progress', () => node.status().snapshot.bytes > snapshot.bytes / 4)
  t.like(node.status(), { height: 0, syncing: true, snapshot: { phase: 'downloading', totalBytes: snapshot.bytes } })

  node = await restartNode(node, init)
  let servedBytes = 0
  for (const { chain } of servers) {
    const readChunk = chain.snapshots.readChunk.bind(chain.snapshots)
    chain.snapshots.readChunk = async (...args) => {
      const chunk = await readChunk(...args)
      servedBytes += chunk.byteLength
      return chunk
    }
  }
  const storedBytes = []
  node.services.snapshotSync.on('progress', ({ bytes }) => storedBytes.push(bytes))
  await waitForLastBlock(node)
  t.true(storedBytes.find(bytes => bytes > 0) > snapshot.bytes / 4)
  t.true(servedBytes < snapshot.bytes, `${servedBytes} bytes were served`)
  t.is(hashState(node.chain), hashState(servers[0].chain))
  t.deepEqual([node.chain.status().lowest, node.status().snapshot, node.errors], [SNAPSHOT_HEIGHT, undefined, []])
  t.deepEqual(node.services.nodeManager.describe().bans, [])

  await node.chain.snapshots.delete(snapshot.id)
  node = await restartNode(node, { snapshot: snapshot.id })
  t.like(node.status(), { height: BLOCKS.length, syncing: false, snapshot: undefined })
})

test.serial('a new node joins by a snapshot that its rule authenticates, and then serves it', async t => {
  let source = await startServer(t)
  const { snapshot, chain: serverChain } = source
  const rules = { verifySnapshot: ({ id }) => void t.deepEqual(toHex(id), toHex(snapshot.id)) }
  for (let hopCount = 0; hopCount < 2; hopCount++) {
    const { chain } = await openSnapshotChain(t, { ...STORE_INIT, rules })
    const node = await startNode(t, chain, { bootstrap: [source.addresses[0]] })
    await waitForLastBlock(node)
    t.deepEqual([hashState(chain), chain.status().lowest, node.errors], [hashState(serverChain), SNAPSHOT_HEIGHT, []])
    await source.stop()
    source = node
  }
})
