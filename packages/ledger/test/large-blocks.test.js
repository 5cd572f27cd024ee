import { createGenesis, openLedger, proposer, signTransfer, TRANSFER_BYTES } from '@chainmesh/ledger'
import { chainmesh, createNode } from '@chainmesh/node'
import { connect, loopbackHost, until } from '@chainmesh/testkit'
import test from 'ava'
import { alice, authorities, bob, createTempDirectory } from './fixtures.js'

const [key] = authorities
const genesis = createGenesis({
  blockIntervalMs: 200,
  authorities: [key.address],
  accounts: [{ address: alice.address, balance: 1_000_000n }]
})

// Three chunks.
const TRANSFER_COUNT = 300
const OPTIONS = { blockRelay: { maxPushBytes: 10 * TRANSFER_BYTES }, nodeManager: { minPeers: 0 } }

const HOST_FACTORIES = {
  createNode: async (ledger, services) => (await createNode({ ...ledger, ...OPTIONS, services })).host,
  plugins: async (ledger, services) => loopbackHost({ ...chainmesh({ ...ledger, ...OPTIONS }), ...services })
}

for (const [name, createHost] of Object.entries(HOST_FACTORIES)) {
  /** A follower's pool refuses the transfers, so that it cannot rebuild their block. */
  const startNode = async (t, { isProposer = false } = {}) => {
    const path = await createTempDirectory(t)
    const ledger = await openLedger({ path, genesis, workers: 1, minFee: isProposer ? 1n : 2n })
    const verifyManifest = ledger.chain.verifyManifest
    const manifestVerdicts = []
    ledger.chain.verifyManifest = (...args) => {
      manifestVerdicts.push(verifyManifest(...args))
      return manifestVerdicts.at(-1)
    }
    const host = await createHost(ledger, isProposer ? { proposer: proposer({ ledger, key }) } : {})
    t.teardown(async () => Promise.resolve(host.stop()).then(ledger.close))
    return { ...ledger, host, manifestVerdicts }
  }

  test.serial(`a large block crosses two hops under its authority's manifest signature, with ${name}`, async t => {
    const nodes = [await startNode(t, { isProposer: true }), await startNode(t), await startNode(t)]
    const [authority, ...followers] = nodes
    await connect(nodes[0].host, nodes[1].host)
    await connect(nodes[1].host, nodes[2].host)
    const { chain, mempool } = nodes[2]
    // Two new blocks show that the relay's channels are open, so block sync is no longer needed.
    const connectedHeight = authority.chain.status().height
    await until(chain, 'head', () => chain.status().height >= connectedHeight + 2)
    for (const { host } of followers) await host.services.blockSync.stop()

    const txs = Array.from({ length: TRANSFER_COUNT }, (_, nonce) =>
      signTransfer(alice, { network: chain.network, to: bob.publicKey, amount: 1n, fee: 1n, nonce: BigInt(nonce) })
    )
    await authority.mempool.add(txs)
    await until(chain, 'head', () => chain.findTx(mempool.id(txs.at(-1))) !== undefined)
    for (const { manifestVerdicts } of followers) t.deepEqual(manifestVerdicts, [undefined])
  })
}
