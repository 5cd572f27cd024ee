/** Helpers for tests of time limits. Most use virtual time, so that an error of one millisecond fails. */
import { simulate } from '@chainmesh/testkit'
import test from 'ava'

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000]

export const waitForever = async () => new Promise(() => {})
export const withSimulation =
  scenario =>
  async (...args) =>
    simulate(1, async simulation => scenario(simulation, ...args))
export const getIntervals = timestamps => timestamps.slice(1).map((timestamp, index) => timestamp - timestamps[index])

/** Random sources that return the minimum and the maximum value. */
export const [MIN_RANDOM, MAX_RANDOM] = [() => 0, () => 1 - Number.EPSILON / 2]

/** Each row has a label, a random source, and the factor by which its jitter scales a delay. */
export const JITTERS = [
  ['least', MIN_RANDOM, 1],
  ['most', MAX_RANDOM, 0.5]
]

/** Declares a test that `measure(t)` returns exactly `expectedMs`, a duration or an array of durations. */
export function testDuration(description, expectedMs, measure) {
  test(`${description}: ${[expectedMs].flat().join(', ')} ms`, async t => {
    t.deepEqual(await measure(t), expectedMs)
  })
}

/** The delays of an exponential back-off, up to and including the second at `capMs`. */
export const getBackoffDelays = (ms, capMs) => (ms >= capMs ? [capMs, capMs] : [ms, ...getBackoffDelays(2 * ms, capMs)])

/** Binary search for the first millisecond at which `isExpired` is true. `isExpired` must have no side effects. */
export function findFirstMs(isExpired) {
  let [before, at] = [-1, 48 * HOUR]
  while (at - before > 1) {
    const middle = Math.floor((before + at) / 2)
    if (isExpired(middle)) at = middle
    else before = middle
  }
  return at
}

export async function measureMsUntil(simulation, condition) {
  const startedAt = simulation.clock.now()
  await simulation.until(condition, HOUR)
  return simulation.clock.now() - startedAt
}

export async function measureMsToSettle(simulation, promise) {
  const startedAt = simulation.clock.now()
  await simulation.settle(promise, HOUR)
  return simulation.clock.now() - startedAt
}

/**
 * Advances a `ManualClock` by each delay. `getCount()` must increase by one in its last millisecond, and not before.
 */
export async function assertDelays(t, clock, delays, getCount) {
  for (const ms of delays) {
    await clock.run()
    const before = getCount()
    await clock.run(ms - 1)
    t.is(getCount(), before, `before ${ms} ms`)
    await clock.run(1)
    t.is(getCount(), before + 1, `at ${ms} ms`)
  }
}

/** For durations measured in real time. */
export function assertDurationBetween(t, ms, minMs, maxMs) {
  t.log(`${Math.round(ms)} ms`)
  t.true(ms >= minMs && ms < maxMs, `${ms} ms`)
}

export async function measureMs(run) {
  const startedAt = performance.now()
  await run()
  return performance.now() - startedAt
}
