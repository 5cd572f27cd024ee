import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { deserialize } from 'node:v8'
import { openChain } from '@chainmesh/store'
import test from 'ava'
import { createBranch, createTempDirectory, GENESIS, getOutcomes, openTempChain } from './fixtures/chains.js'
import { createExternalState } from './fixtures/external-state.js'

const formatEntries = entries =>
  entries
    .map(({ text }) => text)
    .join(' ')
    .trim()

test('an external state follows reorganisations, and is in step at each head', async t => {
  const entries = []
  const chain = await openTempChain(t, { rules: { externalState: createExternalState(entries) } })
  const observations = []
  chain.on('head', () => observations.push(formatEntries(entries)))
  await chain.import(createBranch(GENESIS, ['a1']))
  t.deepEqual(getOutcomes(await chain.import(createBranch(GENESIS, ['b1', 'bad']))), ['stored', 'invalid'])
  t.is(formatEntries(entries), 'a1')
  await chain.import(createBranch(GENESIS, ['b1', 'b2']))
  t.deepEqual(observations, ['a1', 'b1 b2'])
})

for (const [killAt, expectedState] of [
  [1, ''],
  [3, ''],
  [5, 'a1 a2'],
  [8, 'a1 a2']
]) {
  test.serial(`after SIGKILL at change ${killAt} of an external state, opening brings it back in step`, async t => {
    const directory = join(createTempDirectory(t), 'chain')
    const child = fork(new URL('fixtures/external-state-process.js', import.meta.url), [directory, killAt], {
      execArgv: []
    })
    t.deepEqual(await once(child, 'exit'), [null, 'SIGKILL'])
    const entries = deserialize(readFileSync(`${directory}.state`))
    const chain = await openTempChain(t, { directory, rules: { externalState: createExternalState(entries) } })
    t.is(formatEntries(entries), expectedState)
    t.is(chain.status().height, entries.length - 1)
    await chain.close()
  })
}

test('an empty external state is rebuilt, and one of another chain is named', async t => {
  const directory = createTempDirectory(t)
  const firstChain = await openTempChain(t, { directory })
  await firstChain.import(createBranch(GENESIS, ['a1', 'a2']))
  await firstChain.close()
  const foreignState = createExternalState([{ hash: Buffer.alloc(32, 1) }])
  await t.throwsAsync(openChain({ directory, rules: { externalState: foreignState } }), { code: 'STATE_MISMATCH' })
  const entries = []
  const chain = await openTempChain(t, { directory, rules: { externalState: createExternalState(entries) } })
  t.is(formatEntries(entries), 'a1 a2')
  await chain.close()
})

test('a missing hook is named', async t => {
  const { disconnect: _, ...externalState } = createExternalState()
  await t.throwsAsync(openTempChain(t, { rules: { externalState } }), { code: 'BAD_RULES', message: /disconnect/ })
})
