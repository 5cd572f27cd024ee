import { deepStrictEqual, ok, strictEqual } from 'node:assert'
import test from 'ava'
import * as fc from 'fast-check'
import { blocksSuccessors, createInitialProgress, recoverProgress, StatusMachine } from '../dist/status-machine.js'

const PROPERTY_OPTIONS = { seed: 5, numRuns: 500 }
const POLICY = { maxAttempts: 6, retryDelayMs: 100, maxRetryDelayMs: 500, followIntervalMs: 7, retentionMs: 9 }

const createEventArbitrary = (type, fields) => fc.record({ type: fc.constant(type), ...fields })
const eventArbitrary = fc.oneof(
  fc
    .constantFrom(
      'send',
      'lookupUnavailable',
      'hookDone',
      'hookFailed',
      'retry',
      'abandon',
      'crash',
      'pooled',
      'predecessorFailed'
    )
    .map(type => ({ type })),
  createEventArbitrary('blocked', { predecessorDueAt: fc.nat() }),
  createEventArbitrary('inconclusive', { error: fc.constant({ kind: 'doubleSpend' }) }),
  createEventArbitrary('submitted', { isDelivered: fc.boolean() }),
  createEventArbitrary('failure', {
    isAbsent: fc.boolean(),
    error: fc.record({ kind: fc.constantFrom('doubleSpend', 'invalidTx', 'serviceError') })
  }),
  createEventArbitrary('lookup', {
    lookupResult: fc.record({
      state: fc.constantFrom('absent', 'pending', 'confirmed', 'replaced'),
      final: fc.boolean()
    })
  })
)

test('for any events, only a definite rejection or abandon rolls back, and a terminal status never changes', async t => {
  await t.notThrowsAsync(
    fc.assert(
      fc.property(fc.boolean(), fc.array(eventArbitrary, { maxLength: 30, size: 'max' }), (lookup, events) => {
        const machine = new StatusMachine({ ...POLICY, hasHook: { promote: true, rollback: true, lookup } }, () => 0.5)
        let previousProgress = createInitialProgress(false, 0)
        let mayBeOnNetwork = false
        for (const [now, event] of events.entries()) {
          const current =
            event.type === 'crash'
              ? recoverProgress(previousProgress)
              : machine.applyEvent(previousProgress, event, now)
          if (current.pendingHook === 'rollback' && previousProgress.pendingHook !== 'rollback') {
            const isRejected =
              event.type === 'failure' &&
              event.error.kind !== 'serviceError' &&
              (!mayBeOnNetwork || (event.isAbsent && event.error.kind === 'invalidTx'))
            ok(
              isRejected ||
                ['abandon', 'predecessorFailed'].includes(event.type) ||
                (event.lookupResult?.state === 'replaced' && event.lookupResult.final)
            )
          }
          if (previousProgress.isTerminal)
            deepStrictEqual([current.status, current.isTerminal], [previousProgress.status, true])
          if (!blocksSuccessors(previousProgress)) ok(!blocksSuccessors(current))
          if (current.pendingHook === 'promote' && previousProgress.pendingHook !== 'promote') {
            strictEqual(previousProgress.isDelivered, false)
            ok(event.isDelivered === true || ['pending', 'confirmed'].includes(event.lookupResult?.state))
          }
          if (event.type === 'pooled' && !previousProgress.isTerminal) strictEqual(current.status, 'unproven')
          mayBeOnNetwork ||=
            ['crash', 'submitted', 'pooled'].includes(event.type) ||
            event.error?.kind === 'serviceError' ||
            ['pending', 'confirmed'].includes(event.lookupResult?.state)
          previousProgress = current
        }
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('retry delays double up to maxRetryDelayMs, and reaching maxAttempts sets needsAttention', t => {
  const machine = new StatusMachine({ ...POLICY, hasHook: { rollback: true } }, () => 1)
  let progress = createInitialProgress(false, 0)
  const retryDelays = Array.from({ length: 6 }, () => {
    progress = machine.applyEvent(progress, { type: 'failure', error: { kind: 'serviceError' }, isAbsent: false }, 0)
    return progress.status === 'unknown' ? progress.dueAt : progress.status
  })
  t.deepEqual(retryDelays, [50, 100, 200, 250, 250, 'needsAttention'])
})
