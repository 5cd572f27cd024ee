import { once } from 'node:events'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { early, invalid, refused, sha256 } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import { makeBlock, ManualClock, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import {
  createBlock as createStoreBlock,
  GENESIS,
  getOutcomes,
  openTempChain,
  toBytes,
  toText
} from './fixtures/chains.js'

const getId = tx => sha256(toBytes(tx))
const addTxs = async (pool, ...txs) => getOutcomes(await pool.add(txs.map(toBytes)))
const selectTxs = pool => pool.select().map(toText)
const createBlock = (parent, ...txs) => makeBlock(parent, { txs: txs.map(toBytes) })
const mineBlock = async (chain, ...txs) => chain.import([createBlock(chain.status().hash, ...txs)])

/** An account chain whose transactions are `account nonce tag`, and whose nonces are read asynchronously. */
function createAccountChain({ beforeRead = yieldToEventLoop, ...init } = {}) {
  const chain = new MemoryChain()
  const nonces = new Map()
  chain.on('head', ({ disconnected, connected }) => {
    for (const [blocks, step] of [
      [disconnected, -1n],
      [connected, 1n]
    ]) {
      for (const [account] of blocks.flatMap(({ txs }) => txs.map(tx => toText(tx).split(' '))))
        nonces.set(account, (nonces.get(account) ?? 0n) + step)
    }
  })
  const rules = {
    describe(tx) {
      const [account, nonce] = toText(tx).split(' ')
      return { sender: { account: toBytes(account), nonce: BigInt(nonce) } }
    },
    async account(account) {
      const nonce = nonces.get(toText(account)) ?? 0n
      await beforeRead()
      return { nonce }
    }
  }
  return { chain, pool: createMempool({ chain, rules, ...init }) }
}

test('a pool follows any chain with an asynchronous account rule, through a reorganisation', async t => {
  const { chain, pool } = createAccountChain()
  t.deepEqual(await addTxs(pool, 'a 0', 'a 1', 'a 2', 'a 4'), ['accepted', 'accepted', 'accepted', 'early'])
  await mineBlock(chain, 'a 0')
  t.deepEqual(selectTxs(pool), ['a 1', 'a 2'])
  t.deepEqual(await addTxs(pool, 'a 0'), ['known'])

  const removal = once(pool, 'removed')
  await mineBlock(chain, 'a 1 other')
  t.like((await removal)[0], [{ id: getId('a 1'), cause: 'obsolete', replacedBy: getId('a 1 other') }])

  const blocks = [createBlock(chain.network)]
  while (blocks.length < 3) blocks.push(createBlock(sha256(blocks.at(-1))))
  await chain.import(blocks)
  await pool.waitForUpdates()
  t.deepEqual(selectTxs(pool), ['a 0', 'a 1 other', 'a 2'])
  t.is((await pool.pending(toBytes('a'))).nonce, 3n)
  t.is((await pool.pending(toBytes('b'))).nonce, 0n)
})

test('a transaction that a block overtakes while its rules are running does not stay pooled', async t => {
  const { promise, resolve } = Promise.withResolvers()
  const { chain, pool } = createAccountChain({ beforeRead: () => promise })
  const outcomes = addTxs(pool, 'a 0', 'b 0', 'b 1')
  await yieldToEventLoop()
  await mineBlock(chain, 'a 0', 'b 0 other')
  resolve()
  t.is((await outcomes)[0], 'known')
  await pool.waitForUpdates()
  t.deepEqual(selectTxs(pool), ['b 1'])
})

test('heads that arrive during a slow update share one further update, and remove nothing that is valid', async t => {
  let gate = Promise.withResolvers()
  gate.resolve()
  let readCount = 0
  const { chain, pool } = createAccountChain({ beforeRead: () => (readCount++, gate.promise) })
  const txs = Array.from({ length: 50 }, (_, nonce) => `a ${nonce}`)
  await addTxs(pool, ...txs)
  const causes = new Set()
  pool.on('removed', removedTxs => removedTxs.forEach(({ cause }) => causes.add(cause)))
  gate = Promise.withResolvers()
  for (const tx of txs.slice(0, 40)) await mineBlock(chain, tx)
  gate.resolve()
  await pool.waitForUpdates()
  t.deepEqual(selectTxs(pool), txs.slice(40))
  t.deepEqual([...causes], ['confirmed'])
  t.is(readCount, 3)
})

test('the keys of a transaction first seen in a block are reported for early transactions', async t => {
  const { chain, pool } = createAccountChain()
  const [{ needs }] = await pool.add([toBytes('a 1')])
  const provision = new Promise(resolve => pool.subscribeProvided(resolve))
  await mineBlock(chain, 'a 0')
  t.deepEqual(await provision, needs)
})

test('a rule that rejects at a head is reported once, and its transactions return at the next', async t => {
  let isBroken = false
  const errors = []
  const beforeRead = async () => {
    if (isBroken) throw new Error('injected read failure')
  }
  const { chain, pool } = createAccountChain({ beforeRead, onError: error => errors.push(error.message) })
  await addTxs(pool, 'a 0', 'a 1', 'b 0')
  isBroken = true
  await t.throwsAsync(addTxs(pool, 'c 0'), { message: 'injected read failure' })
  await mineBlock(chain)
  await pool.waitForUpdates()
  t.deepEqual([errors, pool.size], [['injected read failure'], 0])
  isBroken = false
  await mineBlock(chain)
  await pool.waitForUpdates()
  t.deepEqual(selectTxs(pool), ['a 0', 'a 1', 'b 0'])
})

test('a rule that never settles times out, and its transactions return without another head', async t => {
  const clock = new ManualClock()
  const errorCodes = []
  let isHung = false
  const beforeRead = async () => isHung && new Promise(() => {})
  const { chain, pool } = createAccountChain({ beforeRead, clock, onError: ({ code }) => errorCodes.push(code) })
  await addTxs(pool, 'a 0')
  isHung = true
  await mineBlock(chain)
  const update = pool.waitForUpdates()
  // The account is read for the queue, and again for the readmission.
  for (let readCount = 0; readCount < 2; readCount++) {
    await clock.advance(30_000)
    await yieldToEventLoop()
  }
  await update
  isHung = false
  t.deepEqual([errorCodes, pool.size], [['TIMEOUT'], 0])
  await clock.advance(1000)
  t.deepEqual(await addTxs(pool, 'a 1'), ['accepted'])
})

test('asynchronous checks of a batch run concurrently, and a child still finds its parent', async t => {
  let [runningCount, maxRunningCount] = [0, 0]
  const rules = {
    describe: tx => ({ provides: [tx] }),
    async check(tx, state, pool) {
      maxRunningCount = Math.max(maxRunningCount, ++runningCount)
      await yieldToEventLoop()
      runningCount--
      const parent = tx.subarray(0, -1)
      return parent.length === 0 || pool.provider(parent) ? undefined : early(parent)
    }
  }
  const pool = createMempool({ chain: new MemoryChain(), rules })
  t.deepEqual(await addTxs(pool, 'a', 'ab', 'abc', 'a', 'xy'), ['accepted', 'accepted', 'accepted', 'known', 'early'])
  t.is(maxRunningCount, 5)
})

test('a check runs again at every head, unless it watches keys', async t => {
  const checkedTxs = []
  let isClosed = false
  const check = (tx, state) => {
    checkedTxs.push(toText(tx))
    if (toText(tx) === 'watcher') state.watch(toBytes('key'))
    return isClosed ? refused('CLOSED', 'closed') : undefined
  }
  const pool = createMempool({ rules: { check } })
  await addTxs(pool, 'plain', 'watcher')
  await pool.confirm([])
  t.deepEqual(checkedTxs, ['plain', 'watcher', 'plain'])
  isClosed = true
  await pool.confirm([], [toBytes('key')])
  t.is(pool.size, 0)
})

test("a transaction that the chain's findTx knows is not pooled", async t => {
  const chain = Object.assign(new MemoryChain(), {
    findTx: async id => (Buffer.compare(id, getId('old')) === 0 ? { block: id, height: 1 } : undefined)
  })
  t.deepEqual(await addTxs(createMempool({ chain }), 'old', 'new'), ['known', 'accepted'])
})

test('without a chain, a pool verifies, confirms and expires', async t => {
  const clock = new ManualClock()
  const verifyTx = async tx => (toText(tx) === 'forged' ? invalid('FORGED', 'forged') : undefined)
  const pool = createMempool({ rules: { verifyTx }, ttlMs: 1000, clock })
  const removedTxs = []
  pool.on('removed', txs => removedTxs.push(...txs))
  t.deepEqual(await addTxs(pool, 'a', 'b', 'forged'), ['accepted', 'accepted', 'invalid'])
  void pool.confirm([getId('a'), getId('c')])
  t.deepEqual(selectTxs(pool), ['b'])
  t.deepEqual(await addTxs(pool, 'a', 'c'), ['known', 'known'])
  await clock.advance(1000)
  t.deepEqual(removedTxs, [
    { id: getId('a'), cause: 'confirmed' },
    { id: getId('b'), cause: 'evicted', expired: true }
  ])
})

test('a listener that confirms a new transaction does not reorder the events of other listeners', async t => {
  const pool = createMempool()
  const events = []
  pool.on('added', txs => pool.confirm(txs.map(({ id }) => id)))
  for (const name of ['added', 'removed']) pool.on(name, () => events.push(name))
  t.deepEqual(await addTxs(pool, 'a'), ['accepted'])
  t.deepEqual(events, ['added', 'removed'])
})

test('on the store, an asynchronous rule may read other storage, and runs again at each head', async t => {
  const chain = await openTempChain(t)
  const spentTxs = new Set()
  const check = async tx => (spentTxs.has(toText(tx)) ? refused('SPENT', 'spent') : undefined)
  const pool = createMempool({ chain, rules: { check } })
  await addTxs(pool, 'a', 'b', 'c')
  spentTxs.add('b')
  await chain.import([createStoreBlock(GENESIS, 'a')])
  await pool.waitForUpdates()
  t.deepEqual(selectTxs(pool), ['c'])
})

test('a misused option names its cause', async t => {
  const chain = await openTempChain(t)
  await t.throwsAsync(createMempool({ chain }).confirm([]), { code: 'BAD_OPTION', message: /without a chain/ })
  await t.throwsAsync(createMempool().confirm(getId('a')), { code: 'BAD_OPTION', message: /list of Uint8Array/ })
  t.throws(() => createMempool({ chain: Promise.resolve(chain) }), { code: 'BAD_OPTION', message: /await/ })
  t.throws(() => createMempool({ chain, state: chain.state }), { code: 'BAD_OPTION', message: /own state/ })
  t.throws(() => createMempool({ rules: { verify: {} } }), { code: 'BAD_RULES', message: /verifyTx/ })
  const pool = createMempool({ rules: { describe: (tx, id, state) => ({ priority: state.get(tx) }) } })
  await t.throwsAsync(pool.add([toBytes('a')]), { code: 'BAD_RULES', message: /option state/ })
})
