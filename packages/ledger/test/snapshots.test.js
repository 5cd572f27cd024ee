import { toHex } from '@chainmesh/core'
import { createGenesis, openLedger, proposer, signBlock, signTransfer, verifyLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { connect, until } from '@chainmesh/testkit'
import test from 'ava'
import { alice, authorities, bob, createTempDirectory } from './fixtures.js'

const [key] = authorities
const genesis = createGenesis({
  blockIntervalMs: 50,
  authorities: [key.address],
  accounts: [{ address: alice.address, balance: 1000n }]
})

/** The first block has `tx`, a payment to Bob. */
async function openTestLedger(t, init = {}) {
  const ledger = await openLedger({ path: await createTempDirectory(t), genesis, workers: 1, ...init })
  t.teardown(ledger.close)
  const { network } = ledger.chain
  const tx = signTransfer(alice, { network, to: bob.publicKey, amount: 25n, fee: 1n, nonce: 0n })
  const importBlocks = async blockCount => {
    const { hash, height } = ledger.chain.status()
    let parent = ledger.chain.get(hash)
    const slots = Array.from({ length: blockCount }, (_, index) => height + index + 1)
    await ledger.chain.import(
      slots.map(slot => (parent = signBlock(key, { network, parent, slot, txs: slot === 1 ? [tx] : [] })))
    )
  }
  return { ...ledger, tx, importBlocks }
}

test('a ledger snapshots final heights, prunes below them, and still rejects a pruned transfer', async t => {
  const { promise: firstSnapshot, resolve: onSnapshot } = Promise.withResolvers()
  const ledger = await openTestLedger(t, { snapshotInterval: 400, retainBlocks: 1, onSnapshot })
  await ledger.importBlocks(1500)
  t.is((await firstSnapshot).height, 400)
  await ledger.importBlocks(1)
  t.like(ledger.chain.status(), { height: 1501, finalized: 500, lowest: 400 })
  t.like(await ledger.mempool.add([ledger.tx]), [{ outcome: 'obsolete' }])

  await ledger.close()
  t.like(await verifyLedger({ path: ledger.path }), { ok: true, height: 1501, lowest: 400, replayedFrom: 400 })
})

test('an invalid snapshot or pruning option is named', async t => {
  const path = await createTempDirectory(t)
  for (const [name, value] of [
    ['snapshotInterval', -1],
    ['snapshotInterval', '10'],
    ['retainSnapshots', 0],
    ['retainBlocks', 1.5]
  ])
    await t.throwsAsync(openLedger({ path, genesis, [name]: value }), { code: 'BAD_OPTION', message: new RegExp(name) })
})

test('an authority signs nothing until it has restored its pinned snapshot, and then extends that chain', async t => {
  const source = await openTestLedger(t)
  await source.importBlocks(5)
  const snapshot = await source.chain.snapshots.create()
  const ledger = await openTestLedger(t)
  const { promise: firstError, resolve: onError } = Promise.withResolvers()
  // It has no bootstrap address, so only the pin distinguishes it from the first node of a new network.
  const services = { proposer: proposer({ ledger, key, onError }) }
  const node = await createNode({ ...ledger, snapshot: snapshot.id, services })
  t.teardown(node.stop)
  t.regex((await firstError).message, /waiting for a snapshot/)
  t.is(ledger.chain.status().height, 0)

  const sourceNode = await createNode(source)
  t.teardown(sourceNode.stop)
  await connect(node.host, sourceNode.host)
  await until(source.chain, 'head', () => source.chain.status().height >= 7)
  t.is(ledger.chain.status().lowest, 5)
  t.is(toHex(source.chain.hashAt(5)), toHex(snapshot.hash))
  t.is(node.status().stateHash, sourceNode.status().stateHash)
  t.is(ledger.zmqBodies.minerData(snapshot).prev_slot, 5)
})
