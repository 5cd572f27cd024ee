import { toHex } from '@chainmesh/core'
import { createGenesis, generateKey, openLedger, signBlock, signTransfer, getTransferId } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { createTempDirectory } from '../packages/store/test/fixtures/chains.js'
import { waitUntil } from './support/command.js'

const [authority, alice, bob] = [generateKey(), generateKey(), generateKey()]
const genesis = createGenesis({
  authorities: [authority.address],
  accounts: [{ address: alice.address, balance: 1000n }]
})

/** Starts a node that proposes no blocks. */
async function startLedgerNode(t, { path = createTempDirectory(t), queue } = {}) {
  const ledger = await openLedger({ path, genesis, workers: 1, queue })
  const node = await createNode({
    ...ledger,
    listen: ['/ip4/127.0.0.1/tcp/0'],
    rpc: {},
    onError: error => t.fail(error.stack)
  })
  const stopNode = async () => node.stop().then(ledger.close)
  t.teardown(stopNode)
  const client = new RpcClient(node.rpcUrl)
  const { network } = ledger.chain
  const getStatus = async tx => client.call('tx_status', { id: toHex(getTransferId(tx)) })
  return {
    ...ledger,
    node,
    stopNode,
    getStatus,
    createTransfer: (nonce, fee = 1) =>
      signTransfer(alice, { network, to: bob.publicKey, amount: 5n, fee: BigInt(fee), nonce: BigInt(nonce) }),
    createBlock: (parent, slot, txs = []) => signBlock(authority, { network, parent, slot, txs }),
    sendTx: async tx => client.call('tx_send', { tx: toHex(tx) }),
    waitForStatus: async (tx, expectedStatus, finished = false) =>
      waitUntil(async () => {
        const result = await getStatus(tx)
        return result.queue?.status === expectedStatus && result.queue.finished === finished && result
      }, 10)
  }
}

test('a rejected transfer has its cause in the response, and is never stored', async t => {
  const { node, createTransfer, sendTx, getStatus } = await startLedgerNode(t)
  const forgedTx = createTransfer(0)
  forgedTx[40] ^= 1
  await t.throwsAsync(sendTx(forgedTx), { code: 'BAD_SIGNATURE' })
  await t.throwsAsync(sendTx(createTransfer(0, 5000)), { code: 'INSUFFICIENT_BALANCE' })
  t.like(await getStatus(forgedTx), { status: 'unknown', queue: undefined })
  t.deepEqual([...new Set(Object.values(node.status().queue))], [0])
})

test('a restart returns acknowledged transfers to the pool, and retains one that is early', async t => {
  const firstNode = await startLedgerNode(t)
  const txs = [0, 1, 2, 3].map(nonce => firstNode.createTransfer(nonce))
  for (const nonce of [0, 1, 3]) await firstNode.sendTx(txs[nonce])
  await firstNode.stopNode()

  const { sendTx, getStatus, waitForStatus } = await startLedgerNode(t, { path: firstNode.path })
  t.like(await waitForStatus(txs[1], 'completed'), { status: 'pending' })
  t.like(await getStatus(txs[3]), { status: 'queued', transfer: { nonce: '3' } })
  await sendTx(txs[2])
  t.like(await waitForStatus(txs[3], 'completed'), { status: 'pending' })
})

test('a transfer that a block confirms without its having been pooled is detected immediately', async t => {
  const { chain, createBlock, createTransfer, sendTx, waitForStatus } = await startLedgerNode(t, {
    queue: { retryDelayMs: 1e9, maxRetryDelayMs: 1e9 }
  })
  await sendTx(createTransfer(1))
  await waitUntil(async () => (await waitForStatus(createTransfer(1), 'unproven')).queue.attempts === 1, 10)
  await chain.import([createBlock(chain.genesis, 1, [createTransfer(0), createTransfer(1)])])
  t.like(await waitForStatus(createTransfer(1), 'confirmed'), { status: 'confirmed' })
})

test('a reorganisation reopens a confirmed transfer, and finality finishes it', async t => {
  const firstNode = await startLedgerNode(t)
  const { chain, createBlock, createTransfer } = firstNode
  const tx = createTransfer(0)
  await firstNode.sendTx(tx)
  await chain.import([createBlock(chain.genesis, 1, [tx])])
  await firstNode.waitForStatus(tx, 'confirmed')
  const conflictingBlock = createBlock(chain.genesis, 2)
  const tip = createBlock(conflictingBlock, 3)
  await chain.import([conflictingBlock, tip])
  t.like(await firstNode.waitForStatus(tx, 'completed'), { status: 'pending' })
  await firstNode.stopNode()

  const secondNode = await startLedgerNode(t, { path: firstNode.path, queue: { followIntervalMs: 10 } })
  await secondNode.chain.import([
    createBlock(tip, 4, await waitUntil(() => secondNode.mempool.size > 0 && secondNode.mempool.select(), 10))
  ])
  await secondNode.chain.finalize(secondNode.chain.status().hash)
  t.like(await secondNode.waitForStatus(tx, 'confirmed', true), { status: 'confirmed', height: 3, final: true })
})

test('a transfer replaced by fee ends as replaced once its replacement is final', async t => {
  const { chain, createBlock, createTransfer, sendTx, getStatus, waitForStatus } = await startLedgerNode(t, {
    queue: { retryDelayMs: 10, maxRetryDelayMs: 10, maxAttempts: 1e6, followIntervalMs: 10 }
  })
  const [original, replacement] = [createTransfer(0, 1), createTransfer(0, 2)]
  await sendTx(original)
  await sendTx(replacement)
  t.like(await waitForStatus(original, 'replaced'), { status: 'replaced', queue: { error: { kind: 'doubleSpend' } } })
  await chain.import([createBlock(chain.genesis, 1, [replacement])])
  t.like(await getStatus(original), { status: 'replaced', queue: { finished: false } })
  await chain.finalize(chain.status().hash)
  t.like(await waitForStatus(original, 'replaced', true), { status: 'replaced' })
})

test('a full queue rejects a transfer before it reaches the pool, and a confirmation frees capacity', async t => {
  const { chain, createBlock, createTransfer, sendTx, getStatus, waitForStatus } = await startLedgerNode(t, {
    queue: { maxEntries: 2 }
  })
  const txs = [0, 1, 2].map(nonce => createTransfer(nonce))
  for (const tx of txs.slice(0, 2)) await sendTx(tx)
  await t.throwsAsync(sendTx(txs[2]), { code: 'QUEUE_FULL' })
  t.like(await getStatus(txs[2]), { status: 'unknown' })
  t.like(await sendTx(txs[1]), { outcome: 'known' })
  await chain.import([createBlock(chain.genesis, 1, [txs[0]])])
  await waitForStatus(txs[0], 'confirmed')
  t.like(await sendTx(txs[2]), { outcome: 'accepted' })
})

test('a transfer with a permanent nonce gap needs attention, and fails when the queue is full', async t => {
  const { createTransfer, sendTx, getStatus, waitForStatus } = await startLedgerNode(t, {
    queue: { maxEntries: 1, maxAttempts: 2, retryDelayMs: 5 }
  })
  t.like(await sendTx(createTransfer(7)), { outcome: 'early' })
  t.like(await waitForStatus(createTransfer(7), 'needsAttention'), { status: 'needsAttention' })
  t.like(await sendTx(createTransfer(0)), { outcome: 'accepted' })
  t.like(await getStatus(createTransfer(7)), { status: 'failed' })
})
