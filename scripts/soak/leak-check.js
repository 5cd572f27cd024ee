/** Detects growth by comparing the minimum of the first and last thirds of a series, which ignores transient peaks. */

const MIN_SAMPLES = 9

/** The tolerated growth: compiled code and a few buffer slabs. The load itself uses up to two sockets and timers. */
const NOISE = { heapKiB: 256, extKiB: 256, handles: 2, timers: 2, listeners: 0 }

/** A new peer's record and addresses replace an empty entry in the address book. */
const HEAP_KIB_PER_IDENTITY = 1

/** Returns `{ passed, text }` for each metric. */
export function checkGrowth(samples) {
  if (samples.length < MIN_SAMPLES)
    return [
      {
        passed: false,
        text: `${samples.length} samples since the caches filled, and ${MIN_SAMPLES} are needed: run for longer`
      }
    ]
  const windowSize = Math.floor(samples.length / 3)
  const getMinimum = (window, metric) => Math.min(...window.map(sample => sample[metric]))
  const getGrowth = metric =>
    getMinimum(samples.slice(-windowSize), metric) - getMinimum(samples.slice(0, windowSize), metric)
  const workSummary = ['transfers', 'connectionCount', 'identities']
    .map(metric => `${getGrowth(metric)} ${metric}`)
    .join(', ')
  return [
    {
      passed: ['transfers', 'connectionCount', 'notified', 'height'].every(metric => getGrowth(metric) > 0),
      text: `the load between the minimums was ${workSummary}`
    },
    ...Object.entries(NOISE).map(([metric, noise]) => {
      const allowedGrowth = noise + (metric === 'heapKiB' ? getGrowth('identities') * HEAP_KIB_PER_IDENTITY : 0)
      return {
        passed: getGrowth(metric) <= allowedGrowth,
        text: `${metric} grew by ${getGrowth(metric)}; the limit is ${allowedGrowth}`
      }
    })
  ]
}
