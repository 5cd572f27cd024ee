import { Buffer } from 'node:buffer'
import { request } from 'node:http'
import { text } from 'node:stream/consumers'
import { ACCEPTED, ChainmeshError, early, invalid, sha256, toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'

function validateTx(tx) {
  if (tx[0] === 0xff) return invalid('BAD_SIGNATURE', 'the signature is wrong')
  return tx[0] === 0xee ? early(Uint8Array.of(1)) : ACCEPTED
}

async function startNode(t, init = {}) {
  const node = await createNode({
    chain: new MemoryChain(),
    mempool: new MemoryPool({ judge: validateTx }),
    rpc: {},
    ...init
  })
  t.teardown(node.stop)
  return { node, client: new RpcClient(node.rpcUrl, { token: init.rpc?.token }) }
}

async function postRequest(node, body, headers = {}) {
  const response = await new Promise((resolve, reject) => {
    request(node.rpcUrl, { method: 'POST', headers }, resolve)
      .on('error', reject)
      .end(typeof body === 'string' ? body : JSON.stringify(body))
  })
  const reply = await text(response)
  return { status: response.statusCode, body: reply === '' ? undefined : JSON.parse(reply) }
}

const createCall = (method, params, id = 1) => ({ jsonrpc: '2.0', id, method, params })
const getTxId = hex => toHex(sha256(Buffer.from(hex, 'hex')))

test("node_status has the head, the pool and the chain's own fields", async t => {
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, 3))
  const { node, client } = await startNode(t, { chain, statusFields: () => ({ stateHash: 'ab' }) })
  await client.call('tx_send', { tx: '01' })
  t.regex(node.rpcUrl, /^http:\/\/127\.0\.0\.1:\d+$/)
  t.like(await client.call('node_status'), {
    network: toHex(chain.network),
    height: 3,
    head: toHex(chain.status().hash),
    syncing: false,
    peers: 0,
    mempool: 1,
    stateHash: 'ab'
  })
})

test('tx_send returns the id and the verdict, and a rejection has its cause', async t => {
  const { node, client } = await startNode(t)
  const id = getTxId('0a0b')
  t.deepEqual(await client.call('tx_status', { id }), { id, status: 'unknown' })
  t.deepEqual(await client.call('tx_send', { tx: '0a0b' }), { id, outcome: 'accepted' })
  t.deepEqual(await client.call('tx_send', { tx: ' 0x0A 0B\r\n' }), { id, outcome: 'known' })
  t.deepEqual(await client.call('tx_status', { id: id.toUpperCase() }), { id, status: 'pending' })
  t.like(await client.call('tx_send', { tx: 'ee' }), { outcome: 'early' })
  t.deepEqual((await postRequest(node, createCall('tx_send', { tx: 'ff' }))).body.error, {
    code: -32000,
    message: 'the signature is wrong',
    data: { code: 'BAD_SIGNATURE', id: getTxId('ff'), outcome: 'invalid' }
  })
})

test('a batch of 20,000 is published as one, and each call gets its own verdict', async t => {
  const { node, client } = await startNode(t)
  const { txRelay } = node.services
  const publishTxs = txRelay.publish.bind(txRelay)
  const sizes = []
  txRelay.publish = async txs => {
    sizes.push(txs.length)
    return publishTxs(txs)
  }
  const txs = Array.from({ length: 20_000 }, (_, index) => index.toString(16).padStart(8, '0'))
    .with(7, 'ff')
    .with(9, 'zz')
  const outcomes = await client.batch(txs.map(tx => ({ method: 'tx_send', params: { tx } })))
  t.deepEqual(sizes, [19_999])
  t.is(
    outcomes.map(({ result, error }) => error?.code ?? result.id).join(),
    txs.map(getTxId).with(7, 'BAD_SIGNATURE').with(9, 'BAD_HEX').join()
  )
  t.is(node.mempool.size, 19_998)
})

test('block_get finds a block by height or hash, and rejects invalid parameters', async t => {
  const chain = new MemoryChain()
  const [block] = makeBranch(chain.network, 1)
  await chain.import([block])
  const { client } = await startNode(t, { chain })
  const expectedResult = { hash: toHex(sha256(block)), parent: toHex(chain.network), block: toHex(block) }
  t.deepEqual(await client.call('block_get', { height: 1 }), { ...expectedResult, height: 1 })
  t.deepEqual(await client.call('block_get', { height: '1' }), { ...expectedResult, height: 1 })
  t.deepEqual(await client.call('block_get', { hash: `0x${expectedResult.hash}` }), expectedResult)
  await t.throwsAsync(client.call('block_get', { height: 2 }), { code: 'NOT_FOUND', message: /head is at 1/ })
  await t.throwsAsync(client.call('block_get', { hash: '00' }), { code: 'NOT_FOUND' })
  for (const params of [
    {},
    { height: -1 },
    { height: 0.5 },
    { height: '' },
    { height: null },
    { hash: 5 },
    { height: 1, hash: expectedResult.hash }
  ]) {
    await t.throwsAsync(client.call('block_get', params), { code: 'BAD_PARAMS' })
  }
})

test('a short batch cannot make the node read or send without bound', async t => {
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, 1, { blockBytes: 4 * 1024 * 1024 }))
  const getBlock = chain.get.bind(chain)
  let readCount = 0
  chain.get = hash => {
    readCount++
    return getBlock(hash)
  }
  const { client } = await startNode(t, { chain, rpc: { maxBodyBytes: 100_000 } })
  const outcomes = await client.batch(
    Array.from({ length: 1000 }, () => ({ method: 'block_get', params: { height: 1 } }))
  )
  t.is(outcomes[0].result.height, 1)
  t.true(outcomes.slice(1).every(({ error }) => error.code === 'RESPONSE_TOO_LARGE'))
  t.true(readCount <= 17)
})

test('custom methods extend and override the built-in ones, and an exception is not sent to the caller', async t => {
  const errors = []
  const { node, client } = await startNode(t, {
    onError: error => errors.push(error.message),
    rpcMethods: ({ peerId }) => ({
      tx_status: () => peerId,
      nothing: () => {},
      refuse: async () => {
        throw new ChainmeshError('NO_FUNDS', 'too \u001b[31mpoor')
      },
      crash: () => {
        throw new Error('secret')
      }
    })
  })
  t.is(await client.call('tx_status'), node.peerId)
  t.is(await client.call('nothing'), null)
  await t.throwsAsync(client.call('refuse'), { code: 'NO_FUNDS', message: 'too \uFFFD[31mpoor' })
  await t.throwsAsync(client.call('crash'), { code: 'INTERNAL_ERROR', message: message => !message.includes('secret') })
  t.deepEqual(errors, ['secret'])
})

test('every caller gets a response even if onError throws or rejects', async t => {
  const throwLogError = () => {
    throw new Error('log write failed')
  }
  for (const onError of [throwLogError, async () => throwLogError()]) {
    const { node } = await startNode(t, {
      onError,
      rpcMethods: {
        crash: async () => {
          throw new Error('secret')
        }
      }
    })
    const { body } = await postRequest(node, [createCall('crash'), createCall('node_status', undefined, 2)])
    t.like(body, [{ error: { data: { code: 'INTERNAL_ERROR' } } }, { result: { height: 0 } }])
  }
})

test("notifications run and get no response, and malformed calls get the specification's errors", async t => {
  const { node } = await startNode(t)
  const createNotification = tx => ({ jsonrpc: '2.0', method: 'tx_send', params: { tx } })
  t.deepEqual(await postRequest(node, createNotification('01')), { status: 204, body: undefined })
  t.deepEqual(await postRequest(node, [createNotification('02'), createNotification('ff')]), {
    status: 204,
    body: undefined
  })
  t.like((await postRequest(node, `\uFEFF${JSON.stringify(createCall('node_status', []))}\r\n`)).body, {
    id: 1,
    result: { mempool: 2 }
  })

  for (const [body, code] of [
    ['', -32700],
    ['{', -32700],
    ['[]', -32600],
    ['7', -32600]
  ]) {
    t.like((await postRequest(node, body)).body, { id: null, error: { code } })
  }
  const { body } = await postRequest(node, [
    1,
    createNotification('03'),
    { id: 'a', method: 'node_status' },
    createCall('constructor', {}, 'b'),
    createCall('tx_send', ['01', null, null, 'surplus'], 'c'),
    createCall('tx_send', {}, null)
  ])
  t.deepEqual(
    body.map(({ id, error }) => [id, error.code]),
    [
      [null, -32600],
      ['a', -32600],
      ['b', -32601],
      ['c', -32602],
      [null, -32602]
    ]
  )
})

test('any parameters get a result or an error, never an internal error', async t => {
  const { client } = await startNode(t)
  const value = fc.oneof(fc.jsonValue(), fc.uint8Array().map(toHex), fc.nat(3))
  const calls = fc.array(
    fc.record({
      method: fc.constantFrom('node_status', 'node_peers', 'tx_send', 'tx_status', 'block_get', '__proto__'),
      params: fc.oneof(fc.jsonValue(), fc.dictionary(fc.constantFrom('tx', 'id', 'height', 'hash'), value))
    })
  )
  await fc.assert(
    fc.property(calls, async batch => {
      t.false((await client.batch(batch)).some(({ error }) => error?.code === 'INTERNAL_ERROR'))
    }),
    { seed: 1, numRuns: 60 }
  )
})

test('a body or batch above its limit is rejected entirely, with the reason', async t => {
  const { node, client } = await startNode(t, { rpc: { maxBodyBytes: 1000, maxBatchCalls: 2 } })
  const createSendCalls = callCount =>
    Array.from({ length: callCount }, (_, index) => ({ method: 'tx_send', params: { tx: `0${index}` } }))
  await t.throwsAsync(client.batch(createSendCalls(3)), { code: 'BATCH_TOO_LARGE' })
  await t.throwsAsync(client.call('tx_send', { tx: '00'.repeat(4_000_000) }), {
    code: 'BODY_TOO_LARGE',
    message: /1000 bytes/
  })
  t.is(node.mempool.size, 0)
  await client.batch(createSendCalls(2))
  t.is(node.mempool.size, 2)
})

test('calls above the body budget are rejected until those in progress finish', async t => {
  const release = Promise.withResolvers()
  const { client } = await startNode(t, {
    rpc: { maxBodyBytes: 1000 },
    rpcMethods: { wait: async () => release.promise }
  })
  const callWait = async () => client.call('wait', { padding: 'x'.repeat(900) }).catch(error => error.code)
  const pendingCalls = Array.from({ length: 5 }, callWait)
  t.is(await Promise.race(pendingCalls), 'BUSY')
  release.resolve('done')
  t.deepEqual((await Promise.all(pendingCalls)).sort(), ['BUSY', 'done', 'done', 'done', 'done'])
  t.is(await callWait(), 'done')
})

test('a web page cannot call the node cross-origin or by DNS rebinding', async t => {
  const { node } = await startNode(t)
  const { port } = new URL(node.rpcUrl)
  const sendWithHeaders = async headers => postRequest(node, createCall('tx_send', { tx: '01' }), headers)
  for (const headers of [
    { origin: 'https://page.example', 'content-type': 'text/plain' },
    { origin: 'null' },
    { origin: 'http://127.0.0.1:1' },
    { host: `page.example:${port}`, origin: `http://page.example:${port}` },
    { host: `127.0.0.1.page.example:${port}` }
  ]) {
    t.is((await sendWithHeaders(headers)).status, 403)
  }
  t.is(node.mempool.size, 0)
  for (const headers of [
    { host: `LocalHost:${port}` },
    { host: `[::1]:${port}` },
    { 'content-type': 'application/x-www-form-urlencoded' }
  ]) {
    t.is((await sendWithHeaders(headers)).body.result.id, getTxId('01'))
  }
})

test('a token is required of every caller once set, and is mandatory beyond loopback', async t => {
  const { node, client } = await startNode(t, { rpc: { token: 'sesame' } })
  t.like(await client.call('node_status'), { height: 0 })
  await t.throwsAsync(new RpcClient(node.rpcUrl).call('node_status'), { code: 'BAD_TOKEN' })
  await t.throwsAsync(new RpcClient(node.rpcUrl, { token: 'other' }).call('node_status'), { code: 'BAD_TOKEN' })
  await t.throwsAsync(startNode(t, { rpc: { host: '0.0.0.0' } }), { code: 'BAD_OPTION', message: /needs a token/ })
})

test('a host that is empty, or has a port or brackets, is rejected', async t => {
  for (const host of ['', '127.0.0.1:8645', '[::1]']) {
    await t.throwsAsync(startNode(t, { rpc: { host } }), {
      code: 'BAD_OPTION',
      message: /must be an IP address or a name/
    })
  }
})

test('calls in progress complete during a stop, and later ones fail with RPC_UNREACHABLE', async t => {
  const callStarted = Promise.withResolvers()
  const release = Promise.withResolvers()
  const waitForRelease = async () => {
    callStarted.resolve()
    return release.promise
  }
  const { node, client } = await startNode(t, { rpcMethods: { wait: waitForRelease } })
  const responsePromise = client.call('wait')
  await callStarted.promise
  const stopPromise = node.stop()
  release.resolve('done')
  t.is(await responsePromise, 'done')
  await stopPromise
  await t.throwsAsync(client.call('node_status'), { code: 'RPC_UNREACHABLE' })
})

test('the client accepts a URL without scheme or host, rejects other text, and times out', async t => {
  const release = Promise.withResolvers()
  const { node } = await startNode(t, { rpcMethods: { wait: async () => release.promise } })
  t.like(await new RpcClient(` ${new URL(node.rpcUrl).host} `).call('node_status'), { height: 0 })
  t.like(await new RpcClient(new URL(node.rpcUrl).port).call('node_status'), { height: 0 })
  for (const url of ['', 'ftp://127.0.0.1', '127.0.0.1:port', '/ip4/127.0.0.1/tcp/1']) {
    t.throws(() => new RpcClient(url), { code: 'BAD_RPC_URL' })
  }
  await t.throwsAsync(new RpcClient(node.rpcUrl, { timeoutMs: 20 }).call('wait'), {
    code: 'RPC_UNREACHABLE',
    message: /20 ms/
  })
  release.resolve()
})

test('a weak or invalid token is rejected, and a replaced one no longer works', async t => {
  for (const token of ['x', `x${' '.repeat(20)}`]) {
    await t.throwsAsync(startNode(t, { rpc: { host: '0.0.0.0', token } }), {
      code: 'BAD_OPTION',
      message: /at least 16/
    })
  }
  for (const token of [' ', null, 1234, 'two\nlines']) {
    await t.throwsAsync(startNode(t, { rpc: { token } }), { code: 'BAD_OPTION', message: /RPC token/ })
  }
  const { node, client } = await startNode(t, { rpc: { token: 'old\r\n' } })
  t.throws(() => node.setRpcToken(undefined), { code: 'BAD_OPTION' })
  await client.call('node_status')
  node.setRpcToken('new')
  await t.throwsAsync(client.call('node_status'), { code: 'BAD_TOKEN' })
  await new RpcClient(node.rpcUrl, { token: 'new' }).call('node_status')
})

test('a numeric id is returned with all its digits, and an id parameter stays a number', async t => {
  const { node } = await startNode(t, { rpcMethods: { typeOfId: ({ id }) => typeof id } })
  const postText = async body => (await fetch(node.rpcUrl, { method: 'POST', body })).text()
  for (const id of ['9007199254740993', '-18446744073709551617', '1e400', '0.10000000000000000001', '"1e400"']) {
    const singleCall = `{"jsonrpc":"2.0", "id" : ${id},"method":"typeOfId","params":{"id":${2 ** 60}}}`
    t.is(await postText(singleCall), `{"jsonrpc":"2.0","id":${id},"result":"number"}`)
    t.true((await postText(`[{"id":${id}}]`)).startsWith(`[{"jsonrpc":"2.0","id":${id},"error"`))
  }
})

test('scalar params make an invalid request, and invalid UTF-8 a parse error', async t => {
  const { node } = await startNode(t)
  const { body } = await postRequest(node, [
    createCall('node_status', 'text'),
    createCall('none', 5, 2),
    { jsonrpc: '2.0', method: 'node_status', params: true }
  ])
  t.deepEqual(
    body.map(({ id, error }) => [id, error.code]),
    [
      [1, -32600],
      [2, -32600],
      [null, -32600]
    ]
  )
  const latin1 = Buffer.from(JSON.stringify(createCall('node_status', {}, 'é')), 'latin1')
  t.like(await (await fetch(node.rpcUrl, { method: 'POST', body: latin1 })).json(), { error: { code: -32700 } })
})

test('class instances serve as options, methods and status fields', async t => {
  class Methods {
    secret = 'no method'
    #name = 'own'
    get_name() {
      return this.#name
    }
  }
  class Options {
    #ports = { chain: new MemoryChain(), mempool: new MemoryPool() }
    get chain() {
      return this.#ports.chain
    }
    get mempool() {
      return this.#ports.mempool
    }
    get rpc() {
      return {}
    }
    rpcMethods() {
      return new Methods()
    }
    statusFields() {
      return { portCount: Object.keys(this.#ports).length }
    }
  }
  const node = await createNode(new Options())
  t.teardown(node.stop)
  const client = new RpcClient(node.rpcUrl)
  t.is(await client.call('get_name'), 'own')
  t.like(await client.call('node_status'), { portCount: 2 })
  for (const method of ['secret', 'constructor', 'toString']) {
    await t.throwsAsync(client.call(method), { code: 'UNKNOWN_METHOD' })
  }
})

test('a hook that throws is reported, and the status, the probes and the other metrics are still served', async t => {
  const errors = new Set()
  const { node, client } = await startNode(t, {
    onError: ({ message }) => errors.add(message),
    statusFields: () => {
      throw new Error('statusFields failed')
    },
    outbox: {
      start() {},
      stop() {},
      get counts() {
        throw new Error('outbox.counts failed')
      }
    }
  })
  t.like(await client.call('node_status'), { height: 0 })
  t.is((await fetch(`${node.rpcUrl}/ready`)).status, 200)
  t.regex(await (await fetch(`${node.rpcUrl}/metrics`)).text(), /^nodejs_memory_total_bytes \d/m)
  t.deepEqual([...errors], ['statusFields failed', 'outbox.counts failed'])
})
