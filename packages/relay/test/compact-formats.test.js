import { Buffer } from 'node:buffer'
import { hasCode, packItems, requestResponse, sha256, toHex } from '@chainmesh/core'
import { makeBlock, ManualClock, MemoryChain, seededRandom, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import {
  encodeCompactEnvelope,
  MAX_TXS,
  decodeEnvelope,
  ENVELOPE_OVERHEAD_BYTES,
  encodeFullEnvelope
} from '../dist/block-envelope.js'
import { PartServer } from '../dist/compact/part-server.js'
import { Parcel, PartsQuery } from '../dist/pb/compact.js'
import { createTxs, startScriptedPeer, startNode, createTx } from './fixtures.js'
import {
  BlockManifest,
  decodeDemand,
  decodeOffer,
  Demand,
  encodeOffer,
  RecordWriter,
  RelayItem,
  SHORT_ID_BYTES
} from '../dist/internal.js'
import { DemandSchema, OfferSchema } from '../dist/pb/relay_pb.js'
import { checkMessageVectors, fromHex, getVectors } from '../../../test/support/spec-vectors.js'

const PROPERTY_OPTIONS = { seed: 1, numRuns: 300 }
const MIB = 1024 * 1024
const MAX_BLOCK_BYTES = 16 * MIB
const ID = sha256(createTx('block'))

const createEnvelope = (txs, prefillFlags, random = seededRandom(1)) =>
  encodeCompactEnvelope(
    { id: ID, size: MIB, shell: createTx('shell'), txs, txIds: txs.map(sha256) },
    prefillFlags,
    Uint8Array.from({ length: 8 }, () => random() * 256)
  )

const entriesArbitrary = fc.array(
  fc.record({ bytes: fc.uint8Array({ maxLength: 3 }), isPrefilled: fc.boolean(), isPooled: fc.boolean() }),
  { maxLength: 40 }
)
const encodeEntries = entries =>
  createEnvelope(
    entries.map(({ bytes }) => bytes),
    entries.map(({ isPrefilled }) => isPrefilled)
  )

test('the missing transactions complete the block, for any mix of prefilled, pooled and repeated ones', async t => {
  await fc.assert(
    fc.property(entriesArbitrary, entries => {
      const pool = new Map(entries.filter(({ isPooled }) => isPooled).map(({ bytes }) => [sha256(bytes), bytes]))
      const partialBlock = decodeEnvelope(encodeEntries(entries))
      for (const [txIndex, id] of partialBlock.matchTxIds(pool.keys(), seededRandom(2)))
        partialBlock.txs[txIndex] = pool.get(id)
      const missingEntries = entries.filter((_, txIndex) => partialBlock.txs[txIndex] === undefined)
      t.false(missingEntries.some(({ isPrefilled, isPooled }) => isPrefilled || isPooled))
      t.is(partialBlock.missingBitmap === undefined, missingEntries.length === 0)
      partialBlock.fillMissingTxs(missingEntries.map(({ bytes }) => bytes))
      t.deepEqual(
        partialBlock.txs.map(toHex),
        entries.map(({ bytes }) => toHex(bytes))
      )
    }),
    PROPERTY_OPTIONS
  )
})

test('any bytes either decode as an envelope or throw PROTOCOL_VIOLATION', async t => {
  const corruptedEnvelopes = fc
    .tuple(entriesArbitrary, fc.nat(), fc.nat(255), fc.boolean())
    .map(([entries, offset, byte, isTruncated]) => {
      const envelope = Buffer.from(encodeEntries(entries))
      envelope[offset % envelope.length] = byte
      return isTruncated ? envelope.subarray(0, offset % envelope.length) : envelope
    })
  const outcomes = new Set()
  await fc.assert(
    fc.property(fc.oneof(fc.uint8Array(), corruptedEnvelopes), bytes => {
      try {
        const content = decodeEnvelope(bytes)
        if (!(content instanceof Uint8Array))
          t.true(content.txs.length <= bytes.length && content.matchTxIds([ID], seededRandom(2)).size === 0)
        outcomes.add('decoded')
      } catch (error) {
        if (!hasCode(error, 'PROTOCOL_VIOLATION')) throw error
        outcomes.add('rejected')
      }
    }),
    { ...PROPERTY_OPTIONS, numRuns: 2000 }
  )
  t.is(outcomes.size, 2)
})

test('an envelope that violates a limit is rejected with a specific message', t => {
  const validFields = { id: ID, size: MIB, salt: new Uint8Array(8), shortIds: new Uint8Array(6 * MAX_TXS) }
  t.is(decodeEnvelope(Parcel.encode(validFields), MIB).txs.length, MAX_TXS)
  for (const [overrides, message] of [
    [{ shortIds: new Uint8Array(6 * (MAX_TXS + 1)) }, /262145 transactions, above the limit of 262144/],
    [{ size: MIB + 1 }, /exceeds the limit/],
    [{ whole: new Uint8Array(MIB + 1) }, /exceeds the limit/],
    [{ size: 100 }, /too small/],
    [{ shortIds: new Uint8Array(7) }, /has 7 bytes/],
    [{ salt: new Uint8Array(7) }, /has 7 bytes/],
    [{ id: ID.subarray(1) }, /Parcel.id has 31 bytes/],
    [{ shortIds: undefined, filled: packItems([ID]) }, /filledAt marks 0 transactions/]
  ])
    t.throws(() => decodeEnvelope(Parcel.encode({ ...validFields, ...overrides }), MIB), {
      code: 'PROTOCOL_VIOLATION',
      message
    })
  t.true(encodeFullEnvelope(new Uint8Array(MAX_BLOCK_BYTES)).length <= MAX_BLOCK_BYTES + ENVELOPE_OVERHEAD_BYTES)
})

test('short ids that repeat one large transaction are never joined', async t => {
  const largeTx = createTx('large', 500_000)
  const chain = Object.assign(new MemoryChain(), { compact: { split: () => undefined, join: () => t.fail('joined') } })
  const node = await startNode(t, { chain })
  node.mempool.add([largeTx])
  const block = makeBlock(chain.network, { txs: createTxs('tx', 100, 250) })
  const peer = await startScriptedPeer(t, node, 'block-relay', {
    parts: requestResponse({ name: 'block-parts', handler: () => block })
  })
  const partialBlock = {
    id: sha256(block),
    size: block.length,
    shell: block.subarray(0, 33),
    txs: Array(1000).fill(largeTx),
    txIds: Array(1000).fill(sha256(largeTx))
  }
  await peer.pushItems([encodeCompactEnvelope(partialBlock, [], new Uint8Array(8))])
  await node.waitForHeight(1)
  t.deepEqual(node.getBannedPeers(), [])
})

test('only the last 1,024 sent blocks are cached, regardless of size', t => {
  const server = new PartServer(16 * MIB, new ManualClock())
  const ids = createTxs('id', 1025).map(sha256)
  for (const id of ids) server.addBlock(id, { block: id, txs: [] })
  t.deepEqual(
    ids.slice(0, 2).map(id => server.getBlock(id)),
    [undefined, ids[1]]
  )
})

test('the oldest blocks are evicted, and a peer over its rate limit is delayed while others are served', async t =>
  simulate(1, async simulation => {
    const server = new PartServer(16 * MIB, simulation.clock)
    const block = new Uint8Array(8 * MIB)
    const ids = createTxs('id', 10).map(sha256)
    for (const id of ids) server.addBlock(id, { block, txs: [] })
    const requestBlock = async (peer, id) => {
      const requestedAt = simulation.clock.now()
      const { length } = await simulation.settle(server.handleRequest(PartsQuery.encode({ id }), peer))
      return [length / MIB, Math.round(simulation.clock.now() - requestedAt)]
    }
    const responses = []
    for (const id of ids.slice(3)) responses.push(await requestBlock('flooder', id))
    t.deepEqual(responses, [...Array(5).fill([8, 0]), [8, 500], [8, 500]])
    t.deepEqual(
      [await requestBlock('other', ids[2]), await requestBlock('other', ids[9])],
      [
        [0, 0],
        [8, 0]
      ]
    )
  }))

test("short ids match the specification's vectors", t => {
  for (const { name, id, salt, hex } of getVectors('relay-short-ids')) {
    const item = new RelayItem(fromHex(id))
    const records = new RecordWriter(SHORT_ID_BYTES, 1)
    records.add(item.prefix, item.getChecksum(salt))
    t.is(toHex(records.bytes), hex, name)
  }
  for (const { name, id, salt, hex } of getVectors('compact-short-ids')) {
    const block = { id: ID, size: 9, shell: ID, txs: [ID], txIds: [fromHex(id)] }
    const parcel = Parcel.decode(encodeCompactEnvelope(block, [false], fromHex(salt)))
    t.deepEqual([toHex(parcel.salt), toHex(parcel.shortIds)], [salt, hex], name)
  }
})

test("offers, demands and chunk manifests match the specification's vectors", t => {
  checkMessageVectors(t, OfferSchema, bytes => {
    const { pushed, pulled, ...otherFields } = decodeOffer(bytes)
    const fields = { ...otherFields, pushed: packItems(pushed), pulled: packItems(pulled) }
    // `encodeOffer` takes packed fields as parts, and writes every field that it is given.
    const entries = Object.entries(fields)
      .filter(([field, value]) => field !== '$typeName' && value?.length !== 0)
      .map(([field, value]) => [field, field === 'pushed' || field === 'pulled' ? [value] : value])
    return encodeOffer(Object.fromEntries(entries))
  })
  checkMessageVectors(t, DemandSchema, bytes => Demand.encode(decodeDemand(bytes)))
  for (const { name, blockHash, blockSize, envelopeSize, hex, id } of getVectors('chunk-manifests')) {
    const envelope = Uint8Array.from({ length: envelopeSize }, (_, index) => index % 251)
    const manifest = BlockManifest.create(envelope, fromHex(blockHash), blockSize)
    t.deepEqual([toHex(manifest.bytes), toHex(manifest.id)], [hex, id], name)
  }
})
