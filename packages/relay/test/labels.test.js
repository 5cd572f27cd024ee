import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { FloodBudget } from '../dist/flood-budget.js'
import { LabelAllocator, LabelMap } from '../dist/label-allocator.js'

test('for any changes of route, each entry point keeps one distinct label, which is new only once', t => {
  const deliveries = fc.array(fc.record({ entry: fc.nat(255), link: fc.nat(3) }), { maxLength: 2000, size: 'max' })
  fc.assert(
    fc.property(fc.nat(), deliveries, (seed, items) => {
      const allocator = new LabelAllocator(seededRandom(seed))
      const labelMaps = Array.from({ length: 4 }, () => new LabelMap())
      const getRemoteLabel = (entry, link) => (entry + 37 * link) % 256
      const labelByEntry = new Map()
      items.forEach(({ entry, link }, index) => {
        const label = allocator.getLocalLabel(labelMaps[link], getRemoteLabel(entry, link), index * 1000)
        if (allocator.takeIsNew(label) === labelByEntry.has(entry)) t.fail(`wrong isNew for item ${index}`)
        if (labelByEntry.getOrInsert(entry, label) !== label) t.fail(`item ${index} has another label`)
        labelMaps.forEach((labelMap, other) => allocator.recordAlias(labelMap, getRemoteLabel(entry, other), label))
      })
      t.is(new Set(labelByEntry.values()).size, labelByEntry.size)
    }),
    { seed: 1, numRuns: 20 }
  )
})

test('floods are limited to a burst and a share of spareCopies, even if every item has a new label', t => {
  fc.assert(
    fc.property(fc.constantFrom(0, 0.1, 1), fc.integer({ min: 1, max: 200 }), (spareCopies, peerCount) => {
      const budget = new FloodBudget(spareCopies)
      let pushCount = 0
      for (let index = 0; index < 10_000; index++) {
        budget.recordItem()
        if (budget.tryCharge(peerCount)) pushCount += peerCount
      }
      t.true(pushCount <= (spareCopies === 0 ? 0 : 2048 + 2500 * spareCopies))
      t.is(pushCount > 0, spareCopies > 0)
    }),
    { seed: 1, numRuns: 20 }
  )
})
