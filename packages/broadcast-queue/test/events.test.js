import { deepStrictEqual, ok } from 'node:assert'
import { setImmediate as nextTick } from 'node:timers/promises'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { decodeEntry, encodeEntry } from '../dist/entry-codec.js'
import { createPayload } from './fixtures.js'

/** Stores encoded entries in `records`. After `crash` it discards all writes, as after SIGKILL. */
function createCrashableStore(records) {
  let hasCrashed = false
  return {
    durable: true,
    load: () => Array.from(records, ([sequence, bytes]) => [sequence, decodeEntry(bytes)]),
    async write(changes) {
      await nextTick()
      if (!hasCrashed) for (const [sequence, entry] of changes) records.set(sequence, encodeEntry(entry))
    },
    close: async () => {},
    crash() {
      hasCrashed = true
    }
  }
}

const operationArbitrary = fc.record({
  state: fc.constantFrom('absent', 'pending', 'confirmed'),
  tickCount: fc.nat(4),
  shouldCrash: fc.boolean()
})

test('for any reorganisations and crashes, the last event agrees with the chain, and final is emitted', async t => {
  const runOperations = async operations => {
    const [clock, records, payload, names] = [new ManualClock(), new Map(), createPayload(1), []]
    let lookupResult = { state: 'pending' }
    let [queue, store] = []
    const openQueue = () => {
      store = createCrashableStore(records)
      queue = new DurableQueue({ store, clock, broadcast: () => {}, lookup: () => lookupResult })
      for (const name of ['confirmed', 'unconfirmed', 'final']) queue.on(name, () => names.push(name))
    }
    const runStep = async (result, tickCount, shouldCrash) => {
      lookupResult = result
      queue.recheck([payload.txid])
      for (let tick = 0; tick < tickCount; tick++) await Promise.all([clock.advance(1), nextTick()])
      if (!shouldCrash) return
      store.crash()
      await queue.close()
      openQueue()
    }
    openQueue()
    await queue.enqueue(payload)
    await runStep(lookupResult, 2, false)
    for (const { state, tickCount, shouldCrash } of operations)
      await runStep({ state, final: false }, tickCount, shouldCrash)
    await runStep(lookupResult, 10, false)
    deepStrictEqual(names.at(-1) === 'confirmed', lookupResult.state === 'confirmed')
    await runStep({ state: 'confirmed', final: true }, operations.length % 4, true)
    await runStep(lookupResult, 10, false)
    ok(names.at(-1) === 'final' && names.findLast(name => name !== 'final') === 'confirmed', String(names))
    await queue.close()
  }
  await t.notThrowsAsync(
    fc.assert(fc.asyncProperty(fc.array(operationArbitrary, { maxLength: 8 }), runOperations), {
      seed: 7,
      numRuns: 200
    })
  )
})
