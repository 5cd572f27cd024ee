// Tests the publisher's ZMTP against libzmq and against literal byte sequences.
import { once } from 'node:events'
import { connect } from 'node:net'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { Subscriber } from 'zeromq'
import { FULL_TXS, connectSubscriber, MINER_DATA, startPublisher, waitForSubscribers } from './sockets.js'

const createGreeting = (version, mechanism = 'NULL') =>
  `\xff\0\0\0\0\0\0\0\0\x7f${version}${mechanism}`.padEnd(64, '\0')
const createFrame = (flags, body) => String.fromCharCode(flags, body.length) + body
const HANDSHAKE_3_0 = createGreeting('\x03\x00') + createFrame(4, '\x05READY\x0bSocket-Type\0\0\0\x03SUB')

function openSocket(t, publisher) {
  const socket = connect(Number(new URL(publisher.endpoints[0]).port), '127.0.0.1').on('error', () => {})
  t.teardown(() => socket.destroy())
  return socket.setNoDelay().setEncoding('latin1')
}

test('messages arrive whole on both sides of each change of framing', async t => {
  const { publisher } = await startPublisher(t)
  const { socket } = await connectSubscriber(t, publisher, MINER_DATA)
  const emptyBytes = `${MINER_DATA}:{"text":"é"}`.length + 1
  const sizes = [255, 256, 131_063, 131_064, 255, 1_000_000]
  for (const frameBytes of sizes)
    publisher.notify(MINER_DATA, () => ({ text: `é${'x'.repeat(frameBytes - emptyBytes)}` }))
  for (const frameBytes of sizes) t.is((await socket.receive())[0].length, frameBytes)
})

test('a prefix may extend into the body, and can be cancelled', async t => {
  const { publisher } = await startPublisher(t)
  const prefix = `${MINER_DATA}:{"height":2`
  const { socket, receiveMessage } = await connectSubscriber(t, publisher, prefix)
  for (const height of [1, 2]) publisher.notify(MINER_DATA, () => ({ height }))
  t.deepEqual((await receiveMessage()).body, { height: 2 })
  socket.unsubscribe(prefix)
  t.deepEqual(await once(publisher, 'wanted'), [[]])
})

test('a ZMTP 3.0 subscriber that writes a byte at a time is served, and its PING receives a PONG', async t => {
  const { publisher } = await startPublisher(t)
  const socket = openSocket(t, publisher)
  let receivedText = ''
  socket.on('data', text => {
    receivedText += text
  })
  for (const byte of HANDSHAKE_3_0 + createFrame(0, `\x01${FULL_TXS}`) + createFrame(4, '\x04PING\0\0context')) {
    await new Promise(resolve => socket.write(byte, 'latin1', resolve))
  }
  await waitForSubscribers(publisher, FULL_TXS)
  await until(socket, 'data', () => receivedText.endsWith(createFrame(4, '\x04PONGcontext')))
  publisher.notify(FULL_TXS, () => [])
  await until(socket, 'data', () => receivedText.endsWith(createFrame(0, `${FULL_TXS}:[]`)))
  t.is(publisher.counts.sent, 1)
})

test('a peer that violates the protocol or a limit is disconnected, without affecting other subscribers', async t => {
  const { publisher } = await startPublisher(t)
  const { receiveMessage } = await connectSubscriber(t, publisher, MINER_DATA)
  const prefixes = Array.from({ length: 65 }, (_, index) => createFrame(0, `\x01${FULL_TXS}:${index}`))
  await Promise.all(
    [
      'GET / HTTP/1.1\r\n\r\n',
      createGreeting('\x01\x02').slice(0, 12),
      createGreeting('\x03\x01', 'PLAIN'),
      createGreeting('\x03\x01') + createFrame(0, '\x01'),
      `${HANDSHAKE_3_0}\x02${'\xff'.repeat(8)}`,
      HANDSHAKE_3_0 + prefixes.join('')
    ].map(async input => {
      const socket = openSocket(t, publisher).resume()
      socket.write(input, 'latin1')
      await new Promise(resolve => socket.once('close', resolve))
    })
  )
  publisher.notify(MINER_DATA, () => ({ height: 1 }))
  t.deepEqual((await receiveMessage()).body, { height: 1 })
})

const testOnLinux = process.platform === 'linux' ? test : test.skip

testOnLinux('it binds an interface, an abstract socket and a temporary one', async t => {
  const bind = ['tcp://lo:0', `ipc://@chainmesh-${crypto.randomUUID()}`, 'ipc://*']
  const { publisher } = await startPublisher(t, { bind })
  t.regex(publisher.endpoints[0], /^tcp:\/\/127\.0\.0\.1:\d+$/)
  for (const endpoint of publisher.endpoints) {
    const socket = new Subscriber({ linger: 0 })
    t.teardown(() => socket.close())
    const handshake = new Promise(resolve => socket.events.on('handshake', resolve))
    socket.connect(endpoint)
    t.like(await handshake, { address: endpoint })
  }
  await t.throwsAsync(startPublisher(t, { bind: `ipc:///tmp/${'x'.repeat(200)}` }), { code: 'ZMQ_BIND_FAILED' })
})
