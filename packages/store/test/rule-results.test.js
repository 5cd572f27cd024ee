import { ACCEPTED, invalid } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import { openTempChain } from './fixtures/chains.js'

const tx = Buffer.from('a transaction')
const ASYNC_RULES = [
  async () => invalid('NO', 'test rejection'),
  async () => {
    throw new Error('test rejection')
  }
]
const INVALID_RULES = [...ASYNC_RULES, () => false, () => true, () => null, () => ACCEPTED]
const INVALID_ASYNC_RESULTS = INVALID_RULES.slice(ASYNC_RULES.length).flatMap(rule => [rule, async () => rule()])

/** Opens a chain and a pool in which the rule `name` delegates to `stub.implementation`. */
async function openWithStubRule(t, name) {
  const stub = { implementation: () => undefined }
  const selectStub = (...names) => (names.includes(name) ? { [name]: () => stub.implementation() } : {})
  const decodeTxs = block => (block.length > 32 ? [block.subarray(32)] : [])
  const chain = await openTempChain(t, {
    rules: { txs: decodeTxs, verify: selectStub('verifyTx', 'verifyBlock'), ...selectStub('apply') }
  })
  return { stub, chain, pool: createMempool({ chain, rules: selectStub('check', 'describe') }) }
}

for (const name of ['verifyTx', 'verifyBlock', 'apply']) {
  test(`an invalid return value from ${name} rejects the import with the rule's name, and stores no block`, async t => {
    const { stub, chain } = await openWithStubRule(t, name)
    const block = Buffer.concat([chain.network, tx])
    for (stub.implementation of name === 'verifyTx' ? INVALID_RULES : INVALID_ASYNC_RESULTS)
      await t.throwsAsync(chain.import([block]), { code: 'BAD_RULES', message: new RegExp(`^${name} must`) })
    t.is(chain.status().height, 0)
    stub.implementation = () => undefined
    t.deepEqual(await chain.import([block]), [ACCEPTED])
  })
}

for (const [name, implementations, passResult] of [
  ['verifyTx', INVALID_RULES],
  ['check', INVALID_RULES.slice(ASYNC_RULES.length)],
  ['describe', [() => ACCEPTED], {}]
]) {
  test(`an invalid return value from ${name} rejects the add with the rule's name, and pools no transaction`, async t => {
    const { stub, pool } = await openWithStubRule(t, name)
    for (stub.implementation of implementations)
      await t.throwsAsync(pool.add([tx]), { code: 'BAD_RULES', message: new RegExp(`^${name} must`) })
    t.is(pool.size, 0)
    stub.implementation = () => passResult
    t.deepEqual(await pool.add([tx]), [ACCEPTED])
  })
}
