import { ACCEPTED, early, refused } from '@chainmesh/core'
import test from 'ava'
import * as fc from 'fast-check'
import { ExpiredTxs } from '../dist/expired-txs.js'
import { PoolPressure } from '../dist/pool-pressure.js'

test('each peer gets every notice since it joined once, in order, except of resubmitted transactions', async t => {
  const actions = fc.array(fc.tuple(fc.constantFrom('expire', 'resubmit', 'join', 'take'), fc.nat(2)), {
    size: 'medium'
  })
  const property = fc.property(actions, steps => {
    const expiredTxs = new ExpiredTxs()
    const [expectedByPeer, resubmittedNames] = [new Map(), new Set()]
    steps.forEach(([action, peer], step) => {
      if (action === 'expire') {
        expiredTxs.add(`${step}`, 0, false, 0)
        for (const names of expectedByPeer.values()) names.push(`${step}`)
      } else if (action === 'resubmit') {
        expiredTxs.delete(`${step - 1}`, 0)
        resubmittedNames.add(`${step - 1}`)
      } else if (action === 'join') {
        expiredTxs.addPeer(peer)
        expectedByPeer.set(peer, [])
      } else {
        const expectedNames = expectedByPeer.get(peer)?.splice(0) ?? []
        const names = expiredTxs.listPendingPeers().includes(peer) ? expiredTxs.takeNotices(peer) : []
        t.deepEqual(
          names,
          expectedNames.filter(name => !resubmittedNames.has(name))
        )
      }
    })
  })
  await fc.assert(property, { seed: 1 })
})

test('only a full pool pauses fetching, for at most a minute, and a smaller pool ends the pause', async t => {
  const poolFull = refused('POOL_FULL', 'full')
  const verdict = fc.constantFrom(ACCEPTED, poolFull, refused('FEE_TOO_LOW', 'low'), early(Uint8Array.of(1)))
  const fetches = fc.array(fc.tuple(fc.array(verdict, { maxLength: 100, size: 'max' }), fc.nat(100_000)))
  const property = fc.property(fetches, steps => {
    const pressure = new PoolPressure()
    let now = 0
    pressure.recordFull(10)
    for (const [verdicts, delayMs] of steps) {
      const previousUntil = pressure.pausedUntil
      pressure.recordVerdicts(verdicts, (now += delayMs))
      t.true(pressure.pausedUntil <= (verdicts.includes(poolFull) ? now + 60_000 : previousUntil))
    }
    t.deepEqual([pressure.recordPoolSize(10), pressure.recordPoolSize(9)], [false, true])
    t.false(pressure.isSaturated || pressure.pausedUntil > now)
  })
  await fc.assert(property, { seed: 1 })
})
