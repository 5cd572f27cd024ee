// The resource limits on clients that do not read, do not finish sending, or send large requests.
import { once } from 'node:events'
import { request } from 'node:http'
import { connect } from 'node:net'
import { json, text } from 'node:stream/consumers'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'

const MIB = 1024 * 1024

async function startNode(t, init) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })
  t.teardown(node.stop)
  return node
}

const createBatch = (callCount, method, id) => Array.from({ length: callCount }, () => ({ jsonrpc: '2.0', id, method }))

/** Resolves with the response once its headers have arrived. Its body is not read. */
async function postCalls(t, node, calls) {
  const httpRequest = request(node.rpcUrl, { method: 'POST', agent: false }).end(JSON.stringify(calls))
  t.teardown(() => httpRequest.destroy())
  return (await once(httpRequest, 'response'))[0]
}

async function openSocket(t, node, data) {
  const socket = connect(Number(new URL(node.rpcUrl).port), '127.0.0.1').on('error', () => {})
  t.teardown(() => socket.destroy())
  await once(socket, 'connect')
  socket.write(data)
  return socket
}

test.serial(
  'unread responses share one budget, which exempts small calls and is released when they are read',
  async t => {
    const node = await startNode(t, { rpc: { maxBodyBytes: 16 * MIB }, rpcMethods: { large: () => 'é'.padEnd(MIB) } })
    const unreadResponses = []
    for (let index = 0; index < 3; index++) unreadResponses.push(await postCalls(t, node, createBatch(30, 'large', 1)))
    const client = new RpcClient(node.rpcUrl)
    await t.throwsAsync(client.call('large'), { code: 'BUSY' })
    t.like(await client.call('node_status'), { height: 0 })

    const responses = (await Promise.all(unreadResponses.map(json))).flat()
    t.is(responses.filter(({ result }) => result === 'é'.padEnd(MIB)).length, 64)
    t.is(responses.filter(({ error }) => error?.data.code === 'BUSY').length, 26)
    t.is((await client.call('large')).length, MIB)
  }
)

test.serial('unread error responses count too, until their connection closes', async t => {
  const node = await startNode(t, { rpc: { maxBodyBytes: MIB } })
  const invalidCalls = Array.from({ length: 100_000 }, () => 1)
  const unreadResponse = await postCalls(t, node, invalidCalls)
  await postCalls(t, node, invalidCalls)
  t.is((await postCalls(t, node, invalidCalls)).statusCode, 503)
  unreadResponse.destroy()
  await fetch(`${node.rpcUrl}/health`)
  t.is((await postCalls(t, node, invalidCalls)).statusCode, 200)
})

test.serial('a long batch yields to the event loop, and its notifications count towards its limit', async t => {
  let callCount = 0
  const firstYield = Promise.withResolvers()
  const getLargeResult = () => {
    if (callCount++ === 0) setImmediate(() => firstYield.resolve(callCount))
    return 'x'.repeat(2000 - 2)
  }
  const node = await startNode(t, { rpc: { maxBodyBytes: 1_000_000 }, rpcMethods: { large: getLargeResult } })
  t.is((await postCalls(t, node, createBatch(4000, 'large'))).statusCode, 204)
  t.true((await firstYield.promise) <= 64)
  t.is(callCount, 1000)
})

test.serial('a body with millions of values is rejected before it is parsed', async t => {
  const client = new RpcClient((await startNode(t)).rpcUrl)
  await t.throwsAsync(client.call('node_status', { list: Array(2_000_000).fill(0) }), { code: 'BATCH_TOO_LARGE' })
  t.like(await client.call('node_status', { text: '",'.repeat(2_000_001) }), { height: 0 })
})

for (const [state, data] of [
  ['idle', ''],
  ['unfinished', 'POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n']
]) {
  test.serial(`${state} connections are evicted for a probe, and one with a call in progress is not`, async t => {
    const [callStarted, result] = [Promise.withResolvers(), Promise.withResolvers()]
    const node = await startNode(t, {
      rpcMethods: {
        wait: () => {
          callStarted.resolve()
          return result.promise
        }
      }
    })
    const pendingCall = new RpcClient(node.rpcUrl).call('wait')
    await callStarted.promise
    const sockets = []
    while (sockets.length < 520) sockets.push(await openSocket(t, node, data))
    t.is((await fetch(`${node.rpcUrl}/health`)).status, 200)
    result.resolve('done')
    t.is(await pendingCall, 'done')
    for (const socket of sockets) socket.destroy()
  })
}

test.serial('pipelined requests above the limit are rejected', async t => {
  const requests = 'GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(40)
  const socket = await openSocket(t, await startNode(t), requests.replace(/\r\n$/, 'Connection: close\r\n\r\n'))
  const statuses = (await text(socket)).match(/(?<=HTTP\/1\.1 )\d+/g)
  t.deepEqual(statuses, [...Array(32).fill('200'), ...Array(8).fill('503')])
})

test.serial('a stop waits for the calls of a disconnected client', async t => {
  const callStarted = Promise.withResolvers()
  const events = []
  const runSlowMethod = async () => {
    callStarted.resolve()
    await new Promise(resolve => setTimeout(resolve, 300))
    events.push('call ended')
  }
  const node = await startNode(t, { rpcMethods: { slow: runSlowMethod } })
  const abortController = new AbortController()
  const pendingCall = new RpcClient(node.rpcUrl).call('slow', {}, abortController)
  await callStarted.promise
  abortController.abort()
  await t.throwsAsync(pendingCall, { any: true })
  await node.stop()
  t.deepEqual(events, ['call ended'])
})
