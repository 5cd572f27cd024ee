/** The RPC server's request and response timeouts. Node.js enforces them, so the tests wait in real time. */
import { once } from 'node:events'
import { connect } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as delay } from 'node:timers/promises'
import test from 'ava'
import { CALL_BODY, startRpcNode } from './nodes.js'

const REQUEST_HEADERS = `POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: ${CALL_BODY.length}\r\n\r\n`

const connectToRpc = ({ rpcUrl }) => connect(Number(new URL(rpcUrl).port), '127.0.0.1')

test('an RPC request may take 68 s to arrive, but not 73 s', async t => {
  const node = await startRpcNode(t, { rpcMethods: { getOne: () => 1 } })
  const [timelyResponse, lateResponse] = await Promise.all(
    [68_000, 73_000].map(async delayMs => {
      const socket = connectToRpc(node)
      await once(socket, 'connect')
      socket.write(REQUEST_HEADERS)
      const response = text(socket)
      await delay(delayMs)
      if (socket.writable) socket.write(CALL_BODY)
      return response
    })
  )
  t.regex(timelyResponse, /"result":1/)
  t.regex(lateResponse, /^HTTP\/1.1 408/)
})

test('a client may leave a response unread for 18 s, but not for 23 s', async t => {
  const node = await startRpcNode(t, { rpcMethods: { getOne: () => 'x'.repeat(32 * 1024 * 1024) } })
  const isCompleteAfter = async delayMs => {
    const socket = connectToRpc(node)
    socket.write(REQUEST_HEADERS + CALL_BODY)
    await delay(delayMs)
    return (await text(socket)).endsWith('\r\n0\r\n\r\n')
  }
  t.deepEqual(await Promise.all([18_000, 23_000].map(isCompleteAfter)), [true, false])
})
