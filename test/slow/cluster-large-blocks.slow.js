import { join } from 'node:path'
import { openLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'

// Even if they are split over three blocks, one exceeds the default `maxPushBytes`, which is 1,713 transfers.
const TRANSFER_COUNT = 5400

// Above every fee, so that no follower's pool can rebuild a block.
const FOLLOWER_MIN_FEE = 1_000_000n

test('the command signs the manifest of a large block, and relays it with that signature', async t => {
  const network = await createLedgerNetwork(t, { blockIntervalMs: 10_000 })
  const authority = await network.start('authority', { key: network.authorities[0] })
  const relayNode = await network.start('relay', {
    bootstrap: [authority],
    args: ['--min-fee', String(FOLLOWER_MIN_FEE)]
  })
  const path = join(network.cluster.path, 'follower')
  const ledger = await openLedger({ path, genesis: network.genesis, workers: 1, minFee: FOLLOWER_MIN_FEE })
  t.teardown(ledger.close)
  const { chain } = ledger
  const { verifyManifest } = chain
  const manifestVerdicts = []
  chain.verifyManifest = (...args) => {
    manifestVerdicts.push(verifyManifest(...args))
    return manifestVerdicts.at(-1)
  }
  const follower = await createNode({
    ...ledger,
    listen: [],
    bootstrap: [relayNode.address],
    nodeManager: { minPeers: 0 }
  })
  t.teardown(follower.stop)
  await until(chain, 'head', () => chain.status().height > 0)

  const ids = await network.sendTransfers(authority, TRANSFER_COUNT)
  await until(chain, 'head', () => ids.every(id => chain.findTx(Buffer.from(id, 'hex')) !== undefined))
  t.deepEqual(new Set(manifestVerdicts), new Set([undefined]))
  const { nodeManager } = follower.services
  t.deepEqual(
    nodeManager.list().map(({ id }) => id),
    [relayNode.ready.peerId]
  )
})
