/**
 * How the services handle user code: port calls during `stop()`, listeners that fail, and class instances as options.
 */
import { EventEmitter, once } from 'node:events'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ACCEPTED, invalid, sha256 } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { relay } from '@chainmesh/relay'
import { connect, makeBlock, makeBranch, ManualClock, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { waitUntil } from './support/command.js'
import { startPluginHost } from './support/plugin-hosts.js'

const PORT_METHODS = ['id', 'add', 'get', 'ids', 'status', 'link', 'hashAt', 'read', 'import']

// How long `stop()` waits for a pending port call.
const PORT_STOP_TIMEOUT_MS = 4000

const createTxs = count => Array.from({ length: count }, (_, index) => Uint8Array.of(index >> 8, index))

const importBlocks = async ({ chain }) => chain.import(makeBranch(chain.network, 500))

/** Records every call to the node's ports, and blocks calls of `methodName` until `resume` is called. */
function suspendPort(node, port, methodName) {
  const [suspended, resumed] = [Promise.withResolvers(), Promise.withResolvers()]
  const calls = []
  let isNested = false
  for (const owner of [node.chain, node.mempool]) {
    for (const name of PORT_METHODS.filter(method => method in owner)) {
      const method = owner[name].bind(owner)
      // A port's calls to its own methods are not recorded.
      const callOriginal = args => {
        const wasNested = isNested
        isNested = true
        try {
          return method(...args)
        } finally {
          isNested = wasNested
        }
      }
      owner[name] = (...args) => {
        if (!isNested) calls.push(name)
        if (owner !== node[port] || name !== methodName) return callOriginal(args)
        suspended.resolve()
        return resumed.promise.then(() => callOriginal(args))
      }
    }
  }
  return { calls, suspended: suspended.promise, resume: resumed.resolve }
}

/** Each call site of a port: the method, and the action that makes `node` call it, before or after `peer` connects. */
const PORT_CALL_SITES = {
  'mempool sync validates': { port: 'mempool', method: 'add', before: (_, peer) => peer.mempool.add(createTxs(500)) },
  'mempool sync serves': { port: 'mempool', method: 'get', before: node => node.mempool.add(createTxs(500)) },
  'the relay validates': {
    port: 'mempool',
    method: 'add',
    after: async (_, peer) => peer.services.txRelay.publish(createTxs(500))
  },
  'block sync imports': { port: 'chain', method: 'import', before: async (_, peer) => importBlocks(peer) },
  'block sync serves': { port: 'chain', method: 'read', before: importBlocks },
  'a relayed block is imported': {
    port: 'chain',
    method: 'import',
    after: async (_, { chain, services }) => services.blockRelay.publish([makeBlock(chain.network)])
  }
}

for (const [title, { port, method, before, after }] of Object.entries(PORT_CALL_SITES)) {
  test(`stop waits for a port call, and makes no other, while ${title}`, async t => {
    const [node, peer] = await Promise.all([startPluginHost(t), startPluginHost(t)])
    await before?.(node, peer)
    const { calls, suspended, resume } = suspendPort(node, port, method)
    await connect(node, peer)
    await after?.(node, peer)
    await suspended
    const leaveEvent = once(peer.services.nodeManager, 'leave')
    const stopPromise = node.stop()
    await leaveEvent
    // This takes longer than a `stop` that does not wait for the port.
    await startPluginHost(t).then(async otherHost => connect(otherHost, peer))
    t.is(node.status, 'stopping')
    resume()
    await stopPromise
    calls.length = 0
    await peer.stop()
    t.deepEqual(calls, [])
  })
}

test('stop times out on a port call that never settles, and ignores its late result', async t => {
  const clock = new ManualClock({ realImmediates: true })
  const node = await startPluginHost(t, { nodeManager: { clock } })
  const { calls, suspended, resume } = suspendPort(node, 'chain', 'import')
  const block = makeBlock(node.chain.network)
  const publishRejection = t.throwsAsync(node.services.blockRelay.publish([block]), { code: 'STOPPED' })
  await suspended
  const stopPromise = node.stop()
  while (node.status !== 'stopped') await clock.run(PORT_STOP_TIMEOUT_MS / 4)
  await Promise.all([stopPromise, publishRejection])
  calls.length = 0
  resume()
  await t.throwsAsync(node.services.intake.txs.submit(createTxs(1), { via: 'local' }), { code: 'STOPPED' })
  await yieldToEventLoop()
  t.deepEqual(calls, [])
})

/** Collects the causes of the process's `LISTENER_FAILURE` warnings. */
function collectWarnings(t) {
  const causes = []
  const onWarning = ({ code, cause }) => {
    if (code === 'LISTENER_FAILURE') causes.push(cause)
  }
  process.on('warning', onWarning)
  t.teardown(() => process.off('warning', onWarning))
  return causes
}

test.serial('a listener that throws or rejects is reported, and changes no verdict and skips no listener', async t => {
  const warnings = collectWarnings(t)
  const [node, peer] = await Promise.all([startPluginHost(t), startPluginHost(t)])
  const { nodeManager, intake, txRelay, blockRelay } = node.services
  const events = [
    [node.chain, 'head'],
    [node.mempool, 'added'],
    [node.mempool, 'removed'],
    [nodeManager, 'join'],
    [intake, 'behind'],
    [intake.txs, 'accepted'],
    [txRelay, 'accepted'],
    [blockRelay, 'accepted']
  ]
  const errors = []
  const laterListeners = events.map(async ([emitter, name]) => {
    const [thrownError, rejectionError] = [new Error(`${name} threw`), new Error(`${name} rejected`)]
    errors.push(thrownError, rejectionError)
    emitter
      .prependOnceListener(name, () => {
        throw thrownError
      })
      .prependOnceListener(name, async () => {
        throw rejectionError
      })
    return once(emitter, name)
  })
  await connect(node, peer)
  const txs = createTxs(1)
  t.deepEqual(await txRelay.publish(txs), [ACCEPTED])
  t.deepEqual(await blockRelay.publish([makeBlock(node.chain.network, { txs })]), [ACCEPTED])
  intake.setBehind(true)
  await Promise.all(laterListeners)
  await waitUntil(() => errors.every(error => warnings.includes(error)) && peer.chain.status().height === 1, 5)
})

test.serial("the services' listeners never throw into a port's emitter", async t => {
  const warnings = collectWarnings(t)
  const { chain, mempool } = await startPluginHost(t, {}, { bridge: gossipBridge() })
  for (const [port, name] of [
    [chain, 'head'],
    [mempool, 'added'],
    [mempool, 'removed']
  ]) {
    t.notThrows(() => EventEmitter.prototype.emit.call(port, name, undefined))
  }
  await waitUntil(() => warnings.length > 0, 5)
})

test('options that are class instances keep their getters, their methods and their this', async t => {
  class Votes {
    #validVote = 1
    get name() {
      return 'votes'
    }
    get maxItemBytes() {
      return 2
    }
    id(vote) {
      return sha256(Uint8Array.of(this.#validVote, ...vote))
    }
    validate(votes) {
      return votes.map(([vote]) => (vote === this.#validVote ? ACCEPTED : invalid('BAD_VOTE', 'the vote must be 1')))
    }
  }
  class PoolRules {
    #verdict = invalid('BAD_TX', 'no transaction is valid')
    judge() {
      return this.#verdict
    }
  }
  class PeerOptions {
    get prefix() {
      return 'own'
    }
  }
  class Topics {
    get txs() {
      return 'own-txs'
    }
    get block() {
      return 'misspelt'
    }
  }
  const mempool = new MemoryPool(new PoolRules())
  const { services } = await startPluginHost(
    t,
    { chain: new MemoryChain(), mempool, nodeManager: new PeerOptions() },
    { votes: relay(new Votes()) }
  )
  const verdicts = await services.votes.publish([Uint8Array.of(1), Uint8Array.of(2), Uint8Array.of(1, 1, 1)])
  t.deepEqual(
    verdicts.map(({ outcome, code }) => code ?? outcome),
    ['accepted', 'BAD_VOTE', 'TOO_LARGE']
  )
  t.like(await services.txRelay.publish(createTxs(1)), [{ code: 'BAD_TX' }])
  t.is(services.nodeManager.protocol('status'), '/own/status/1.0.0')
  t.throws(() => gossipBridge({ topics: new Topics() }), { code: 'BAD_OPTION' })
})
