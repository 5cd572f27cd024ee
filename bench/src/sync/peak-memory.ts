import { readFileSync } from 'node:fs'

// Much shorter than a garbage collection cycle.
const SAMPLE_MS = 20

/** The anonymous resident memory. Only Linux reports it apart from a database's mapped pages. */
function getAnonymousBytes(): number {
  return Number(/^RssAnon:\s*(\d+) kB$/m.exec(readFileSync('/proc/self/status', 'utf8'))![1]) * 1024
}

/** The peak anonymous memory of this process while `callback` runs. */
export async function measurePeakMemory(callback: () => Promise<void>): Promise<number> {
  let peakBytes = 0
  const takeSample = (): void => {
    peakBytes = Math.max(peakBytes, getAnonymousBytes())
  }
  const timer = setInterval(takeSample, SAMPLE_MS)
  try {
    await callback()
  } finally {
    clearInterval(timer)
  }
  takeSample()
  return peakBytes
}
