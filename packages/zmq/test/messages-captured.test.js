/** Frames that a real monerod sent. */
import { EventEmitter, once } from 'node:events'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { zmqPublisher } from '@chainmesh/zmq'
import { decodeNotification, encodeNotification } from '@chainmesh/zmq/messages'
import test from 'ava'
import { Subscriber } from 'zeromq'
import { TOPICS } from './sockets.js'

const ROOT = fileURLToPath(new URL('../../..', import.meta.url))
const CAPTURE_DIRECTORY = resolve(ROOT, process.env.CHAINMESH_TEST_DATA ?? '../shared/data', 'monerod')

const readCapturedFrames = () =>
  readdirSync(CAPTURE_DIRECTORY)
    .filter(name => name.endsWith('.bin'))
    .sort()
    .map(name => readFileSync(join(CAPTURE_DIRECTORY, name)))

function testCaptures(title, testBody) {
  if (existsSync(CAPTURE_DIRECTORY)) test(title, testBody)
  else test.skip(`${title} (CHAINMESH_TEST_DATA is not a directory that contains monerod/)`, testBody)
}

/** Starts a publisher, and a plain socket that is subscribed to all its topics. */
async function startSubscribedPublisher(t, init) {
  const publisher = zmqPublisher({ bind: 'tcp://127.0.0.1:0', ...init })()
  await publisher.start()
  const socket = new Subscriber({ linger: 0 })
  t.teardown(async () => {
    socket.close()
    await publisher.stop()
  })
  socket.connect(publisher.endpoints[0])
  socket.subscribe()
  await once(publisher, 'wanted')
  return { publisher, receiveFrame: async () => (await socket.receive())[0].toString('latin1') }
}

testCaptures('every frame decodes, and encodes back byte for byte', t => {
  const frames = readCapturedFrames()
  const messages = frames.map(frame => decodeNotification(frame))
  t.deepEqual(messages.map(encodeNotification), frames)
  t.deepEqual([...new Set(messages.map(({ topic }) => topic))].sort(), TOPICS.toSorted())
  t.is(messages[0].body.already_generated_coins, 9_128_094_060_654_765n)
})

testCaptures('the decoded values, given to a publisher, put the same bytes on the socket', async t => {
  const { publisher, receiveFrame } = await startSubscribedPublisher(t)
  for (const { topic, body } of readCapturedFrames().map(frame => decodeNotification(frame)))
    publisher.notify(topic, () => body)
  for (const frame of readCapturedFrames()) t.is(await receiveFrame(), frame.toString('latin1'))
})

testCaptures(
  "a chain and a pool with Monero's bodies publish two blocks, a transaction and its block as monerod did",
  async t => {
    const frames = readCapturedFrames().slice(0, 11)
    const bodies = frames.map(frame => decodeNotification(frame).body)
    const decodeHex = hex => Buffer.from(hex, 'hex')
    const [[fullTx], [summary]] = bodies.slice(6, 8)
    const tx = Buffer.alloc(Number(summary.blob_size))
    const chain = new EventEmitter()
    const mempool = Object.assign(new EventEmitter(), {
      id: () => decodeHex(summary.id),
      ids: () => [],
      get: ids => ids.map(() => undefined)
    })
    let currentBodies
    const { receiveFrame } = await startSubscribedPublisher(t, {
      chain,
      mempool,
      bodies: {
        txSummary: () => ({ weight: summary.weight, fee: summary.fee }),
        fullTx: () => fullTx,
        fullBlock: () => currentBodies.block,
        minerData: () => currentBodies.minerData
      }
    })
    const emitHead = ([
      minerData,
      [block],
      {
        first_height: height,
        first_prev_id: parent,
        ids: [id]
      }
    ]) => {
      currentBodies = { minerData, block }
      const head = { height: Number(height), hash: decodeHex(id) }
      chain.emit('head', {
        head,
        disconnected: [],
        connected: [{ ...head, parent: decodeHex(parent), block: decodeHex(id), txs: block.tx_hashes.map(() => tx) }]
      })
    }

    emitHead(bodies.slice(0, 3))
    emitHead(bodies.slice(3, 6))
    mempool.emit('added', [{ id: decodeHex(summary.id), tx }])
    mempool.emit('removed', [{ id: decodeHex(summary.id), cause: 'confirmed' }])
    emitHead(bodies.slice(8, 11))
    for (const frame of frames) t.is(await receiveFrame(), frame.toString('latin1'))
  }
)
