/** The chain and its pool under random imports, reorganisations, exceptions and reopenings, against a model. */
import { refused, sha256, toHex } from '@chainmesh/core'
import { createMempool, openChain, verifyChain } from '@chainmesh/store'
import test from 'ava'
import * as fc from 'fast-check'
import {
  createBlock,
  toBytes,
  GENESIS,
  getOutcomes,
  createTempDirectory,
  readState,
  toText,
  decodeTxs
} from './fixtures/chains.js'
import { ModelChain } from './fixtures/model-chain.js'
import { PAYMENT_RULES, getPooledTxs } from './fixtures/pools.js'

const PAYEES = { a: 'b', b: 'c', c: 'a' }
const SENDERS = Object.keys(PAYEES)
const AMOUNT = 10
const FAILURE_MESSAGE = 'injected failure'

/** Each nonce has one transfer, so the state and `seenTxs` determine the pool's contents. */
const getTransfer = (sender, nonce) => `${sender} ${nonce} ${AMOUNT} ${PAYEES[sender]}`

/** After the transfers, a block has a label: its weight, its index and any fault. */
const getLabel = block => toText(decodeTxs(block).at(-1))?.split(' ') ?? ['1']

function buildTree(blockSpecs) {
  const accounts = { a: { nonce: 0, balance: 100 }, b: { nonce: 0, balance: 0 }, c: { nonce: 0, balance: 0 } }
  const nodes = [{ block: GENESIS, weight: 1, accounts }]
  for (const { backOffset, weight, senders, fault } of blockSpecs) {
    const parent = nodes.at(-1 - backOffset) ?? nodes[0]
    const node = { parent, weight, fault, accounts: structuredClone(parent.accounts) }
    const txs = senders.flatMap(sender => {
      if (node.accounts[sender].balance < AMOUNT) return []
      node.accounts[sender].balance -= AMOUNT
      node.accounts[PAYEES[sender]].balance += AMOUNT
      return getTransfer(sender, node.accounts[sender].nonce++)
    })
    nodes.push(Object.assign(node, { block: createBlock(parent.block, ...txs, `${weight} ${nodes.length} ${fault}`) }))
  }
  return nodes
}

function getExpectedPool({ accounts }, seenTxs) {
  return SENDERS.flatMap(sender => {
    const { nonce, balance } = accounts[sender]
    const affordableTxs = Array.from({ length: balance / AMOUNT }, (_, index) => getTransfer(sender, nonce + index))
    const gapIndex = affordableTxs.findIndex(tx => !seenTxs.has(tx))
    return gapIndex === -1 ? affordableTxs : affordableTxs.slice(0, gapIndex)
  }).sort()
}

/** The chain and pool under test, with the state reconstructed from their events. */
class StoreFixture {
  /** `name` throws from its `delay`th call on, or on that call alone if `isTransient`. */
  failure = undefined
  hasPoolRuleFailed = false
  branch = [toHex(GENESIS)]

  constructor(init) {
    const decodeBlockTxs = block => decodeTxs(block).slice(0, -1)
    const applyBlock = (block, state) => {
      const fault = getLabel(block.block)[2]
      if (fault === 'bad') return { outcome: 'invalid', code: 'BAD', reason: '' }
      return fault === 'future' ? refused('FUTURE', '') : PAYMENT_RULES.chain.apply(block, state)
    }
    const chainRules = { apply: applyBlock, weight: block => BigInt(getLabel(block)[0]), txId: sha256 }
    this.init = {
      ...init,
      genesis: GENESIS,
      rules: { txs: decodeBlockTxs, ...this.#injectFailures(chainRules) },
      onError: this.#onError
    }
  }

  async open() {
    this.chain = await openChain(this.init)
    const rules = { ...PAYMENT_RULES.pool, ...this.#injectFailures({ account: PAYMENT_RULES.pool.account }) }
    this.pool = createMempool({ chain: this.chain, rules })
    this.branch = this.chain.read(0, Infinity, Infinity).map(toHex)
    this.seenTxs = new Set()
    this.announcedIds = new Set()
    const { listener } = this.#injectFailures({ listener: () => {} })
    this.chain.on('head', listener).on('head', ({ connected, disconnected }) => {
      this.branch.length -= disconnected.length
      this.branch.push(...connected.map(({ block }) => toHex(block)))
      for (const tx of disconnected.flatMap(({ txs }) => txs)) this.seenTxs.add(toText(tx))
      if (this.failure?.name !== 'account') this.hasPoolRuleFailed = false
    })
    this.pool.on('added', listener).on('added', txs => txs.forEach(({ id }) => this.announcedIds.add(toHex(id))))
    this.pool.on('removed', listener).on('removed', txs => txs.forEach(({ id }) => this.announcedIds.delete(toHex(id))))
  }

  unexpectedErrors = []
  #onError = error => {
    if (error.message !== FAILURE_MESSAGE) this.unexpectedErrors.push(error)
  }

  #injectFailures(rules) {
    return Object.fromEntries(
      Object.entries(rules).map(([name, rule]) => [
        name,
        (...args) => {
          const { failure } = this
          const hasEnded = failure?.isTransient && failure.hasThrown
          if (failure?.name !== name || failure.delay-- > 0 || hasEnded) return rule(...args)
          failure.hasThrown = true
          this.hasPoolRuleFailed ||= name === 'account'
          throw new Error(FAILURE_MESSAGE)
        }
      ])
    )
  }
}

const blockArbitrary = fc.record({
  backOffset: fc.constantFrom(0, 0, 0, 1, 2, 3, 5),
  weight: fc.integer({ min: 1, max: 4 }),
  senders: fc.array(fc.constantFrom(...SENDERS), { maxLength: 3 }),
  fault: fc.constantFrom(...Array(24), 'bad', 'future')
})
const failureArbitrary = fc.record({
  name: fc.constantFrom('apply', 'apply', 'weight', 'txId', 'account', 'listener'),
  delay: fc.nat(3),
  isTransient: fc.boolean()
})
const stepArbitrary = fc.record({
  count: fc.integer({ min: 1, max: 4 }),
  submissions: fc.array(fc.tuple(fc.constantFrom(...SENDERS), fc.nat(1)), { maxLength: 3 }),
  failure: fc.option(failureArbitrary, { nil: undefined, freq: 3 }),
  shouldReopen: fc.constantFrom(true, ...Array(5).fill(false))
})
const limitsArbitrary = fc.record({
  finalityDepth: fc.constantFrom(4, Infinity),
  maxReorgBytes: fc.constantFrom(1, 3000, 1e6)
})

test('a local failure never lowers the head or changes its state, and the store then agrees with a model', async t => {
  const coverage = new Set()
  const scenario = [
    fc.array(blockArbitrary, { minLength: 30 }),
    fc.array(stepArbitrary, { minLength: 12 }),
    limitsArbitrary
  ]
  await fc.assert(
    fc.property(...scenario.map(fc.noBias), async (blockSpecs, steps, init) => {
      const nodes = buildTree(blockSpecs)
      const model = new ModelChain(nodes[0], init.finalityDepth)
      const fixture = new StoreFixture({ ...init, directory: createTempDirectory(t) })

      /** Asserts that the stored branch, the state and the pool are consistent with the current head. */
      const assertConsistent = () => {
        const { chain, pool } = fixture
        const head = nodes.find(({ block }) => sha256(block).equals(chain.status().hash))
        const branch = model.getBranch(head).map(({ block }) => toHex(block))
        t.deepEqual([chain.read(0, Infinity, Infinity).map(toHex), fixture.branch], [branch, branch])
        const state = SENDERS.map(sender => [sender, `${head.accounts[sender].nonce} ${head.accounts[sender].balance}`])
        t.deepEqual({ a: '0 100', b: '0 0', c: '0 0', ...readState(chain) }, Object.fromEntries(state))
        t.deepEqual(Array.from(pool.ids(), toHex).sort(), [...fixture.announcedIds].sort())
        t.is(PAYMENT_RULES.chain.apply({ txs: pool.select() }, chain.state.draft()), undefined)
        if (!fixture.hasPoolRuleFailed) t.deepEqual(getPooledTxs(pool), getExpectedPool(head, fixture.seenTxs))
        t.deepEqual(fixture.unexpectedErrors, [])
      }

      await fixture.open()
      let nextIndex = 1
      for (const { count, submissions, failure, shouldReopen } of steps) {
        for (const [sender, gap] of submissions) {
          const tx = getTransfer(sender, Number(fixture.pool.pending(toBytes(sender)).nonce) + gap)
          if (getOutcomes(await fixture.pool.add([toBytes(tx)]))[0] === 'accepted') fixture.seenTxs.add(tx)
        }
        const batch = nodes.slice(nextIndex, (nextIndex += count))
        const expectedOutcomes = []
        for (const node of batch) {
          expectedOutcomes.push(model.import(node))
          if (!['accepted', 'known', 'stored'].includes(expectedOutcomes.at(-1))) break
        }

        const { weight } = fixture.chain.status()
        // Restoring the previous head calls `txId`, so the store cannot recover from a permanent failure of that rule.
        fixture.failure = failure && { ...failure, isTransient: failure.isTransient || failure.name === 'txId' }
        const result = await fixture.chain.import(batch.map(({ block }) => block)).catch(error => error)
        if (fixture.failure?.hasThrown) coverage.add(failure.name)
        if (shouldReopen) {
          assertConsistent()
          await fixture.chain.close()
          await fixture.open()
          coverage.add(result instanceof Error ? 'reopening after a failure' : 'reopening')
        }
        fixture.failure = undefined
        assertConsistent()
        t.true(fixture.chain.status().weight >= weight)

        if (result instanceof Error) {
          t.true(result.message === FAILURE_MESSAGE && ['apply', 'weight', 'txId'].includes(failure.name))
          for (const { block } of batch.slice(0, expectedOutcomes.length)) await fixture.chain.import([block])
          assertConsistent()
        } else {
          t.deepEqual(getOutcomes(result), expectedOutcomes)
        }
        t.like(fixture.chain.status(), { hash: sha256(model.head.block), finalized: model.finalized })
      }
      await fixture.chain.close()
      t.like(await verifyChain({ directory: fixture.init.directory, rules: fixture.init.rules }), { ok: true })
    }),
    { seed: 1, numRuns: 30 }
  )
  const expectedCoverage = ['account', 'apply', 'listener', 'reopening', 'reopening after a failure', 'txId', 'weight']
  t.deepEqual([...coverage].sort(), expectedCoverage)
})
