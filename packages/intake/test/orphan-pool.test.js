import { fromKey, keyOf } from '@chainmesh/core'
import test from 'ava'
import * as fc from 'fast-check'
import { OrphanPool, resolveOrphanLimits } from '../dist/orphan-pool.js'

const needArbitrary = fc.constantFrom('w', 'x', 'y', 'z')
const keyArbitrary = fc.nat(15).map(String)
const addArbitrary = fc.record({
  type: fc.constant('add'),
  key: keyArbitrary,
  owner: fc.constantFrom('a', 'b', 'c'),
  bytes: fc.nat(4000),
  needs: fc.array(needArbitrary, { maxLength: 3 })
})
const stepsArbitrary = fc.array(
  fc.oneof(
    { arbitrary: addArbitrary, weight: 4 },
    fc.record({ type: fc.constant('provide'), needs: fc.array(needArbitrary, { maxLength: 2 }) }),
    fc.record({ type: fc.constant('takeReady'), count: fc.nat(3) }),
    fc.record({ type: fc.constant('delete'), key: keyArbitrary }),
    fc.record({ type: fc.constant('wait'), ms: fc.nat(80) })
  ),
  { maxLength: 80, size: 'max' }
)
const checkProperty = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 150 })

test('an item is buffered until all its needs are provided, it is deleted or it expires', async t => {
  await checkProperty(stepsArbitrary, steps => {
    const pool = new OrphanPool({ maxBytesPerPeer: Infinity, maxBytes: Infinity, timeoutMs: 100 })
    const model = new Map()
    const getReadyKeys = () => [...model].filter(([, { needs }]) => needs.length === 0).map(([key]) => key)
    let now = 0
    for (const step of steps) {
      if (step.type === 'add') {
        t.true(pool.add(step.key, step.key, step, now))
        model.set(step.key, { needs: [...new Set(step.needs)], expiresAt: now + 100 })
      } else if (step.type === 'provide') {
        pool.provide(step.needs.map(fromKey))
        for (const entry of model.values())
          entry.needs = entry.needs.filter(dependencyKey => !step.needs.includes(dependencyKey))
      } else if (step.type === 'takeReady') {
        const [readyKeys, takenKeys] = [getReadyKeys(), pool.takeReady(step.count)]
        t.is(takenKeys.length, Math.min(step.count, readyKeys.length))
        t.true(takenKeys.every(key => readyKeys.includes(key) && model.delete(key)))
      } else if (step.type === 'delete') {
        pool.delete(step.key)
        model.delete(step.key)
      } else {
        pool.expire((now += step.ms))
        for (const [key, { expiresAt }] of model) if (expiresAt <= now) model.delete(key)
      }
      const entries = [...model.values()]
      t.is(
        JSON.stringify([
          pool.size,
          pool.hasReady,
          pool.nextExpiry,
          [...model.keys()].map(key => pool.getNeeds(key).map(keyOf))
        ]),
        JSON.stringify([
          model.size,
          getReadyKeys().length > 0,
          Math.min(...entries.map(({ expiresAt }) => expiresAt)),
          entries.map(({ needs }) => needs)
        ])
      )
    }
    pool.expire(Infinity)
    t.is(pool.bytes, 0)
  })
})

test('the byte limits are enforced, and only an owner with more bytes than the adding owner is evicted from', async t => {
  const limits = { maxBytesPerPeer: 10_000, maxBytes: 15_000, timeoutMs: 100 }
  const getEntryBytes = details => {
    const emptyPool = new OrphanPool(limits)
    emptyPool.add('', '', details, 0)
    return emptyPool.bytes
  }
  let evictionCount = 0
  await checkProperty(fc.array(addArbitrary, { maxLength: 40, size: 'max' }), additions => {
    const pool = new OrphanPool(limits)
    const storedEntries = new Map()
    const getOwnerBytes = owner =>
      [...storedEntries.values()].reduce((sum, details) => sum + (details.owner === owner ? details.cost : 0), 0)
    for (const [index, details] of additions.entries()) {
      const cost = getEntryBytes(details)
      const newOwnerBytes = getOwnerBytes(details.owner) + cost
      const isWithinLimits = newOwnerBytes <= limits.maxBytesPerPeer && pool.bytes + cost <= limits.maxBytes
      const isAdded = pool.add(String(index), index, details, 0)
      t.true(isAdded || !isWithinLimits)
      for (const [otherKey, { owner }] of storedEntries) {
        if (pool.getNeeds(otherKey) !== undefined) continue
        t.true(!isWithinLimits && getOwnerBytes(owner) > newOwnerBytes)
        storedEntries.delete(otherKey)
        evictionCount++
      }
      if (isAdded) storedEntries.set(String(index), { ...details, cost })
      t.is(pool.bytes, getOwnerBytes('a') + getOwnerBytes('b') + getOwnerBytes('c'))
      t.true(pool.bytes <= limits.maxBytes && getOwnerBytes(details.owner) <= limits.maxBytesPerPeer)
    }
  })
  t.true(evictionCount > 0)
})

test('empty items and long needs count towards the byte limit', t => {
  const pool = new OrphanPool({ maxBytesPerPeer: 1000, maxBytes: 1000, timeoutMs: 1 })
  t.false(pool.add('long', 0, { owner: 'a', bytes: 0, needs: ['x'.repeat(1000)] }, 0))
  t.false(
    Array.from({ length: 10 }, (_, index) => pool.add(String(index), 0, { owner: 'a', bytes: 0, needs: ['x'] }, 0)).at(
      -1
    )
  )
})

test('the default limit fits the largest item, and the error for an invalid limit names it', t => {
  t.true(new OrphanPool(resolveOrphanLimits(2 ** 26)).add('large', 0, { owner: 'a', bytes: 2 ** 26, needs: ['x'] }, 0))
  t.throws(() => resolveOrphanLimits(1, { timeoutMs: -1 }), { code: 'BAD_OPTION', message: /timeoutMs/ })
})
