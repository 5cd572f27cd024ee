import { createMempool } from '@chainmesh/store'
import test from 'ava'
import { createBlock, toBytes, GENESIS, getOutcomes, openTempChain, createTempDirectory } from './fixtures/chains.js'
import { FAILURES } from './fixtures/failing-verifier.js'
import { runWithUlimit } from './fixtures/scripts.js'

/** Too large to verify inline, so that it and all later transactions of its batch are sent to the workers. */
const LARGE_TX = 'x'.repeat(70_000)

async function openWithFailure(t, name) {
  const failure = new Int32Array(new SharedArrayBuffer(4)).fill(FAILURES.indexOf(name))
  const module = new URL('fixtures/failing-verifier.js', import.meta.url)
  const verify = { module, params: { failure, key: toBytes('key') }, threads: 2 }
  const chain = await openTempChain(t, { rules: { verify } })
  return { chain, pool: createMempool({ chain }), failure }
}

for (const [name, expected] of [
  ['throw on load', { code: 'WORKER_FAILED', message: /failing-verifier\.js failed: the native module is missing/ }],
  ['exit on load', { code: 'WORKER_FAILED' }],
  ['exit in a task', { code: 'WORKER_FAILED' }],
  ['invalid return value', { code: 'BAD_RULES', message: /^verifyTx must/ }]
]) {
  test.serial(`a failure of a worker (${name}) rejects the call, which succeeds once the cause has ended`, async t => {
    const { chain, pool, failure } = await openWithFailure(t, name)
    const block = createBlock(GENESIS, LARGE_TX)
    await t.throwsAsync(chain.import([block]), expected)
    await t.throwsAsync(pool.add([LARGE_TX, ...Array(40).keys()].map(tx => toBytes(`${tx}`))), expected)
    failure.fill(0)
    t.deepEqual(getOutcomes(await chain.import([block])), ['accepted'])
  })
}

test.serial('verification recovers after the process has run out of file descriptors', async t => {
  t.is(await runWithUlimit('-n 256', 'out-of-descriptors.js', createTempDirectory(t)), 'WORKER_FAILED accepted')
})

test.serial('no slab of the buffer pool is sent to a worker, or retained by the head', async t => {
  const { chain, pool } = await openWithFailure(t, 'pooled memory')
  t.is((await pool.add([LARGE_TX, 'small'].map(toBytes)))[1].reason, '6 3')
  t.deepEqual(
    [chain.status().hash, chain.network, chain.genesis].map(({ buffer }) => buffer.byteLength),
    [32, 32, 32]
  )
})

test.serial('a pool starts no worker once its chain is closed', async t => {
  const { chain, pool } = await openWithFailure(t, 'none')
  await chain.close()
  await t.throwsAsync(pool.verify([toBytes(LARGE_TX)]), { code: 'CHAIN_CLOSED' })
})
