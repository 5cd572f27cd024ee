import test from 'ava'
import * as fc from 'fast-check'
import { BanList } from '../dist/admission/ban-list.js'
import { AddressBook } from '../dist/discovery/address-book.js'
import { DialPlanner } from '../dist/discovery/dial-planner.js'
import { decodeAddresses, encodeAddresses, verifyRecord } from '../dist/discovery/peer-records.js'
import { LOCAL_ORIGIN } from '../dist/address-origin.js'
import { BucketedPeerTable } from '../dist/bucketed-peer-table.js'
import { PeerStats } from '../dist/peer-stats.js'
import { decodeStatus, encodeStatus } from '../dist/status/messages.js'
import { decodeStoredPeers, encodeStoredPeers } from '../dist/storage/peers-file-format.js'

const PROPERTY_OPTIONS = { seed: 2, numRuns: 200 }
const createRecord = (peer, sequence = 1n, addresses = [`/dns4/${peer}/tcp/1`]) => ({
  peer,
  sequence,
  addresses,
  bytes: peer
})
const createSource = peer => ({ peer, origin: LOCAL_ORIGIN })
const LOCAL_REQUESTER = { isLocal: true, isConnected: () => false, isHidden: () => false }
const createCyclicRng = values => {
  let index = 0
  return () => values[index++ % values.length]
}
const rngArbitrary = fc
  .array(fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true }), { minLength: 1 })
  .map(createCyclicRng)

test('any head round-trips through the wire format', async t => {
  const height = fc.maxSafeNat()
  const hash = fc.uint8Array({ minLength: 1, maxLength: 64 })
  const heads = fc.record({ height, hash, weight: fc.bigInt(0n, 2n ** 512n - 1n), finalized: height, lowest: height })
  await fc.assert(
    fc.property(heads, head => {
      t.deepEqual(decodeStatus(encodeStatus({ head })).head, { ...head })
    }),
    PROPERTY_OPTIONS
  )
})

test('random bytes decode, or throw PROTOCOL_VIOLATION', async t => {
  await fc.assert(
    fc.property(fc.uint8Array(), async bytes => {
      for (const decode of [
        decodeStatus,
        decodeAddresses,
        async recordBytes => verifyRecord(recordBytes, () => true)
      ]) {
        await (async () => decode(bytes))().catch(error => {
          t.is(error.code, 'PROTOCOL_VIOLATION')
        })
      }
    }),
    PROPERTY_OPTIONS
  )
  t.throws(() => decodeAddresses(encodeAddresses({ local: Array(33).fill(Uint8Array.of(1)), remote: [] })), {
    code: 'PROTOCOL_VIOLATION'
  })
})

test('weight reflects speed and recent requests, and penalties decay', t => {
  const [fastStats, slowStats, requestedStats, timeoutStats, errorStats] = [10, 1000, 10, 10, 10].map(elapsedMs => {
    const stats = new PeerStats()
    stats.recordReport({ type: 'delivered', bytes: 1e6, elapsedMs }, 0)
    return stats
  })
  requestedStats.recordReport({ type: 'asked' }, 0)
  timeoutStats.recordReport({ type: 'timeout', reason: '' }, 0)
  errorStats.recordReport({ type: 'error', reason: '' }, 0)
  const getWeights = now =>
    [fastStats, requestedStats, slowStats, timeoutStats, errorStats].map(stats => stats.getExpectedMs(1e5, now))
  t.deepEqual(
    getWeights(0),
    [...new Set(getWeights(0))].toSorted((a, b) => a - b)
  )
  t.is(Math.round(slowStats.getBytesPerSecond(0)), 1e6)
  t.is(new Set(getWeights(24 * 3600e3).map(Math.round)).size, 1)
})

test('weight is finite, grows with size, and never improves after a failure', async t => {
  const reports = fc.record({
    type: fc.constantFrom('asked', 'delivered', 'progress', 'timeout', 'error'),
    bytes: fc.nat(),
    elapsedMs: fc.oneof(fc.nat(), fc.constantFrom(0, -1, NaN, Infinity)),
    reason: fc.string(),
    afterMs: fc.nat(100_000)
  })
  await fc.assert(
    fc.property(fc.array(reports, { maxLength: 40, size: 'max' }), history => {
      const stats = new PeerStats()
      let now = 0
      return history.every(report => {
        const weightBefore = stats.getExpectedMs(1000, (now += report.afterMs))
        stats.recordReport(report, now)
        const weightAfter = stats.getExpectedMs(1000, now)
        return (
          Number.isFinite(weightAfter) &&
          weightAfter < stats.getExpectedMs(1e6, now) &&
          stats.changes.length <= 8 &&
          (!['timeout', 'error'].includes(report.type) || weightAfter > weightBefore)
        )
      })
    }),
    PROPERTY_OPTIONS
  )
  t.pass()
})

test('a ban lasts until the latest of its expiry times', async t => {
  await fc.assert(
    fc.property(fc.array(fc.integer({ min: 1, max: 1e9 }), { minLength: 1 }), durations => {
      const bans = new BanList()
      durations.forEach((durationMs, now) => bans.add('peer', 'test reason', durationMs, now))
      const expiresAt = Math.max(...durations.map((durationMs, now) => now + durationMs))
      t.deepEqual([bans.get('peer', expiresAt - 1)?.until, bans.get('peer', expiresAt)], [expiresAt, undefined])
    }),
    PROPERTY_OPTIONS
  )
})

test('relayed records are bounded, are not shared, and neither evict nor replace direct records', t => {
  const addressBook = new AddressBook()
  addressBook.addDirectRecord(createRecord('direct', 5n), LOCAL_ORIGIN, 'net', 0)
  addressBook.addRelayedRecord(createRecord('direct', 4n, ['/dns4/old/tcp/1']), createSource('gossip'), true)
  addressBook.addUnsignedAddresses('direct', ['/dns4/unsigned/tcp/1'], LOCAL_ORIGIN)
  for (let index = 0; index < 5000; index++)
    addressBook.addRelayedRecord(createRecord(`relayed${index}`), createSource(`source${index % 100}`), true)
  t.is(addressBook.listDialTargets().length, 1025)
  t.deepEqual(addressBook.get('direct').addresses, ['/dns4/direct/tcp/1'])
  t.deepEqual(addressBook.selectRecords('net', 0, () => 0, LOCAL_REQUESTER).local, ['direct'])
  t.deepEqual(addressBook.selectRecords('net', 25 * 3600e3, () => 0, LOCAL_REQUESTER).local, [])
})

test("a response has distinct nodes of the requester's network, up to the limit", async t => {
  await fc.assert(
    fc.property(
      fc.array(fc.constantFrom('a', 'b'), { maxLength: 150, size: 'max' }),
      rngArbitrary,
      (networks, random) => {
        const addressBook = new AddressBook()
        networks.forEach((network, index) =>
          addressBook.addDirectRecord(createRecord(`${network}${index}`), LOCAL_ORIGIN, network, 0)
        )
        const sharedRecords = addressBook.selectRecords('a', 0, random, LOCAL_REQUESTER).local
        t.true(sharedRecords.every(peer => peer.startsWith('a')))
        t.is(new Set(sharedRecords).size, Math.min(32, networks.filter(network => network === 'a').length))
      }
    ),
    PROPERTY_OPTIONS
  )
})

test('dials fill exactly the open slots, back off, and never delete a node in the met tier', async t => {
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 6 }), fc.nat(8), rngArbitrary, (minPeers, peerCount, random) => {
      const addressBook = new AddressBook()
      for (const peer of ['direct', 'banned']) addressBook.addDirectRecord(createRecord(peer), LOCAL_ORIGIN, 'net', 0)
      for (let index = 0; index < 6; index++)
        addressBook.addRelayedRecord(createRecord(`relayed${index}`), createSource(`source${index % 100}`), true)
      const planner = new DialPlanner({
        addressBook,
        bootstrap: [],
        trusted: [],
        outboundPeers: 0,
        minPeers,
        maxPeers: 8,
        random
      })
      const connectivity = {
        peerCount,
        outboundOrigins: [],
        getDiallableAt: peer => (peer === 'banned' ? Infinity : 0)
      }
      const openSlotCount = Math.max(minPeers - peerCount, 0)
      const dialTimes = []
      let maxDialCount = 0
      for (let now = 0; now < 600_000;) {
        const { dials, nextAt } = planner.planDials(connectivity, now)
        maxDialCount = Math.max(maxDialCount, dials.length + planner.planDials(connectivity, now).dials.length)
        for (const target of dials) {
          if (target.peer === 'direct') dialTimes.push(now)
          planner.onDialFailed(target, now)
          planner.onDialFinished(target)
        }
        if (dials.length === 0) now = nextAt
      }
      t.is(maxDialCount, openSlotCount)
      t.is(addressBook.get('banned').failureCount, 0)
      if (openSlotCount === 0) return
      t.true(dialTimes.length < 30 && dialTimes.at(-1) >= 540_000)
      t.deepEqual(
        addressBook
          .listDialTargets()
          .map(({ peer }) => peer)
          .toSorted(),
        ['banned', 'direct']
      )
    }),
    PROPERTY_OPTIONS
  )
})

test('a lost bootstrap node is redialled after minutes with enough peers, and immediately otherwise', t => {
  const planner = new DialPlanner({
    addressBook: new AddressBook(),
    bootstrap: [{ addresses: ['/bootstrap'] }],
    trusted: [],
    outboundPeers: 0,
    minPeers: 2,
    maxPeers: 8,
    random: () => 0
  })
  const createConnectivity = peerCount => ({ peerCount, outboundOrigins: [], getDiallableAt: () => 0 })
  const [bootstrapNode] = planner.planDials(createConnectivity(2), 0).dials
  planner.onDialConnected(bootstrapNode, 'bootstrap')
  planner.onDialFinished(bootstrapNode)
  planner.onPeerLost('bootstrap', { type: 'ended', durationMs: 60_000 }, 0)
  t.deepEqual(
    [planner.planDials(createConnectivity(2), 0).nextAt, planner.planDials(createConnectivity(1), 0).nextAt],
    [300_200, 200]
  )
})

test("a bucketed table stays within its capacities, and a flood in other buckets never evicts a bucket's only item", async t => {
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(40), fc.nat(3)), { maxLength: 200, size: 'max' }), insertions => {
      const table = new BucketedPeerTable(10, 4)
      table.put({ peer: 'honest', group: 'own' })
      for (const [peer, group] of insertions) table.put({ peer, group })
      const items = table.list()
      t.true(
        items.length <= 10 &&
          items.every(({ group }) => items.filter(otherItem => otherItem.group === group).length <= 4)
      )
      t.truthy(table.get('honest'))
    }),
    PROPERTY_OPTIONS
  )
})

test('stored peers round-trip through the file format', async t => {
  const entries = fc.record(
    {
      peer: fc.string(),
      tier: fc.constantFrom('proven', 'met', 'hearsay'),
      group: fc.string(),
      addresses: fc.array(fc.string()),
      local: fc.boolean(),
      record: fc.record({ sequence: fc.bigInt(0n, 2n ** 64n - 1n), bytes: fc.uint8Array() }, { noNullPrototype: true }),
      network: fc.uint8Array().map(bytes => String.fromCharCode(...bytes)),
      seenAt: fc.nat()
    },
    { noNullPrototype: true }
  )
  await fc.assert(
    fc.property(fc.array(entries), addresses => {
      const storedPeers = {
        network: 'ab',
        addresses,
        bans: [{ peer: 'bad', reason: '"\n', at: 1, until: 2 }],
        proven: [{ peer: 'good', group: 'own' }]
      }
      t.deepEqual(decodeStoredPeers(encodeStoredPeers(storedPeers)), storedPeers)
    }),
    PROPERTY_OPTIONS
  )
})
