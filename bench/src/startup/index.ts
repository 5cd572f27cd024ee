/**
 * Latency from process start: `chainmesh status` against a running node, compared with `node -e 0`; and `chainmesh
 * node` on a long chain until RPC returns the right head, compared with a short chain.
 */
import { execFile } from 'node:child_process'
import { mkdtempDisposable, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { toHex } from '@chainmesh/core'
import { formatGenesis, openLedger } from '@chainmesh/ledger'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { ServerProcess } from '@chainmesh/testkit'
import { getPercentile, runInterleaved } from '../benchmark.ts'
import { COMMAND } from '../command.ts'
import { LedgerFixture } from '../ledger-fixture.ts'
import type { Benchmark } from '../benchmark.ts'
import type { NodeStatus } from '@chainmesh/node/rpc-client'

// Each block has one transfer, so that the index of transfers grows with the chain.
const SHORT_BLOCKS = 1000
const LONG_BLOCKS = 100_000
const ACCOUNTS = 100
const BLOCKS_PER_IMPORT = 1000

// A single start is noisy, so a run is the median of several.
const COMMANDS_PER_RUN = 15
const REOPENINGS_PER_RUN = 3

interface StoredChain {
  dataDir: string
  head: string
}

async function withNode<Result>(
  dataDir: string,
  args: string[],
  callback: (rpc: string) => Promise<Result>
): Promise<Result> {
  const node = new ServerProcess<{ rpc: string }>({
    name: 'the node',
    module: COMMAND,
    args: ['node', '--data-dir', dataDir, '--rpc-port', '0', '--json', ...args],
    logFile: `${dataDir}.log`
  })
  return node.ready.then(async ({ rpc }) => callback(rpc)).finally(async () => node.stop())
}

async function storeChain(dataDir: string, blocks: number): Promise<StoredChain> {
  const fixture = new LedgerFixture(ACCOUNTS)
  await writeFile(`${dataDir}.json`, formatGenesis(fixture.genesis))
  await withNode(dataDir, ['--genesis', `${dataDir}.json`], async () => {})
  const { chain, close } = await openLedger({ path: join(dataDir, 'chain') })
  try {
    for (let createdCount = 0; createdCount < blocks; createdCount += BLOCKS_PER_IMPORT) {
      await chain.import(fixture.createTransfers(BLOCKS_PER_IMPORT).map(tx => fixture.createBlock([tx])))
    }
    const { height, hash } = chain.status()
    if (height !== blocks) throw new Error(`the chain has height ${height}, expected ${blocks}`)
    return { dataDir, head: toHex(hash) }
  } finally {
    await close()
  }
}

async function measureReopenMs({ dataDir, head }: StoredChain): Promise<number> {
  const startedAt = performance.now()
  return withNode(dataDir, [], async rpc => {
    const status = await new RpcClient(rpc).call<NodeStatus>('node_status')
    if (status.head !== head) throw new Error(`the node reopened at another head, of height ${status.height}`)
    return performance.now() - startedAt
  })
}

async function measureCommandMs(args: string[], expectedOutput = ''): Promise<number> {
  const startedAt = performance.now()
  const { stdout } = await promisify(execFile)(process.execPath, args)
  if (!stdout.includes(expectedOutput)) throw new Error(`the command's output does not contain "${expectedOutput}"`)
  return performance.now() - startedAt
}

function createMedianContender(sampleCount: number, measureMs: () => Promise<number>): () => Promise<{ ms: number }> {
  return async () => {
    const times: number[] = []
    while (times.length < sampleCount) times.push(await measureMs())
    return { ms: getPercentile(times, 0.5) }
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  await using temporaryDirectory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-bench-'))
  const directory = temporaryDirectory.path
  const shortChain = await storeChain(join(directory, 'short'), SHORT_BLOCKS)
  const longChain = await storeChain(join(directory, 'long'), LONG_BLOCKS)
  const { cli, bare } = await withNode(longChain.dataDir, [], async rpc =>
    runInterleaved(runs, {
      cli: createMedianContender(COMMANDS_PER_RUN, async () =>
        measureCommandMs([COMMAND, 'status', '--rpc', rpc], longChain.head)
      ),
      bare: createMedianContender(COMMANDS_PER_RUN, async () => measureCommandMs(['-e', '0']))
    })
  )
  const { short, long } = await runInterleaved(runs, {
    short: createMedianContender(REOPENINGS_PER_RUN, async () => measureReopenMs(shortChain)),
    long: createMedianContender(REOPENINGS_PER_RUN, async () => measureReopenMs(longChain))
  })
  return {
    cliMs: cli.ms,
    nodeMs: bare.ms,
    cliVsNode: cli.ms / bare.ms,
    reopenShortMs: short.ms,
    reopenLongMs: long.ms,
    reopenGrowth: long.ms / short.ms
  }
}
