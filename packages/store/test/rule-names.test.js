import { invalid } from '@chainmesh/core'
import { createMempool, openChain } from '@chainmesh/store'
import test from 'ava'
import {
  createBlock,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  getOutcomes,
  openTempChain,
  toBytes,
  toText
} from './fixtures/chains.js'

const rejectAsForged = () => invalid('FORGED', 'forged')

/** An instance that inherits `members` from a base class. */
function createInstance(members) {
  class Base {}
  Object.assign(Base.prototype, members)
  return new (class extends Base {})()
}

const WRAPPERS = {
  'a plain object': members => members,
  'an instance of a class': createInstance,
  'an object with no prototype': members => Object.assign(Object.create(null), members),
  'an object that inherits them': members => Object.create(members)
}

for (const [kind, wrapMembers] of Object.entries(WRAPPERS)) {
  test(`misplaced and misspelt rules and options are rejected in ${kind}`, async t => {
    const init = { directory: createTempDirectory(t), genesis: GENESIS }
    const compact = { shell: rejectAsForged, join: rejectAsForged }
    const module = new URL('fixtures/verifier.js', import.meta.url)
    for (const rules of [
      ...['verifyTx', 'verifyBlock', 'aply', 'applyBlock', 'txid', 'wieght', 'shell', 'verify'].map(name =>
        wrapMembers({ [name]: rejectAsForged })
      ),
      wrapMembers({ verifier: { verifyTx: rejectAsForged } }),
      wrapMembers({ verifyTx: rejectAsForged, verify: { verifyBlock: rejectAsForged } }),
      wrapMembers({ apply: true }),
      { verify: wrapMembers({ verifyTX: rejectAsForged, verifyBlock: rejectAsForged }) },
      { verify: wrapMembers({ verifyTransaction: rejectAsForged, verifyBlock: rejectAsForged }) },
      { verify: wrapMembers({ tx: rejectAsForged }) },
      { verify: wrapMembers({ verifyTx: rejectAsForged, apply: rejectAsForged }) },
      { verify: wrapMembers({ module, verifyBlock: rejectAsForged }) },
      { compact: wrapMembers({ shell: compact.shell }) },
      async () => wrapMembers({ apply: rejectAsForged })
    ])
      await t.throwsAsync(openChain({ ...init, rules }), { code: 'BAD_RULES' })
    for (const options of [
      { verify: { verifyTx: rejectAsForged } },
      { apply: rejectAsForged },
      { finalityDepht: 1 },
      { onError: 1 }
    ]) {
      await t.throwsAsync(openChain(wrapMembers({ ...init, ...options })), { code: 'BAD_OPTION' })
    }

    const chain = await openTempChain(t, init)
    for (const name of ['verifyTx', 'chek', 'checkTx']) {
      t.throws(() => createMempool({ chain, rules: wrapMembers({ [name]: rejectAsForged }) }), { code: 'BAD_RULES' })
    }
    for (const options of [{ check: rejectAsForged }, { maxbytes: 1 }]) {
      t.throws(() => createMempool(wrapMembers({ chain, ...options })), { code: 'BAD_OPTION' })
    }
  })
}

test('one instance, with state and helpers, can hold the rules of the chain, the verifier and the pool', async t => {
  class Rules {
    #marker = 'forged'
    verify = this
    accounts = new Map()
    weights = []
    appliedCount = 0
    txs(block) {
      return decodeTxs(block).filter(tx => this.txIds([tx]).length > 0)
    }
    txIds(txs) {
      return txs
    }
    height() {
      return this.appliedCount
    }
    verifyTx(tx) {
      return toText(tx) === this.#marker ? rejectAsForged() : undefined
    }
    apply() {
      this.appliedCount++
    }
    check(tx) {
      return toText(tx).startsWith(this.#marker) ? rejectAsForged() : undefined
    }
  }
  const rules = new Rules()
  const chain = await openChain({ directory: createTempDirectory(t), genesis: GENESIS, rules })
  t.teardown(() => chain.close())
  const pool = createMempool({ chain, rules })
  t.deepEqual(getOutcomes(await pool.add(['good', 'forged', 'forged too'].map(toBytes))), [
    'accepted',
    'invalid',
    'invalid'
  ])
  const blocks = [createBlock(GENESIS, 'good'), createBlock(GENESIS, 'forged')]
  t.deepEqual(getOutcomes(await chain.import(blocks)), ['accepted', 'invalid'])
  t.is(rules.height(), 2)
})

test('a helper may have the name of a rule from elsewhere, if a method calls it', async t => {
  class Rules {
    txs = decodeTxs
    verifyTx = rejectAsForged
    apply({ txs }) {
      return txs.length > 0 ? this.verifyTx(txs[0]) : undefined
    }
  }
  const chain = await openChain({ directory: createTempDirectory(t), genesis: GENESIS, rules: new Rules() })
  t.teardown(() => chain.close())
  t.like(await chain.import([createBlock(GENESIS, 'forged')]), [{ code: 'FORGED' }])
})

test('a misnamed rule or option is rejected, not ignored', async t => {
  const init = { directory: createTempDirectory(t), genesis: Buffer.alloc(32) }
  const verifyTx = () => invalid('BAD', 'test rejection')
  await t.throwsAsync(openChain({ ...init, rules: { verifyTx } }), {
    code: 'BAD_RULES',
    message: /unknown property "verifyTx" in a chain's rules/
  })
  await t.throwsAsync(openChain({ ...init, rules: { verify: { tx: verifyTx } } }), {
    code: 'BAD_RULES',
    message: /"tx"/
  })
  await t.throwsAsync(openChain({ ...init, verify: { verifyTx } }), { code: 'BAD_OPTION', message: /"verify"/ })
  const chain = await openChain(init)
  t.throws(() => createMempool({ chain, rules: { verifyTx } }), { code: 'BAD_RULES' })
  t.throws(() => createMempool({ chain, check: verifyTx }), { code: 'BAD_OPTION' })
  await chain.close()
})
