import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { toHex } from '@chainmesh/core'
import { openLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { badPeer, loopbackHost, misbehave, seededRandom, startProxy } from '@chainmesh/testkit'
import test from 'ava'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'

const SEED = Number(process.env.SEED ?? 1)
const KILL_COUNT = 20

/** Opens a ledger in this process, which computes the expected state. */
async function openReferenceLedger(t, network) {
  const ledger = await openLedger({
    path: join(network.cluster.path, 'reference'),
    genesis: network.genesis,
    workers: 1
  })
  t.teardown(ledger.close)
  return ledger
}

function getLedgerPosition({ chain, statusFields }) {
  return { height: chain.status().height, head: toHex(chain.status().hash), stateHash: statusFields().stateHash }
}

const pickPosition = ({ height, head, stateHash }) => ({ height, head, stateHash })

test(`a node killed at ${KILL_COUNT} random moments of a sync reopens each time, and ends with the right state`, async t => {
  const random = seededRandom(SEED)
  const network = await createLedgerNetwork(t)
  const referenceLedger = await openReferenceLedger(t, network)
  const proxy = await startProxy({ bytesPerSecond: 1e6 })
  t.teardown(async () => proxy.close())
  const source = await createNode({ ...referenceLedger, announce: [proxy.address] })
  t.teardown(source.stop)
  proxy.retarget(source.listening[0])

  // How far the source stays ahead of the node's restart height: over twice what the link transfers before a kill.
  const LEAD_BLOCKS = 600
  const positions = [getLedgerPosition(referenceLedger)]
  const extendChain = async height => {
    const { chain } = referenceLedger
    for (const block of network.createBlocks(chain.get(chain.status().hash), height - chain.status().height, 2)) {
      await chain.import([block])
      positions.push(getLedgerPosition(referenceLedger))
    }
  }

  const node = await network.add('victim', { bootstrap: source.addresses })
  const restartHeights = []
  let reportedHeight = 0
  const restartNode = async () => {
    proxy.freeze()
    await Promise.all([node.start(), extendChain(reportedHeight + LEAD_BLOCKS)])
    const position = pickPosition(await network.getStatus(node))
    t.deepEqual(position, positions[position.height], `after kill ${restartHeights.length} of seed ${SEED}`)
    t.true(position.height >= reportedHeight, 'it has every block that it reported before the kill')
    restartHeights.push(position.height)
    await extendChain(position.height + LEAD_BLOCKS)
    proxy.restore()
    return position.height
  }

  for (let killIndex = 0; killIndex < KILL_COUNT; killIndex++) {
    const restartHeight = await restartNode()
    await network.waitUntil(async () => (reportedHeight = (await network.getStatus(node)).height) > restartHeight, 5)
    await sleep(random() * 120)
    await node.kill()
  }
  await restartNode()
  t.log(`seed ${SEED}: reopened at heights ${restartHeights.join(', ')}`)

  await network.waitUntil(async () => (await network.getStatus(node)).height === positions.length - 1)
  t.deepEqual(pickPosition(await network.getStatus(node)), getLedgerPosition(referenceLedger))
})

test('sync completes with one honest peer and seven that lie or stall', async t => {
  const network = await createLedgerNetwork(t)
  const referenceLedger = await openReferenceLedger(t, network)
  const { chain } = referenceLedger
  const blocks = network.createBlocks(chain.genesis, 1000, 2)
  await chain.import(blocks)

  const scripts = [
    { ...misbehave.changingClaims(), ...misbehave.stall() },
    { ...misbehave.falseCheckpoints(), ...misbehave.emptyAnswers() },
    misbehave.emptyAnswers(),
    misbehave.wrongBlocks(),
    // A block's hash covers only its header, so a corrupt body is detected on import.
    misbehave.corruptBodies({ corrupt: block => Buffer.from(block).fill(~block.at(-1), block.byteLength - 1) }),
    misbehave.drip(),
    misbehave.stall()
  ]
  chain.setMaxListeners(0)
  const maliciousPeers = await Promise.all(
    scripts.map(async script => loopbackHost(badPeer({ chain, script, minPeers: 0 })))
  )
  t.teardown(async () => Promise.all(maliciousPeers.map(async host => host.stop())))

  // The honest peer has the highest latency, and is unreachable until the others have received requests.
  const honestNode = await network.start('honest', { blocks, link: { delayMs: 25, bytesPerSecond: 1e6 } })
  honestNode.proxy.freeze()
  const node = await network.start('victim', {
    bootstrap: [...maliciousPeers.map(host => host.getMultiaddrs()[0]), honestNode]
  })
  await network.waitUntil(() => maliciousPeers.some(({ services }) => services.badPeer.blockQueryCount > 0))
  t.is((await network.getStatus(node)).height, 0)
  honestNode.proxy.restore()

  await network.waitUntil(async () => (await network.getStatus(node)).height === blocks.length)
  t.deepEqual(pickPosition(await network.getStatus(node)), getLedgerPosition(referenceLedger))
  t.true(honestNode.proxy.bytes.down > Buffer.concat(blocks).byteLength, 'the blocks came from the honest peer')
  t.regex(JSON.stringify(await network.call(node, 'node_peers')), new RegExp(honestNode.ready.peerId))
  t.log(`asked for blocks: ${maliciousPeers.map(({ services }) => services.badPeer.blockQueryCount).join(', ')}`)
})
