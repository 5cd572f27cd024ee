import { once } from 'node:events'
import { ACCEPTED, early, invalid, obsolete, refused, sha256, STORED } from '@chainmesh/core'
import { intake, LOCAL } from '@chainmesh/intake'
import { PORT_BACKOFF_MS } from '@chainmesh/intake/internal'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, makeBlock, makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { RecordingPeers } from './recording-peers.js'

const INVALID_VERDICT = invalid('BAD', 'rejected by the test rules')
const createSource = peer => ({ via: 'relay', peer })
const toBuffers = (...texts) => texts.map(text => Buffer.from(text))
const toText = item => Buffer.from(item).toString()
const getOutcomes = verdicts => verdicts.map(({ outcome }) => outcome)

/** The transaction `c<a,b` has the name `c`, and needs `a` and `b` in the pool or in a block. */
function createFixture(init = {}) {
  const getTxName = tx => toText(tx).split('<')[0]
  const providedNames = new Set()
  const node = {
    peers: new RecordingPeers(),
    chain: new MemoryChain(),
    getVerdict: () => undefined,
    validated: [],
    accepted: [],
    failures: []
  }
  node.mempool = new MemoryPool({
    provides: tx => toBuffers(getTxName(tx)),
    judge(tx) {
      node.validated.push(getTxName(tx))
      const missingNames =
        toText(tx)
          .split('<')[1]
          ?.split(',')
          .filter(name => !providedNames.has(name)) ?? []
      const verdict =
        missingNames.length > 0 ? early(...toBuffers(...missingNames)) : (node.getVerdict(getTxName(tx)) ?? ACCEPTED)
      if (verdict === ACCEPTED) providedNames.add(getTxName(tx))
      return verdict
    }
  })
  node.chain.on('head', headChange => {
    headChange.provides = headChange.connected.flatMap(({ txs }) => txs)
    for (const tx of headChange.provides) providedNames.add(toText(tx))
  })
  const logger = { forComponent: () => ({ error() {} }) }
  node.service = intake({ chain: node.chain, mempool: node.mempool, ...init })({ nodeManager: node.peers, logger })
  node.service.start()
  const { txs, blocks } = node.service
  txs.on('accepted', arrivals => node.accepted.push(...arrivals.map(({ item }) => getTxName(item))))
  for (const queue of [txs, blocks]) queue.on('failure', ({ code }) => node.failures.push(code))
  return Object.assign(node, {
    txs,
    blocks,
    submit: async (peer, ...texts) => txs.submit(toBuffers(...texts), peer ? createSource(peer) : LOCAL)
  })
}

/** Makes the pool validate immediately, but delay its verdicts until the returned function is called. */
function delayVerdicts(mempool) {
  const verdictsReleased = Promise.withResolvers()
  mempool.add = async (...args) => {
    delete mempool.add
    const verdicts = mempool.add(...args)
    await verdictsReleased.promise
    return verdicts
  }
  return verdictsReleased.resolve
}

test('duplicates in a batch, in flight or submitted later are validated once and emitted once', async t => {
  const node = createFixture()
  const releaseVerdicts = delayVerdicts(node.mempool)
  const submissions = [node.submit('p', 'a', 'a', 'b'), node.submit('q', 'b', 'c')]
  releaseVerdicts()
  t.deepEqual((await Promise.all(submissions)).map(getOutcomes), [
    ['accepted', 'known', 'accepted'],
    ['known', 'accepted']
  ])
  t.deepEqual(getOutcomes(await node.submit('r', 'a')), ['known'])
  t.deepEqual(
    [node.validated, node.accepted.toSorted()],
    [
      ['a', 'b', 'c'],
      ['a', 'b', 'c']
    ]
  )
})

test('only an invalid item is penalised, for every sender, and it is validated once', async t => {
  const node = createFixture({ maxTxBytes: 20 })
  node.getVerdict = name =>
    ({ bad: INVALID_VERDICT, full: refused('FULL', 'full'), spent: obsolete('SPENT', 'spent'), queued: STORED })[name]
  const verdicts = await node.submit('honest', 'full', 'spent', 'queued', 'b<a', 'x'.repeat(21))
  t.deepEqual(
    verdicts.map(({ code, outcome }) => code ?? outcome),
    ['FULL', 'SPENT', 'stored', 'early', 'TOO_LARGE']
  )
  await Promise.all([node.submit('first', 'bad'), node.submit('concurrent', 'bad')])
  await node.submit('later', 'bad')
  t.deepEqual(await node.submit(undefined, 'bad'), [INVALID_VERDICT])
  t.deepEqual(node.peers.reports, ['first invalid', 'concurrent invalid', 'later invalid'])
  t.deepEqual([node.validated, node.accepted], [['full', 'spent', 'queued', 'b', 'bad'], []])
})

test('a refused item may be submitted again', async t => {
  const node = createFixture()
  node.getVerdict = () => refused('FULL', 'full')
  await node.submit('p', 'a')
  node.getVerdict = () => ACCEPTED
  t.deepEqual(await node.submit('p', 'a'), [ACCEPTED])
})

test('an early item is retried only after the pool and a block have provided all its needs', async t => {
  const node = createFixture()
  await node.submit('p', 'c<a,b')
  await node.submit('q', 'a')
  await node.peers.clock.run()
  t.deepEqual((await node.submit('q', 'c<a,b'))[0].needs.map(toText), ['b'])
  t.deepEqual(node.validated, ['c', 'a'])

  const acceptedEvent = once(node.txs, 'accepted')
  await node.chain.import([makeBlock(node.chain.network, { txs: toBuffers('b') })])
  await node.peers.clock.run()
  t.deepEqual((await acceptedEvent)[0][0].source, createSource('p'))
  t.deepEqual([node.accepted, node.txs.waiting, node.peers.reports], [['a', 'c'], 0, []])
})

test('a hundred consecutive nonces, shuffled among three peers, are accepted in order', async t => {
  const node = createFixture()
  const nonces = Array.from({ length: 100 }, (_, nonce) => nonce)
  await Promise.all(
    nonces
      .map(index => (index * 37 + 5) % 100)
      .map(async nonce => node.submit(`p${nonce % 3}`, nonce === 0 ? '0' : `${nonce}<${nonce - 1}`))
  )
  await node.peers.clock.run()
  t.deepEqual(node.accepted, nonces.map(String))
})

test('a key that is provided while the port is validating an early item is not missed', async t => {
  const node = createFixture()
  const releaseVerdicts = delayVerdicts(node.mempool)
  const child = node.submit('p', 'b<a')
  await node.submit('q', 'a')
  releaseVerdicts()
  await child
  await node.peers.clock.run()
  t.deepEqual(node.accepted, ['a', 'b'])
})

test('an invalid orphan penalises its sender, not the sender of its parent', async t => {
  const node = createFixture()
  node.getVerdict = name => (name === 'b' ? INVALID_VERDICT : ACCEPTED)
  await node.submit('malicious', 'b<a')
  await node.submit('honest', 'a')
  await node.peers.clock.run()
  t.deepEqual(node.peers.reports, ['malicious invalid'])
})

test('a peer that floods early items exhausts only its own limit', async t => {
  const node = createFixture({ earlyTxs: { maxBytesPerPeer: 2000 } })
  const floodVerdicts = await node.submit('flooder', ...Array.from({ length: 15 }, (_, index) => `${index}<never`))
  t.is(floodVerdicts.at(-1).code, 'TOO_MANY_EARLY')
  t.deepEqual(getOutcomes(await node.submit('honest', 'b<a')), ['early'])
  t.deepEqual(node.peers.reports, [])
})

test('an early item expires without a penalty, and may be submitted again', async t => {
  const node = createFixture({ earlyTxs: { timeoutMs: 1000 } })
  await node.submit('p', 'b<a')
  await node.peers.clock.run(999)
  t.is(node.txs.waiting, 1)
  await node.peers.clock.run(1)
  t.is(node.txs.waiting, 0)
  t.deepEqual(getOutcomes(await node.submit('p', 'a', 'b<a')), ['accepted', 'accepted'])
  t.deepEqual(node.peers.reports, [])
})

test('a block is not delayed by many expensive orphans that become ready at once', async t => {
  const node = createFixture()
  await node.submit('p', ...Array.from({ length: 500 }, (_, index) => `${index}<a`))
  await node.submit('p', 'a')
  node.getVerdict = () => {
    node.peers.clock.skip(5)
  }
  let acceptedBeforeBlock
  node.blocks.on('accepted', () => {
    acceptedBeforeBlock = node.accepted.length
  })
  node.peers.clock.after(1, () => node.blocks.submit(makeBranch(node.chain.network, 1), createSource('q')))
  await node.peers.clock.run()
  t.true(acceptedBeforeBlock < 50)
  t.is(node.accepted.length, 501)
})

for (const [fault, portOverrides] of Object.entries({
  throws: {
    add() {
      throw new Error('injected disk-full error')
    }
  },
  'returns no verdicts': { add: () => [] },
  'returns nothing': { add() {} },
  'returns no id': { id() {} },
  'misspells an outcome': { add: () => [{ outcome: 'accept' }] },
  'omits needs': { add: () => [{ outcome: 'early' }] },
  'throws in id': {
    id() {
      throw new Error('injected id() failure')
    }
  }
})) {
  test(`a pool that ${fault} penalises no peer, and the item may be submitted again`, async t => {
    const node = createFixture()
    Object.assign(node.mempool, portOverrides)
    await Promise.all(['p', 'q'].map(async peer => t.throwsAsync(node.submit(peer, 'a'), { code: 'PORT_FAILURE' })))
    for (const method of Object.keys(portOverrides)) delete node.mempool[method]
    t.deepEqual(await node.submit('p', 'a'), [ACCEPTED])
    t.deepEqual([node.failures[0], node.peers.reports], ['PORT_FAILURE', []])
  })
}

test('a transaction that the pool added before it threw is still emitted', async t => {
  const node = createFixture()
  const addTxs = node.mempool.add.bind(node.mempool)
  node.mempool.add = (...args) => {
    addTxs(...args)
    throw new Error('injected failure after add')
  }
  await t.throwsAsync(node.submit('p', 'a'), { code: 'PORT_FAILURE' })
  t.deepEqual(node.accepted, ['a'])
})

test('an orphan that makes the pool throw is retried with back-off, blocks no other orphan, and is dropped', async t => {
  const node = createFixture({ earlyTxs: { timeoutMs: 10 * PORT_BACKOFF_MS } })
  node.getVerdict = name => {
    if (name === 'poison') throw new Error('injected failure')
  }
  await node.submit('p', 'poison<a', 'b<a', 'c<a', 'a')
  await node.peers.clock.run()
  t.is(node.failures.length, 1)
  for (let retry = 0; retry < 10; retry++) await node.peers.clock.run(PORT_BACKOFF_MS)
  t.deepEqual([node.accepted.toSorted(), node.txs.waiting, node.peers.reports], [['a', 'b', 'c'], 0, []])
  t.true(node.failures.length <= 11)
})

test('a listener that throws or rejects affects no submitter, pool or other listener', async t => {
  const node = createFixture()
  node.txs.prependListener('accepted', () => {
    throw new Error('injected failure')
  })
  node.txs.prependListener('accepted', async () => {
    throw new Error('injected asynchronous failure')
  })
  node.txs.prependListener('failure', () => {
    throw new Error('injected failure in the failure listener')
  })
  t.deepEqual(getOutcomes(await node.submit('p', 'b<a', 'a')), ['early', 'accepted'])
  await node.peers.clock.run()
  t.deepEqual(node.mempool.add(toBuffers('c')), [ACCEPTED])
  await node.peers.clock.run()
  t.deepEqual(
    [node.accepted, node.failures, node.peers.reports],
    [['a', 'b', 'c'], Array(6).fill('LISTENER_FAILURE'), []]
  )
})

test('submit rejects items that are not Uint8Arrays, and a node without a pool refuses every transaction', async t => {
  const { txs } = createFixture({ mempool: undefined })
  await t.throwsAsync(txs.submit(Buffer.from('a'), LOCAL), { code: 'BAD_PARAMS' })
  t.like(await txs.submit(toBuffers('a'), LOCAL), [{ code: 'NO_MEMPOOL' }])
})

test('stop clears the orphan pool', async t => {
  const node = createFixture()
  await node.submit('p', 'b<a', 'a')
  node.service.stop()
  await node.peers.clock.run()
  t.deepEqual([node.accepted, node.txs.waiting], [['a'], 0])
})

test('blocks in reverse order are buffered until their parents arrive, on a side branch too', async t => {
  const { blocks, chain, peers } = createFixture()
  await chain.import(makeBranch(chain.network, 2))
  const sideBranch = makeBranch(chain.network, 4, { name: 'side' })
  t.deepEqual(getOutcomes(await blocks.submit(sideBranch.toReversed(), createSource('p'))), [
    'early',
    'early',
    'early',
    'stored'
  ])
  await peers.clock.run()
  t.deepEqual(chain.status().hash, sha256(sideBranch[3]))
  t.deepEqual(new Set(peers.reports), new Set(['p progress']))
})

test('in a range, only the sender of the invalid block is penalised', async t => {
  const { blocks, chain, peers } = createFixture()
  const [validBlock] = makeBranch(chain.network, 1)
  const invalidBlock = makeBlock(sha256(validBlock), { invalid: true })
  const range = [validBlock, invalidBlock, makeBlock(sha256(invalidBlock))]
  t.deepEqual(getOutcomes(await blocks.importRange(range, range.map(chain.link), ['p', 'q', 'r'])), [
    'accepted',
    'invalid'
  ])
  t.deepEqual(peers.reports, ['p progress', 'q invalid'])
})

test("a side block that is found invalid later penalises its own sender, not its child's", async t => {
  const { blocks, chain, peers } = createFixture()
  await chain.import(makeBranch(chain.network, 1))
  const [sideBranch, child] = makeBranch(chain.network, 2, { name: 'side' })
  await blocks.submit([sideBranch], createSource('malicious'))
  chain.import = async () => [{ ...INVALID_VERDICT, block: sha256(sideBranch) }]
  t.like(await blocks.submit([child], createSource('honest')), [{ outcome: 'refused', code: 'BAD_ANCESTOR' }])
  t.deepEqual(peers.reports, ['malicious invalid'])
})

test('a chain that throws penalises no peer', async t => {
  const { blocks, chain, peers } = createFixture()
  const range = makeBranch(chain.network, 1)
  chain.import = async () => {
    throw new Error('injected disk-full error')
  }
  await t.throwsAsync(blocks.submit(range, createSource('p')), {
    code: 'PORT_FAILURE',
    message: /injected disk-full error/
  })
  await t.throwsAsync(blocks.importRange(range, range.map(chain.link), ['p']), { code: 'PORT_FAILURE' })
  t.deepEqual(peers.reports, [])
})

test('on a real host, the sender of an invalid transaction is dropped', async t => {
  const [host, sender] = await Promise.all(
    [1, 2].map(async () => {
      const chain = new MemoryChain()
      const newHost = await loopbackHost({
        nodeManager: nodeManager({ chain, minPeers: 0 }),
        intake: intake({ chain, mempool: new MemoryPool({ judge: () => INVALID_VERDICT }) })
      })
      t.teardown(async () => newHost.stop())
      return newHost
    })
  )
  await connect(sender, host)
  const leaveEvent = once(host.services.nodeManager, 'leave')
  await host.services.intake.txs.submit(toBuffers('a'), createSource(sender.peerId.toString()))
  t.is((await leaveEvent)[0].id, sender.peerId.toString())
})
