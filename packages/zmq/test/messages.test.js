import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { decodeNotification, encodeNotification } from '@chainmesh/zmq/messages'
import test from 'ava'
import * as fc from 'fast-check'
import { TOPICS } from './sockets.js'

const PROPERTY_OPTIONS = { seed: 6, numRuns: 200 }
const BAD_NOTIFICATION = { code: 'BAD_NOTIFICATION' }
const MAX_UINT64 = 2n ** 64n - 1n

const uint64 = fc.oneof(fc.bigInt(0n, MAX_UINT64), fc.constantFrom(0n, 2n ** 53n + 1n, MAX_UINT64))
const hex = fc.uint8Array({ maxLength: 8 }).map(bytes => Buffer.from(bytes).toString('hex'))
const createListArbitrary = item => fc.array(item, { maxLength: 2 })
const hexArray = createListArbitrary(hex)
const createFields = (names, value) => Object.fromEntries(names.split(' ').map(name => [name, value]))
const createRecordArbitrary = (fields, optional = '') =>
  fc.record(fields, {
    noNullPrototype: true,
    requiredKeys: Object.keys(fields).filter(name => !optional.split(' ').includes(name))
  })
const createVariantArbitrary = (kinds, commonFields = {}) =>
  fc.oneof(
    ...Object.entries(kinds).map(([name, fields]) =>
      createRecordArbitrary({ ...commonFields, [name]: createRecordArbitrary(fields) })
    )
  )

const script = { keys: hexArray, script: hex }
const transaction = createRecordArbitrary(
  {
    ...createFields('version unlock_time', uint64),
    inputs: createListArbitrary(
      createVariantArbitrary({
        to_key: { amount: uint64, key_offsets: createListArbitrary(uint64), key_image: hex },
        gen: { height: uint64 },
        to_script: { prev: hex, prevout: uint64, sigset: hex },
        to_scripthash: { prev: hex, prevout: uint64, script: createRecordArbitrary(script), sigset: hex }
      })
    ),
    outputs: createListArbitrary(
      createVariantArbitrary(
        {
          to_tagged_key: createFields('key view_tag', hex),
          to_key: { key: hex },
          to_script: script,
          to_scripthash: { hash: hex }
        },
        { amount: uint64 }
      )
    ),
    extra: hex,
    signatures: createListArbitrary(hexArray),
    ringct: fc.oneof(
      createRecordArbitrary({ type: fc.constant(0n) }),
      createRecordArbitrary(
        {
          type: fc.bigInt(1n, 6n),
          encrypted: createListArbitrary(createRecordArbitrary(createFields('mask amount', hex))),
          commitments: hexArray,
          fee: uint64,
          prunable: createRecordArbitrary(
            {
              range_proofs: createListArbitrary(
                createRecordArbitrary({
                  asig: createRecordArbitrary({ ...createFields('s0 s1', hexArray), ee: hex }),
                  Ci: hexArray
                })
              ),
              bulletproofs: createListArbitrary(
                createRecordArbitrary({
                  V: hexArray,
                  ...createFields('A S T1 T2 taux mu', hex),
                  ...createFields('L R', hexArray),
                  ...createFields('a b t', hex)
                })
              ),
              bulletproofs_plus: createListArbitrary(
                createRecordArbitrary({
                  V: hexArray,
                  ...createFields('A A1 B r1 s1 d1', hex),
                  ...createFields('L R', hexArray)
                })
              ),
              mlsags: createListArbitrary(createRecordArbitrary({ ss: createListArbitrary(hexArray), cc: hex })),
              clsags: createListArbitrary(createRecordArbitrary({ s: hexArray, ...createFields('c1 D', hex) })),
              pseudo_outs: hexArray
            },
            'clsags'
          )
        },
        'prunable'
      )
    )
  },
  'signatures'
)

const notificationArbitrary = fc.oneof(
  ...Object.entries({
    'json-minimal-chain_main': createRecordArbitrary({ first_height: uint64, first_prev_id: hex, ids: hexArray }),
    'json-minimal-txpool_add': createListArbitrary(
      createRecordArbitrary({ id: hex, ...createFields('blob_size weight fee', uint64) })
    ),
    'json-full-chain_main': createListArbitrary(
      createRecordArbitrary({
        ...createFields('major_version minor_version timestamp', uint64),
        prev_id: hex,
        nonce: uint64,
        miner_tx: transaction,
        tx_hashes: hexArray
      })
    ),
    'json-full-txpool_add': createListArbitrary(transaction),
    'json-full-miner_data': createRecordArbitrary({
      ...createFields('major_version height', uint64),
      ...createFields('prev_id seed_hash', hex),
      difficulty: fc.bigInt(0n, 2n ** 128n - 1n).map(value => `0x${value.toString(16)}`),
      ...createFields('median_weight already_generated_coins', uint64),
      tx_backlog: createListArbitrary(createRecordArbitrary({ id: hex, ...createFields('weight fee', uint64) }))
    })
  }).map(([topic, body]) => createRecordArbitrary({ topic: fc.constant(topic), body }))
)

test('every message is its topic and compact JSON with bare integers, and decodes to what was encoded', async t => {
  await fc.assert(
    fc.property(notificationArbitrary, message => {
      const frame = encodeNotification(message)
      const json = JSON.stringify(message.body, (_, value) =>
        typeof value === 'bigint' ? `<${value}>` : value
      ).replace(/"<(\d+)>"/g, '$1')
      t.is(frame.toString(), `${message.topic}:${json}`)
      t.deepEqual(decodeNotification(frame), message)
    }),
    PROPERTY_OPTIONS
  )
})

test('a mutated frame fails with BAD_NOTIFICATION, or decodes to a value that round-trips', async t => {
  await fc.assert(
    fc.property(
      notificationArbitrary,
      fc.nat(),
      fc.nat(3),
      fc.uint8Array({ maxLength: 2 }),
      (message, position, deletedLength, insertedBytes) => {
        const frame = encodeNotification(message)
        const offset = position % frame.length
        let decodedMessage
        try {
          decodedMessage = decodeNotification(
            Buffer.concat([frame.subarray(0, offset), insertedBytes, frame.subarray(offset + deletedLength)])
          )
        } catch (error) {
          t.like(error, BAD_NOTIFICATION)
          return
        }
        t.deepEqual(decodeNotification(encodeNotification(decodedMessage)), decodedMessage)
      }
    ),
    PROPERTY_OPTIONS
  )
})

test('chain-specific bodies, and fields that monerod may add, round-trip byte for byte', t => {
  for (const frame of [
    `json-full-txpool_add:[{"nonce":${MAX_UINT64},"memo":"é\\"\\n😀:","delta":-9007199254740993,"rate":0.5,"to":null,"ok":true,"__proto__":{"a":1}}]`,
    `json-full-miner_data:{"height":1,"target":${2n ** 256n - 1n}}`,
    'json-minimal-chain_main:{"later":[1],"first_height":1,"first_prev_id":"ab","ids":[]}',
    'json-minimal-txpool_add:[{"id":"ab","blob_size":1,"weight":2,"fee":3,"later":4}]',
    'json-minimal-txpool_add:[{"fee":3,"id":"ab","blob_size":1,"weight":2}]'
  ])
    t.is(encodeNotification(decodeNotification(frame)).toString(), frame)
})

test("digits, quotes and backslashes in text stay text, and only JSON's own numbers are read", async t => {
  const text = fc.string({ unit: fc.constantFrom(...'"\\1-e.,') })
  await fc.assert(
    fc.property(fc.dictionary(text, fc.oneof(text, uint64), { noNullPrototype: true }), body => {
      t.deepEqual(decodeNotification(encodeNotification({ topic: 'json-full-miner_data', body })).body, body)
    }),
    PROPERTY_OPTIONS
  )
  for (const number of ['01', '--1', '+1', '1.', '.5', '1e', '1.2.3', '1 2', '0x1'])
    t.throws(() => decodeNotification(`json-full-miner_data:{"a":${number}}`), BAD_NOTIFICATION)
})

test('a number that a double would round is exact at any position, with any whitespace', t => {
  const decodeBody = json => decodeNotification(`json-full-miner_data:${json}`).body
  for (const space of ['', ' ', '\r\n\t']) {
    for (const [text, value] of [
      ['999999999999999', 999999999999999n],
      ['9007199254740993', 9007199254740993n],
      ['-9007199254740993', -9007199254740993n],
      ['2.0', 2],
      ['2e3', 2000],
      ['2E3', 2000]
    ]) {
      t.deepEqual(decodeBody(`{"a":${space}${text}}`), { a: value })
      t.deepEqual(decodeBody(`{"a":[${space}${text}]}`), { a: [value] })
      t.deepEqual(decodeBody(`{"a":[1,${space}${text}]}`), { a: [1n, value] })
    }
  }
})

test('a block of 16 MiB, in hex, is read within 192 MiB of heap', async t => {
  const worker = new Worker(
    `import('${import.meta.resolve('@chainmesh/zmq/messages')}').then(({ decodeNotification }) => {
    const { body } = decodeNotification('json-full-chain_main:[{"height":1,"hex":"' + '0f'.repeat(2 ** 24) + '"}]')
    require('node:worker_threads').parentPort.postMessage(body[0].hex.length)
  })`,
    { eval: true, resourceLimits: { maxOldGenerationSizeMb: 192 } }
  )
  t.deepEqual(await once(worker, 'message'), [2 ** 25])
})

test('an undecodable frame is rejected with the field path and the cause', t => {
  const createTxFrame = fields =>
    `json-full-txpool_add:[{"version":2,"unlock_time":0,${fields},"extra":"","ringct":{"type":0}}]`
  for (const [frame, message] of [
    ['', /no colon/],
    [undefined, /a Uint8Array or a string/],
    ['constructor:{}', /"constructor" is not one of the five topics/],
    ['\u001b[2J:{}', /^"\uFFFD\[2J" is not/],
    ['json-full-miner_data:{"height":', /json-full-miner_data cannot be read as JSON/],
    [Buffer.from('json-full-miner_data:{"a":"\xff"}', 'latin1'), /cannot be read as JSON/],
    [`json-full-chain_main:${'['.repeat(100_000)}`, /cannot be read as JSON/],
    [`json-full-miner_data:{"a":${'9'.repeat(1000)}}`, /expected at most 80/],
    ['json-full-miner_data:{"a":1e999}', /1e999 cannot be represented exactly/],
    ['json-full-chain_main:{}', /expected an array/],
    ['json-full-chain_main:[{},null]', /\[1\]: expected an object/],
    ['json-minimal-chain_main:{"first_height":-1}', /first_height: expected an integer/],
    [
      `json-minimal-txpool_add:[{"id":"ab","blob_size":1,"weight":1,"fee":${MAX_UINT64 + 1n}}]`,
      /\[0\]\.fee: expected an integer/
    ],
    ['json-minimal-txpool_add:[{"id":"AB","blob_size":1,"weight":1,"fee":1}]', /\[0\]\.id: expected lower-case hex/],
    [
      createTxFrame('"inputs":[{"gen":{"height":"1"}}],"outputs":[]'),
      /\[0\]\.inputs\[0\]\.gen\.height: expected an integer/
    ],
    [createTxFrame('"inputs":[],"outputs":[{"amount":1}]'), /outputs\[0\]: expected exactly one of to_tagged_key/]
  ])
    t.throws(() => decodeNotification(frame), { ...BAD_NOTIFICATION, message })
})

test('the encoder accepts safe numbers, escapes text, and rejects values that would not round-trip', t => {
  const encodeTxpoolAdd = fields =>
    encodeNotification({
      topic: 'json-minimal-txpool_add',
      body: [{ id: 'ab', blob_size: 1, weight: 2, fee: 3, ...fields }]
    }).toString()
  t.is(encodeTxpoolAdd(), 'json-minimal-txpool_add:[{"id":"ab","blob_size":1,"weight":2,"fee":3}]')
  t.regex(encodeTxpoolAdd({ id: '"é' }), /"id":"\\"é"/)
  for (const fee of [2 ** 53, NaN, Infinity])
    t.throws(() => encodeTxpoolAdd({ fee }), { ...BAD_NOTIFICATION, message: /"fee" .* pass a bigint/ })
  t.throws(() => encodeTxpoolAdd({ id: Buffer.alloc(2) }), { ...BAD_NOTIFICATION, message: /"id" is a byte array/ })
  t.throws(() => encodeNotification({ topic: 'json', body: {} }), {
    ...BAD_NOTIFICATION,
    message: /not one of the five/
  })
  for (const topic of TOPICS)
    t.throws(() => encodeNotification({ topic }), { ...BAD_NOTIFICATION, message: /must be an object or an array/ })
})
