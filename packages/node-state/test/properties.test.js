import { NODE_STATES } from '@chainmesh/node-state'
import test from 'ava'
import * as fc from 'fast-check'
import { NodeStateMachine } from '../dist/state-machine.js'

const steps = fc.array(
  fc.record({
    elapsedMs: fc.integer({ min: 1, max: 20_000 }),
    height: fc.nat(50),
    headAgeMs: fc.nat(30_000),
    peerCount: fc.nat(3),
    networkHeight: fc.option(fc.nat(60), { nil: undefined }),
    isSearching: fc.boolean()
  }),
  { maxLength: 30 }
)

test('the state agrees with every sequence of observations', async t => {
  const checkSteps = observations => {
    const machine = new NodeStateMachine(1000, 0)
    let now = 0
    for (const { elapsedMs, height, headAgeMs, peerCount, networkHeight, isSearching } of observations) {
      const [previousState, previousChangedAt] = [machine.decision.state, machine.changedAt]
      const discovery = { isSearching, isBootstrapUnreached: false, knownNodeCount: 0 }
      const sync = { claimCount: peerCount, syncing: false, networkHeight, bottleneck: 'a test' }
      machine.update(
        { height, headAgeMs, peerCount, claimCount: peerCount, discovery, sync, warnings: [] },
        (now += elapsedMs)
      )
      const { state, blocksBehind } = machine.decision
      const isLagging = peerCount > 0 && networkHeight !== undefined
      t.true(NODE_STATES.includes(state))
      t.is(machine.changedAt, state === previousState ? previousChangedAt : now)
      t.is(state === 'in-sync', peerCount > 0 && !isLagging && headAgeMs < 10_000)
      t.is(state === 'syncing' || state === 'behind', isLagging)
      t.is(blocksBehind, isLagging ? Math.max(networkHeight - height, 0) : 0)
      if (state === 'starting') t.true(previousState === 'starting' && now < 5000)
      if (state === 'behind') t.true(previousState === 'syncing' || previousState === 'behind')
    }
  }
  await t.notThrowsAsync(async () => fc.assert(fc.property(steps, checkSteps), { seed: 1 }))
})
