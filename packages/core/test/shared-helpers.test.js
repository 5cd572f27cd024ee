import { getEventListeners } from 'node:events'
import { mkdtempDisposable, readdir, readFile, stat } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { sleep, systemClock } from '@chainmesh/core'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { writeFileAtomically } from '../dist/atomic-file.js'
import {
  Backoff,
  getWallTime,
  MAX_RATE_LIMITED_PEERS,
  mix32,
  PeerRateLimiter,
  SerialQueue,
  Timeout
} from '../dist/internal.js'

test('a back-off doubles up to its cap, and counts concurrent failures once', t => {
  const backoff = new Backoff({ initialMs: 100, maxMs: 500 })
  t.deepEqual(
    [0, 50, 100, 300, 700, 1200].map(now => backoff.recordFailure(now)),
    [100, 50, 200, 400, 500, 500]
  )
  backoff.recordSuccess()
  t.true(backoff.isActive(1699))
  backoff.reset()
  t.false(backoff.isActive(1699))
  t.is(backoff.recordFailure(1699), 100)
})

test('a back-off delay stays between half of initialMs and maxMs for any number of failures', async t => {
  const jitterArbitrary = fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true })
  const property = fc.property(fc.integer({ min: 1, max: 2000 }), jitterArbitrary, (failureCount, jitter) => {
    const backoff = new Backoff({ initialMs: 100, maxMs: 5000, random: () => jitter })
    const delays = Array.from({ length: failureCount }, (_, index) => backoff.recordFailure(index * 8192))
    t.true(delays.every(delayMs => delayMs >= 50 && delayMs <= 5000))
  })
  await fc.assert(property, { seed: 1, numRuns: 50 })
})

test('a rate limiter has one bucket for each peer, with refunds and negative counts', t => {
  const clock = new ManualClock()
  const limiter = new PeerRateLimiter(clock, { perSecond: 10, burst: 5 })
  t.deepEqual([limiter.tryConsume('a', 5), limiter.tryConsume('a'), limiter.tryConsume('b')], [true, false, true])
  limiter.charge('a', 20)
  limiter.charge('a', -10)
  t.is(limiter.getDelayMs('a'), 1000)
  clock.advance(1100)
  t.deepEqual([limiter.tryConsume('a'), limiter.tryConsume('a')], [true, false])
})

test('new peer ids evict the fullest buckets of a rate limiter, and not an exhausted one', t => {
  const limiter = new PeerRateLimiter(new ManualClock(), { perSecond: 1, burst: 5 })
  const peers = Array.from({ length: 2 * MAX_RATE_LIMITED_PEERS }, (_, index) => `peer ${index}`)
  limiter.charge('exhausted', 100)
  for (const peer of peers) limiter.tryConsume(peer)
  t.is(limiter.getTokenCount('exhausted'), -95)
  t.is(peers.filter(peer => limiter.getTokenCount(peer) < 5).length, MAX_RATE_LIMITED_PEERS - 1)
})

test('a timeout rejects an operation that ignores its signal, and restart() postpones it', async t => {
  const clock = new ManualClock()
  using timeout = new Timeout(clock, 100)
  const rejection = t.throwsAsync(timeout.race(new Promise(() => {})), { code: 'TIMEOUT', message: /100 ms/ })
  clock.advance(99)
  timeout.restart()
  clock.advance(99)
  t.false(timeout.signal.aborted)
  clock.advance(1)
  t.true(timeout.hasExpired)
  await rejection
})

test('a timeout follows its parent signal, and leaves no timer or listener', t => {
  const clock = new ManualClock()
  const controller = new AbortController()
  const { signal } = controller
  new Timeout(clock, 100, { signal })[Symbol.dispose]()
  t.deepEqual([clock.pending, getEventListeners(signal, 'abort')], [0, []])
  const earlyTimeout = new Timeout(clock, 100, { signal })
  controller.abort('stopped')
  for (const timeout of [earlyTimeout, new Timeout(clock, 100, { signal })]) {
    t.deepEqual([timeout.signal.reason, timeout.hasExpired, clock.pending], ['stopped', false, 0])
  }
})

test('sleep rejects when its signal aborts, and cancels its timer', async t => {
  const clock = new ManualClock()
  const controller = new AbortController()
  const rejection = t.throwsAsync(sleep(clock, 100, controller.signal), { message: 'stopped' })
  controller.abort(new Error('stopped'))
  await rejection
  t.is(clock.pending, 0)
})

test.serial('a step of the system time changes the wall time and not the monotonic time', t => {
  const { now } = Date
  t.teardown(() => {
    Date.now = now
  })
  Date.now = () => 1000
  t.is(getWallTime(systemClock), 1000)
  t.true(systemClock.now() >= performance.timeOrigin)
  t.is(getWallTime({ now: () => 5 }), 5)
})

test('mix32 keeps the values that the wire format depends on', t => {
  t.deepEqual([0, 1, -1].map(mix32), [0, 152782197, -881044595])
})

test('of concurrent atomic writes without overwrite one succeeds, and no temporary file remains', async t => {
  await using directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-'))
  const path = join(directory.path, 'keys', 'key.json')
  const results = await Promise.allSettled(['0', '1', '2'].map(async text => writeFileAtomically(path, text)))
  t.is(results.filter(({ reason }) => reason?.code === 'EEXIST').length, 2)
  t.is(results[await readFile(path, 'utf8')].status, 'fulfilled')
  await writeFileAtomically(path, 'replaced', { overwrite: true })
  t.is(await readFile(path, 'utf8'), 'replaced')
  t.is((await stat(path)).mode & 0o777, 0o600)
  t.deepEqual(await readdir(join(directory.path, 'keys')), ['key.json'])
})

test('a serial queue runs tasks in call order, whichever input settles first, and continues after a failure', async t => {
  const queue = new SerialQueue()
  const slowInput = Promise.withResolvers()
  const startedTasks = []
  const results = Promise.allSettled([
    queue.runWithInput(slowInput.promise, input => startedTasks.push(input)),
    queue.runWithInput(Promise.reject(new Error('injected input failure')), () => startedTasks.push('skipped')),
    queue.run(() => startedTasks.push('last'))
  ])
  setImmediate(slowInput.resolve, 'first')
  await queue.drain()
  t.deepEqual(startedTasks, ['first', 'last'])
  t.deepEqual(
    (await results).map(({ status }) => status),
    ['fulfilled', 'rejected', 'fulfilled']
  )
})
