import { readFileSync, statSync, writeFileSync } from 'node:fs'
import test from 'ava'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { ANY_PORT_ADDRESS, waitUntil, assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

const getPeers = async ({ rpc }) => (await new RpcClient(rpc).call('node_peers')).peers
const waitForPeer = async (node, { peerId }) =>
  waitUntil(async () => (await getPeers(node)).find(({ id }) => id === peerId))

test.serial(
  'a killed node rejoins from its saved peers with the bootstrap node down, and a file of a newer version is refused',
  async t => {
    const sandbox = new Sandbox(t)
    const waitUntilSaved = async (dataDir, { peerId }) =>
      waitUntil(() => {
        const path = sandbox.resolvePath(dataDir, 'peers.json')
        return (
          statSync(path, { throwIfNoEntry: false }) &&
          JSON.parse(readFileSync(path)).addresses.some(({ peer }) => peer === peerId)
        )
      })
    const [bootstrapNode] = await Promise.all([
      sandbox.startServer(['bootstrap', '--data-dir', 'hub', '--listen', ANY_PORT_ADDRESS]),
      sandbox.runJson(['init', '--data-dir', 'a'], { env })
    ])
    const nodeA = await sandbox.startNode('a', '--bootstrap', bootstrapNode.addresses[0])
    const nodeB = await sandbox.startNode('b', '--bootstrap', bootstrapNode.addresses[0], '--genesis', 'a/genesis.json')
    await Promise.all([waitUntilSaved('b', nodeA), waitUntilSaved('hub', nodeA)])
    await Promise.all([bootstrapNode.stop('SIGKILL'), nodeB.stop('SIGKILL')])
    const restartedNode = await sandbox.startNode('b')
    t.like(await waitForPeer(restartedNode, nodeA), { direction: 'outbound' })
    await restartedNode.stop()

    writeFileSync(sandbox.resolvePath('b', 'peers.json'), '{"version":7}')
    assertCommandError(
      t,
      await sandbox.run(['node', '--data-dir', 'b', '--rpc-port', '0']),
      /peers\.json: unsupported version 7/
    )
    t.is(readFileSync(sandbox.resolvePath('b', 'peers.json'), 'utf8'), '{"version":7}')
  }
)

test.serial('the flags close a network, and a listed node fetches its genesis from a trusted peer', async t => {
  const sandbox = new Sandbox(t)
  const [{ network }, allowedPeer] = await Promise.all([
    sandbox.runJson(['init', '--data-dir', 'a'], { env }),
    sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS])
  ])
  const firstRun = await sandbox.startNode('a', '--allow-peer', allowedPeer.peerId)
  const startPromise = sandbox.startNode('b', '--network', network, '--trusted-peer', firstRun.addresses[0])
  const [, id] = await firstRun.waitForOutput('stderr', /(\w+) is not on the allowlist/)
  await firstRun.stop()
  const listenAddress = firstRun.addresses[0].replace(/\/p2p\/.*/, '')
  const secondRun = await sandbox.startNode(
    'a',
    '--listen',
    listenAddress,
    '--allow-peer',
    `${allowedPeer.peerId}, ${id}`,
    '--private-peer',
    id
  )
  const nodeB = await startPromise
  t.is(nodeB.peerId, id)
  t.like(await waitForPeer(nodeB, secondRun), { trusted: true })
  assertCommandError(
    t,
    await sandbox.run(['bootstrap', '--data-dir', 'c', '--private-peer', 'nobody']),
    /privatePeers entry "nobody"/
  )
})
