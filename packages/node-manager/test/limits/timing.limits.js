/** The back-offs, timeouts and decay rates of the node manager. */
import { Channel } from '@chainmesh/core'
import { multiaddr } from '@multiformats/multiaddr'
import { AddressBook } from '../../dist/discovery/address-book.js'
import { DialPlanner } from '../../dist/discovery/dial-planner.js'
import { PeerEvaluator } from '../../dist/peer-evaluator.js'
import { PeerStats } from '../../dist/peer-stats.js'
import { LivenessMonitor } from '../../dist/status/liveness-monitor.js'
import { decodeStatus, encodeStatus } from '../../dist/status/messages.js'
import { addMockAddressSource, addPassiveNode, createMockService } from '../simulated.js'
import { testUpperBound, ZERO_DELAY_LINK, createArray } from '../../../../test/support/limits.js'
import {
  getBackoffDelays,
  findFirstMs,
  getIntervals,
  HOUR,
  JITTERS,
  MINUTE,
  measureMsToSettle,
  measureMsUntil,
  waitForever,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

const ADDRESS = '/ip4/20.0.0.1/tcp/1'
const ORIGIN = { isLocal: false, subnet: 'a subnet' }
const createRecord = peer => ({ peer, sequence: 1n, addresses: [ADDRESS], bytes: new Uint8Array(200) })
const createConnectivity = peerCount => ({ peerCount, outboundOrigins: [], getDiallableAt: () => 0 })

/** Creates a planner with a `minPeers` of 2, and one address in each of `tiers`, whose peer id is the tier's name. */
function createPlanner(tiers, init) {
  const addressBook = new AddressBook()
  if (tiers.includes('met')) addressBook.addDirectRecord(createRecord('met'), ORIGIN, 'network', 0)
  if (tiers.includes('proven')) addressBook.recordDialSuccess('proven', ADDRESS)
  if (tiers.includes('hearsay'))
    addressBook.addRelayedRecord(createRecord('hearsay'), { peer: 'source', origin: ORIGIN }, false)
  const planner = new DialPlanner({
    addressBook,
    bootstrap: [],
    trusted: [],
    minPeers: 2,
    maxPeers: 50,
    outboundPeers: 0,
    random: () => 0,
    ...init
  })
  return { addressBook, planner }
}

/** The back-off delay after each of `dialFailures`. */
function getDelaysAfter(tier, dialFailures, random) {
  const { planner } = createPlanner([tier], { random })
  return dialFailures.map(failure => {
    planner.onPeerLost(tier, failure, 0)
    return planner.planDials(createConnectivity(1), 0).nextAt
  })
}
const createDialFailures = failureCount => createArray(failureCount, () => ({ type: 'unreachable' }))

for (const [jitter, random, jitterFactor] of JITTERS) {
  for (const [description, delaysMs, measureDelays] of [
    ['failed dials', getBackoffDelays(200, MINUTE), () => getDelaysAfter('met', createDialFailures(11), random)],
    [
      'failed dials of a previously reachable address',
      getBackoffDelays(200, 20 * SECOND),
      () => getDelaysAfter('proven', createDialFailures(9), random)
    ],
    [
      'failures 100 and 101 of a previously reachable address',
      [20 * SECOND, MINUTE],
      () => getDelaysAfter('proven', createDialFailures(101), random).slice(-2)
    ],
    [
      'connections that lasted 0, 29,999 and 30,000 ms',
      [200, 400, 200],
      () =>
        getDelaysAfter(
          'met',
          [0, 29_999, 30_000].map(durationMs => ({ type: 'ended', durationMs })),
          random
        )
    ],
    ['a handshake with an incompatible host', [HOUR], () => getDelaysAfter('met', [{ type: 'incompatible' }], random)],
    [
      'an incompatible or replaced peer at a previously reachable address',
      [MINUTE, MINUTE],
      () => getDelaysAfter('proven', [{ type: 'incompatible' }, { type: 'replaced' }], random)
    ]
  ])
    testDuration(
      `with ${jitter} jitter, after ${description}`,
      delaysMs.map(elapsedMs => elapsedMs * jitterFactor),
      measureDelays
    )
}

testUpperBound('failed dials before an unverified address is deleted', 8, failureCount => {
  const { addressBook, planner } = createPlanner(['hearsay'])
  for (const failure of createDialFailures(failureCount)) planner.onPeerLost('hearsay', failure, 0)
  return addressBook.get('hearsay') !== undefined
})

testDuration('a replaced peer is deprioritised', 10 * MINUTE, () =>
  findFirstMs(elapsedMs => {
    const { planner } = createPlanner(['proven', 'hearsay'])
    planner.onPeerLost('proven', { type: 'replaced' }, 0)
    return planner.planDials(createConnectivity(1), elapsedMs).dials[0].peer === 'proven'
  })
)

testDuration('extra redial delay for a lost bootstrap node, with enough peers', 5 * MINUTE, () => {
  const { planner } = createPlanner([], { bootstrap: [{ addresses: [ADDRESS] }] })
  const [target] = planner.planDials(createConnectivity(0), 0).dials
  planner.onDialConnected(target, 'bootstrap')
  planner.onDialFinished(target)
  planner.onPeerLost('bootstrap', { type: 'ended', durationMs: HOUR }, 0)
  return planner.planDials(createConnectivity(2), 0).nextAt - 200
})

testDuration("a disconnected node's record is shared", 24 * HOUR, () =>
  findFirstMs(elapsedMs => {
    const { local, remote } = createPlanner(['met']).addressBook.selectRecords('network', elapsedMs, () => 0, {
      isLocal: false,
      isConnected: () => false,
      isHidden: () => false
    })
    return local.length + remote.length === 0
  })
)

for (const [
  description,
  halfLifeMs,
  report,
  readValue = (stats, elapsedMs) => stats.getExpectedMs(0, elapsedMs) - 50
] of [
  ['a request', SECOND, { type: 'asked' }],
  ['a timeout', MINUTE, { type: 'timeout', reason: 'test reason' }],
  ['an error', 5 * MINUTE, { type: 'error', reason: 'test reason' }],
  ['a failure', MINUTE, { type: 'failure', reason: 'test reason' }],
  ['a busy response', 5 * SECOND, { type: 'busy' }],
  [
    'a delivery',
    MINUTE,
    { type: 'delivered', bytes: 1e6, elapsedMs: 0 },
    (stats, elapsedMs) => Math.round(1e9 / (stats.getExpectedMs(1e6, elapsedMs) - 50) - 1e6)
  ]
]) {
  testDuration(`the half-life of ${description}`, halfLifeMs, () => {
    const stats = new PeerStats()
    stats.recordReport(report, 0)
    return findFirstMs(elapsedMs => readValue(stats, elapsedMs) <= readValue(stats, 0) / 2)
  })
}

/**
 * Whether a peer that times out in `evaluationCount` evaluations is replaced. `history` lists a second peer's reports
 * with their ages.
 */
function isSlowPeerReplaced(history, evaluationCount = 5) {
  const evaluator = new PeerEvaluator()
  const connectedPeers = ['slow', 'other'].map(id => ({ id, peer: {}, stats: new PeerStats() }))
  for (const [agoMs, report] of history) connectedPeers[1].stats.recordReport(report, HOUR - agoMs)
  const evaluatePeers = () => evaluator.evaluatePeers(connectedPeers, undefined, () => false, HOUR).drops
  evaluatePeers()
  return (
    createArray(evaluationCount, () => {
      connectedPeers[0].stats.recordReport({ type: 'timeout', reason: 'test reason' }, HOUR)
      return evaluatePeers()
    }).at(-1)[0]?.goodbye.code === 'SLOW'
  )
}
const createDeliveryReport = (elapsedMs = 1) => ({ type: 'delivered', bytes: 1, elapsedMs })
testUpperBound(
  'evaluations with timeouts before a peer is replaced',
  4,
  evaluationCount => !isSlowPeerReplaced([[0, createDeliveryReport()]], evaluationCount)
)
testUpperBound('ms since the last response of a responsive peer', 30 * SECOND, elapsedMs =>
  isSlowPeerReplaced([[elapsedMs, createDeliveryReport()]])
)
testUpperBound('response time in ms of a responsive peer', 3 * SECOND, elapsedMs =>
  isSlowPeerReplaced([[0, createDeliveryReport(elapsedMs)]])
)
testUpperBound(
  'ms after a timeout for which a peer is not responsive',
  MINUTE,
  elapsedMs =>
    !isSlowPeerReplaced([
      [elapsedMs, { type: 'timeout', reason: 'test reason' }],
      [0, createDeliveryReport()]
    ])
)

const addZeroLatencyNode = async (simulation, init, addHost = addPassiveNode) =>
  Object.assign(await addHost(simulation, { bytesPerSecond: Infinity, ...init }), { latencyMs: 0 })

/** Adds a node and the peer that it dials, and returns when the peer has joined. */
async function addPair(simulation, { localInit, remoteInit, addHost } = {}) {
  const peer = await addZeroLatencyNode(simulation, remoteInit, addHost)
  const node = await addZeroLatencyNode(simulation, { bootstrap: [peer.address], ...localInit })
  await simulation.until(() => node.hasPeer(peer))
  return { node, peer }
}

testDuration(
  'until the first evaluation',
  10 * SECOND,
  withSimulation(async simulation => {
    const { node, peer } = await addPair(simulation)
    createArray(9, () => node.report(peer, { type: 'error', reason: 'test reason' }))
    return measureMsUntil(simulation, () => node.findDrop(peer)?.code === 'FAULTY')
  })
)

testDuration(
  'until a peer with no errors is proven good',
  10 * MINUTE,
  withSimulation(async simulation => {
    const { node } = await addPair(simulation)
    return measureMsUntil(simulation, () => node.describe().peers[0].proven)
  })
)

testDuration(
  'until a stuck peer is replaced, from the first evaluation in which it is outpaced',
  2 * MINUTE,
  withSimulation(async simulation => {
    const { node, peer } = await addPair(simulation)
    for (let index = 0; index < 20; index++) simulation.clock.after((15 + 10 * index) * SECOND, node.appendBlock)
    await simulation.run(20 * SECOND)
    return measureMsUntil(simulation, () => node.findDrop(peer)?.code === 'STUCK')
  })
)

testDuration(
  'between requests for addresses',
  getBackoffDelays(500, MINUTE),
  withSimulation(async simulation => {
    const requestTimes = []
    const getRecords = () => {
      requestTimes.push(simulation.clock.now())
      return []
    }
    await addPair(simulation, {
      localInit: { minPeers: 8 },
      addHost: async (_, init) => addMockAddressSource(simulation, getRecords, init)
    })
    await simulation.until(() => requestTimes.length === 10)
    return getIntervals(requestTimes)
  })
)

testDuration(
  'an address request with no response',
  30 * SECOND,
  withSimulation(async simulation => {
    let requestChannel
    const unresponsiveService = createMockService('peers', async channel => waitForever((requestChannel = channel)))
    await addPair(simulation, { localInit: { minPeers: 8 }, remoteInit: { services: { unresponsiveService } } })
    await simulation.until(() => requestChannel !== undefined)
    return measureMsToSettle(simulation, requestChannel.closed)
  })
)

testDuration(
  'a request for addresses that is never closed',
  30 * SECOND,
  withSimulation(async simulation => {
    const { node, peer } = await addPair(simulation)
    const stream = await simulation.settle(peer.services.nodeManager.openStream(node.id, '/chainmesh/peers/1.0.0'))
    return measureMsUntil(simulation, () => stream.status !== 'open')
  })
)

/**
 * Runs `scenario` with a node and a mock peer, which sends a hello in `connectMockPeer`, records messages and never
 * responds.
 */
const withMockPeer = scenario =>
  withSimulation(async (simulation, elapsedMs) => {
    const { clock } = simulation
    const node = await addZeroLatencyNode(simulation)
    const mockPeer = await simulation.addHost({
      ...ZERO_DELAY_LINK,
      services: () => ({ probe: components => ({ components }) })
    })
    const receivedMessages = []
    async function connectMockPeer() {
      const connection = await simulation.settle(
        mockPeer.services.probe.components.connectionManager.openConnection(multiaddr(node.address))
      )
      const channel = new Channel(await simulation.settle(connection.newStream('/chainmesh/status/1.0.0')), {
        clock,
        maxMessageBytes: 1e6
      })
      const readMessages = async () => {
        for await (const message of channel) receivedMessages.push({ ...decodeStatus(message), at: clock.now() })
      }
      readMessages().catch(() => {})
      await channel.write(
        encodeStatus({ hello: { network: node.init.chain.network, run: 1 }, head: node.init.chain.status() })
      )
      await simulation.run(0)
      return { connection, channel }
    }
    const getReceiveTimes = field =>
      receivedMessages.filter(message => message[field] !== undefined).map(({ at }) => at)
    return scenario({ simulation, node, mockPeer, connectMockPeer, getReceiveTimes, ms: elapsedMs })
  })

testDuration(
  'between pings',
  [5 * SECOND, 5 * SECOND],
  withMockPeer(async ({ simulation, connectMockPeer, getReceiveTimes }) => {
    await connectMockPeer()
    await simulation.until(() => getReceiveTimes('ping').length === 3)
    return getIntervals(getReceiveTimes('ping'))
  })
)

testDuration(
  'between heads',
  [50, 50],
  withMockPeer(async ({ simulation, node, connectMockPeer, getReceiveTimes }) => {
    await connectMockPeer()
    await simulation.run(SECOND)
    const initialCount = getReceiveTimes('head').length
    while (getReceiveTimes('head').length < initialCount + 3)
      await node.appendBlock().then(async () => simulation.run(7))
    return getIntervals(getReceiveTimes('head').slice(initialCount))
  })
)

testDuration(
  'from a goodbye until its sender disconnects',
  2 * SECOND,
  withMockPeer(async ({ simulation, node, mockPeer, connectMockPeer }) => {
    const { connection } = await connectMockPeer()
    node.services.nodeManager.ban(mockPeer.id, 'test reason')
    return measureMsUntil(simulation, () => connection.status !== 'open')
  })
)

testUpperBound(
  'ms of a ban',
  HOUR - 1,
  withMockPeer(async ({ simulation, node, mockPeer, connectMockPeer, ms: elapsedMs }) => {
    node.services.nodeManager.ban(mockPeer.id, 'test reason')
    await simulation.run(elapsedMs)
    await connectMockPeer()
    return !node.hasPeer(mockPeer)
  })
)

testDuration(
  'idle timeout of a congested connection, from the first missed ping',
  MINUTE,
  withMockPeer(async ({ simulation, node, mockPeer, connectMockPeer }) => {
    const { channel } = await connectMockPeer()
    await simulation.run(9 * SECOND)
    await channel.write(encodeStatus({ pong: 2 }))
    await simulation.run(SECOND)
    return measureMsUntil(simulation, () => node.findDrop(mockPeer)?.code === 'TIMEOUT')
  })
)

testUpperBound('pings, 5 s apart, for which a connection counts as congested', 59, pingCount => {
  const liveness = new LivenessMonitor()
  const completePing = () => {
    liveness.recordPong(liveness.recordPing(0), 0)
    liveness.recordActivity()
  }
  // One late pong, then timely ones, then the 20 s of inactivity after which an uncongested connection times out.
  liveness.recordPing(0)
  createArray(1 + pingCount - 4, completePing)
  createArray(4, () => liveness.recordPing(0))
  return !liveness.isTimedOut
})

for (const [description, intervalMs, shouldFail] of [
  ['a save', SECOND, false],
  ['a failed save', 30 * SECOND, true]
]) {
  testDuration(
    `from ${description} to the next`,
    intervalMs,
    withSimulation(async (simulation, t) => {
      let saveCount = 0
      const save = () => {
        if (++saveCount === 1 && shouldFail) throw new Error('the disk is full')
      }
      const { nodeManager } = (await addZeroLatencyNode(simulation, { storage: { load: () => undefined, save } }))
        .services
      nodeManager.ban('one', 'test reason')
      t.is(await measureMsUntil(simulation, () => saveCount === 1), 0)
      nodeManager.ban('another', 'test reason')
      return measureMsUntil(simulation, () => saveCount === 2)
    })
  )
}
