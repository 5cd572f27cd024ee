/** A failing, slow or paused local side loses no message, and costs no peer anything. */
import { ACCEPTED, sha256 } from '@chainmesh/core'
import { relay } from '@chainmesh/relay'
import { EMPTY_OFFER, ITEM_DEFAULTS, Router } from '@chainmesh/relay/internal'
import { makeBlock, seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { PeerSizeLimit } from '../dist/peer-size-limit.js'
import { encodeLargeAnnouncements, SALT } from './simulated-network.js'
import { addTxNode, createTxs, getPenalties, runSimulated } from '../../../test/support/tx-nodes.js'

/** Returns a sender, and a receiver whose `validate` throws if `shouldThrow` holds for any vote of a batch. */
async function addVoters(simulation, shouldThrow, init) {
  const addVoter = async (throwsOn, peers) => {
    const validate = votes => {
      if (votes.some(throwsOn)) throw new Error('injected validation failure')
      return votes.map(() => ACCEPTED)
    }
    return addTxNode(simulation, { peers, services: { votes: relay({ ...init, name: 'votes', validate }) } })
  }
  const sender = await addVoter(() => false)
  const receiver = await addVoter(shouldThrow, [sender])
  const failures = []
  receiver.votes.on('failure', error => failures.push(error))
  await simulation.run(3000)
  return { sender, receiver, failures }
}

test('a message whose validation throws once is reported and retried', runSimulated, async (t, simulation) => {
  let callCount = 0
  const { sender, receiver, failures } = await addVoters(simulation, () => callCount++ === 0)
  void sender.votes.publish(createTxs('vote', 1))
  await simulation.until(() => receiver.votes.counts.forwarded === 1, 1500)
  t.like(failures, [{ code: 'PORT_FAILURE', message: 'votes message validation failed: injected validation failure' }])
  t.deepEqual(getPenalties([sender, receiver]), [])
})

test(
  'a message that always throws is retried eight times, and blocks no other',
  runSimulated,
  async (t, simulation) => {
    const votes = createTxs('vote', 500)
    let throwCount = 0
    const { sender, receiver } = await addVoters(simulation, vote => votes[3].equals(vote) && ++throwCount > 0)
    void sender.votes.publish(votes)
    await simulation.until(() => receiver.votes.counts.forwarded === 499, 10_000)
    await simulation.run(3600_000)
    t.is(throwCount, 9)
  }
)

test(
  'an outage retains messages up to the quota, and limits the failure events',
  runSimulated,
  async (t, simulation) => {
    let isFailing = true
    const init = { early: { maxBytesPerPeer: 100 * 1024 } }
    const { sender, receiver, failures } = await addVoters(simulation, () => isFailing, init)
    void sender.votes.publish(createTxs('vote', 200, 512))
    await simulation.run(60_000)
    isFailing = false
    await simulation.run(31_000)
    t.is(receiver.votes.counts.forwarded, 100)
    t.true(failures.length <= 16 + 60, `${failures.length} failure events`)
  }
)

test('a block is relayed in full if the pool never answers a lookup', runSimulated, async (t, simulation) => {
  const sender = await addTxNode(simulation, { without: ['blockSync'] })
  const receiver = await addTxNode(simulation, { without: ['blockSync'], peers: [sender] })
  await simulation.run(3000)
  sender.mempool.get = async () => new Promise(() => {})
  void sender.blockRelay.publish([makeBlock(sender.chain.network, { txs: createTxs('tx', 10, 200) })])
  await t.notThrowsAsync(simulation.until(() => receiver.chain.status().height === 1, 6000))
})

/** Returns a router with one pull pending since time 0, and runs it at each multiple of 250 ms in a range. */
function createPullingRouter() {
  const silentPeers = []
  const onSilent = peer => silentPeers.push(peer)
  const router = new Router({ ...ITEM_DEFAULTS, id: sha256, maxItemBytes: 1e6, random: seededRandom(1), onSilent })
  const link = router.addPeer('peer')
  const receiver = router.openReceiver(link, { isBusy: false, write() {} }, 0)
  const announce = (label, fields) => ({
    ...EMPTY_OFFER,
    ...fields,
    announcedLarge: encodeLargeAnnouncements(createTxs(label, 1))
  })
  receiver.handleOffer(announce('tx', { salt: SALT }), undefined, 0)
  router.writeDueFrames(0)
  const run = (startMs, endMs) => {
    for (let now = startMs; now <= endMs; now += 250) router.writeDueFrames(now)
  }
  return { link, receiver, silentPeers, run }
}

test('a pull that times out while the process is paused is not reported', t => {
  const { silentPeers, run } = createPullingRouter()
  run(60_000, 70_000)
  t.deepEqual(silentPeers, [])
})

test('a pull that times out makes its peer suspect, unless reading is paused locally', t => {
  for (const isPaused of [false, true]) {
    const { link, receiver, run } = createPullingRouter()
    receiver.setReadPaused(isPaused, 0)
    run(250, 3000)
    t.is(link.suspicion.isSuspect(3000), !isPaused)
  }
})

test('the limit of a peer that advertises none is inferred within a few resets', async t => {
  const itemSize = fc.integer({ min: 1, max: 2 ** 24 })
  const offers = fc.array(fc.tuple(itemSize, fc.nat(30_000)), { maxLength: 100, size: 'max' })
  const property = fc.property(fc.integer({ min: 1024, max: 2 ** 20 }), offers, (actualLimit, sizesAndDelays) => {
    const limit = new PeerSizeLimit(16 * 1024)
    let [now, resetCount] = [0, 0]
    for (const [itemBytes, delayMs] of sizesAndDelays) {
      now += delayMs
      if (itemBytes > limit.maxBytes) continue
      limit.recordOffer(itemBytes, now)
      if (itemBytes <= actualLimit) continue
      limit.recordReset(now + 100)
      resetCount++
    }
    return resetCount <= (actualLimit >= 16 * 1024 ? 1 : 3) && limit.maxBytes >= 1024
  })
  await t.notThrowsAsync(async () => fc.assert(property, { seed: 1 }))
})
