/** Applies each check of `ItemValidator` to a block from each entry point. */
import { ACCEPTED, early, invalid, sha256, STORED } from '@chainmesh/core'
import { intake, LOCAL } from '@chainmesh/intake'
import { makeBlock, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { RecordingPeers } from './recording-peers.js'

const MAX_BYTES = 1000
const PARENT_HASH = sha256(Buffer.from('parent'))
const BLOCK = makeBlock(PARENT_HASH)
const OVERSIZED_BLOCK = makeBlock(PARENT_HASH, { txs: [Buffer.alloc(MAX_BYTES)] })
const INVALID_VERDICT = invalid('BAD', 'rejected by the test rules')
const RELAY_SOURCE = { via: 'relay', peer: 'sender' }

/** `fixture.getVerdicts` replaces `Chain.import`. */
function createFixture() {
  const [peers, chain, mempool] = [new RecordingPeers(), new MemoryChain(), new MemoryPool()]
  const logger = { forComponent: () => ({ error() {} }) }
  const init = { chain, mempool, maxBlockBytes: MAX_BYTES, maxTxBytes: MAX_BYTES }
  const service = intake(init)({ nodeManager: peers, logger })
  const { blocks } = service
  const fixture = { peers, chain, service, blocks, events: [], importCount: 0, getVerdicts: () => [ACCEPTED] }
  chain.import = async () => {
    fixture.importCount++
    return fixture.getVerdicts()
  }
  blocks.on('accepted', () => fixture.events.push('accepted'))
  blocks.on('failure', ({ code }) => fixture.events.push(code))
  service.start()
  return fixture
}

/** Adds `block` to the orphan pool, without counting the import. */
async function addOrphan({ chain, blocks }, block) {
  const importBlocks = chain.import
  chain.import = async () => [early(PARENT_HASH)]
  try {
    return await blocks.submit([block], RELAY_SOURCE)
  } finally {
    chain.import = importBlocks
  }
}

async function retryOrphans({ blocks, peers }) {
  blocks.provide([PARENT_HASH])
  await peers.clock.run()
}

const syncBlock = async ({ blocks, chain }, block) => blocks.importRange([block], [chain.link(block)], ['sender'])

const ENTRY_POINTS = {
  relayed: async ({ blocks }, block) => blocks.submit([block], RELAY_SOURCE),
  published: async ({ blocks }, block) => blocks.submit([block], LOCAL),
  synced: syncBlock,
  retried: async (fixture, block) => {
    const verdicts = await addOrphan(fixture, block)
    await retryOrphans(fixture)
    return verdicts
  }
}

for (const [entryPoint, importBlock] of Object.entries(ENTRY_POINTS)) {
  const getExpectedReports = type => (entryPoint === 'published' ? [] : [`sender ${type}`])

  test(`${entryPoint}: an accepted block counts as progress, and is emitted unless it was synced`, async t => {
    const fixture = createFixture()
    await importBlock(fixture, BLOCK)
    t.deepEqual(fixture.peers.reports, getExpectedReports('progress'))
    t.deepEqual(fixture.events, entryPoint === 'synced' ? [] : ['accepted'])
  })

  test(`${entryPoint}: an oversized block is refused without a port call or a penalty`, async t => {
    const fixture = createFixture()
    t.like(await importBlock(fixture, OVERSIZED_BLOCK), [{ outcome: 'refused', code: 'TOO_LARGE' }])
    t.deepEqual([fixture.importCount, fixture.peers.reports, fixture.events], [0, [], []])
  })

  test(`${entryPoint}: an invalid block penalises its sender, and its verdict is cached`, async t => {
    const fixture = createFixture()
    fixture.getVerdicts = () => [INVALID_VERDICT]
    await importBlock(fixture, BLOCK)
    t.deepEqual(fixture.peers.reports, getExpectedReports('invalid'))
    t.deepEqual(await fixture.blocks.submit([BLOCK], LOCAL), [INVALID_VERDICT])
    t.deepEqual([fixture.importCount, fixture.events], [1, []])
  })

  test(`${entryPoint}: an invalid ancestor penalises only the ancestor's sender`, async t => {
    const fixture = createFixture()
    const ancestor = makeBlock(fixture.chain.network)
    fixture.getVerdicts = () => [STORED]
    await fixture.blocks.submit([ancestor], { via: 'relay', peer: 'malicious' })
    fixture.getVerdicts = () => [{ ...INVALID_VERDICT, block: sha256(ancestor) }]
    const [verdict] = await importBlock(fixture, BLOCK)
    t.is(verdict.code, entryPoint === 'retried' ? undefined : 'BAD_ANCESTOR')
    t.deepEqual(fixture.peers.reports, ['malicious invalid'])
  })

  for (const [fault, getVerdicts] of Object.entries({
    throws() {
      throw new Error('injected failure')
    },
    'returns no verdict': () => [],
    'returns too many verdicts': () => [ACCEPTED, INVALID_VERDICT],
    'returns a malformed verdict': () => [{ outcome: 'accept' }]
  })) {
    test(`${entryPoint}: a chain that ${fault} causes PORT_FAILURE, and no peer is reported`, async t => {
      const fixture = Object.assign(createFixture(), { getVerdicts })
      const result = importBlock(fixture, BLOCK)
      await (entryPoint === 'retried' ? result : t.throwsAsync(result, { code: 'PORT_FAILURE' }))
      t.deepEqual([fixture.events, fixture.peers.reports], [['PORT_FAILURE'], []])
    })
  }

  test(`${entryPoint}: the chain is not called after stop`, async t => {
    const fixture = createFixture()
    await addOrphan(fixture, BLOCK)
    await fixture.service.stop()
    await t.throwsAsync(importBlock(fixture, BLOCK), { code: 'STOPPED' })
    await retryOrphans(fixture)
    t.deepEqual([fixture.importCount, fixture.events], [0, []])
  })
}

test('an orphan that block sync has found invalid penalises its sender without another port call', async t => {
  const fixture = createFixture()
  await addOrphan(fixture, BLOCK)
  fixture.getVerdicts = () => [INVALID_VERDICT]
  await syncBlock(fixture, BLOCK)
  await retryOrphans(fixture)
  t.deepEqual([fixture.importCount, fixture.peers.reports], [1, ['sender invalid', 'sender invalid']])
})

test('a transaction that the pool adds itself is emitted, unless it is oversized or cached as invalid', async t => {
  const { txs, mempool } = createFixture().service
  const [validTx, invalidTx] = [Buffer.from('valid'), Buffer.from('invalid')]
  mempool.add = () => [INVALID_VERDICT]
  await txs.submit([invalidTx], LOCAL)
  delete mempool.add
  const arrivals = []
  txs.on('accepted', batch => arrivals.push(...batch))
  mempool.add([invalidTx, Buffer.alloc(MAX_BYTES + 1), validTx])
  t.deepEqual(
    arrivals.map(({ item, source }) => [Buffer.from(item), source.via]),
    [[validTx, 'pool']]
  )
})
