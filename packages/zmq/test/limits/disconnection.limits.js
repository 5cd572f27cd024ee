/** The limits at which a publisher disconnects a subscriber: its frame size and its backlog. */
import { once } from 'node:events'
import test from 'ava'
import { Subscriber } from 'zeromq'
import { MINER_DATA, startPublisher } from '../sockets.js'
import { startBusyPublisher } from './busy-publisher.js'
import { KIB, testRejectionAbove } from '../../../../test/support/limits.js'

testRejectionAbove("bytes in a ZMQ subscriber's frame", KIB, { message: 'disconnected' }, async (bytes, t) => {
  const { publisher } = await startPublisher(t)
  const socket = new Subscriber({ linger: 0 })
  t.teardown(() => socket.close())
  // The frame starts with the command name, which takes 10 bytes.
  socket.subscribe(`${MINER_DATA}:`.padEnd(bytes - 10))
  const outcome = Promise.race([
    once(publisher, 'wanted'),
    new Promise((_resolve, reject) => socket.events.on('disconnect', () => reject(new Error('disconnected'))))
  ])
  socket.connect(publisher.endpoints[0])
  await outcome
})

test('a stalled ZMQ subscriber is disconnected when its backlog reaches 512 MiB', async t => {
  const { publishUntilOverrun, connectStalledSubscriber } = await startBusyPublisher(t)
  await connectStalledSubscriber()
  const sentMebibytes = await publishUntilOverrun(1024)
  t.log(`disconnected after ${sentMebibytes} MiB`)
  t.true(sentMebibytes >= 512 && sentMebibytes < 530)
})
