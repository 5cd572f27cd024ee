import { hasCode, keyOf, sha256 } from '@chainmesh/core'
import { mempoolSync } from '@chainmesh/mempool-sync'
import {
  wordsToBytes,
  SymbolDecoder,
  decodeQuery,
  decodeReply,
  SymbolEncoder,
  joinNames,
  getMinSymbolTotal,
  getTxName,
  PoolIndex,
  Query,
  splitNames,
  bytesToWords
} from '../dist/internal.js'
import test from 'ava'
import * as fc from 'fast-check'
import { fromHex, getVectors, joinAsHex } from '../../../test/support/spec-vectors.js'

const PROPERTY_OPTIONS = { seed: 1, numRuns: 100 }
const KEY = Uint8Array.of(1, 2, 3, 4, 5, 6, 7, 8)
const keys = fc.uint8Array({ minLength: 8, maxLength: 8 })
const createNames = (setIndex, nameCount) =>
  Array.from({ length: nameCount }, (_, index) => getTxName(sha256(Buffer.from(`${setIndex} ${index}`))))

function runToCompletion(task) {
  for (let iteratorResult = task.next(); ; iteratorResult = task.next())
    if (iteratorResult.done) return iteratorResult.value
}

function createEncoder(key, members) {
  const encoder = new SymbolEncoder(key, 0)
  for (const name of members) encoder.add(...bytesToWords(joinNames([name])))
  return encoder
}

function reconcileSets(localEncoder, remoteEncoder) {
  const decoder = new SymbolDecoder(localEncoder)
  for (let symbolCount = getMinSymbolTotal(0); symbolCount < 100_000; symbolCount = getMinSymbolTotal(symbolCount)) {
    const difference = runToCompletion(
      decoder.addSymbols(wordsToBytes(runToCompletion(remoteEncoder.produceSymbols(symbolCount))))
    )
    if (difference !== undefined) return splitNames(difference).sort()
  }
}

test('symbols decode to the symmetric difference of two sets', async t => {
  await fc.assert(
    fc.property(keys, fc.nat(300), fc.nat(200), fc.nat(200), (key, ...counts) => {
      const [sharedNames, localNames, remoteNames] = counts.map((nameCount, setIndex) =>
        createNames(setIndex, nameCount)
      )
      t.deepEqual(
        reconcileSets(
          createEncoder(key, [...sharedNames, ...localNames]),
          createEncoder(key, [...remoteNames, ...sharedNames])
        ),
        [...localNames, ...remoteNames].sort()
      )
    }),
    PROPERTY_OPTIONS
  )
})

test('a large difference takes under one and a half symbols for each name', t => {
  const symbols = runToCompletion(createEncoder(KEY, createNames('remote', 20_000)).produceSymbols(29_000))
  t.is(runToCompletion(new SymbolDecoder(createEncoder(KEY, [])).addSymbols(wordsToBytes(symbols))).length, 12 * 20_000)
})

test('random symbols do not decode', async t => {
  await fc.assert(
    fc.property(keys, fc.uint8Array({ minLength: 768, maxLength: 768 }), (key, randomBytes) => {
      t.is(
        runToCompletion(new SymbolDecoder(createEncoder(key, createNames('local', 20))).addSymbols(randomBytes)),
        undefined
      )
    }),
    PROPERTY_OPTIONS
  )
})

test('decoding stops on forged symbols that add and remove one name indefinitely', t => {
  const forgedSymbols = runToCompletion(createEncoder(KEY, createNames('one', 1)).produceSymbols(48)).fill(0, 4)
  t.is(runToCompletion(new SymbolDecoder(createEncoder(KEY, [])).addSymbols(wordsToBytes(forgedSymbols))), undefined)
})

test('the index lists the settled ids, oldest first, after any sequence of additions and removals', async t => {
  const createId = serial => sha256(Buffer.from(`${serial}`)).subarray(0, 8 + (serial % 25))
  const steps = fc.array(
    fc.record({
      isAdd: fc.boolean(),
      from: fc.nat(1000),
      nameCount: fc.nat(400),
      waitMs: fc.constantFrom(0, 400, 20_000)
    }),
    { maxLength: 30, size: 'max' }
  )
  await fc.assert(
    fc.property(steps, history => {
      const index = new PoolIndex(1000, () => 0.5)
      const addedAt = new Map()
      let now = 0
      for (const { isAdd, from, nameCount, waitMs } of history) {
        for (let serial = from; serial < from + nameCount; serial++) {
          index[isAdd ? 'add' : 'remove'](createId(serial), now)
          if (!isAdd) addedAt.delete(serial)
          else if (!addedAt.has(serial)) addedAt.set(serial, now)
        }
        index.advanceTo((now += waitMs))
      }
      const settledIds = [...addedAt].filter(([, at]) => at < now - 1000).map(([serial]) => createId(serial))
      const listedNames = []
      let page = { cursor: 0 }
      do listedNames.push(...splitNames((page = index.getPage(page.cursor, 7)).names))
      while (page.cursor !== 0)
      t.deepEqual(listedNames, settledIds.map(getTxName))
      t.deepEqual(reconcileSets(createEncoder(KEY, listedNames), index.createEncoder(KEY)), [])
      t.deepEqual(
        index
          .getPooledIds(bytesToWords(joinNames([...listedNames, ...listedNames, ...createNames('other', 2)].reverse())))
          .map(keyOf),
        settledIds.map(keyOf)
      )

      const rebuiltIndex = new PoolIndex(1000, () => 0.1)
      for (const id of settledIds.reverse()) rebuiltIndex.add(id, 0)
      rebuiltIndex.advanceTo(2000)
      t.deepEqual(index.digest, rebuiltIndex.digest)
    }),
    { ...PROPERTY_OPTIONS, numRuns: 40 }
  )
})

test('any bytes decode, or are a protocol violation', async t => {
  await fc.assert(
    fc.property(fc.uint8Array({ maxLength: 40 }), fc.constantFrom(decodeQuery, decodeReply), (bytes, decode) => {
      try {
        decode(bytes)
      } catch (error) {
        t.true(hasCode(error, 'PROTOCOL_VIOLATION'))
      }
    }),
    { ...PROPERTY_OPTIONS, numRuns: 1000 }
  )
})

test('a query past the limits is a protocol violation', t => {
  const [digest, key] = [new Uint8Array(16), KEY]
  const queries = [
    { digest, list: 0 },
    { digest: key },
    { open: { key: digest, digest } },
    { symbols: 65_537 },
    { order: digest },
    { fetch: new Uint8Array(12 * 1025) }
  ]
  for (const query of queries) t.throws(() => decodeQuery(Query.encode(query)), { code: 'PROTOCOL_VIOLATION' })
})

test('the error for an invalid option names it', t => {
  t.throws(() => mempoolSync({ intervalMs: 0 }), { code: 'BAD_OPTION', message: /intervalMs/ })
})

test("names, digests and symbols match the specification's vectors", t => {
  for (const { name, ids, key, symbolCount, ...expected } of getVectors('mempool-sets')) {
    const index = new PoolIndex(1000, () => 0.5)
    for (const id of ids) index.add(fromHex(id), 0)
    index.advanceTo(2000)
    const actual = {
      names: ids.map(id => joinAsHex(joinNames([getTxName(fromHex(id))]))),
      digest: joinAsHex(index.digest),
      symbols: joinAsHex(wordsToBytes(runToCompletion(index.createEncoder(fromHex(key)).produceSymbols(symbolCount))))
    }
    t.deepEqual(actual, expected, name)
  }
})
