// Correct nodes never fail these checks, so they are tested with constructed responses.
import test from 'ava'
import { checkBalances, checkConfirmed, HeadObservations } from '../dist/devnet/checks.js'

const createPosition = (height, head, stateHash = `state of ${head}`) => ({ height, head, stateHash })

test('nodes agree once all have reported the same head, even at different times', t => {
  const observations = new HeadObservations(2)
  observations.add('a', createPosition(5, 'five'))
  observations.add('a', createPosition(5, 'five'))
  observations.add('b', createPosition(5, 'a fork'))
  observations.add('a', createPosition(6, 'six'))
  t.is(observations.agreedPositions, undefined)
  observations.add('b', createPosition(5, 'five'))
  t.deepEqual([...observations.agreedPositions.values()], [createPosition(5, 'five'), createPosition(5, 'five')])
})

test('two states at one head fail the devnet', t => {
  const observations = new HeadObservations(3)
  observations.add('a', createPosition(5, 'five'))
  t.throws(() => observations.add('b', createPosition(5, 'five', 'another state')), {
    code: 'NOT_CONVERGED',
    message: /another state/
  })
})

test('a transfer that is missing or repeated fails the devnet', async t => {
  const ids = new Set(['a', 'b'])
  await t.notThrowsAsync(checkConfirmed(ids, [{ txs: ['a', "a user's own"] }, { txs: ['b'] }]))
  await t.throwsAsync(checkConfirmed(ids, [{ txs: ['a'] }]), { message: /lacks 1 transfer, such as b/ })
  await t.throwsAsync(checkConfirmed(ids, [{ txs: ['a', 'b'] }, { txs: ['a'] }]), { message: /a was confirmed twice/ })
})

test('a wrong balance fails the devnet', t => {
  const expected = [{ address: 'alice', balance: 5n }]
  t.notThrows(() => checkBalances(expected, [{ confirmed: { balance: '5' } }]))
  t.throws(() => checkBalances(expected, [{ confirmed: { balance: '6' } }]), {
    message: /balance of alice is 6, expected 5/
  })
})
