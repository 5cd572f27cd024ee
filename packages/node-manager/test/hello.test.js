import { chainmesh } from '@chainmesh/node/plugins'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import packageJson from '../package.json' with { type: 'json' }
import { Status } from '../dist/pb/status.js'
import { decodeStatus, encodeStatus } from '../dist/status/messages.js'
import { addBootstrapNode, addMockStatusPeer, addPassiveNode, MINUTE } from './simulated.js'

const PROPERTY_OPTIONS = { seed: 3, numRuns: 300 }
const CONTROL_CHARACTER = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/u
const { network } = new MemoryChain()

const getPeer = (node, remoteNode) => node.services.nodeManager.get(remoteNode.id)
const requireFork = expectedFork => forkId =>
  forkId?.[0] === expectedFork ? undefined : `expected fork ${expectedFork}`

/** Asserts that `node` has neither banned nor penalised `remoteNode`. */
function assertNoPenalty(t, node, remoteNode) {
  t.deepEqual(node.describe().bans, [])
  // The weight of one error or timeout is above 1000 ms.
  t.true(node.services.nodeManager.expectedMs(remoteNode.id, 0) < 500)
}

test("peers receive each other's agent, capabilities and fork id", async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, {
      agent: 'my-chain/2.0.0',
      capabilities: ['my-chain/votes'],
      forkId: Uint8Array.of(2),
      services: { chunks: components => components.nodeManager.addCapability('chunks') ?? {} }
    })
    const peer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => peer.hasPeer(node))
    t.like(getPeer(peer, node), { agent: 'my-chain/2.0.0', capabilities: new Set(['my-chain/votes', 'chunks']) })
    t.deepEqual([getPeer(peer, node).forkId, getPeer(peer, node).limits], [Uint8Array.of(2), {}])
    t.like(getPeer(node, peer), {
      agent: `chainmesh/${packageJson.version}`,
      capabilities: new Set(),
      forkId: undefined
    })
    t.like(peer.describe().peers[0], { agent: 'my-chain/2.0.0', capabilities: ['my-chain/votes', 'chunks'] })
    const manager = peer.services.nodeManager
    t.true(manager.supports(node.id, 'chunks'))
    t.false(manager.supports(node.id, 'unknown'))
    t.false(manager.supports('disconnected peer', 'chunks'))
  }))

test('a node advertises the limits of its intake', async t =>
  simulate(1, async simulation => {
    const node = await simulation.addHost({
      services: environment =>
        chainmesh({ chain: new MemoryChain(), mempool: new MemoryPool(), maxTxBytes: 1000, nodeManager: environment })
    })
    const peer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => peer.hasPeer(node))
    t.deepEqual(getPeer(peer, node).limits, { maxTxBytes: 1000, maxBlockBytes: 16 * 2 ** 20 })
  }))

test('a hello with only network and run, as release 0.1.0 sends, offers nothing', async t =>
  simulate(1, async simulation => {
    const receivedForkIds = []
    const node = await addPassiveNode(simulation, { checkForkId: forkId => void receivedForkIds.push(forkId) })
    const peer = await addMockStatusPeer(simulation, node, Status.encode({ hello: { network, run: 1 } }))
    const { id, head, ...offer } = getPeer(node, peer)
    t.deepEqual([id, head, receivedForkIds], [peer.id, undefined, [undefined]])
    t.deepEqual(offer, { capabilities: new Set(), limits: {}, agent: undefined, forkId: undefined })
    t.like(node.describe().peers[0], { agent: null, capabilities: [] })
  }))

test('unknown status fields and an unknown goodbye code are not violations', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation)
    const peer = await addMockStatusPeer(simulation, node, Status.encode({ hello: { network, run: 1 } }))
    // Field 15, as a varint and as bytes.
    await peer.sendStatus(Uint8Array.of(0x78, 1, 0x7a, 1, 0))
    t.true(node.hasPeer(peer))
    await peer.sendStatus(Status.encode({ goodbye: { code: 'FUTURE_CODE', reason: 'test reason' } }))
    t.like(node.findDrop(peer), { by: 'them', code: 'FUTURE_CODE' })
    assertNoPenalty(t, node, peer)
  }))

for (const direction of ['inbound', 'outbound']) {
  test(`an ${direction} peer on the wrong fork is rejected, backed off, and admitted after its fork id changes`, async t =>
    simulate(1, async simulation => {
      let fork = 1
      const roles = [{ checkForkId: requireFork(2) }, { forkId: () => Uint8Array.of(fork) }]
      if (direction === 'outbound') roles.reverse()
      const listener = await addPassiveNode(simulation, roles[0])
      const dialler = await addPassiveNode(simulation, { ...roles[1], bootstrap: [listener.address] })
      const [node, peer] = direction === 'inbound' ? [listener, dialler] : [dialler, listener]
      node.services.nodeManager.on('join', () => t.is(fork, 2))
      await simulation.run(5 * MINUTE)
      t.like(node.findDrop(peer), { by: 'us', code: 'WRONG_FORK', reason: 'expected fork 2' })
      t.like(peer.findDrop(node), { by: 'them', code: 'WRONG_FORK', reason: 'expected fork 2' })
      t.true(dialler.getDialledHosts().length <= 10, 'at most one dial in 30 s')
      assertNoPenalty(t, node, peer)
      assertNoPenalty(t, peer, node)
      fork = 2
      await simulation.until(() => node.hasPeer(peer), 2 * MINUTE)
    }))
}

test('checkForkId applies to trusted peers, and not to bootstrap nodes', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const trustedPeer = await addPassiveNode(simulation)
    const node = await addPassiveNode(simulation, {
      checkForkId: requireFork(2),
      bootstrap: [bootstrapNode.address],
      trustedPeers: [trustedPeer.address]
    })
    await simulation.run(5000)
    t.like(node.describe(), { bootstrapNodes: [{ id: bootstrapNode.id }] })
    t.is(node.findDrop(trustedPeer).code, 'WRONG_FORK')
  }))

const throwError = () => {
  throw new Error('private detail')
}

for (const [description, optionName, callback, message] of [
  ['throws', 'forkId', throwError, /^forkId failed: private detail$/],
  ['returns too many bytes', 'forkId', () => new Uint8Array(257), /not 257 bytes/],
  ['throws', 'checkForkId', throwError, /^checkForkId failed: private detail$/],
  ['returns a boolean', 'checkForkId', () => false, /returned false/],
  ['is async', 'checkForkId', async () => throwError(), /must be synchronous/]
]) {
  for (const direction of ['inbound', 'outbound']) {
    test(`a ${optionName} that ${description} is reported, and the ${direction} peer is not penalised`, async t =>
      simulate(1, async simulation => {
        let isFailing = true
        const roles = [{ [optionName]: () => (isFailing ? callback() : undefined) }, {}]
        if (direction === 'outbound') roles.reverse()
        const listener = await addPassiveNode(simulation, roles[0])
        const dialler = await addPassiveNode(simulation, { ...roles[1], bootstrap: [listener.address] })
        const [node, peer] = direction === 'inbound' ? [listener, dialler] : [dialler, listener]
        const errors = []
        node.services.nodeManager.on('failure', error => errors.push(error))
        await simulation.run(10_000)
        t.is(errors[0].code, 'FORK_ID_FAILURE')
        t.regex(errors[0].message, message)
        t.like(peer.findDrop(node), { by: 'them', code: 'INTERNAL_ERROR' })
        t.notRegex(peer.findDrop(node).reason, /private detail/)
        assertNoPenalty(t, node, peer)
        assertNoPenalty(t, peer, node)
        isFailing = false
        await simulation.until(() => node.hasPeer(peer), MINUTE)
      }))
  }
}

test('the error for an invalid hello option names the option and its value', t => {
  for (const [init, message] of [
    [{ agent: '' }, /^agent .* not ""$/],
    [{ agent: 7 }, /^agent .* not 7$/],
    [{ agent: 'a\nb' }, /^agent .* not "a\uFFFDb"$/],
    [{ capabilities: 'votes' }, /^capabilities .* not "votes"$/],
    [{ capabilities: ['two words'] }, /capability .* not "two words"$/],
    [{ capabilities: [null] }, /capability .* not null$/],
    [{ forkId: 'abcd' }, /^forkId .* not "abcd"$/],
    [{ checkForkId: true }, /^checkForkId .* not true$/]
  ])
    t.throws(() => nodeManager(init), { code: 'BAD_OPTION', message })
})

test('a goodbye reason is bounded and well-formed on the wire, wherever it is truncated', t => {
  for (const reason of ['\ud83d', `${'a'.repeat(399)}😀`, '😀'.repeat(100_000)]) {
    const bytes = encodeStatus({ goodbye: { code: 'WRONG_FORK', reason } })
    t.true(bytes.byteLength < 1300)
    const { goodbye } = Status.decode(bytes)
    t.true(goodbye.reason.isWellFormed())
    t.true(Buffer.from(bytes).includes(Buffer.from(goodbye.reason)))
  }
})

test('any valid hello round-trips through the wire format', async t => {
  const createText = maxLength => fc.string({ unit: 'grapheme-ascii', minLength: 1, maxLength, size: 'max' })
  const hellos = fc.record(
    {
      network: fc.uint8Array({ minLength: 1, maxLength: 64 }),
      run: fc.nat(2 ** 32 - 1),
      capabilities: fc.array(createText(64), { maxLength: 64 }),
      limits: fc.record(
        { maxTxBytes: fc.maxSafeNat(), maxBlockBytes: fc.maxSafeNat() },
        { requiredKeys: [], noNullPrototype: true }
      ),
      agent: fc.option(createText(256), { nil: undefined }),
      forkId: fc.option(fc.uint8Array({ maxLength: 256, size: 'max' }), { nil: undefined })
    },
    { noNullPrototype: true }
  )
  await fc.assert(
    fc.property(hellos, hello => {
      t.deepEqual(decodeStatus(encodeStatus({ hello })).hello, hello)
    }),
    PROPERTY_OPTIONS
  )
})

test('any received hello decodes to bounded, printable fields, or throws PROTOCOL_VIOLATION', async t => {
  const createText = maxLength => fc.string({ unit: 'binary', maxLength, size: 'max' })
  const limit = fc.option(fc.bigInt(0n, 2n ** 64n - 1n), { nil: undefined })
  const wireHellos = fc.record({
    capabilities: fc.array(createText(16), { maxLength: 70, size: 'max' }),
    maxTxBytes: limit,
    maxBlockBytes: limit,
    agent: createText(80),
    forkId: fc.uint8Array({ maxLength: 280, size: 'max' })
  })
  const mutations = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 2 })
  const outcomes = new Set()
  await fc.assert(
    fc.property(wireHellos, mutations, (wireHello, byteChanges) => {
      const bytes = Status.encode({ hello: wireHello })
      for (const [offset, value] of byteChanges) bytes[offset % bytes.length] = value
      let hello
      try {
        hello = decodeStatus(bytes).hello
      } catch (error) {
        outcomes.add(error.code)
      }
      if (hello === undefined) return
      outcomes.add('decoded')
      const { capabilities, limits, agent = '', forkId = [] } = hello
      t.true(capabilities.length <= 64 && capabilities.every(name => name.length <= 64))
      t.true(agent.length <= 256 && forkId.length <= 256 && Object.values(limits).every(Number.isSafeInteger))
      t.notRegex(agent + capabilities.join(), CONTROL_CHARACTER)
    }),
    PROPERTY_OPTIONS
  )
  t.deepEqual([...outcomes].toSorted(), ['PROTOCOL_VIOLATION', 'decoded'])
})
