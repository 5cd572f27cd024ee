/** The ledger's clock skew, finality and attempts, and the store's finality and side branches. */
import { sha256, toHex } from '@chainmesh/core'
import { createGenesis, openLedger, signBlock, signTransfer, getTransferId } from '@chainmesh/ledger'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { alice, authorities, bob, createTempDirectory } from '../fixtures.js'
import { createBlock, createBranch, GENESIS, openTempChain } from '../../../store/test/fixtures/chains.js'
import { testUpperBound, MIB, createArray } from '../../../../test/support/limits.js'
import { assertDelays, MIN_RANDOM } from '../../../../test/support/timing.js'

const SLOT_MS = 500

async function openTestLedger(t, init) {
  const genesis = createGenesis({
    authorities: [authorities[0].address],
    accounts: [{ address: alice.address, balance: 10n }]
  })
  const ledger = await openLedger({ path: await createTempDirectory(t), genesis, workers: 1, ...init })
  t.teardown(async () => ledger.close())
  const { network } = ledger.chain
  let tip = ledger.chain.genesis
  return {
    ...ledger,
    createNextBlock: slot => (tip = signBlock(authorities[0], { network, parent: tip, slot, txs: [] }))
  }
}

testUpperBound('ms by which a block may be ahead of the clock', 1000, async (aheadMs, t) => {
  const { chain, createNextBlock } = await openTestLedger(t, { clock: { now: () => 10 * SLOT_MS - aheadMs } })
  const [{ outcome, code }] = await chain.import([createNextBlock(10)])
  t.true(outcome === 'accepted' || code === 'FUTURE_SLOT')
  return outcome === 'accepted'
})

test('a block is final with 1,000 above it, in steps of 100', async t => {
  const { chain, createNextBlock } = await openTestLedger(t)
  for (const [height, finalized] of [
    [1099, 0],
    [1100, 100],
    [1199, 100],
    [1200, 200]
  ]) {
    const startHeight = chain.status().height + 1
    await chain.import(createArray(height + 1 - startHeight, index => createNextBlock(startHeight + index)))
    // This import is ordered after any finalisation that the previous one started.
    await chain.import([chain.get(chain.status().hash)])
    t.like(chain.status(), { height, finalized })
  }
})

/** Sends a transfer through the outbox, whose relay is the ledger's own pool. */
async function submitTransfer(t, nonce) {
  const clock = new ManualClock()
  const { chain, mempool, outbox, rpcMethods } = await openTestLedger(t, { queue: { clock, random: MIN_RANDOM } })
  outbox.start({ services: { txRelay: { publish: async txs => mempool.add(txs) } } }, error => t.fail(error.message))
  const tx = signTransfer(alice, { network: chain.network, to: bob.publicKey, amount: 1n, fee: 1n, nonce })
  await outbox.submit([tx])
  return { clock, mempool, getTxStatus: () => rpcMethods.tx_status({ id: toHex(getTransferId(tx)) }) }
}

test('a transfer is submitted 160 times, at most 30 s apart, and then needs attention', async t => {
  const { clock, getTxStatus } = await submitTransfer(t, 1n)
  await assertDelays(
    t,
    clock,
    [1000, 2000, 4000, 8000, 16_000, ...createArray(153, () => 30_000)],
    () => getTxStatus().queue.attempts
  )
  t.like(getTxStatus(), { status: 'queued', queue: { attempts: 159 } })
  await assertDelays(t, clock, [30_000], () => getTxStatus().queue.attempts)
  t.is(getTxStatus().status, 'needsAttention')
})

test('a pending transfer is looked up every 60 s', async t => {
  const { clock, mempool } = await submitTransfer(t, 0n)
  await clock.run()
  const originalHas = mempool.has.bind(mempool)
  let lookupCount = 0
  mempool.has = id => {
    lookupCount++
    return originalHas(id)
  }
  await assertDelays(t, clock, [60_000, 60_000], () => lookupCount)
})

testUpperBound(
  'blocks that a competing branch may disconnect, with a finalityDepth of 50',
  50,
  async (blockCount, t) => {
    const chain = await openTempChain(t, { finalityDepth: 50 })
    await chain.import(createBranch(GENESIS, createArray(blockCount, String)))
    return (await chain.import([createBlock(GENESIS, 'rival')]))[0].outcome === 'stored'
  }
)

test('4 GiB of side blocks are stored, and one byte more evicts the oldest', async t => {
  // Hashing every byte would take most of the time. Every block but the head is a child of the genesis.
  const getHash = block => sha256(block.subarray(0, 2))
  const bestBranch = [GENESIS, Buffer.of(0), Buffer.of(1)]
  const getLink = block => ({
    hash: getHash(block),
    parent: block.equals(bestBranch[2]) ? getHash(bestBranch[1]) : getHash(GENESIS)
  })
  const chain = await openTempChain(t, { rules: { link: getLink, txs: () => [] } })
  await chain.import(bestBranch.slice(1))
  const getStoredFlags = () => [0, 1].map(index => chain.get(getHash(Buffer.of(2, index))) !== undefined)
  for (let index = 0; index < 256; index++) await chain.import([Buffer.alloc(16 * MIB).fill(Buffer.of(2, index), 0, 2)])
  t.deepEqual(getStoredFlags(), [true, true])
  await chain.import([Buffer.of(3)])
  t.deepEqual(getStoredFlags(), [false, true])
})
