import { deepStrictEqual } from 'node:assert'
import test from 'ava'
import * as fc from 'fast-check'
import { decodeEntry, encodeEntry } from '../dist/entry-codec.js'
import { createEntry } from '../dist/entry.js'

const PROPERTY_OPTIONS = { seed: 5, numRuns: 500 }

test('an entry round-trips through the codec, and a truncated one fails with CORRUPT_ENTRY', async t => {
  const nameArbitrary = fc.string({ minLength: 1, unit: 'binary' })
  const payloadArbitrary = fc.record({
    txid: nameArbitrary,
    tx: fc.uint8Array({ minLength: 1 }),
    orderKey: fc.option(nameArbitrary, { nil: undefined }),
    context: fc.anything({ withBigInt: true, withMap: true })
  })
  await t.notThrowsAsync(
    fc.assert(
      fc.property(payloadArbitrary, fc.nat(), (payload, truncatedLength) => {
        const entry = createEntry(payload, 1)
        const { txid, tx, orderKey, context } = entry.payload
        deepStrictEqual(decodeEntry(encodeEntry(entry)), { ...entry, payload: { txid, tx, orderKey, context } })
        const encodedEntry = encodeEntry(createEntry({ txid, tx }, 1))
        t.throws(() => decodeEntry(encodedEntry.subarray(0, truncatedLength % encodedEntry.length)), {
          code: 'CORRUPT_ENTRY'
        })
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('progress is stored under the property names of release 0.1.0', t => {
  const commonFields = {
    status: 'unproven',
    attempts: 1,
    dueAt: 2,
    pollCount: 3,
    deliveredAt: 4,
    rolledBackAt: 5,
    error: { kind: 'serviceError', reason: 'timeout' }
  }
  const progress = {
    ...commonFields,
    mayHaveBeenSent: true,
    isDelivered: false,
    isTerminal: true,
    pendingHook: 'promote',
    localState: 'buffered',
    predecessorDueAt: 0
  }
  const encodedEntry = encodeEntry({ payload: { txid: 'ab', tx: Uint8Array.of(1) }, progress })
  const [, , storedProgress] = JSON.parse(encodedEntry.subarray(9, -1))
  t.deepEqual(storedProgress, {
    ...commonFields,
    exposed: true,
    delivered: false,
    settled: true,
    owed: 'promote',
    custody: 'held',
    blockedBy: 0
  })
  t.deepEqual(decodeEntry(encodedEntry).progress, progress)
})
