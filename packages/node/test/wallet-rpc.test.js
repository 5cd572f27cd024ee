import assert from 'node:assert/strict'
import { EventEmitter, once } from 'node:events'
import { toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'

async function startNode(t, init = {}) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })
  t.teardown(node.stop)
  return { node, chain: node.chain, client: new RpcClient(node.rpcUrl) }
}

const getCursor = chain => ({ hash: toHex(chain.status().hash), height: chain.status().height })

test('parameters may be given by position', async t => {
  const rpcMethods = { echo: params => params, unnamed: params => params }
  const { chain, client } = await startNode(t, { rpcMethods, rpcParams: { echo: ['first', 'second'] } })
  const { id } = await client.call('tx_send', ['0x01'])
  t.like(await client.call('tx_status', [id]), { status: 'pending' })
  for (const params of [[0], ['0'], [toHex(chain.network)], [null, toHex(chain.network)]])
    t.like(await client.call('block_get', params), { hash: toHex(chain.network) })
  t.deepEqual(await client.call('echo', [null, false]), { second: false })
  await t.throwsAsync(client.call('tx_get', [id, null, 1]), {
    message: 'tx_get takes at most [id, name], and "params" has 3'
  })
  await t.throwsAsync(client.call('unnamed', [1]), { code: 'BAD_PARAMS' })
  await t.throwsAsync(startNode(t, { rpcParams: { echo: 'first' } }), { code: 'BAD_OPTION' })
})

test('only an allowed origin gets CORS headers, and it still needs the token', async t => {
  const allowedOrigins = [' HTTPS://Wallet.example:443/ ', 'moz-extension://3e7af72b']
  const { node } = await startNode(t, { rpc: { allowedOrigins, token: 'secret' } })
  const body = '{"jsonrpc":"2.0","id":1,"method":"node_status"}'
  const sendRequest = async (method, headers, url = node.rpcUrl) => {
    const response = await fetch(url, { method, headers, body: method === 'POST' ? body : undefined })
    return [response.status, response.headers.get('access-control-allow-origin')]
  }
  const authorization = 'Bearer secret'
  for (const origin of ['https://wallet.example', 'moz-extension://3e7af72b']) {
    t.deepEqual(await sendRequest('OPTIONS', { origin }), [204, origin])
    t.deepEqual(await sendRequest('POST', { origin }), [401, origin])
    t.deepEqual(await sendRequest('POST', { origin, authorization }), [200, origin])
  }
  const defaultUrl = (await startNode(t)).node.rpcUrl
  for (const method of ['OPTIONS', 'POST']) {
    for (const origin of ['http://wallet.example', 'https://wallet.example.net', 'null'])
      t.deepEqual(await sendRequest(method, { origin, authorization }), [403, null])
    t.deepEqual(await sendRequest(method, { origin: 'https://wallet.example' }, defaultUrl), [403, null])
  }
  for (const origin of ['wallet.example', 'https://wallet.example/app', 'https://*.example', 'null'])
    await t.throwsAsync(startNode(t, { rpc: { allowedOrigins: [origin] } }), { code: 'BAD_OPTION' })
})

test('pages of changes lead to the best branch, however it moves between and during them', async t => {
  const { chain, client } = await startNode(t)
  const read = chain.read.bind(chain)
  let [branchCount, beforeRead] = [0, undefined]
  chain.read = async (...args) => Promise.resolve(beforeRead?.()).then(() => read(...args))
  const reorganize = async depth => {
    const forkHeight = Math.max(0, chain.status().height - depth)
    await chain.import(makeBranch(chain.hashAt(forkHeight), depth + 1, { name: String(branchCount++) }))
  }
  const hashes = []
  const applyPage = async limit => {
    const cursor = hashes.length === 0 ? {} : { hash: hashes.at(-1), height: hashes.length - 1 }
    const { undo, apply } = await client.call('chain_changes', { ...cursor, limit })
    assert.ok(undo.length + apply.length <= limit)
    for (const { hash, height } of undo) assert.deepEqual([hash, height], [hashes.pop(), hashes.length])
    for (const { hash, parent, height } of apply) {
      assert.deepEqual([hashes.at(-1) ?? parent, height], [parent, hashes.length])
      hashes.push(hash)
    }
  }
  const step = fc.tuple(fc.nat(8), fc.integer({ min: 1, max: 12 }), fc.boolean())
  const runSteps = async steps => {
    for (const [depth, limit, isDuringRead] of steps) {
      await reorganize(depth)
      beforeRead = isDuringRead ? async () => reorganize(depth) : undefined
      await applyPage(limit)
    }
    beforeRead = undefined
    while (hashes.at(-1) !== getCursor(chain).hash) await applyPage(5)
    assert.deepEqual(
      hashes,
      hashes.map((_, height) => toHex(chain.hashAt(height)))
    )
  }
  await fc.assert(fc.asyncProperty(fc.array(step, { maxLength: 6 }), runSteps), { seed: 1, numRuns: 30 })
  t.true(hashes.length > 30)
})

test('a cursor that the node cannot continue from gets an error that names the cause', async t => {
  const { chain, client } = await startNode(t)
  await chain.import(makeBranch(chain.network, 10))
  const [hash, unknownHash] = [toHex(chain.hashAt(2)), 'ab'.repeat(32)]
  for (const [params, code] of [
    [{ hash, height: 3 }, 'BAD_PARAMS'],
    [{ hash }, 'BAD_PARAMS'],
    [{ height: 2 }, 'BAD_PARAMS'],
    [{ after: hash }, 'BAD_PARAMS'],
    [{ limit: 0 }, 'BAD_PARAMS'],
    [{ hash: unknownHash, height: 10 }, 'UNKNOWN_BLOCK'],
    [{ hash: unknownHash, height: 11 }, 'NODE_BEHIND']
  ])
    await t.throwsAsync(client.call('chain_changes', params), { code }, JSON.stringify(params))
  chain.lowest = 5
  for (const params of [{}, { hash, height: 2 }, { hash: unknownHash, height: 2 }])
    await t.throwsAsync(client.call('chain_changes', params), { code: 'PRUNED' })
})

test('256 calls wait for a block, and a head, a disconnection or a stop ends each wait', async t => {
  const { node, chain, client } = await startNode(t)
  const hashAt = chain.hashAt.bind(chain)
  // Each call looks its cursor up once, and then waits or fails.
  const startCalls = async options => {
    const [allStarted, call] = [
      Promise.withResolvers(),
      { method: 'chain_changes', params: { ...getCursor(chain), waitMs: 30_000 } }
    ]
    let lookupCount = 0
    chain.hashAt = height => {
      if (++lookupCount === 300) setImmediate(allStarted.resolve)
      return hashAt(height)
    }
    const batch = client.batch(Array(300).fill(call), options)
    await allStarted.promise
    return { batch }
  }
  const { batch } = await startCalls()
  await chain.import(makeBranch(chain.network, 1))
  t.deepEqual(
    (await batch).map(({ result, error }) => result?.apply.length ?? error.code),
    [...Array(256).fill(1), ...Array(44).fill('BUSY')]
  )

  const controller = new AbortController()
  const abortedBatch = t.throwsAsync((await startCalls(controller)).batch, { name: 'AbortError' })
  const listenerRemoval = once(chain, 'removeListener')
  controller.abort()
  await Promise.all([abortedBatch, listenerRemoval])

  const { batch: lastBatch } = await startCalls()
  await node.stop()
  t.like((await lastBatch)[0], { result: { undo: [], apply: [] } })
})

test('the iterator waits for a node that restarts, and then for one that is behind it', async t => {
  const blocks = makeBranch(new MemoryChain().network, 4)
  const { node, client } = await startNode(t, { chain: new MemoryChain({ blocks: blocks.slice(0, 3) }) })
  const [retries, controller] = [new EventEmitter(), new AbortController()]
  const changes = client.followChain({ onRetry: ({ code }) => retries.emit(code), signal: controller.signal })
  for (const height of [0, 1, 2, 3]) t.like((await changes.next()).value, { type: 'apply', cursor: { height } })
  const nextChange = changes.next()
  await Promise.all([once(retries, 'RPC_UNREACHABLE'), node.stop()])
  const { chain } = await startNode(t, { rpc: { port: Number(new URL(node.rpcUrl).port) } })
  await once(retries, 'NODE_BEHIND')
  await chain.import(blocks)
  t.like((await nextChange).value, { type: 'apply', cursor: getCursor(chain) })
  const abortedChange = changes.next()
  controller.abort()
  await t.throwsAsync(abortedChange, { name: 'AbortError' })
})
