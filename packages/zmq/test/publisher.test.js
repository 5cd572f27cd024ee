import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { sha256, toHex } from '@chainmesh/core'
import { makeBlock, makeBranch, until } from '@chainmesh/testkit'
import { zmqPublisher } from '@chainmesh/zmq'
import test from 'ava'
import * as fc from 'fast-check'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { SubscriptionSet } from '../dist/subscriptions.js'
import {
  ANY_PORT,
  BODIES,
  connectSubscriber,
  createRange,
  FULL_CHAIN,
  FULL_TXS,
  MINER_DATA,
  MINIMAL_CHAIN,
  MINIMAL_TXS,
  STALLED_SOCKET_OPTIONS,
  startPublisher,
  toBytes,
  TOPICS,
  waitForSubscribers
} from './sockets.js'

const BLOCK_ORDER = [FULL_TXS, MINIMAL_TXS, MINER_DATA, FULL_CHAIN, MINIMAL_CHAIN]

const importBlock = (chain, ...txs) => chain.import([makeBlock(chain.status().hash, { txs: txs.map(toBytes) })])

for (const prefix of [...TOPICS, '', 'json', 'json-min', 'json-full']) {
  test(`"${prefix}" as the only subscription gets its topics, and no other is encoded`, async t => {
    const { publisher, chain } = await startPublisher(t)
    const expectedTopics = BLOCK_ORDER.filter(topic => topic.startsWith(prefix))
    const { receiveMessages } = await connectSubscriber(t, publisher, prefix)
    await importBlock(chain, 'one')
    await importBlock(chain, 'two')
    t.deepEqual(
      (await receiveMessages(2 * expectedTopics.length)).map(({ topic }) => topic),
      [...expectedTopics, ...expectedTopics]
    )
    await publisher.stop()
    t.deepEqual(publisher.counts, { sent: 2 * expectedTopics.length, dropped: 0 })
  })
}

test('the minimal topics are written as monerod writes them', async t => {
  const { publisher, chain, mempool } = await startPublisher(t, {
    bodies: { txSummary: () => ({ weight: 7, fee: 2n ** 64n - 1n }) }
  })
  const { socket } = await connectSubscriber(t, publisher, '')
  mempool.add([toBytes('abc')])
  await importBlock(chain, 'abc')
  t.is(
    String(await socket.receive()),
    `${MINIMAL_TXS}:[{"id":"${toHex(sha256(toBytes('abc')))}","blob_size":3,"weight":7,"fee":18446744073709551615}]`
  )
  t.is(
    String(await socket.receive()),
    `${MINIMAL_CHAIN}:{"first_height":1,"first_prev_id":"${toHex(chain.network)}","ids":["${toHex(chain.hashAt(1))}"]}`
  )
})

test('nothing is encoded before the first subscriber or after the last is killed', async t => {
  let callCount = 0
  const bodies = Object.fromEntries(
    Object.entries(BODIES).map(([name, body]) => [
      name,
      (...args) => {
        callCount++
        return body(...args)
      }
    ])
  )
  const { publisher, chain, mempool } = await startPublisher(t, { bodies, sequence: true })
  const countBodyCalls = async name => {
    callCount = 0
    mempool.add([toBytes(name)])
    await importBlock(chain, `unseen ${name}`)
    publisher.notify(MINER_DATA, () => ({ callCount: ++callCount }))
    await new Promise(setImmediate)
    return callCount
  }
  t.is(await countBodyCalls('before'), 0)
  t.is(publisher.counts.sent, 0)

  const script = `const socket = new (require('zeromq').Subscriber)(); socket.subscribe(''); socket.connect('${publisher.endpoints[0]}'); socket.receive().then(() => process.stdin.resume())`
  const child = spawn(process.execPath, ['--eval', script])
  t.teardown(() => child.kill('SIGKILL'))
  await waitForSubscribers(publisher, ...TOPICS)
  t.is(await countBodyCalls('during'), 7)

  child.kill('SIGKILL')
  await until(publisher, 'wanted', () => !publisher.wants(MINER_DATA))
  const { sent } = publisher.counts
  t.is(await countBodyCalls('after'), 0)
  await publisher.stop()
  t.is(publisher.counts.sent, sent)
})

test('a topic is subscribed while any active prefix matches it', async t => {
  const prefixes = ['', 'json-min', 'JSON', MINER_DATA, `${FULL_TXS}:[{`, `${FULL_TXS}x`]
  const selectedTopics = [TOPICS, [MINIMAL_CHAIN, MINIMAL_TXS], [], [MINER_DATA], [FULL_TXS], []]
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(2), fc.nat(prefixes.length - 1))), frames => {
      const subscriptions = new SubscriptionSet(TOPICS)
      const activeIndexes = new Set()
      for (const [kind, index] of frames) {
        const previousTopics = subscriptions.subscribedTopics.join()
        const hasChanged = subscriptions.applyFrame(Buffer.from([kind, ...toBytes(prefixes[index])]))
        if (kind === 1) activeIndexes.add(index)
        if (kind === 0) activeIndexes.delete(index)
        t.deepEqual(
          subscriptions.subscribedTopics,
          TOPICS.filter(topic => [...activeIndexes].some(prefixIndex => selectedTopics[prefixIndex].includes(topic)))
        )
        t.is(hasChanged, subscriptions.subscribedTopics.join() !== previousTopics)
      }
    }),
    { seed: 1 }
  )
})

test('a burst of 20,000 transactions arrives completely and in order, in few messages', async t => {
  const { publisher, mempool } = await startPublisher(t)
  const { receiveEntries } = await connectSubscriber(t, publisher, FULL_TXS)
  for (const index of createRange(20_000)) mempool.add([toBytes(`${index}`)])
  t.deepEqual(
    (await receiveEntries(20_000)).map(({ text }) => Number(text)),
    createRange(20_000)
  )
  t.true(publisher.counts.sent < 200)
})

test('a burst of 20,000 messages arrives completely and in order', async t => {
  const { publisher } = await startPublisher(t)
  const { receiveMessages } = await connectSubscriber(t, publisher, MINER_DATA)
  for (const height of createRange(20_000)) publisher.notify(MINER_DATA, () => ({ height, padding: 'x'.repeat(500) }))
  t.deepEqual(
    (await receiveMessages(20_000)).map(({ body }) => body.height),
    createRange(20_000)
  )
})

test('a stalled subscriber blocks neither the chain nor another subscriber, and only it loses messages', async t => {
  const { publisher, chain, drops } = await startPublisher(t, { highWaterMark: 16 })
  const stalledSubscriber = await connectSubscriber(t, publisher, FULL_CHAIN, {
    receiveHighWaterMark: 1,
    receiveBufferSize: 4096
  })
  const activeSubscriber = await connectSubscriber(t, publisher, 'json-full')
  // The total size far exceeds the kernel's socket buffers.
  const blocks = makeBranch(chain.network, 200, { blockBytes: 64 * 1024 })
  for (const [index, block] of blocks.entries()) {
    await chain.import([block])
    t.is((await activeSubscriber.receiveMessages(3))[2].body[0].height, index + 1)
  }
  t.true(publisher.counts.dropped > 0)
  t.true(drops.every(({ topic, code }) => topic === FULL_CHAIN && code === 'SUBSCRIBER_BEHIND'))

  activeSubscriber.socket.close()
  const importTimer = setInterval(() => importBlock(chain), 5)
  t.teardown(() => clearInterval(importTimer))
  const heights = []
  while (!(heights.at(-1) > blocks.length)) heights.push((await stalledSubscriber.receiveMessage()).body[0].height)
  t.true(heights.length < blocks.length)
})

test('a subscriber that stays stalled is disconnected', async t => {
  const { publisher } = await startPublisher(t, { stallTimeoutMs: 300 })
  await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
  for (const height of createRange(200)) publisher.notify(MINER_DATA, () => ({ height, padding: 'x'.repeat(50_000) }))
  t.deepEqual(await once(publisher, 'wanted'), [[]])
})

test('beyond maxQueuedBytes messages are dropped and counted, and the queue then recovers', async t => {
  const { publisher, drops } = await startPublisher(t, { maxQueuedBytes: 100 })
  const { receiveMessages, receiveMessage } = await connectSubscriber(t, publisher, MINER_DATA)
  for (const height of createRange(5)) publisher.notify(MINER_DATA, () => ({ height }))
  t.deepEqual(
    (await receiveMessages(3)).map(({ body }) => body.height),
    [0, 1, 2]
  )
  t.deepEqual(
    drops.map(({ code }) => code),
    ['QUEUE_FULL', 'QUEUE_FULL']
  )
  publisher.notify(MINER_DATA, () => ({ height: 5 }))
  t.is((await receiveMessage()).body.height, 5)
  t.is(publisher.counts.dropped, 2)
})

test('a failing body function is counted, and affects neither the caller nor other entries', async t => {
  const createFullTx = tx => (tx.length === 3 ? JSON.parse('bad') : BODIES.fullTx(tx))
  const { publisher, mempool, drops } = await startPublisher(t, { bodies: { fullTx: createFullTx } })
  const { receiveMessage } = await connectSubscriber(t, publisher, 'json-full')
  for (const body of [
    () => {
      throw new Error('injected body failure')
    },
    () => ({ coins: 2 ** 60 }),
    async () => ({}),
    () => 'text'
  ])
    publisher.notify(MINER_DATA, body)
  publisher.notify('json-full-typo', () => ({}))
  mempool.add(['a', 'bad', 'b'].map(toBytes))
  t.deepEqual(await receiveMessage(), { topic: FULL_TXS, body: [{ text: 'a' }, { text: 'b' }] })
  t.deepEqual(
    drops.map(({ code }) => code),
    createRange(6).map(() => 'NOT_ENCODED')
  )
  t.is(drops[0].reason, 'injected body failure')
})

test('a notification does not overtake earlier transactions, and a stop sends both', async t => {
  const { publisher, mempool } = await startPublisher(t)
  const { receiveMessages } = await connectSubscriber(t, publisher, 'json-full')
  mempool.add([toBytes('a')])
  publisher.notify(MINER_DATA, () => ({}))
  mempool.add([toBytes('b')])
  await publisher.stop()
  t.deepEqual(
    (await receiveMessages(3)).map(({ topic }) => topic),
    [FULL_TXS, MINER_DATA, FULL_TXS]
  )
  t.is(mempool.listenerCount('added'), 0)
})

test('it binds tcp and ipc together, and rejects a path or port that is in use', async t => {
  const directory = createTempDirectory(t)
  const { publisher } = await startPublisher(t, { bind: [' TCP://localhost:* ', `ipc://${join(directory, 'pub')}`] })
  const [tcp, ipc] = publisher.endpoints
  const subscribers = [
    await connectSubscriber(t, publisher, MINER_DATA, { endpoint: tcp }),
    await connectSubscriber(t, publisher, '', { endpoint: ipc })
  ]

  const file = join(directory, 'file')
  writeFileSync(file, 'kept')
  for (const [bind, message] of [
    [tcp, /in use/],
    [ipc, /in use/],
    [`ipc://${file}`, /not a socket/]
  ]) {
    await t.throwsAsync(zmqPublisher({ bind: [ANY_PORT, bind] })().start(), { code: 'ZMQ_BIND_FAILED', message })
  }
  t.is(readFileSync(file, 'utf8'), 'kept')

  publisher.notify(MINER_DATA, () => ({ height: 1 }))
  for (const { receiveMessage } of subscribers) t.deepEqual((await receiveMessage()).body, { height: 1 })
})

test('it takes over the ipc socket of a killed process', async t => {
  const directory = createTempDirectory(t)
  const path = join(directory, 'pub')
  await once(
    spawn(process.execPath, [
      '--eval',
      "net.createServer().listen(process.argv[1], () => process.kill(process.pid, 'SIGKILL'))",
      path
    ]),
    'exit'
  )
  t.deepEqual((await startPublisher(t, { bind: `ipc://${path}` })).publisher.endpoints, [`ipc://${path}`])
})

test('a stop during a start leaves nothing bound, and it can start again', async t => {
  const publisher = zmqPublisher({ bind: ANY_PORT })()
  t.teardown(() => publisher.stop())
  await Promise.all([publisher.start(), publisher.stop()])
  t.deepEqual(publisher.endpoints, [])
  await publisher.start()
  t.deepEqual((await connectSubscriber(t, publisher, '')).subscribedTopics, TOPICS)
})

test('its port is free as soon as it has stopped', async t => {
  let { publisher } = await startPublisher(t)
  const [bind] = publisher.endpoints
  for (let round = 0; round < 10; round++) {
    await publisher.stop()
    publisher = (await startPublisher(t, { bind })).publisher
  }
  t.deepEqual(publisher.endpoints, [bind])
})

test('invalid options are rejected with their cause', t => {
  const cases = [
    [{ bind: '127.0.0.1:1' }, /is not tcp:/],
    [{ bind: undefined }, /is not tcp:/],
    [{ bind: [] }, /at least one/],
    [{ bind: 'tcp://127.0.0.1:70000' }, /port above/],
    [{ highWaterMark: Infinity }, /highWaterMark/],
    [{ maxQueuedBytes: 0 }, /maxQueuedBytes/]
  ]
  for (const [init, message] of cases)
    t.throws(() => zmqPublisher({ bind: ANY_PORT, ...init }), { code: 'BAD_OPTION', message })
})

test('a coinbase is left out of txpool_add, by bodies that are a class instance', async t => {
  class Bodies {
    #coinbaseIndex = 0
    isCoinbase(_tx, index) {
      return index === this.#coinbaseIndex
    }
    fullTx(tx) {
      return { text: String(Buffer.from(tx)), coinbaseIndex: this.#coinbaseIndex }
    }
  }
  const { publisher, chain } = await startPublisher(t, { bodies: new Bodies() })
  const { receiveMessage } = await connectSubscriber(t, publisher, FULL_TXS)
  await importBlock(chain, 'first coinbase')
  await importBlock(chain, 'second coinbase', 'payment')
  t.deepEqual((await receiveMessage()).body, [{ text: 'payment', coinbaseIndex: 0 }])
})

test('an entry that is a promise or cannot be encoded is dropped alone', async t => {
  const summaries = [{ fee: 1 }, { fee: NaN }, Promise.resolve({ fee: 3 }), { fee: 4 }]
  const { publisher, mempool, drops } = await startPublisher(t, {
    bodies: { txSummary: tx => summaries[tx.length - 1] }
  })
  const { receiveEntries } = await connectSubscriber(t, publisher, MINIMAL_TXS)
  mempool.add(['a', 'bb', 'ccc', 'dddd'].map(toBytes))
  t.deepEqual(
    (await receiveEntries(2)).map(({ fee }) => fee),
    [1, 4]
  )
  t.deepEqual(
    drops.map(({ code }) => code),
    ['NOT_ENCODED', 'NOT_ENCODED']
  )
})

test('a pool whose id throws fails no import, and the block is still published', async t => {
  const { publisher, chain, mempool, drops } = await startPublisher(t)
  const { receiveMessage } = await connectSubscriber(t, publisher, 'json-minimal')
  mempool.id = () => {
    throw new Error('injected id failure')
  }
  t.like(await importBlock(chain, 'payment'), [{ outcome: 'accepted' }])
  t.is((await receiveMessage()).topic, MINIMAL_CHAIN)
  t.like(drops, [{ reason: 'injected id failure' }])
})
