import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { findSlotByClaim } from '../dist/admission/displacement.js'
import { ProbeScheduler } from '../dist/sampling/probe-scheduler.js'
import { getMajorityOffset, RemoteClock } from '../dist/status/clock-offset.js'

const PROPERTY_OPTIONS = { seed: 4, numRuns: 100 }

test('no sequence of claims exceeds maxPeers, or displaces more than half of the peers or of the outbound ones', async t => {
  const claims = fc.array(fc.record({ isOutbound: fc.boolean(), afterMs: fc.nat(70_000), peerCount: fc.nat(3) }), {
    maxLength: 40,
    size: 'max'
  })
  await fc.assert(
    fc.property(fc.integer({ min: 2, max: 16 }), claims, (maxPeers, history) => {
      const limits = { maxPeers, outboundPeers: maxPeers >> 1 }
      let now = 0
      const createPeer = (id, { isOutbound, peerCount, isAdmittedByClaim }) => ({
        id,
        isOutbound,
        isAdmittedByClaim,
        joinedAt: now,
        origin: {},
        peer: {},
        stats: {},
        session: { peerCount }
      })
      let slotHolders = Array.from({ length: maxPeers }, (_, index) =>
        createPeer(`honest ${index}`, { isOutbound: index < limits.outboundPeers, peerCount: 5 })
      )
      return history.every((claim, index) => {
        now += claim.afterMs
        const context = {
          now,
          slotHolders,
          localWeight: 0n,
          canLendSlots: true,
          isFailing: () => false,
          isDiallable: () => false
        }
        const { rejection, eviction, isAdmittedByClaim } = findSlotByClaim(
          { ...claim, origin: {} },
          { hasOtherHead: true },
          context,
          limits
        )
        if (rejection === undefined)
          slotHolders = [
            ...slotHolders.filter(({ id }) => id !== eviction?.peer),
            createPeer(`claimant ${index}`, { ...claim, isAdmittedByClaim })
          ]
        const honestPeers = slotHolders.filter(({ id }) => id.startsWith('honest'))
        return (
          slotHolders.length <= maxPeers &&
          honestPeers.length >= maxPeers >> 1 &&
          honestPeers.filter(({ isOutbound }) => isOutbound).length >= limits.outboundPeers >> 1
        )
      })
    }),
    PROPERTY_OPTIONS
  )
  t.pass()
})

test('whatever peers claim, probes are 1.5 to 90 s apart, and 30 s apart for one target', async t => {
  const steps = fc.array(fc.record({ localWeight: fc.nat(2), claimedWeight: fc.nat(3), hasFailed: fc.boolean() }), {
    maxLength: 40,
    size: 'max'
  })
  await fc.assert(
    fc.property(fc.nat(), steps, (seed, history) => {
      const scheduler = new ProbeScheduler(seededRandom(seed), 0)
      const entries = ['proven', 'met', 'hearsay'].map(tier => ({ peer: tier, tier, group: tier, isReachable: true }))
      const probeTimes = new Map()
      let now = 0
      return history.every(({ localWeight, claimedWeight, hasFailed }) => {
        scheduler.observeHeads({
          now,
          head: { weight: BigInt(localWeight) },
          peers: [{ peer: { head: { weight: BigInt(claimedWeight) } } }]
        })
        const intervalMs = scheduler.getNextProbeAt(now) - now
        const target = scheduler.selectTarget(entries, [], (now += intervalMs))
        const previousProbeAt = probeTimes.get(target) ?? -Infinity
        if (target !== undefined) {
          probeTimes.set(target, now)
          scheduler.recordProbeResult(target, hasFailed ? 'failed' : 'responded')
        }
        return intervalMs >= 1500 && intervalMs <= 90_000 && now - previousProbeAt >= 30_000
      })
    }),
    PROPERTY_OPTIONS
  )
  t.pass()
})

test('no delay makes the measured offset exceed the true one, and a minority cannot move it', async t => {
  const offsets = fc.integer({ min: -1e9, max: 1e9 })
  await fc.assert(
    fc.property(
      offsets,
      fc.array(fc.tuple(fc.nat(1e6), fc.nat(1e6)), { minLength: 1 }),
      fc.array(offsets),
      (trueOffsetMs, delays, falseOffsets) => {
        const remoteClock = new RemoteClock()
        let now = 0
        for (const [requestMs, responseMs] of delays)
          remoteClock.recordSample(now + requestMs - trueOffsetMs, now, (now += requestMs + responseMs))
        const offsetMs = remoteClock.getOffsetMs(now, now)
        const honestOffsets = Array(falseOffsets.length + 1).fill(offsetMs)
        return (
          offsetMs * trueOffsetMs >= 0 &&
          Math.abs(offsetMs) <= Math.abs(trueOffsetMs) &&
          getMajorityOffset([...falseOffsets, ...honestOffsets]).offsetMs === offsetMs
        )
      }
    ),
    PROPERTY_OPTIONS
  )
  t.is(getMajorityOffset([-5000, 5000]).offsetMs, 0)
})
