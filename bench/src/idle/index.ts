/**
 * The CPU time of a process with one idle node and 50 peers, beside the same for the last release. Both run at once. The
 * peers are in other processes, and know further nodes, which the measured one can probe.
 */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { runInterleaved } from '../benchmark.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Request, Usage } from './node-process.ts'

// The default peer set, when it is full.
const OUTBOUND_PEERS = 8
const INBOUND_PEERS = 42

// Long enough for the handshakes, and for the compiler to settle.
const WARM_UP_MS = 60_000
const MEASURED_MINUTES = 2

function startProcess(checkout: string): Disposable & { call<Response>(request: Request): Promise<Response> } {
  const child = fork(new URL('node-process.ts', import.meta.url), [checkout])
  return {
    async call<Response>(request: Request) {
      child.send(request)
      const [response] = await once(child, 'message', { signal: AbortSignal.timeout(WARM_UP_MS) })
      return response as Response
    },
    [Symbol.dispose]: () => child.disconnect()
  }
}

async function measureCpuMsPerMinute(checkout: string): Promise<number> {
  using measuredProcess = startProcess(checkout)
  using peersProcess = startProcess(checkout)
  const startPeers = async (bootstrapLists: string[][]): Promise<string[]> =>
    peersProcess.call({ bootstrapLists, minPeers: 0 })
  const outboundAddresses = await startPeers(Array.from({ length: OUTBOUND_PEERS }, () => []))
  await startPeers(outboundAddresses.map(address => [address]))
  const addresses = await measuredProcess.call<string[]>({ bootstrapLists: [outboundAddresses] })
  await startPeers(Array.from({ length: INBOUND_PEERS }, () => addresses))
  await sleep(WARM_UP_MS)
  const initialUsage = await measuredProcess.call<Usage>('usage')
  await sleep(MEASURED_MINUTES * 60_000)
  const { cpuMs, peerCount } = await measuredProcess.call<Usage>('usage')
  if (peerCount !== OUTBOUND_PEERS + INBOUND_PEERS) throw new Error(`the node of ${checkout} has ${peerCount} peers`)
  return (cpuMs - initialUsage.cpuMs) / MEASURED_MINUTES
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const releaseModule = new URL('../../../test/upgrade/release.js', import.meta.url).href
  const { buildRelease, CHECKOUT } = (await import(releaseModule)) as { buildRelease(): string; CHECKOUT: string }
  const checkouts = [CHECKOUT, buildRelease()]
  const { both } = await runInterleaved(runs, {
    both: async () => {
      const [cpuMsPerMinute, releaseCpuMsPerMinute] = (await Promise.all(checkouts.map(measureCpuMsPerMinute))) as [
        number,
        number
      ]
      return { cpuMsPerMinute, releaseCpuMsPerMinute, cpuRatio: cpuMsPerMinute / releaseCpuMsPerMinute }
    }
  })
  return both
}
