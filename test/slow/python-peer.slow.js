import { execFile, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import test from 'ava'
import { createNode } from 'chainmesh'
import {
  createGenesis,
  generateKey,
  getTransferId,
  openLedger,
  parseAddress,
  proposer,
  signTransfer,
  TRANSFER_BYTES
} from 'chainmesh/ledger'

const PEER_DIRECTORY = fileURLToPath(new URL('../../examples/python-peer', import.meta.url))
const LARGE_QUERY_SCRIPT = fileURLToPath(new URL('../support/python-large-query.py', import.meta.url))
const INITIAL_CREDIT = 65_536
const TIMEOUT_MS = 60_000

const missingProgram = [
  ['ipfs', 'version'],
  ['protoc', '--version'],
  ['python3', '-c', 'import cryptography, google.protobuf']
].find(([program, ...args]) => spawnSync(program, args).status !== 0)
if (missingProgram !== undefined && process.env.CHAINMESH_REQUIRE_KUBO)
  throw new Error(`CHAINMESH_REQUIRE_KUBO is set, but \`${missingProgram.join(' ')}\` failed`)

function testWithKubo(title, body) {
  if (missingProgram === undefined) test.serial(title, body)
  else test.serial.skip(`${title} (\`${missingProgram.join(' ')}\` failed)`, body)
}

const toHex = bytes => Buffer.from(bytes).toString('hex')

/** Starts a proposing node. `signPayment` signs the next transfer of its funded account. */
async function startLedgerNode(t) {
  const path = await mkdtemp(join(tmpdir(), 'chainmesh-python-'))
  const [authority, payer] = [generateKey(), generateKey()]
  const genesis = createGenesis({
    authorities: [authority.address],
    accounts: [{ address: payer.address, balance: 1_000_000n }]
  })
  const ledger = await openLedger({ path, genesis, workers: 1 })
  const node = await createNode({
    ...ledger,
    rpc: { port: 0 },
    services: { proposer: proposer({ ledger, key: authority }) }
  })
  t.teardown(async () => {
    await node.stop()
    await ledger.close()
    await rm(path, { recursive: true })
  })
  const { network } = ledger.chain
  let nonce = 0n
  const signPayment = (to, amount) => signTransfer(payer, { network, to, amount, fee: 1n, nonce: nonce++ })
  const callRpc = async (method, params) => {
    const response = await fetch(node.rpcUrl, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })
    })
    const { result, error } = await response.json()
    if (error !== undefined) throw new Error(`${method} failed: ${error.message}`)
    return result
  }
  return { node, network, payer, signPayment, callRpc }
}

/** `waitForEvent` returns the first printed event that matches, and throws if the peer exits without one. */
function startPeer(t, node, network) {
  const child = spawn('python3', ['-B', 'main.py', String(node.addresses[0]), toHex(network)], {
    cwd: PEER_DIRECTORY,
    timeout: TIMEOUT_MS
  })
  const events = []
  let stderr = ''
  child.stderr.on('data', text => {
    stderr += text
  })
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]()
  const exit = once(child, 'close').then(([code]) => ({ code, stderr }))
  const stop = () => {
    child.kill()
    return exit
  }
  t.teardown(stop)

  async function waitForEvent(name, predicate = () => true) {
    for (let index = 0; ; index++) {
      if (index === events.length) {
        const { done, value } = await lines.next()
        if (done) throw new Error(`the peer exited without the event '${name}': ${(await exit).stderr}`)
        events.push(JSON.parse(value))
      }
      if (events[index].event === name && predicate(events[index])) return events[index]
    }
  }
  return { events, waitForEvent, stop, exit }
}

testWithKubo('the Python peer syncs, receives and submits transfers through Kubo, without a penalty', async t => {
  const { node, network, payer, signPayment, callRpc } = await startLedgerNode(t)
  const { nodeManager, txRelay } = node.services
  // One block of these exceeds the initial credit twice, so it needs several frames and grants.
  const transferCount = Math.ceil((2 * INITIAL_CREDIT) / TRANSFER_BYTES)
  const recipient = generateKey().publicKey
  await txRelay.publish(Array.from({ length: transferCount }, () => signPayment(recipient, 1n)))

  const peer = startPeer(t, node, network)
  const { agent, account } = await peer.waitForEvent('joined')
  t.regex(agent, /^chainmesh\//)
  await peer.waitForEvent('block', ({ transfers }) => transfers * TRANSFER_BYTES > INITIAL_CREDIT)

  const payment = signPayment(parseAddress(account), 25n)
  await txRelay.publish([payment])
  await peer.waitForEvent('relayed', ({ id }) => id === toHex(getTransferId(payment)))
  const { id } = await peer.waitForEvent('submitted')
  const { height } = await peer.waitForEvent('confirmed', event => event.id === id)
  t.like(await callRpc('tx_status', { id }), {
    status: 'confirmed',
    height,
    transfer: { from: account, to: payer.address, amount: '24' }
  })

  const blocks = peer.events.filter(({ event }) => event === 'block')
  t.true(blocks.length >= height)
  for (const [index, { hash }] of blocks.entries()) t.like(await callRpc('block_get', { height: index + 1 }), { hash })

  const firstPong = await peer.waitForEvent('pong')
  await peer.waitForEvent('pong', event => event !== firstPong)
  const { peers, drops, bans } = nodeManager.describe()
  t.deepEqual({ peerCount: peers.length, drops, bans }, { peerCount: 1, drops: [], bans: [] })
  t.like(peers[0], { agent: 'python-peer', errors: 0, timeouts: 0, lastFailure: null })
  t.deepEqual(peers[0].changes, [])
  t.is(typeof peers[0].roundTripMs, 'number')

  const leavePromise = new Promise(resolve => {
    nodeManager.on('leave', resolve)
  })
  t.deepEqual(await peer.stop(), { code: 0, stderr: '' })
  await leavePromise
  // The only drop is the peer's own exit.
  t.deepEqual(
    nodeManager.describe().drops.map(({ code }) => code),
    ['DISCONNECTED']
  )
  t.deepEqual(nodeManager.describe().bans, [])
})

testWithKubo("the Python channel sends messages above the initial credit within the node's grants", async t => {
  const { node, network } = await startLedgerNode(t)
  const args = ['-B', LARGE_QUERY_SCRIPT, String(node.addresses[0]), toHex(network)]
  const { stdout } = await promisify(execFile)('python3', args, { env: { ...process.env, PYTHONPATH: PEER_DIRECTORY } })
  const { queryBytes, itemCounts } = JSON.parse(stdout)
  t.true(queryBytes > INITIAL_CREDIT)
  t.deepEqual(itemCounts, [8192, 8192, 8192])
})

testWithKubo('the Python peer reports the goodbye of a node on another network', async t => {
  const { node } = await startLedgerNode(t)
  const { code, stderr } = await startPeer(t, node, new Uint8Array(32)).exit
  t.is(code, 1)
  t.regex(stderr, /^error: the node sent the goodbye OTHER_NETWORK/)
})

testWithKubo("the Python code matches the specification's vectors", t => {
  const options = { cwd: PEER_DIRECTORY, encoding: 'utf8', timeout: TIMEOUT_MS }
  const { status, stderr } = spawnSync('python3', ['-B', '-m', 'unittest', 'test_vectors'], options)
  t.is(status, 0, stderr)
})
