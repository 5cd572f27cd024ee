/** A node of the release neither advertises nor reads size limits. */
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import test from 'ava'
import * as currentPlugins from 'chainmesh/plugins'
import * as currentTestkit from 'chainmesh/testkit'
import { watchReports } from '../simulation/nodes.js'
import { waitUntil } from '../support/command.js'
import { createTxs, hasTxs } from '../support/tx-nodes.js'
import { buildRelease } from './release.js'

const { makeBlock, until } = currentTestkit

const releaseDirectory = buildRelease()
const importRelease = async entry => import(pathToFileURL(join(releaseDirectory, 'dist', `${entry}.js`)))
const VERSIONS = {
  release: { ...(await importRelease('plugins')), ...(await importRelease('testkit')) },
  current: { ...currentPlugins, ...currentTestkit }
}

const LARGE_LIMITS = { maxTxBytes: 4_000_000 }
const SMALL_LIMITS = { maxTxBytes: 100_000, maxBlockBytes: 100_000 }

async function startNode(t, version, init) {
  const { chainmesh, loopbackHost, MemoryChain, MemoryPool } = VERSIONS[version]
  const [chain, mempool, penalties] = [new MemoryChain(), new MemoryPool(), []]
  const { blockSync: _, ...services } = chainmesh({
    chain,
    mempool,
    mempoolSync: { intervalMs: 100, settleMs: 200 },
    ...init
  })
  const host = await loopbackHost(services)
  t.teardown(async () => host.stop())
  watchReports(host.services.nodeManager, ({ type, reason }) => type === 'error' && penalties.push(reason))
  return { chain, mempool, host, penalties, ...host.services }
}

async function startPair(t, sourceVersion, receiverVersion) {
  const source = await startNode(t, sourceVersion, LARGE_LIMITS)
  const bootstrap = source.host.getMultiaddrs().map(String)
  const receiver = await startNode(t, receiverVersion, { ...SMALL_LIMITS, bootstrap })
  await until(source.nodeManager, 'join', () => source.nodeManager.list().length > 0)
  return { source, receiver }
}

/** Adds five waves of small and oversized transactions, and waits for the small ones of each. */
async function sendWaves({ source, receiver }) {
  for (let wave = 0; wave < 5; wave++) {
    const fittingTxs = [...createTxs(`small ${wave}`, 10, 200), ...createTxs(`medium ${wave}`, 1, 90_000)]
    const oversizedTxs = [3_000_000, 500_000].flatMap(bytes => createTxs(`large ${wave}`, 1, bytes))
    source.mempool.add([...oversizedTxs, ...fittingTxs])
    await until(receiver.mempool, 'added', () => hasTxs(receiver, fittingTxs))
  }
}

test.serial('oversized transactions and blocks from the release are skipped without a penalty', async t => {
  const { source, receiver } = await startPair(t, 'release', 'current')
  await sendWaves({ source, receiver })
  const pooledTxs = createTxs('pooled', 100, 2000)
  source.mempool.add(pooledTxs)
  const smallBlock = makeBlock(source.chain.network)
  const compactBlock = makeBlock(source.chain.link(smallBlock).hash, { txs: pooledTxs })
  const fullBlock = makeBlock(source.chain.link(compactBlock).hash, { txs: createTxs('unpooled', 100, 2000) })
  await source.blockRelay.publish([smallBlock, compactBlock, fullBlock])
  await until(receiver.chain, 'head', () => receiver.chain.status().height === 1)
  await waitUntil(() => receiver.mempoolSync.counts.fetched >= 10 && receiver.blockRelay.counts.bodies === 2)
  t.deepEqual([...source.penalties, ...receiver.penalties], [])
})

test.serial(
  'a release node with a lower limit gets all that fits, and sees one violation of each protocol',
  async t => {
    const { source, receiver } = await startPair(t, 'current', 'release')
    await sendWaves({ source, receiver })
    t.true(receiver.penalties.length <= 2, receiver.penalties.join())
    t.deepEqual([source.penalties, receiver.nodeManager.list().length], [[], 1])
  }
)
