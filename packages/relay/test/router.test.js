import { ACCEPTED, hasCode, KNOWN, packItems, sha256 } from '@chainmesh/core'
import { randomLinks, seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { ABSENT, ItemLog } from '../dist/item-log.js'
import { RelayItem } from '../dist/relay-item.js'
import { Demand, Offer } from '../dist/pb/relay.js'
import { Router } from '../dist/router.js'
import { ITEM_DEFAULTS } from '../dist/settings.js'
import { decodeOffer } from '../dist/wire.js'
import { toText, createTx } from './fixtures.js'

const createRouter = (random, init) =>
  new Router({ ...ITEM_DEFAULTS, id: sha256, maxItemBytes: 32 * 1024, random, onMissed() {}, onSilent() {}, ...init })
const createWriter = frames => ({ isBusy: false, write: frame => frames.push(frame), close() {} })
const createBatch = () => ({ bodies: [], ids: [], items: [] })

/** A network of routers with queued frames, of which each step delivers a random number. */
function createRouterNetwork(nodeCount, random, init) {
  const nodes = Array.from({ length: nodeCount }, () => ({ router: createRouter(random, init), pool: new Set() }))
  let now = 0
  const acceptItem = ({ router, pool }, body) => {
    if (pool.has(toText(body))) return KNOWN
    pool.add(toText(body))
    router.forwardItem((init?.id ?? sha256)(body), body, now)
    return ACCEPTED
  }
  const channels = randomLinks(nodeCount, 3, random).flatMap(pair => {
    const links = pair.map((node, endpointIndex) => nodes[node].router.addPeer(String(pair[1 - endpointIndex])))
    return [0, 1].map(endpointIndex => {
      const [target, offers, demands] = [nodes[pair[1 - endpointIndex]], [], []]
      links[endpointIndex].openSender(createWriter(offers))
      return {
        target,
        sender: links[endpointIndex].sender,
        receiver: target.router.openReceiver(links[1 - endpointIndex], createWriter(demands), now),
        offers,
        demands
      }
    })
  })
  const runStep = () => {
    now += random() * 40
    for (const { router } of nodes) router.writeDueFrames(now)
    for (const { target, sender, receiver, offers, demands } of channels) {
      while (demands.length > 0 && random() < 0.7) sender.handleDemand(demands.shift())
      while (offers.length > 0 && random() < 0.7) {
        const batch = createBatch()
        receiver.handleOffer(decodeOffer(offers.shift()), batch, now)
        target.router.recordVerdicts(
          batch,
          batch.bodies.map(body => acceptItem(target, body)),
          now
        )
      }
    }
  }
  return { nodes, channels, acceptItem, runStep }
}

// Produces only four distinct prefixes, so that collisions are frequent.
const computeCollidingId = body => Buffer.from(sha256(body)).fill(sha256(body)[0] & 3, 0, 4)

for (const [name, init, maxItemCount] of [
  ['', undefined, 60],
  [', even if their prefixes collide', { id: computeCollidingId }, 40]
]) {
  test(`for any delays, all items reach all nodes and every announcement is settled${name}`, async t => {
    const sizes = fc.array(fc.constantFrom(1, 250, 20_000), { minLength: 1, maxLength: maxItemCount })
    await fc.assert(
      fc.property(fc.nat(), fc.integer({ min: 2, max: 7 }), sizes, (seed, nodeCount, itemSizes) => {
        const random = seededRandom(seed)
        const { nodes, channels, acceptItem, runStep } = createRouterNetwork(nodeCount, random, init)
        itemSizes.forEach((bytes, index) => {
          acceptItem(nodes[Math.floor(random() * nodeCount)], createTx(index, bytes))
          if (random() < 0.5) runStep()
        })
        for (let stepCount = 0; stepCount < 600; stepCount++) runStep()
        t.deepEqual(
          nodes.map(({ pool }) => pool.size),
          nodes.map(() => itemSizes.length)
        )
        t.true(channels.every(({ receiver, sender }) => receiver.unsettledCount === 0 && sender.dueAt === Infinity))
      }),
      { seed: 1, numRuns: 60 }
    )
  })
}

test('any frame is either handled or throws PROTOCOL_VIOLATION', async t => {
  const createRecordsArbitrary = recordBytes =>
    fc
      .nat(3)
      .chain(recordCount =>
        fc.uint8Array({ minLength: recordCount * recordBytes, maxLength: recordCount * recordBytes })
      )
  const offerArbitrary = fc.record(
    {
      pushed: fc.uint8Array({ max: 3 }),
      labels: createRecordsArbitrary(1),
      announced: createRecordsArbitrary(10),
      announcedLarge: createRecordsArbitrary(14),
      pulled: fc.uint8Array({ max: 3 }),
      missing: createRecordsArbitrary(8)
    },
    { requiredKeys: [] }
  )
  const demandArbitrary = fc.record(
    { routes: createRecordsArbitrary(32), pulls: createRecordsArbitrary(8), settled: fc.nat(2) },
    { requiredKeys: [] }
  )
  const framesArbitrary = fc.array(
    fc.oneof(
      fc.uint8Array(),
      offerArbitrary.map(fields => Offer.encode(fields)),
      demandArbitrary.map(fields => Demand.encode(fields))
    )
  )
  await fc.assert(
    fc.property(framesArbitrary, frames => {
      const router = createRouter(seededRandom(1))
      const link = router.addPeer('peer')
      const receiver = router.openReceiver(link, createWriter([]), 0)
      link.openSender(createWriter([]))
      receiver.handleOffer(decodeOffer(Offer.encode({ salt: 1 })), createBatch(), 0)
      frames.forEach((frame, index) => {
        const now = index * 700
        for (const handleFrame of [
          () => receiver.handleOffer(decodeOffer(frame), createBatch(), now),
          () => link.sender.handleDemand(frame)
        ]) {
          try {
            handleFrame()
          } catch (error) {
            t.true(hasCode(error, 'PROTOCOL_VIOLATION'), error.stack)
          }
        }
        router.writeDueFrames(now)
      })
      router.removePeer(link, 1e6)
    }),
    { seed: 1, numRuns: 300 }
  )
})

test('the log retains the newest items within its limit, as it grows, wraps and shrinks', async t => {
  const burstArbitrary = fc.record({
    count: fc.nat(1500),
    bytes: fc.constantFrom(8, 250, 9000),
    thenWaitMs: fc.constantFrom(0, 25_000, 70_000)
  })
  await fc.assert(
    fc.property(fc.array(burstArbitrary, { maxLength: 5 }), bursts => {
      const maxBytes = 500_000
      const log = new ItemLog(maxBytes, seededRandom(1))
      const entries = []
      let now = 0
      for (const { count, bytes, thenWaitMs } of bursts) {
        for (let index = 0; index < count; index++) {
          const body = createTx(entries.length, bytes)
          entries.push({ body, appendedAt: now, item: new RelayItem(sha256(body)) })
          log.append(entries.at(-1).item, body, now)
        }
        log.expire((now += thenWaitMs))
      }
      let newerBytes = 0
      t.true(
        entries.toReversed().every(({ body, appendedAt, item }) => {
          const serial = log.findSerial(item)
          newerBytes += body.length
          const isLookupConsistent = serial === log.findByShortId(item.prefix, item.getChecksum(5), 5)
          return (
            isLookupConsistent &&
            (newerBytes <= maxBytes && now - appendedAt < 60_000
              ? packItems([body]).equals(log.getPackedBodies([serial])[0])
              : serial === ABSENT)
          )
        })
      )
    }),
    { seed: 1, numRuns: 25 }
  )
})
