import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { ValidationRetrier } from '../dist/validation-retrier.js'

test('every item is validated once despite others that always throw, and the retries end', async t => {
  const checkItems = async throwingFlags =>
    simulate(1, async simulation => {
      const validatedIndexes = []
      let callCount = 0
      const submit = async items => {
        callCount++
        if (items.some(([index]) => throwingFlags[index])) throw new Error('injected failure')
        validatedIndexes.push(...items.map(([index]) => index))
      }
      const retrier = new ValidationRetrier({ clock: simulation.clock, maxBytesPerPeer: 1_000_000, submit })
      retrier.add(
        throwingFlags.map((_, index) => Uint8Array.of(index)),
        'peer'
      )
      await simulation.run(125_000)
      const finalCallCount = callCount
      await simulation.run(600_000)
      t.is(callCount, finalCallCount)
      t.deepEqual(
        validatedIndexes.toSorted((a, b) => a - b),
        throwingFlags.flatMap((isThrowing, index) => (isThrowing ? [] : [index]))
      )
    })
  const flagLists = fc.array(fc.boolean(), { maxLength: 200, size: 'max' })
  await t.notThrowsAsync(fc.assert(fc.asyncProperty(flagLists, checkItems), { seed: 1, numRuns: 30 }))
})
