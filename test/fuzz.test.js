import test from 'ava'
import { runFuzzer } from './fuzz/fuzzer.js'
import { checkGrowth } from '../scripts/soak/leak-check.js'

const FAULTY_MODULE_URLS = [new URL('fuzz/faulty-targets.js', import.meta.url).href]

test('no decoder crashes, hangs or is slow on a few mutated inputs', async t => {
  const targetStats = Object.values(await runFuzzer({ seed: 1, maxInputs: 15 }))
  // The glob would silently skip a target module that was moved.
  t.is(targetStats.length, 49)
  t.deepEqual([...new Set(targetStats.map(({ inputCount }) => inputCount))], [15])
})

test('the fuzzer detects an unexpected error and a hang, and reports the input', async t => {
  for (const [nameFilter, message] of [
    ['throws', /out of range/],
    ['hangs', /hung/]
  ]) {
    const { input } = await t.throwsAsync(
      runFuzzer({
        seed: 1,
        moduleUrls: FAULTY_MODULE_URLS,
        nameFilter,
        hangTimeoutMs: nameFilter === 'hangs' ? 300 : undefined
      }),
      { message }
    )
    t.true(nameFilter === 'hangs' || input.length < 4)
  }
})

test('checkGrowth passes a flat series with peaks, and fails a slow leak, a leaked listener or a run that is too short', t => {
  const getFailedMetrics = (sampleCount, getOverrides) =>
    checkGrowth(
      Array.from({ length: sampleCount }, (_, index) => ({
        heapKiB: 80_000 + (index % 3) * 900,
        extKiB: 40_000,
        handles: 5,
        timers: 9,
        listeners: 55,
        transfers: index,
        connectionCount: index,
        notified: index,
        height: index,
        identities: 0,
        ...getOverrides?.(index)
      }))
    )
      .filter(({ passed }) => !passed)
      .map(({ text }) => text.split(' ')[0])
  t.deepEqual(getFailedMetrics(24), [])
  t.deepEqual(
    getFailedMetrics(24, index => ({ heapKiB: 80_000 + 20 * index, listeners: 55 + Math.floor(index / 12) })),
    ['heapKiB', 'listeners']
  )
  t.is(getFailedMetrics(8).length, 1)
})
