import { InlineQueue } from '@chainmesh/broadcast-queue'
import { ACCEPTED, early, invalid, KNOWN, obsolete, refused } from '@chainmesh/core'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { classifyBroadcastError } from '../dist/errors.js'
import { closeAtTeardown, createPayload } from './fixtures.js'

test('the relay is the default broadcaster, and receives concurrent calls as one batch', async t => {
  const verdicts = [
    ACCEPTED,
    KNOWN,
    early(),
    refused('FULL', 'full'),
    obsolete('SPENT', 'spent'),
    invalid('BAD', 'bad')
  ]
  const batches = []
  const publishTxs = async txs => {
    batches.push(txs.length)
    return txs.map(tx => verdicts[tx[2]])
  }
  const queue = closeAtTeardown(t, new InlineQueue({ node: { services: { txRelay: { publish: publishTxs } } } }))
  const results = await Promise.all(verdicts.map(async (_, index) => queue.enqueue(createPayload(index))))
  t.deepEqual(
    results.map(({ status, error }) => [status, error?.kind]),
    [
      ['completed', undefined],
      ['completed', undefined],
      ['unproven', undefined],
      ['unknown', 'serviceError'],
      ['failed', 'doubleSpend'],
      ['failed', 'invalidTx']
    ]
  )
  t.deepEqual(batches, [6])
})

test('an error is a definite rejection only by its code or by classify', async t => {
  t.deepEqual(
    [new Error('double spend'), undefined, 'invalid'].map(classifyBroadcastError),
    Array(3).fill('serviceError')
  )
  const queue = closeAtTeardown(
    t,
    new InlineQueue({
      broadcast: () => {
        throw new Error('-26')
      },
      classify: error => (error.message === '-26' ? 'invalidTx' : undefined)
    })
  )
  t.like(await queue.enqueue(createPayload(1)), { status: 'failed', error: { kind: 'invalidTx' } })
})

test('a synchronous broadcaster that reads its signal, during or after the call, leaves no timer', async t => {
  const clock = new ManualClock()
  const calls = []
  const broadcastTx = ({ txid }, options) => void calls.push(txid === createPayload(1).txid ? { ...options } : options)
  const queue = closeAtTeardown(t, new InlineQueue({ clock, broadcast: broadcastTx }))
  for (const index of [1, 2]) await queue.enqueue(createPayload(index))
  await clock.run()
  t.deepEqual([calls.map(({ signal }) => signal.aborted), clock.pending], [[false, false], 0])
})
