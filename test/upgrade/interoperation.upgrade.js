/** A node of the release and a current one run every protocol in both directions, over real sockets. */
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import test from 'ava'
import * as currentPlugins from 'chainmesh/plugins'
import * as currentTestkit from 'chainmesh/testkit'
import { buildRelease } from './release.js'

const { ACCEPTED, refused } = currentPlugins
const { makeBlock, makeBranch, until } = currentTestkit

const releaseDirectory = buildRelease()
const importRelease = async entry => import(pathToFileURL(join(releaseDirectory, 'dist', `${entry}.js`)))
const VERSIONS = {
  release: { ...(await importRelease('plugins')), ...(await importRelease('testkit')) },
  current: { ...currentPlugins, ...currentTestkit }
}

const PENALTY_TYPES = new Set(['timeout', 'error', 'invalid'])

const createTxs = (label, count) =>
  Array.from({ length: count }, (_, index) => Buffer.from(`${label} ${index} `.repeat(20)))

async function startNode(t, version, { blocks = [], txs, bootstrap }) {
  const { chainmesh, loopbackHost, MemoryChain, MemoryPool, requestResponse } = VERSIONS[version]
  const validateTx = tx =>
    Buffer.from(tx).includes('private') && !Buffer.from(tx).includes(`private ${version}`)
      ? refused('POLICY', 'private to the other node')
      : ACCEPTED
  const chain = new MemoryChain({ blocks })
  const mempool = new MemoryPool({ chain, judge: validateTx })
  mempool.add(txs)
  const host = await loopbackHost({
    ...chainmesh({
      chain,
      mempool,
      bootstrap,
      nodeManager: { capabilities: ['test/feature'], forkId: Uint8Array.of(1) }
    }),
    echo: requestResponse({ name: 'echo', handler: request => request })
  })
  t.teardown(async () => host.stop())
  const { nodeManager } = host.services
  const penalties = []
  const recordReport = nodeManager.report.bind(nodeManager)
  nodeManager.report = (peer, report) => {
    if (PENALTY_TYPES.has(report.type)) penalties.push(report)
    recordReport(peer, report)
  }
  return { version, chain, mempool, host, id: host.peerId.toString(), penalties, ...host.services }
}

for (const [listenerVersion, diallerVersion] of [
  ['release', 'current'],
  ['current', 'release']
]) {
  test.serial(
    `a ${diallerVersion} node that dials a ${listenerVersion} node syncs, reconciles and relays without a penalty`,
    async t => {
      const blocks = makeBranch(new currentTestkit.MemoryChain().network, 3000, { blockBytes: 2000 })
      // The pools are large and nearly equal, so that they reconcile by symbols and not by a list.
      const sharedTxs = createTxs('shared', 5000)
      const listener = await startNode(t, listenerVersion, {
        blocks,
        txs: [...sharedTxs, ...createTxs('listener', 20)]
      })
      const bootstrap = listener.host.getMultiaddrs().map(String)
      const dialler = await startNode(t, diallerVersion, {
        txs: [...sharedTxs, ...createTxs('dialler', 30)],
        bootstrap
      })
      const nodes = [listener, dialler]

      await until(dialler.chain, 'head', () => dialler.chain.status().height === 3000)
      for (const { mempool } of nodes) await until(mempool, 'added', () => mempool.size === 5050)
      t.deepEqual(
        nodes.map(({ mempoolSync }) => mempoolSync.counts.fetched),
        [30, 20]
      )
      // From here on only the relays can deliver.
      await Promise.all(nodes.flatMap(({ blockSync, mempoolSync }) => [blockSync.stop(), mempoolSync.stop()]))

      for (const [sender, receiver] of [nodes, nodes.toReversed()]) {
        // The last is above `maxPushBytes`, and so is pulled.
        const txs = [...createTxs(sender.version, 200), Buffer.alloc(100_000, sender.version)]
        await sender.txRelay.publish(txs)
        await until(receiver.mempool, 'added', () => receiver.mempool.size === sender.mempool.size)
        // The receiver must query the transactions that only the sender's pool has.
        const privateTxs = createTxs(`private ${sender.version}`, 5)
        sender.mempool.add(privateTxs)
        const { height, hash } = sender.chain.status()
        await sender.blockRelay.publish([makeBlock(hash, { txs: [...txs, ...privateTxs] })])
        await until(receiver.chain, 'head', () => receiver.chain.status().height === height + 1)
        t.deepEqual([...(await sender.echo.request(receiver.id, Uint8Array.of(1, 2)))], [1, 2])
      }

      const [current, release] = listenerVersion === 'current' ? nodes : nodes.toReversed()
      t.false(current.nodeManager.supports(release.id, 'test/feature'))
      for (const { nodeManager, penalties } of nodes) {
        const { peers, drops, bans } = nodeManager.describe()
        t.deepEqual(
          { peerCount: peers.length, penalties, drops, bans },
          { peerCount: 1, penalties: [], drops: [], bans: [] }
        )
      }
    }
  )
}
