import { once } from 'node:events'
import { toHex } from '@chainmesh/core'
import { makeBranch } from '@chainmesh/testkit'
import { zmqSubscriber } from '@chainmesh/zmq'
import test from 'ava'
import { XPublisher } from 'zeromq'
import { ANY_PORT, MINER_DATA, MINIMAL_CHAIN, startPublisher, startSubscriber, waitForSubscribers } from './sockets.js'

test('it yields typed messages, and leaving the loop unsubscribes', async t => {
  const { publisher, chain } = await startPublisher(t, { sequence: true })
  void waitForSubscribers(publisher, MINIMAL_CHAIN, 'sequence').then(() => chain.import(makeBranch(chain.network, 1)))
  const notifications = []
  for await (const notification of zmqSubscriber({
    endpoint: publisher.endpoints[0],
    topics: [MINIMAL_CHAIN, 'seq']
  })) {
    if (notifications.push(notification) === 2) break
  }
  const [genesis, id] = [0, 1].map(height => toHex(chain.hashAt(height)))
  t.deepEqual(notifications, [
    { topic: MINIMAL_CHAIN, body: { first_height: 1n, first_prev_id: genesis, ids: [id] } },
    { topic: 'sequence', body: [{ seq: 0n, event: 'block_connected', id, height: 1n, prev_id: genesis }] }
  ])
  while (publisher.wants('sequence')) await once(publisher, 'wanted')
})

test('it follows a publisher through a restart', async t => {
  const { publisher } = await startPublisher(t)
  const [endpoint] = publisher.endpoints
  const { subscriber, firstResult } = startSubscriber(t, { endpoint })
  await Promise.all([once(subscriber, 'connected'), waitForSubscribers(publisher, MINER_DATA)])
  await Promise.all([once(subscriber, 'disconnected'), publisher.stop()])

  const reconnectPromise = once(subscriber, 'connected')
  const { publisher: restartedPublisher } = await startPublisher(t, { bind: endpoint })
  await Promise.all([reconnectPromise, waitForSubscribers(restartedPublisher, MINER_DATA)])
  restartedPublisher.notify(MINER_DATA, () => ({ coins: 2n ** 64n - 1n }))
  t.deepEqual((await firstResult).value, { topic: MINER_DATA, body: { coins: 2n ** 64n - 1n } })
})

test('it skips and reports frames that it cannot read', async t => {
  const socket = new XPublisher({ linger: 0 })
  t.teardown(() => socket.close())
  await socket.bind(ANY_PORT)
  const { subscriber, firstResult } = startSubscriber(t, { endpoint: socket.lastEndpoint })
  const codes = []
  subscriber.on('undecodable', ({ code }) => codes.push(code))
  await socket.receive()
  const invalidFrames = [
    '',
    'other:{}',
    `${MINIMAL_CHAIN}:{"ids":1}`,
    'sequence:{',
    'sequence:{}',
    'sequence:[{"seq":1,"event":"tx_added"}]'
  ]
  for (const frame of [...invalidFrames, `${MINER_DATA}:{}`]) await socket.send(frame)
  t.is((await firstResult).value.topic, MINER_DATA)
  t.deepEqual(
    codes,
    invalidFrames.map(() => 'BAD_NOTIFICATION')
  )
})

test('it connects again after a message that is too long', async t => {
  const { publisher } = await startPublisher(t)
  const { subscriber, firstResult } = startSubscriber(t, { endpoint: publisher.endpoints[0], maxMessageBytes: 100 })
  await waitForSubscribers(publisher, MINER_DATA)
  publisher.notify(MINER_DATA, () => ({ padding: 'x'.repeat(100) }))
  await Promise.all([once(subscriber, 'disconnected'), once(publisher, 'wanted')])
  await waitForSubscribers(publisher, MINER_DATA)
  publisher.notify(MINER_DATA, () => ({}))
  t.deepEqual((await firstResult).value.body, {})
})

test('a signal or a close ends the iteration, before it has connected or after', async t => {
  const { publisher } = await startPublisher(t)
  const [endpoint] = publisher.endpoints
  t.true((await startSubscriber(t, { endpoint, signal: AbortSignal.abort() }).firstResult).done)
  const closedFixture = startSubscriber(t, { endpoint })
  closedFixture.subscriber.close()
  t.true((await closedFixture.firstResult).done)

  const controller = new AbortController()
  const { firstResult } = startSubscriber(t, { endpoint, signal: controller.signal })
  await waitForSubscribers(publisher, MINER_DATA)
  controller.abort()
  t.true((await firstResult).done)
})

test('options that could never receive a message are rejected', t => {
  const cases = [
    [{ topics: ['chain_main'] }, /no topic begins/],
    [{ topics: [] }, /at least one/],
    [{ endpoint: ANY_PORT }, /one port/]
  ]
  for (const [init, message] of cases)
    t.throws(() => zmqSubscriber({ endpoint: 'tcp://127.0.0.1:1', ...init }), { code: 'BAD_OPTION', message })
})
