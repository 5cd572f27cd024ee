import { once } from 'node:events'
import { cp, readdir } from 'node:fs/promises'
import { join } from 'node:path'
import { toHex } from '@chainmesh/core'
import test from 'ava'
import { restoreSnapshot } from '../../store/test/fixtures/restore-snapshot.js'
import { alice, bob, carol, createTempDirectory } from './fixtures.js'
import { getTxid, POOLED_TRANSFER_BYTES, startOutbox } from './outbox-fixture.js'

const createRange = count => Array.from({ length: count }, (_, index) => index)

test('copies of a transfer take one entry, in one batch or in several at once', async t => {
  const { signPayment, sendTxs } = await startOutbox(t, { queue: { maxEntries: 2 } })
  const [first, second, third] = createRange(3).map(nonce => signPayment(nonce))
  t.deepEqual(await Promise.all([sendTxs(first, first, second, second, third), sendTxs(second, third)]), [
    ['accepted', 'known', 'accepted', 'known', 'QUEUE_FULL'],
    ['known', 'QUEUE_FULL']
  ])
})

test('a stored transfer is kept, though a reorganisation fills the queue before it is published', async t => {
  const { chain, clock, relay, signPayment, createBlock, sendTxs, getQueueStatus } = await startOutbox(t, {
    queue: { maxEntries: 1 }
  })
  await sendTxs(signPayment(0))
  await chain.import([createBlock(chain.genesis, 1, [signPayment(0)])])
  relay.gate = async () => {
    const fork = createBlock(chain.genesis, 2)
    await chain.import([fork, createBlock(fork, 3)])
    await clock.run(1)
  }
  t.deepEqual(await sendTxs(signPayment(1)), ['accepted'])
  t.deepEqual(
    [0, 1].map(nonce => getQueueStatus(signPayment(nonce))),
    ['completed', 'completed']
  )
  t.deepEqual(await sendTxs(signPayment(2)), ['QUEUE_FULL'])
})

test('a transfer that needs attention fails only for a new one, together with those that it replaced', async t => {
  const firstRun = await startOutbox(t, { queue: { maxEntries: 3, maxAttempts: 1 } })
  const { clock, signPayment, sendTxs, getQueueStatus } = firstRun
  const [cancelled, gappedTx] = [signPayment(2), signPayment(2, { fee: 2 })]
  await sendTxs(signPayment(0), cancelled)
  await sendTxs(gappedTx)
  while (getQueueStatus(gappedTx) !== 'needsAttention') await clock.run(1)
  t.deepEqual(await sendTxs(signPayment(0)), ['known'])
  t.is(getQueueStatus(gappedTx), 'needsAttention')
  t.deepEqual(await sendTxs(gappedTx, signPayment(1)), ['known', 'QUEUE_FULL'])
  await clock.run(1)
  t.deepEqual(await sendTxs(signPayment(1)), ['accepted'])
  await firstRun.close()

  const { getStatus, getPending } = await startOutbox(t, { path: firstRun.path })
  t.deepEqual(
    [cancelled, gappedTx].map(tx => getStatus(tx).status),
    ['failed', 'failed']
  )
  t.is(getPending(alice).nonce, '2')
})

test('a transfer is on the disk before it is published, and off it again before a rejection', async t => {
  const { path, relay, signPayment, sendTxs } = await startOutbox(t, { maxPoolBytes: POOLED_TRANSFER_BYTES })
  const reopenFromCopy = async () => {
    const copyDirectory = await createTempDirectory(t)
    await cp(path, copyDirectory, { recursive: true })
    return startOutbox(t, { path: copyDirectory })
  }
  const [paidTx, rejected] = [signPayment(0, { fee: 2 }), signPayment(0, { from: carol })]
  let reopenedLedger
  relay.gate = async () => {
    reopenedLedger = await reopenFromCopy()
  }
  await sendTxs(paidTx)
  t.is(reopenedLedger.getStatus(paidTx).status, 'pending')

  relay.gate = undefined
  t.deepEqual(await sendTxs(rejected), ['POOL_FULL'])
  t.is((await reopenFromCopy()).getStatus(rejected).status, 'unknown')
})

test('a transfer whose relay throws is acknowledged, and is offered again', async t => {
  const { clock, relay, signPayment, sendTxs, getStatus, getPending } = await startOutbox(t)
  relay.gate = () => {
    throw new Error('the relay failed')
  }
  t.deepEqual(await sendTxs(signPayment(0)), ['stored'])
  t.is(getPending(alice).nonce, '1')
  relay.gate = undefined
  while (getStatus(signPayment(0)).status !== 'pending') await clock.run(1000)
})

test('the pool is refilled by the time that the ledger has opened, with replacements and not what they replaced', async t => {
  const firstRun = await startOutbox(t)
  const { signPayment, sendTxs } = firstRun
  const [cancelled, replacement] = [signPayment(0, { from: carol }), signPayment(0, { from: carol, fee: 2 })]
  await sendTxs(cancelled)
  await sendTxs(...createRange(400).map(nonce => signPayment(nonce, { amount: 1 })))
  t.like(await firstRun.outbox.submit([replacement]), [{ outcome: 'accepted', replaced: getTxid(cancelled) }])
  await firstRun.close()

  const { mempool, getPending, getStatus } = await startOutbox(t, { path: firstRun.path })
  t.is(mempool.size, 401)
  t.deepEqual(getPending(alice), { nonce: '400', balance: '200' })
  t.is(getStatus(replacement).status, 'pending')
  t.like(getStatus(cancelled), { status: 'replaced', replacedBy: getTxid(replacement) })
})

test('a replacement that came from a peer survives a restart too', async t => {
  const firstRun = await startOutbox(t)
  const [cancelled, replacement] = [firstRun.signPayment(0), firstRun.signPayment(0, { fee: 2 })]
  await firstRun.sendTxs(cancelled)
  await firstRun.mempool.add([replacement])
  await firstRun.close()
  const { mempool } = await startOutbox(t, { path: firstRun.path })
  t.deepEqual(mempool.select().map(getTxid), [getTxid(replacement)])
})

test('an evicted transfer keeps its nonce and its funds, and is confirmed once the pool has capacity', async t => {
  const fixture = await startOutbox(t, { maxPoolBytes: 2 * POOLED_TRANSFER_BYTES, queue: { maxAttempts: 2 } })
  const { chain, mempool, clock, signPayment, createBlock, sendTxs, getStatus, getPending } = fixture
  const [cancelled, evicted, next] = [signPayment(0), signPayment(0, { amount: 600, fee: 2 }), signPayment(1)]
  await sendTxs(cancelled)
  await sendTxs(evicted)
  await mempool.add([0, 1].map(nonce => signPayment(nonce, { from: carol, fee: 9 })))
  t.is(getStatus(evicted).status, 'queued')
  t.deepEqual(
    [getPending(alice), getPending(bob)],
    [
      { nonce: '1', balance: '398' },
      { nonce: '0', balance: '610' }
    ]
  )
  t.deepEqual(await sendTxs(signPayment(0, { amount: 7, fee: 2 }), signPayment(1, { amount: 600 }), next), [
    'OUTRANKED',
    'INSUFFICIENT_BALANCE',
    'early'
  ])

  // The pool stays full for longer than their attempts last.
  for (let minute = 0; minute < 5; minute++) await clock.run(60_000)
  await chain.import([createBlock(chain.genesis, 1, mempool.select())])
  t.like(await mempool.add([cancelled]), [{ code: 'OUTRANKED' }])
  while (mempool.size < 2) await clock.run(60_000)
  t.deepEqual(mempool.select().map(getTxid), [evicted, next].map(getTxid))
})

test('with replace false, no pending transfer is displaced, whichever way it came', async t => {
  const { mempool, outbox, signPayment, sendTxs } = await startOutbox(t)
  const [localTx, peerTx] = [signPayment(0), signPayment(1)]
  await sendTxs(localTx)
  await mempool.add([peerTx])
  const replacements = [0, 1].map(nonce => signPayment(nonce, { fee: 5 }))
  const verdicts = await outbox.submit(replacements, undefined, [{ replace: false }, { replace: false }])
  t.deepEqual(
    verdicts.map(({ code }) => code),
    ['NONCE_PENDING', 'NONCE_PENDING']
  )
  t.deepEqual(
    (await outbox.submit(replacements)).map(({ replaced }) => replaced),
    [localTx, peerTx].map(getTxid)
  )
})

test('a replacement is rejected if the block that this node is importing contains the original', async t => {
  const { chain, outbox, signPayment, createBlock, sendTxs } = await startOutbox(t)
  await sendTxs(signPayment(0))
  const { promise: stored, resolve } = Promise.withResolvers()
  const proposal = outbox.awaitProposal(
    stored.then(() => chain.import([createBlock(chain.genesis, 1, [signPayment(0)])]))
  )
  const replacement = signPayment(0, { fee: 2 })
  const verdicts = sendTxs(replacement)
  while (outbox.find(getTxid(replacement)) === undefined) await new Promise(setImmediate)
  resolve()
  t.deepEqual(await verdicts, ['NONCE_USED'])
  await proposal
})

test('a replacement is rejected if a proposal selects the original before the pool has the replacement', async t => {
  const { chain, mempool, outbox, relay, signPayment, createBlock, sendTxs } = await startOutbox(t)
  await sendTxs(signPayment(0))
  relay.gate = async () => {
    const block = createBlock(chain.genesis, 1, mempool.select())
    void outbox.awaitProposal(once(mempool, 'added').then(() => chain.import([block])))
  }
  t.deepEqual(await sendTxs(signPayment(0, { fee: 2 })), ['NONCE_USED'])
})

test("the node's own block does not pass the precheck until it is stored", async t => {
  const { chain, outbox, createBlock } = await startOutbox(t)
  const block = createBlock(chain.genesis, 1)
  t.like(await outbox.publishProposal(block, async () => chain.precheckBlock(Buffer.from(block))), {
    code: 'OWN_BLOCK'
  })
  t.is(chain.precheckBlock(block), undefined)
})

test('the minimum fee applies to the pool, but not to blocks or acknowledged transfers', async t => {
  const firstRun = await startOutbox(t, { minFee: 0n })
  const { signPayment, createBlock } = firstRun
  await firstRun.sendTxs(signPayment(0, { fee: 0 }))
  await firstRun.close()

  const { chain, mempool, sendTxs, getStatus } = await startOutbox(t, { path: firstRun.path })
  t.is(getStatus(signPayment(0, { fee: 0 })).status, 'pending')
  const zeroFeeTx = signPayment(0, { from: bob, amount: 0, fee: 0 })
  t.deepEqual(await sendTxs(zeroFeeTx), ['FEE_TOO_LOW'])
  t.like(await mempool.add([zeroFeeTx]), [{ outcome: 'refused', code: 'FEE_TOO_LOW' }])
  t.like(await chain.import([createBlock(chain.genesis, 1, [zeroFeeTx])]), [{ outcome: 'accepted' }])
})

test('confirmed transfers that are not final never fill the queue, and a reorganisation still finds them', async t => {
  const init = { maxPoolBytes: 5 * POOLED_TRANSFER_BYTES, queue: { maxEntries: 20, maxRemembered: 2 } }
  const firstRun = await startOutbox(t, init)
  const txs = createRange(40).map(nonce => firstRun.signPayment(nonce))
  let slot = 0
  const confirmPool = async ({ chain, mempool, createBlock }) =>
    chain.import([createBlock(chain.get(chain.status().hash), ++slot, mempool.select())])
  for (const tx of txs) {
    t.deepEqual(await firstRun.sendTxs(tx), ['accepted'])
    await confirmPool(firstRun)
  }
  // The outbox stops before the reorganisation, and the pool is too small to readmit all the transfers.
  await firstRun.outbox.stop()
  let parent = firstRun.chain.genesis
  await firstRun.chain.import(createRange(41).map(() => (parent = firstRun.createBlock(parent, ++slot))))
  await firstRun.close()

  const secondRun = await startOutbox(t, { ...init, path: firstRun.path })
  while (!txs.every(tx => secondRun.getStatus(tx).status === 'confirmed')) {
    await secondRun.clock.run(1000)
    await confirmPool(secondRun)
  }
  t.deepEqual(await secondRun.sendTxs(secondRun.signPayment(40)), ['accepted'])
  const listSegments = async () => readdir(join(firstRun.path, 'queue', 'confirmed'))
  t.not((await listSegments()).length, 0)
  await secondRun.chain.finalize(secondRun.chain.status().hash)
  await confirmPool(secondRun)
  await secondRun.close()
  t.deepEqual([await listSegments(), secondRun.errors], [[], []])
})

/** Returns a block with `txs`, and more descendants than the store keeps the hashes of. */
function createLongBranch({ chain, createBlock }, txs) {
  const { hash, height } = chain.status()
  let parent = chain.get(hash)
  return createRange(400).map(index => (parent = createBlock(parent, height + index + 1, index === 0 ? txs : [])))
}

const PRUNED = { retainBlocks: 1, snapshotInterval: 0 }

test('a transfer that is pruned before the queue finds it final stays confirmed, also after a restart', async t => {
  const path = await createTempDirectory(t)
  const first = await startOutbox(t, { path, ...PRUNED })
  const [paid, lost, untracked] = [first.signPayment(0), first.signPayment(1), first.signPayment(0, { from: carol })]
  await first.sendTxs(paid, lost)
  await first.chain.import(createLongBranch(first, [paid, first.signPayment(1, { amount: 6 }), untracked]))
  await first.clock.run(1)
  await first.chain.finalize(first.chain.status().hash)
  t.like(first.getStatus(paid), { status: 'confirmed', height: 1, final: true })
  await first.close()

  const { chain, clock, mempool, outbox, rpcMethods, sendTxs, getStatus } = await startOutbox(t, { path, ...PRUNED })
  await clock.run(1)
  const { lowest } = chain.status()
  t.like(getStatus(paid), { status: 'confirmed', height: 1, lowest, queue: { status: 'confirmed', finished: true } })
  t.like(getStatus(lost), { status: 'replaced', queue: { status: 'replaced', finished: true } })
  t.deepEqual(getStatus(untracked), { id: getTxid(untracked), status: 'unknown', lowest })
  t.deepEqual(await sendTxs(paid, lost), ['known', 'NONCE_USED'])
  t.regex((await outbox.submit([untracked]))[0].reason, new RegExp(`may itself be confirmed below height ${lowest}`))
  t.is(mempool.size, 0)
  t.like(
    t.throws(() => rpcMethods.block_get({ height: 1 })),
    { code: 'PRUNED', lowest }
  )
  t.like(
    t.throws(() => rpcMethods.block_get({ hash: toHex(chain.hashAt(lowest - 1)) })),
    { code: 'PRUNED', lowest }
  )
  t.is(rpcMethods.block_get({ height: 0 }).height, 0)
})

test('a transfer whose nonce a snapshot has used needs attention, and the next one is still pooled', async t => {
  const path = await createTempDirectory(t)
  const [source, first] = [await startOutbox(t), await startOutbox(t, { path })]
  const txs = createRange(2).map(nonce => first.signPayment(nonce))
  await first.sendTxs(...txs)
  await source.chain.import(createLongBranch(source, [txs[0]]))
  await restoreSnapshot(first.chain, source.chain)
  const assertStatuses = async ({ clock, mempool, getStatus }) => {
    await mempool.waitForUpdates()
    await clock.run(1)
    t.like(txs.map(getStatus), [
      { status: 'needsAttention', queue: { status: 'needsAttention' } },
      { status: 'pending' }
    ])
    t.regex(getStatus(txs[0]).queue.error.reason, /below height 400, where blocks are pruned/)
  }
  await assertStatuses(first)
  await first.chain.import(createLongBranch(first, []).slice(0, 1))
  await first.close()
  await assertStatuses(await startOutbox(t, { path }))
})

test('archived transfers whose blocks are pruned do not return to the queue', async t => {
  const fixture = await startOutbox(t, { ...PRUNED, queue: { maxEntries: 1, maxRemembered: 1 } })
  const { chain, clock, path, outbox, signPayment, createBlock, sendTxs } = fixture
  for (const nonce of createRange(6)) {
    t.deepEqual(await sendTxs(signPayment(nonce)), ['accepted'])
    await chain.import([createBlock(chain.get(chain.status().hash), nonce + 1, [signPayment(nonce)])])
  }
  const listSegments = async () => readdir(join(path, 'queue/confirmed'))
  t.not((await listSegments()).length, 0)
  await chain.import(createLongBranch(fixture, []))
  await chain.finalize(chain.status().hash)
  await chain.import(createLongBranch(fixture, []).slice(0, 1))
  await outbox.stop()
  t.deepEqual(await listSegments(), [])
  await outbox.open()
  await clock.run(1)
  t.like(outbox.counts, { replaced: 0, needsAttention: 0 })
})
