/** The init process of the scenario's namespaces. When it exits, the kernel kills all others. */
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { hasCode, parseHex, toHex } from '@chainmesh/core'
import { generateKey, signTransfer } from '@chainmesh/ledger/client'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createMachines } from './machines.js'
import { deployNetwork, sendPayment, getStatus } from './deployment-steps.js'

const LOSS_PERCENT = 10
/** About twenty blocks. */
const PHASE_MS = 10_000
/** Twice the larger of a node's liveness timeout and its maximum dial back-off. */
const STEP_TIMEOUT_MS = 120_000
/** Several times the duration of a normal run. */
const SCENARIO_TIMEOUT_MS = 600_000
/** Half of a slot, so that every head is observed. */
const TICK_MS = 250
const TRANSFERS_PER_TICK = 3

const machines = createMachines(6)
const partitions = [machines.slice(0, 3), machines.slice(3)]
const recipient = generateKey()
const sentIds = []
let clients = []
let isSending = true

function logProgress(text) {
  console.log(`${(performance.now() / 1000).toFixed(1).padStart(6)} s  ${text}`)
}

function exitWithError(error) {
  if (clients.length > 0)
    for (const machine of machines)
      console.error(`${machine.name}:\n${machine.readFile('/node.log').split('\n').slice(-8).join('\n')}`)
  console.error('error:', error)
  process.exit(1)
}

async function callAllNodes(method, params) {
  return Promise.all(clients.map(async client => client.call(method, params)))
}

async function waitUntil(description, condition) {
  const deadline = performance.now() + STEP_TIMEOUT_MS
  while (
    !(await condition().catch(error => {
      if (!hasCode(error, 'RPC_UNREACHABLE')) throw error
    }))
  ) {
    assert(performance.now() < deadline, `timed out after ${STEP_TIMEOUT_MS} ms waiting until ${description}`)
    await sleep(TICK_MS)
  }
  logProgress(description)
}

async function waitForPeerCount(expectedPeerCount) {
  await waitUntil(`every node has ${expectedPeerCount} peers`, async () =>
    (await callAllNodes('node_status')).every(({ peers }) => peers === expectedPeerCount)
  )
}

/** The head advances continuously, so this waits until every node has been observed at the same new head. */
async function waitForSameHead() {
  const nodesByHead = new Map()
  await waitUntil('all six have the same head and state', async () =>
    (await callAllNodes('node_status')).some(({ head, height, stateHash }, node) => {
      const position = `${height} ${head} ${stateHash}`
      nodesByHead.set(position, (nodesByHead.get(position) ?? new Set()).add(node))
      return nodesByHead.get(position).size === machines.length
    })
  )
}

function createSendCall(network, senderKey, recipientKey, amount, nonce) {
  return {
    method: 'tx_send',
    params: { tx: toHex(signTransfer(senderKey, { network, to: recipientKey.publicKey, amount, fee: 1n, nonce })) }
  }
}

async function sendTransfers(client, transfers) {
  return (await client.batch(transfers)).map(({ result, error }) => result?.id ?? assert.fail(error))
}

async function sendContinuously(network, client, key) {
  for (let nonce = 0n; ; await sleep(TICK_MS)) {
    if (!isSending) return
    sentIds.push(
      ...(await sendTransfers(
        client,
        Array.from({ length: TRANSFERS_PER_TICK }, () => createSendCall(network, key, recipient, 1n, nonce++))
      ))
    )
  }
}

async function areAllConfirmed(ids) {
  const calls = ids.map(id => ({ method: 'tx_status', params: { id } }))
  for (const client of clients)
    if ((await client.batch(calls)).some(({ result }) => result?.status !== 'confirmed')) return false
  return true
}

/** Returns one funded key for each machine. */
async function fundSenders(network) {
  const fundingKey = generateKey()
  assert.equal((await sendPayment(machines[0], fundingKey.address)).status, 'confirmed')
  const keys = machines.map(() => generateKey())
  const ids = await sendTransfers(
    clients[0],
    keys.map((key, index) => createSendCall(network, fundingKey, key, 100_000n, BigInt(index)))
  )
  await waitUntil('a sender for each node is funded', async () => areAllConfirmed(ids))
  return keys
}

function sumDropCounts(fault) {
  const dropCounts = machines.map(machine => machine.getDropCount(fault))
  assert(
    dropCounts.every(dropCount => dropCount > 0),
    `${fault} dropped no packet on some machine: ${dropCounts}`
  )
  return dropCounts.reduce((sum, dropCount) => sum + dropCount)
}

async function partitionNetwork() {
  partitions.forEach((partition, index) => {
    for (const machine of partition)
      machine.dropPackets('partition', `ip saddr { ${partitions[1 - index].map(({ address }) => address).join(', ')} }`)
  })
  logProgress('partitioned machines 1 to 3 from 4 to 6')
  await waitForPeerCount(2)
  const reasons = (await callAllNodes('node_peers')).flatMap(({ drops }) => drops.map(({ reason }) => reason))
  for (const reason of new Set(reasons))
    logProgress(`  ${reasons.filter(otherReason => otherReason === reason).length} dropped: ${reason}`)
  const heights = (await callAllNodes('node_status')).map(({ height }) => height)
  const blocks = await callAllNodes('block_get', { height: Math.min(...heights) })
  assert.notEqual(blocks[0].hash, blocks[3].hash, 'the two sides did not fork')
  logProgress(
    `the partitions forked at heights ${heights.join(' ')}; healing after ${sumDropCounts('partition')} dropped packets`
  )
  for (const machine of machines) machine.removeFault('partition')
}

process.on('uncaughtException', exitWithError)
setTimeout(() => exitWithError(`the scenario timed out after ${SCENARIO_TIMEOUT_MS} ms`), SCENARIO_TIMEOUT_MS)

const hash = await deployNetwork(machines, (machine, service) =>
  exitWithError(`the ${service} of ${machine.name} ended:\n${machine.readFile(`/${service}.log`)}`)
)
const network = parseHex(hash, 'the network')
logProgress('followed the manual, and started the services')
clients = machines.map(
  machine => new RpcClient(`${machine.address}:8645`, { token: machine.readFile('/etc/chainmesh/rpc-token').trim() })
)
await waitForPeerCount(5)
for (const machine of machines) {
  assert.equal((await getStatus(machine)).network, hash)
  await assert.rejects(new RpcClient(`${machine.address}:8645`).call('node_status'), { code: 'BAD_TOKEN' })
}

const keys = await fundSenders(network)
const senders = Promise.all(clients.map(async (client, index) => sendContinuously(network, client, keys[index])))
await waitForSameHead()

for (const machine of machines) machine.dropPackets('loss', `numgen random mod 100 < ${LOSS_PERCENT}`)
logProgress(`transfers are flowing, and from here on ${LOSS_PERCENT}% of packets are dropped`)
await partitionNetwork()
await waitUntil('the partitions have reconnected', async () =>
  (await callAllNodes('node_status')).some(({ peers }) => peers > 2)
)
await waitForSameHead()
await sleep(PHASE_MS)
isSending = false
await senders
await waitUntil(`all ${sentIds.length} transfers are confirmed on every node`, async () => areAllConfirmed(sentIds))
await waitForSameHead()
await waitUntil('each was paid exactly once', async () => {
  return (await callAllNodes('account_get', { address: recipient.address })).every(
    ({ confirmed }) => confirmed.balance === String(sentIds.length)
  )
})
assert.deepEqual(
  (await callAllNodes('node_peers')).flatMap(({ bans }) => bans),
  [],
  'an honest node was banned'
)
logProgress(`converged, with no bans and ${sumDropCounts('loss')} packets lost at random`)
process.exit(0)
