import { TransientMap } from '@chainmesh/core/internal'
import test from 'ava'
import * as fc from 'fast-check'

test('a TransientMap behaves like a Map, also after it has been empty', t => {
  const operations = fc.array(fc.tuple(fc.constantFrom('set', 'getOrInsert', 'delete'), fc.nat(2), fc.nat()))
  fc.assert(
    fc.property(operations, calls => {
      const [map, expectedMap] = [new TransientMap(), new Map()]
      for (const [method, key, value] of calls) {
        for (const target of [map, expectedMap]) target[method](key, value)
        t.deepEqual(
          [map.size, map.has(key), map.get(key)],
          [expectedMap.size, expectedMap.has(key), expectedMap.get(key)]
        )
      }
    }),
    { seed: 1 }
  )
})
