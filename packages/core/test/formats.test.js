import { packItems, parseHex, printable, toHex, TokenBucket, unpackItems } from '@chainmesh/core'
import { isVerdict, decodeSnapshotManifest, encodeSnapshotManifest } from '@chainmesh/core/internal'
import test from 'ava'
import * as fc from 'fast-check'
import { BEGIN, CREDIT, FrameDecoder, encodeFrameHeader, MESSAGE_COST, PART, WHOLE } from '../dist/channel/frames.js'
import { INITIAL_CREDIT, ReceiveWindow } from '../dist/channel/receive-window.js'
import { Request, Response } from '../dist/pb/exchange.js'
import { RequestSchema, ResponseSchema } from '../dist/pb/exchange_pb.js'
import { checkMessageVectors, fromHex, getVectors, joinAsHex } from '../../../test/support/spec-vectors.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const MIB = 1024 * 1024
const bytesArbitrary = fc.uint8Array({ maxLength: 300, size: 'max' })
const chunkSizesArbitrary = fc.array(fc.integer({ min: 1, max: 200 }), { minLength: 1 })
const checkProperty = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 200 })

function splitBytes(input, sizes) {
  const chunks = []
  for (let offset = 0; offset < input.length;)
    chunks.push(input.subarray(offset, (offset += sizes[chunks.length % sizes.length])))
  return chunks
}

function decodeChunks(chunks, maxMessageBytes = 300) {
  const result = { messages: [], consumedCredit: 0, credit: 0 }
  const decoder = new FrameDecoder(maxMessageBytes, {
    consumeCredit: credit => {
      result.consumedCredit += credit
    },
    onCredit: credit => {
      result.credit += credit
    },
    onMessage: message => {
      result.messages.push(toHex(message))
    }
  })
  for (const chunk of chunks) decoder.push(chunk)
  return result
}

function catchViolation(operation) {
  try {
    return operation()
  } catch (error) {
    if (error.code !== VIOLATION.code) throw error
    return error.message
  }
}

test('frames decode to the same messages and credit for any split into parts and chunks', async t => {
  const messagesArbitrary = fc.array(
    fc.record({ message: bytesArbitrary, parts: fc.option(chunkSizesArbitrary), grant: fc.nat(2 ** 28) })
  )
  await checkProperty(messagesArbitrary, chunkSizesArbitrary, (messages, chunkSizes) => {
    let credit = 0
    const encodeGrant = grant => {
      credit += grant
      return encodeFrameHeader(CREDIT, grant)
    }
    const frames = messages.flatMap(({ message, parts, grant }) =>
      parts === null
        ? [encodeGrant(grant), encodeFrameHeader(WHOLE, message.length), message]
        : [
            encodeFrameHeader(BEGIN, message.length),
            ...splitBytes(message, parts).flatMap(part => [
              encodeGrant(grant),
              encodeFrameHeader(PART, part.length),
              part
            ])
          ]
    )
    t.deepEqual(decodeChunks(splitBytes(Buffer.concat(frames), chunkSizes)), {
      messages: messages.map(({ message }) => toHex(message)),
      consumedCredit: messages.reduce((sum, { message }) => sum + message.length + MESSAGE_COST, 0),
      credit
    })
  })
})

test('arbitrary bytes give the same frames or violation for any chunking', async t => {
  await checkProperty(bytesArbitrary, chunkSizesArbitrary, (garbage, sizes) => {
    t.deepEqual(
      catchViolation(() => decodeChunks(splitBytes(garbage, sizes))),
      catchViolation(() => decodeChunks([garbage]))
    )
  })
})

test('the example frames of the specification decode to its messages', t => {
  t.deepEqual(decodeChunks([parseHex('08 6869  15 0a 6865 83 80 10 0e 6c6c6f', 'frames')]), {
    messages: ['6869', '68656c6c6f'],
    consumedCredit: 135,
    credit: 65536
  })
})

for (const [description, frames] of Object.entries({
  'a header of six bytes': [Buffer.alloc(5, 0x80)],
  'a part of no message': [encodeFrameHeader(PART, 1)],
  'an empty part': [encodeFrameHeader(BEGIN, 2), encodeFrameHeader(PART, 0)],
  "a part past its message's end": [encodeFrameHeader(BEGIN, 2), encodeFrameHeader(PART, 3)],
  'a message inside another': [encodeFrameHeader(BEGIN, 2), encodeFrameHeader(WHOLE, 1)]
})) {
  test(`${description} is a violation`, t => {
    t.throws(() => decodeChunks(frames), VIOLATION)
  })
}

test('a window never grants more than its limit, and always grants credit once all messages are read', async t => {
  const steps = fc.array(
    fc.record({
      creditPercent: fc.integer({ min: 0, max: 100 }),
      ms: fc.nat(3000),
      wasMidMessage: fc.boolean(),
      shouldRead: fc.boolean()
    }),
    { size: 'medium' }
  )
  await checkProperty(fc.integer({ min: INITIAL_CREDIT, max: 4 * MIB }), steps, (maxBytes, script) => {
    const window = new ReceiveWindow(maxBytes, 2000, 0)
    let [credit, unreadBytes, now] = [INITIAL_CREDIT, 0, 0]
    for (const { creditPercent, ms, wasMidMessage, shouldRead } of script) {
      const cost = Math.floor((credit * creditPercent) / 100)
      window.consumeCredit(cost)
      window.recordQueued(cost)
      window.recordArrival(cost, wasMidMessage, (now += ms))
      unreadBytes += cost
      if (shouldRead) {
        window.recordRead(unreadBytes)
        unreadBytes = 0
      }
      credit += window.grantCredit() - cost
      t.true(credit + unreadBytes <= maxBytes && (unreadBytes > 0 || credit > MESSAGE_COST))
    }
    t.throws(() => {
      window.consumeCredit(credit + 1)
    }, VIOLATION)
  })
})

test('a window reaches its maximum on a fast link, and shrinks to two seconds of data on a slow one', t => {
  const window = new ReceiveWindow(4 * MIB, 2000, 0)
  let [credit, now] = [INITIAL_CREDIT, 0]
  const measurePeakCredit = (totalBytes, bytesPerMs) => {
    let peakCredit = 0
    for (let messagesArbitrary = 0; messagesArbitrary < totalBytes; messagesArbitrary += 1000) {
      window.consumeCredit(1000)
      window.recordArrival(1000, true, (now += 1000 / bytesPerMs))
      credit += window.grantCredit() - 1000
      if (messagesArbitrary > totalBytes * 0.75) peakCredit = Math.max(peakCredit, credit)
    }
    return peakCredit
  }
  t.is(measurePeakCredit(20 * MIB, 100_000), 4 * MIB)
  t.is(measurePeakCredit(20 * MIB, 50), 100_000)
})

test('packed items round-trip, up to maxItems', async t => {
  await checkProperty(fc.array(bytesArbitrary, { minLength: 1 }), items => {
    t.deepEqual(unpackItems(packItems(items), items.length).map(toHex), items.map(toHex))
    t.throws(() => unpackItems(packItems(items), items.length - 1), VIOLATION)
  })
})

test('arbitrary bytes are either a canonical packing or a violation', async t => {
  await checkProperty(fc.array(fc.constantFrom(0, 1, 2, 0x80, 0x81, 0xff)), values => {
    const garbage = Uint8Array.from(values)
    const items = catchViolation(() => unpackItems(garbage, 100))
    if (Array.isArray(items)) t.is(toHex(packItems(items)), toHex(garbage))
  })
})

test('parseHex accepts any case, 0x, whitespace and a BOM', async t => {
  for (const text of ['00ff1a', '0x00FF1A', '0X00ff1a', ' 00 ff 1a\r\n', '\uFEFF0x00ff1a'])
    t.is(toHex(parseHex(text, 'id', 3)), '00ff1a')
  await checkProperty(bytesArbitrary, value => {
    t.is(toHex(parseHex(toHex(value), 'id')), toHex(value))
  })
})

test('parseHex errors name the cause and do not quote the value', t => {
  const getErrorMessage = (...args) => t.throws(() => parseHex(...args), { code: 'BAD_HEX' }).message
  t.is(getErrorMessage('5ec2e7g0', 'the key'), 'the key is not hexadecimal: digit 7 is "g"')
  t.is(getErrorMessage('\u001b[2J', 'id'), 'id is not hexadecimal: digit 1 is "\uFFFD"')
  t.is(getErrorMessage('abc', 'id'), 'id has an odd number of hex digits (3)')
  t.is(getErrorMessage('abcd', 'id', 32), 'id must have 64 hex digits, not 4')
})

test('printable truncates, and replaces control characters and unpaired surrogates', t => {
  t.is(printable('a\nb\u202ec\u001bdefg', 7), 'a\uFFFDb\uFFFDc\uFFFDd…')
  t.is(printable('a😀', 2), 'a\uFFFD…')
})

test('isVerdict rejects malformed verdicts', t => {
  t.true(isVerdict({ outcome: 'early', needs: [Uint8Array.of(1)] }))
  for (const value of [
    null,
    'accepted',
    true,
    { outcome: 'accept' },
    { outcome: 'early' },
    { outcome: 'early', needs: ['a'] }
  ])
    t.false(isVerdict(value))
})

test('a token bucket refills at its rate up to its burst, also from a negative count', t => {
  const bucket = new TokenBucket(1000, 10, 0)
  t.deepEqual(
    [bucket.tryConsume(10, 0), bucket.tryConsume(5, 4), bucket.tryConsume(5, 5), bucket.getTokenCount(1000)],
    [true, false, true, 10]
  )
  bucket.charge(30, 1000)
  t.deepEqual([bucket.tryConsume(1, 1020), bucket.tryConsume(1, 1021)], [false, true])
})

test("frames match the specification's vectors", t => {
  const frameTypes = { WHOLE, BEGIN, PART, CREDIT }
  const decodeVector = ({ maxMessageBytes, hex }) => {
    const window = new ReceiveWindow(INITIAL_CREDIT, 0)
    const result = { messages: [], grants: [] }
    new FrameDecoder(maxMessageBytes, {
      consumeCredit: credit => window.consumeCredit(credit),
      onCredit: credit => result.grants.push(credit),
      onMessage: message => result.messages.push(toHex(message))
    }).push(fromHex(hex))
    return result
  }
  for (const vector of getVectors('frames')) {
    const expected = { messages: [], grants: [] }
    let encoding = ''
    for (const { kind, length, payload = '' } of vector.frames) {
      encoding += toHex(encodeFrameHeader(frameTypes[kind], length)) + payload
      if (kind === 'CREDIT') expected.grants.push(length)
      else expected.messages.push((kind === 'PART' ? expected.messages.pop() : '') + payload)
    }
    t.is(encoding, vector.hex, vector.name)
    t.deepEqual(decodeVector(vector), expected, vector.name)
  }
  for (const vector of getVectors('invalid-frames')) t.throws(() => decodeVector(vector), VIOLATION, vector.name)
})

test("packed items, exchange messages and snapshot manifests match the specification's vectors", t => {
  for (const { name, items, hex } of getVectors('packed-items')) {
    t.is(joinAsHex(packItems(items.map(fromHex))), hex, name)
    t.deepEqual(unpackItems(fromHex(hex), Infinity).map(joinAsHex), items, name)
  }
  for (const { name, hex } of getVectors('invalid-packed-items'))
    t.throws(() => unpackItems(fromHex(hex), Infinity), VIOLATION, name)

  checkMessageVectors(t, RequestSchema, bytes => Request.encode(Request.decode(bytes)))
  checkMessageVectors(t, ResponseSchema, bytes => Response.encode(Response.decode(bytes)))

  for (const { name, hex, id, ...fields } of getVectors('snapshot-manifests')) {
    const manifest = {
      ...fields,
      weight: BigInt(fields.weight),
      network: fromHex(fields.network),
      hash: fromHex(fields.hash),
      ancestors: fields.ancestors.map(fromHex),
      chunkHashes: fields.chunkHashes.map(fromHex)
    }
    t.is(toHex(encodeSnapshotManifest(manifest)), hex, name)
    t.is(toHex(decodeSnapshotManifest(fromHex(hex)).id), id, name)
  }
})
