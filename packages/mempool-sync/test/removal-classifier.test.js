import test from 'ava'
import * as fc from 'fast-check'
import { RemovalClassifier } from '../dist/removal-classifier.js'

const operations = fc.array(
  fc.record({
    cause: fc.constantFrom('evicted', 'obsolete'),
    expired: fc.constantFrom(undefined, true, false),
    event: fc.constantFrom('none', 'added', 'head'),
    residenceMs: fc.nat(100_000)
  })
)

test("a first removal is an expiry only if the pool says so, or none of its operation's events explains it", async t => {
  const checkOperations = removals => {
    const classifier = new RemovalClassifier()
    for (const [index, { cause, expired, event, residenceMs }] of removals.entries()) {
      const removedAt = 1000 * index
      if (event === 'added') classifier.recordAdded(removedAt)
      if (event === 'head') classifier.recordHeadChange(removedAt)
      const isExplained = event === 'added' || (event === 'head' && cause === 'obsolete')
      t.is(classifier.isExpiry({ name: `${index}`, cause, expired, removedAt, residenceMs }), expired ?? !isExplained)
    }
  }
  await t.notThrowsAsync(async () => fc.assert(fc.property(operations, checkOperations), { seed: 1 }))
})
