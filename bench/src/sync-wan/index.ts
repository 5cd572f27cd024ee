/**
 * How much of an uneven network a new node uses, over real sockets, when one peer stalls and another sends bad blocks.
 * The time runs from the dials to the last block stored. Every block is then read back and compared.
 * The downloader has a process, the peers share another, and the proxies are in this one.
 */
import { once } from 'node:events'
import { join } from 'node:path'
import { ServerProcess, startProxy, temporaryFolder } from '@chainmesh/testkit'
import { runInterleaved } from '../benchmark.ts'
import { BLOCK_BYTES, BLOCK_COUNT, LINKS, STALL_AFTER_BYTES } from './topology.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Downloaded, Scheduler } from './downloader-process.ts'
import type { Serving } from './peers-process.ts'
import type { Link } from './topology.ts'
import type { TcpProxy } from '@chainmesh/testkit'

// Many times the duration of the slower contender.
const TIMEOUT_MS = 300_000

const CHAIN_BYTES = BLOCK_COUNT * BLOCK_BYTES

interface Result {
  seconds: number
  cpuSeconds: number
  linkUse: number
  /** Bytes received for each byte of the chain. */
  overhead: number
}

function sumOverLinks(behaviour: Link['behaviour'], getValue: (link: Link, index: number) => number): number {
  return LINKS.reduce((sum, link, index) => (link.behaviour === behaviour ? sum + getValue(link, index) : sum), 0)
}

function toResult({ seconds, cpuSeconds }: Downloaded, proxies: TcpProxy[]): Result {
  const receivedBytes = proxies.map(proxy => proxy.bytes.down)
  const utilisations = LINKS.map(
    ({ behaviour, bytesPerSecond }, index) =>
      `${behaviour} ${bytesPerSecond / 1e6} MB/s: ${Math.round((100 * receivedBytes[index]!) / bytesPerSecond / seconds)}%`
  )
  console.error(`links busy: ${utilisations.join(', ')}`)

  // Only useful bytes count, and those from the stalling peer are not credited to the honest peers.
  const bytesBeforeStall = sumOverLinks('stalls', (_, index) => receivedBytes[index]!)
  if (bytesBeforeStall < STALL_AFTER_BYTES) console.error('the stalling peer sent too few bytes to reach its stall')
  return {
    seconds,
    cpuSeconds,
    linkUse: (CHAIN_BYTES - bytesBeforeStall) / seconds / sumOverLinks('honest', link => link.bytesPerSecond),
    overhead: receivedBytes.reduce((sum, bytes) => sum + bytes) / CHAIN_BYTES
  }
}

async function measureDownload(scheduler: Scheduler): Promise<Result> {
  const directory = await temporaryFolder('chainmesh-bench')
  const proxies = await Promise.all(
    LINKS.map(async ({ bytesPerSecond, roundTripMs }) => startProxy({ bytesPerSecond, delayMs: roundTripMs / 2 }))
  )
  const children: Array<ServerProcess<unknown>> = []
  const deadline = once(AbortSignal.timeout(TIMEOUT_MS), 'abort').then(() => undefined)

  async function runChild<Output>(name: string, args: string[]): Promise<Output> {
    const module = new URL(`${name}-process.ts`, import.meta.url)
    const child = new ServerProcess<Output>({
      name,
      module,
      args,
      logFile: join(directory.path, `${name}.log`),
      lifeline: directory.lifeline
    })
    children.push(child)
    const output = await Promise.race([
      child.ready,
      deadline,
      ...children
        .filter(otherChild => otherChild !== child)
        .map(async ({ ended }) => {
          throw await ended
        })
    ])
    if (output === undefined) throw new Error(`${scheduler} did not finish within ${TIMEOUT_MS / 1000} s`)
    return output
  }

  try {
    const { peers, digest } = await runChild<Serving>(
      'peers',
      proxies.map(proxy => proxy.address)
    )
    peers.forEach(({ listening, peerId }, index) => {
      proxies[index]!.retarget(`${listening}/p2p/${peerId}`)
    })
    const downloadResult = await runChild<Downloaded>('downloader', [
      scheduler,
      join(directory.path, 'chain'),
      ...proxies.map(proxy => proxy.address)
    ])
    if (downloadResult.digest !== digest) throw new Error(`${scheduler} did not store the blocks that were sent`)
    return toResult(downloadResult, proxies)
  } finally {
    await Promise.all([...children.map(async child => child.kill()), ...proxies.map(async proxy => proxy.close())])
    await directory.release()
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const { chainmesh, textbook } = await runInterleaved(runs, {
    chainmesh: async () => measureDownload('chainmesh'),
    textbook: async () => measureDownload('textbook')
  })
  return {
    ...chainmesh,
    textbookSeconds: textbook.seconds,
    textbookLinkUse: textbook.linkUse,
    vsTextbook: textbook.seconds / chainmesh.seconds
  }
}
