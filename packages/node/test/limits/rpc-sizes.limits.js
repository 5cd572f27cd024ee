/** The RPC server's limits on request size, response size, buffered bytes and connections. */
import { once } from 'node:events'
import { request } from 'node:http'
import { connect } from 'node:net'
import { ChainmeshError } from '@chainmesh/core'
import { makeBranch, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import { CALL_BODY, startRpcNode } from './nodes.js'
import { createArray, KIB, MIB, testRejectionAbove, testUpperBound } from '../../../../test/support/limits.js'

const rpcMethods = { getOne: () => 1 }
const createCall = (method, fields) => ({ jsonrpc: '2.0', id: 1, method, ...fields })

/** Returns only the last KiB of the response, so that the client does not count towards the heap limit. */
async function fetchResponseTail({ rpcUrl }, body) {
  const [response] = await once(request(rpcUrl, { method: 'POST' }).end(body), 'response')
  let responseTail = ''
  for await (const chunk of response) responseTail = (responseTail + chunk).slice(-KIB)
  return responseTail
}

/** Throws the error of the first response, if it has one. */
async function postToNewNode(t, body) {
  const { rpcUrl } = await startRpcNode(t, { rpcMethods })
  const [{ error }] = [await (await fetch(rpcUrl, { method: 'POST', body })).json()].flat()
  if (error !== undefined) throw new ChainmeshError(error.data.code, error.message)
}

testRejectionAbove('bytes in an RPC request', 64 * MIB, { code: 'BODY_TOO_LARGE' }, async (bytes, t) =>
  postToNewNode(t, CALL_BODY.padEnd(bytes))
)
testRejectionAbove('calls in a batch', 100_000, { code: 'BATCH_TOO_LARGE' }, async (callCount, t) =>
  postToNewNode(t, `[${createArray(callCount, () => CALL_BODY).join()}]`)
)

testUpperBound('RPC connections', 512, async (connectionCount, t) => {
  const { port } = new URL((await startRpcNode(t, { rpcMethods })).rpcUrl)
  const httpRequest = `POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${CALL_BODY.length}\r\n\r\n${CALL_BODY}`
  const sockets = []
  try {
    while (sockets.length < connectionCount) {
      const socket = connect(Number(port), '127.0.0.1').on('error', () => {})
      sockets.push(socket)
      socket.write(httpRequest)
      await once(socket, 'data')
    }
    // The server evicts the oldest connection.
    const [oldestSocket] = sockets
    if (oldestSocket.destroyed) return false
    oldestSocket.write(httpRequest)
    return await new Promise(resolve =>
      oldestSocket.once('data', () => resolve(true)).once('close', () => resolve(false))
    )
  } finally {
    for (const socket of sockets) socket.destroy()
  }
})

testUpperBound('MiB in an RPC response', 128, async (mebibytes, t) => {
  const node = await startRpcNode(t, { rpcMethods: { getLargeString: () => 'x'.repeat(MIB - 2) } })
  const calls = createArray(mebibytes, () => createCall('getLargeString'))
  return !(await fetchResponseTail(node, JSON.stringify(calls))).includes('RESPONSE_TOO_LARGE')
})

testUpperBound('MiB of blocks read for one batch', 64, async (mebibytes, t) => {
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, 1, { blockBytes: MIB }))
  const node = await startRpcNode(t, { chain })
  // Only the last call has an id, so the response stays far below its own size limit.
  const calls = createArray(mebibytes, index =>
    createCall('block_get', { params: { height: 1 }, id: index === mebibytes - 1 ? 1 : undefined })
  )
  return !(await fetchResponseTail(node, JSON.stringify(calls))).includes('RESPONSE_TOO_LARGE')
})

test('256 MiB of RPC requests may be in progress, and one more byte is rejected', async t => {
  const pendingResult = Promise.withResolvers()
  let onCall
  const node = await startRpcNode(t, {
    rpcMethods: {
      waitForResult: async () => {
        onCall()
        return pendingResult.promise
      }
    }
  })
  const body = Buffer.alloc(64 * MIB, ' ')
  body.write(JSON.stringify(createCall('waitForResult')))
  const responses = []
  while (responses.length < 4)
    await new Promise(resolve => {
      responses.push(fetchResponseTail(node, body).finally((onCall = resolve)))
    })
  t.regex(await fetchResponseTail(node, '1'), /BUSY/)
  pendingResult.resolve('done')
  for (const response of responses) t.regex(await response, /"done"/)
})
