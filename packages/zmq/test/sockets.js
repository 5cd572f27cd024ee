// Starts a publisher, and connects plain ZMQ sockets to it.
import { toHex } from '@chainmesh/core'
import { MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { zmqPublisher, zmqSubscriber } from '@chainmesh/zmq'
import { Subscriber } from 'zeromq'
import { TOPICS } from '../dist/messages/notification.js'

export { TOPICS }

export const ANY_PORT = 'tcp://127.0.0.1:0'
export const [MINIMAL_CHAIN, MINIMAL_TXS, FULL_CHAIN, FULL_TXS, MINER_DATA] = TOPICS
export const toBytes = text => Buffer.from(text)
export const createRange = (length, firstValue = 0) => Array.from({ length }, (_, index) => firstValue + index)

/** Small receive buffers, so that a socket that is not read soon blocks the publisher's writes. It never reconnects. */
export const STALLED_SOCKET_OPTIONS = { receiveHighWaterMark: 1, receiveBufferSize: 4096, reconnectInterval: -1 }

export const BODIES = {
  txSummary: tx => ({ fee: BigInt(tx.length) }),
  fullTx: tx => ({ text: Buffer.from(tx).toString() }),
  fullBlock: ({ height, block }) => ({ height, hex: toHex(block) }),
  minerData: ({ height }) => ({ height: height + 1 })
}

export async function startPublisher(t, { chain = new MemoryChain(), mempool = new MemoryPool(), ...init } = {}) {
  const publisher = zmqPublisher({ bind: ANY_PORT, chain, mempool, bodies: BODIES, ...init })()
  const drops = []
  publisher.on('dropped', drop => drops.push(drop))
  await publisher.start()
  t.teardown(() => publisher.stop())
  return { publisher, chain, mempool, drops }
}

export const waitForSubscribers = (publisher, ...topics) =>
  until(publisher, 'wanted', () => topics.every(topic => publisher.wants(topic)))

/** Resolves once the publisher has a newly subscribed topic, so each subscriber must add one. */
export async function connectSubscriber(t, publisher, prefix, { endpoint = publisher.endpoints[0], ...options } = {}) {
  const socket = new Subscriber({ linger: 0, ...options })
  t.teardown(() => socket.close())
  const subscribedTopics = new Promise(resolve => publisher.once('wanted', resolve))
  socket.subscribe(prefix)
  socket.connect(endpoint)

  const receiveMessage = async () => {
    const text = String(await socket.receive())
    const colonIndex = text.indexOf(':')
    return { topic: text.slice(0, colonIndex), body: JSON.parse(text.slice(colonIndex + 1)) }
  }
  const receiveMessages = async messageCount => {
    const messages = []
    while (messages.length < messageCount) messages.push(await receiveMessage())
    return messages
  }
  /** Receives `entryCount` entries, regardless of how they were batched into messages. */
  const receiveEntries = async (entryCount, getEntries = ({ body }) => body) => {
    const receivedEntries = []
    while (receivedEntries.length < entryCount) receivedEntries.push(...getEntries(await receiveMessage()))
    return receivedEntries
  }
  return { socket, subscribedTopics: await subscribedTopics, receiveMessage, receiveMessages, receiveEntries }
}

/** Starts to iterate a `zmqSubscriber`. `firstResult` is the promise of its first iterator result. */
export function startSubscriber(t, init) {
  const subscriber = zmqSubscriber(init)
  t.teardown(() => subscriber.close())
  const iterator = subscriber[Symbol.asyncIterator]()
  return { subscriber, iterator, firstResult: iterator.next() }
}
