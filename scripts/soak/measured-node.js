/** The measured node, in its own process. It responds to each IPC message with a sample, and exits with its parent. */
import { writeFile } from 'node:fs/promises'
import { setTimeout as delay } from 'node:timers/promises'
import { getHeapCodeStatistics } from 'node:v8'
import { toHex } from '@chainmesh/core'
import { decodeGenesis, generateKey, openLedger, signTransfer } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'

/** The store's cache of verified transfers has no size option, and the steady load would take hours to fill it. */
const VERIFIED_ID_CAPACITY = 400_000
const FILL_BATCH = 1000

/** The address book is prefilled, as its hash tables would otherwise double during the run. */
const ADDRESS_BOOK_CAPACITY = 16_384

/** Lower than the default of 100,000, so that the load reaches it in under a minute. */
const MAX_FINISHED_ENTRIES = 2000

const HOST_EVENTS = [
  'peer:connect',
  'peer:disconnect',
  'peer:identify',
  'peer:update',
  'peer:discovery',
  'connection:open',
  'connection:close',
  'self:peer:update'
]

const [path, genesis, bootstrap] = process.argv.slice(2)
const ledger = await openLedger({
  path,
  genesis: decodeGenesis(Buffer.from(genesis, 'hex')),
  workers: 1,
  queue: { maxRemembered: MAX_FINISHED_ENTRIES }
})
const peersFile = `${path}/peers.json`
await fillAddressBook()
const node = await createNode({
  ...ledger,
  listen: ['/ip4/127.0.0.1/tcp/0'],
  bootstrap: [bootstrap],
  peersFile,
  rpc: {},
  zmq: { bind: 'tcp://127.0.0.1:*', sequence: true },
  onError: error => {
    process.nextTick(() => {
      throw error
    })
  }
})
process.on('disconnect', () => process.exit())
process.on('message', async () => process.send(await takeSample()))
process.send({ peerId: node.peerId, address: node.addresses[0], rpc: node.rpcUrl, zmq: node.zmq.endpoints[0] })
await fillVerifiedIds()

/** The entries have no addresses, so none is dialled. Each new peer evicts one. */
async function fillAddressBook() {
  const addresses = Array.from({ length: ADDRESS_BOOK_CAPACITY }, (_, index) => ({
    peer: `absent ${index}`,
    tier: 'met',
    group: `absent ${index}`,
    addresses: [],
    local: true,
    seenAt: 0
  }))
  await writeFile(
    peersFile,
    JSON.stringify({ version: 1, network: toHex(ledger.chain.network), addresses, bans: [], proven: [] })
  )
}

/** The transfers are validly signed, and so cached, but their sender has no funds. */
async function fillVerifiedIds() {
  const unfundedKey = generateKey()
  let amount = 0n
  while (ledger.transfersChecked() < VERIFIED_ID_CAPACITY) {
    const previousCount = ledger.transfersChecked()
    await ledger.mempool.add(
      Array.from({ length: FILL_BATCH }, () =>
        signTransfer(unfundedKey, {
          network: ledger.chain.network,
          to: unfundedKey.publicKey,
          amount: ++amount,
          fee: 1n,
          nonce: 0n
        })
      )
    )
    if (ledger.transfersChecked() < previousCount + FILL_BATCH)
      throw new Error(
        `expected the pool to verify ${FILL_BATCH} transfers, got ${ledger.transfersChecked() - previousCount}`
      )
  }
}

/** Returns the minimum counts over one second, which excludes the load's transient resources. */
async function measureMinimumResources() {
  const minimums = { handles: Infinity, timers: Infinity }
  for (let sampleIndex = 0; sampleIndex < 40; sampleIndex++) {
    const resources = await delay(25).then(process.getActiveResourcesInfo)
    const timers = resources.filter(type => type === 'Timeout').length
    minimums.handles = Math.min(minimums.handles, resources.length - timers)
    minimums.timers = Math.min(minimums.timers, timers)
  }
  return minimums
}

async function takeSample() {
  const resources = await measureMinimumResources()
  // Buffers are freed one event loop iteration after the collection that finds them.
  globalThis.gc()
  await delay(20)
  globalThis.gc()
  const { heapUsed, external, rss } = process.memoryUsage()
  // Part of the heap, reported separately to distinguish a leak from JIT compilation.
  const { code_and_metadata_size: compiledBytes, bytecode_and_metadata_size: bytecode } = getHeapCodeStatistics()
  const { height, finalized } = node.status()
  const { intake } = node.services
  const emitters = [
    process,
    ledger.chain,
    ledger.mempool,
    node.zmq,
    intake.txs,
    intake.blocks,
    ...Object.values(node.services)
  ].filter(emitter => 'eventNames' in emitter)
  const listeners = [
    ...emitters.flatMap(emitter => emitter.eventNames().map(name => emitter.listenerCount(name))),
    ...HOST_EVENTS.map(name => node.host.listenerCount(name))
  ]
  return {
    heapKiB: Math.round(heapUsed / 1024),
    codeKiB: Math.round((compiledBytes + bytecode) / 1024),
    extKiB: Math.round(external / 1024),
    rssKiB: Math.round(rss / 1024),
    ...resources,
    listeners: listeners.reduce((sum, listenerCount) => sum + listenerCount),
    height,
    finalized,
    remainingIds: Math.max(0, VERIFIED_ID_CAPACITY - ledger.transfersChecked())
  }
}
