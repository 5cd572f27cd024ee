import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { sha256, toHex } from '@chainmesh/core'
import { createGenesis, generateKey, openLedger, signBlock, signTransfer } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { seededRandom, startProxy } from '@chainmesh/testkit'
import test from 'ava'
import { Sandbox, waitUntil } from '../support/command.js'

const SEED = Number(process.env.CHAINMESH_TEST_SEED ?? 1)
/** About seven chunks. */
const ACCOUNT_COUNT = 32_000
const FUNDING_BLOCK_COUNT = 8
/** Its block is small, because each restart downloads it again. */
const SNAPSHOT_HEIGHT = FUNDING_BLOCK_COUNT + 1
const POLL_INTERVAL_MS = 5

/** A ledger in this process that has executed every block, with a snapshot two blocks below its head. */
async function createSource(t, sandbox) {
  const key = generateKey()
  const genesis = createGenesis({
    authorities: [key.address],
    accounts: [{ address: key.address, balance: 10n ** 9n }]
  })
  const ledger = await openLedger({ path: sandbox.resolvePath('source/chain'), genesis, workers: 1 })
  t.teardown(ledger.close)
  const { chain } = ledger
  const { network } = chain
  let nonce = 0n
  const signPayment = () =>
    signTransfer(key, { network, to: sha256(Buffer.from(`${nonce}`)), amount: 1n, fee: 1n, nonce: nonce++ })
  const importBlock = async txCount => {
    const { hash, height } = chain.status()
    const txs = Array.from({ length: txCount }, signPayment)
    await chain.import([signBlock(key, { network, parent: chain.get(hash), slot: height + 1, txs })])
  }
  while (chain.status().height < FUNDING_BLOCK_COUNT) await importBlock(ACCOUNT_COUNT / FUNDING_BLOCK_COUNT)
  await importBlock(10)
  const snapshot = await chain.snapshots.create()
  await importBlock(10)
  await importBlock(10)
  // It announces only the proxy, whose rate makes the download last long enough to interrupt.
  const proxy = await startProxy({ bytesPerSecond: 1_000_000 })
  t.teardown(async () => proxy.close())
  const node = await createNode({ ...ledger, announce: [proxy.address] })
  t.teardown(node.stop)
  proxy.retarget(node.listening[0])
  return { node, proxy, snapshot }
}

const getStatus = async ({ rpc }) => new RpcClient(rpc).call('node_status')
const waitForStatus = async (node, isExpected) =>
  waitUntil(async () => {
    const status = await getStatus(node)
    return isExpected(status) && status
  }, POLL_INTERVAL_MS)

test(`SIGKILL during a download or an import loses nothing, and ends in a replay's state (seed ${SEED})`, async t => {
  const random = seededRandom(SEED)
  const sandbox = new Sandbox(t)
  const { node: source, proxy, snapshot } = await createSource(t, sandbox)
  const { network, height, head, stateHash } = source.status()
  const id = toHex(snapshot.id)
  const startJoiner = async dataDir =>
    sandbox.startNode(dataDir, '--network', network, '--snapshot', id, '--bootstrap', proxy.address)
  const assertWholeState = async dataDir => {
    const result = await sandbox.runJson(['verify', '--data-dir', dataDir])
    t.log(`${dataDir} was killed at height ${result.height}`)
    t.true(result.ok && (result.height === 0 || result.height >= SNAPSHOT_HEIGHT), JSON.stringify(result))
  }
  const assertReachesHead = async dataDir => {
    const node = await startJoiner(dataDir)
    t.like(await waitForStatus(node, status => status.height === height), { head, stateHash, lowest: SNAPSHOT_HEIGHT })
    await node.stop()
    t.like(await sandbox.runJson(['verify', '--data-dir', dataDir]), { ok: true, head, replayedFrom: SNAPSHOT_HEIGHT })
  }

  let storedBytes = 0
  for (const maxFraction of [0.45, 0.7]) {
    const killAtBytes = Math.max(storedBytes + 1, (maxFraction - 0.2 * random()) * snapshot.bytes)
    const node = await startJoiner('joiner')
    // Without resumption, the first count would be that of one chunk.
    const firstStatus = await waitForStatus(node, status => status.snapshot?.bytes > 0)
    t.true(
      firstStatus.snapshot.bytes >= storedBytes,
      `resumed at ${firstStatus.snapshot.bytes} of ${storedBytes} bytes`
    )
    const lastStatus = await waitForStatus(node, status => status.height > 0 || status.snapshot.bytes >= killAtBytes)
    storedBytes = lastStatus.snapshot?.bytes ?? snapshot.bytes
    await sleep(random() * 100)
    await node.stop('SIGKILL')
  }
  await assertWholeState('joiner')

  const bytesBeforeResume = proxy.bytes.down
  for (const maxDelayMs of [150, 600]) {
    const node = await startJoiner('joiner')
    await node.waitForOutput('stderr', /"phase":"importing"|already reached the pinned snapshot/)
    await sleep(random() * maxDelayMs)
    await node.stop('SIGKILL')
    await assertWholeState('joiner')
  }
  await assertReachesHead('joiner')
  const receivedBytes = proxy.bytes.down - bytesBeforeResume
  t.true(receivedBytes < snapshot.bytes * 0.7, `three restarts received ${receivedBytes} of ${snapshot.bytes} bytes`)

  await sandbox.runJson(['snapshot', 'export', 'state.bin', '--data-dir', 'joiner'])
  const importArgs = ['snapshot', 'import', 'state.bin', '--data-dir', 'importer']
  for (const trigger of ['chainmesh.json', 'chain', 'chain/snapshots']) {
    const command = sandbox.start(importArgs)
    const isTriggered = () => existsSync(sandbox.resolvePath('importer', trigger)) || command.stderr !== ''
    await waitUntil(isTriggered, POLL_INTERVAL_MS)
    await sleep(random() * 250)
    const { signal } = await command.stop('SIGKILL')
    t.log(`the import ${signal === null ? 'had ended' : 'was killed'} after ${trigger} appeared`)
  }
  t.like(await sandbox.runJson(importArgs), { id })
  await assertReachesHead('importer')
})
