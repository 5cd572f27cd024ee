import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { createServer } from 'node:net'
import { decodeNotification } from '@chainmesh/zmq/messages'
import test from 'ava'
import { TOPICS } from '../../packages/zmq/test/sockets.js'
import { CHAINMESH, assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'open sesame' }

async function createInitializedSandbox(t) {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['init', '--data-dir', 'data'], { env })
  return sandbox
}

/** The messages of the five topics that `watch --json` has printed, read without rounding. */
function parseMessages({ stdout }) {
  return [...stdout.matchAll(/^\{"topic":"(json.*?)","body":(.*)\}\n/gm)].map(([, topic, body]) =>
    decodeNotification(`${topic}:${body}`)
  )
}

test.serial("a node publishes all five topics with the ledger's fields, and watch prints them", async t => {
  const sandbox = await createInitializedSandbox(t)
  const ipc = `ipc://${sandbox.resolvePath('events')}`
  const node = await sandbox.startNode(
    'data',
    '--propose',
    '--zmq-pub',
    'tcp://127.0.0.1:0',
    '--zmq-pub',
    ipc,
    '--zmq-sequence'
  )
  t.regex(node.zmq[0], /^tcp:\/\/127\.0\.0\.1:[1-9]\d*$/)
  t.is(node.zmq[1], ipc)
  const clientArgs = ['--rpc', node.rpc, '--data-dir', 'data']
  const allTopicsWatcher = sandbox.start(['watch', '--zmq', ipc, '--topic', '', '--json'])
  const defaultWatcher = sandbox.start(['watch', ...clientArgs])
  const sequenceWatcher = sandbox.start([
    'watch',
    ...clientArgs,
    '--topic',
    'sequence',
    '--topic',
    'json-full-miner_data'
  ])
  await Promise.all(
    [allTopicsWatcher, defaultWatcher, sequenceWatcher].map(async watch => watch.waitForOutput('stdout', /height/))
  )

  const {
    id,
    transfer,
    block: hash,
    height
  } = await sandbox.runJson(['send', 'main', '25', '--fee', '7', '--wait', ...clientArgs], { env })
  const block = await sandbox.runJson(['block', hash, ...clientArgs])
  const parent = await sandbox.runJson(['block', block.parent, ...clientArgs])
  await allTopicsWatcher.waitForOutput('stdout', new RegExp(`"ids":\\["${hash}".*\n`))
  const messages = parseMessages(allTopicsWatcher)
  const getBodies = topic => messages.filter(message => message.topic === topic).map(({ body }) => body)
  t.deepEqual([...new Set(messages.map(({ topic }) => topic))].sort(), TOPICS.toSorted())
  t.true(
    allTopicsWatcher.stdout.includes(
      `{"topic":"json-minimal-txpool_add","body":[{"id":"${id}","blob_size":153,"weight":153,"fee":7}]}\n`
    )
  )
  t.true(
    allTopicsWatcher.stdout.includes(
      `"body":{"first_height":${height},"first_prev_id":"${block.parent}","ids":["${hash}"]}}\n`
    )
  )
  t.deepEqual(getBodies('json-full-txpool_add'), [
    [{ id, from: transfer.from, to: transfer.to, amount: 25n, fee: 7n, nonce: 0n, blob: block.block.slice(-2 * 153) }]
  ])
  t.deepEqual(
    getBodies('json-full-chain_main')
      .flat()
      .find(item => item.id === hash),
    {
      id: hash,
      height: BigInt(height),
      prev_id: parent.hash,
      slot: BigInt(block.slot),
      timestamp: BigInt(Date.parse(block.time)) / 1000n,
      authority: block.authority,
      tx_hashes: [id]
    }
  )
  t.deepEqual(
    getBodies('json-full-miner_data').find(data => data.prev_id === hash),
    { height: BigInt(height + 1), prev_id: hash, prev_slot: BigInt(block.slot), tx_backlog: [] }
  )

  await defaultWatcher.waitForOutput(
    'stdout',
    new RegExp(`^tx +${id}  fee 7\n[^]*^block  ${hash}  height ${height}\n`, 'm')
  )
  await sequenceWatcher.waitForOutput(
    'stdout',
    new RegExp(`^\\d+  tx_added +${id}\n[^]*^\\d+  block_connected +${hash}  height ${height}\n`, 'm')
  )
  await sequenceWatcher.waitForOutput('stdout', /^json-full-miner_data {2}\{"height":\d+,/m)

  const pipedWatcher = spawn(process.execPath, [CHAINMESH, 'watch', '--zmq', ipc], {
    stdio: ['ignore', 'pipe', 'ignore']
  })
  t.teardown(() => pipedWatcher.kill())
  pipedWatcher.stdout.destroy()
  t.deepEqual(await once(pipedWatcher, 'exit'), [0, null], 'watch exits when its stdout is closed')

  t.like(await node.stop(), { code: 0 })
  await defaultWatcher.waitForOutput('stderr', /^lost tcp:/m)
  t.like(await defaultWatcher.stop('SIGINT'), { code: 0 })
})

test.serial('a node without --zmq-pub publishes nothing, and watch reports that', async t => {
  const sandbox = await createInitializedSandbox(t)
  const node = await sandbox.startNode('data')
  t.is(node.zmq, undefined)
  assertCommandError(t, await sandbox.run(['watch', '--rpc', node.rpc]), /publishes no events: start it with --zmq-pub/)
  assertCommandError(
    t,
    await sandbox.run(['watch', '--zmq', `ipc://${sandbox.resolvePath('events')}`, '--topic', 'blocks']),
    /no topic begins with "blocks"/
  )
  assertCommandError(t, await sandbox.run(['watch', '--zmq', 'nonsense']), /nonsense/)
})

test.serial('an invalid or occupied endpoint gives a one-line error, and creates no data directory', async t => {
  const sandbox = await createInitializedSandbox(t)
  const server = createServer().listen(0, '127.0.0.1')
  t.teardown(() => server.close())
  await once(server, 'listening')
  const { port } = server.address()
  const runNode = async (...args) =>
    sandbox.run(['node', '--data-dir', 'fresh', '--genesis', 'data/genesis.json', '--rpc-port', '0', ...args])

  assertCommandError(t, await runNode('--zmq-pub', `tcp://127.0.0.1:${port}`), new RegExp(`:${port}.*in use`, 'i'))
  assertCommandError(t, await runNode('--zmq-pub', 'nonsense'), /nonsense.*tcp:\/\//)
  assertCommandError(t, await runNode('--zmq-sequence'), /needs --zmq-pub/)
  assertCommandError(
    t,
    await runNode('--zmq-pub', 'tcp://127.0.0.1:0', '--listen', `/ip4/127.0.0.1/tcp/${port}`),
    new RegExp(String(port))
  )
  t.false(existsSync(sandbox.resolvePath('fresh')))
})
