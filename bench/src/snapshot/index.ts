/** Joining by snapshot against a replay, the cost of taking and restoring one, and the size of a pruned directory. */
import assert from 'node:assert/strict'
import { mkdtempDisposable, readdir, rm, stat } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { openLedger } from '@chainmesh/ledger'
import { runInterleaved } from '../benchmark.ts'
import { createAccounts } from './account-chain.ts'
import { ChildProcess } from '../child-process.ts'
import { createWorkloadGenesis, importWorkload } from './workload.ts'
import type { Benchmark, Figures } from '../benchmark.ts'
import type { JoinerReport, JoinerSetup } from './joiner-process.ts'
import type { MemoryReport, MemorySetup } from './memory-process.ts'
import type { PeerReport, PeerSetup } from './peer-process.ts'

const ACCOUNT_COUNT = 200_000
const TRANSFER_COUNT = 2_000_000

// The ledger's default. Four intervals make blocks of about 50 transfers: 100 a second, for six hours.
const SNAPSHOT_INTERVAL = 10_000
const INTERVAL_COUNT = 4
// The ledger's finality depth and step: a snapshot is offered once the head is this far above it.
const BLOCKS_AFTER_SNAPSHOT = 1100

// Above what finality and two snapshots keep, so that this option decides the directory's size.
const RETAIN_BLOCKS = 2500
const PRUNED_SNAPSHOT_INTERVAL = 500
const PRUNED_TRANSFERS_PER_BLOCK = 5
const PRUNED_ACCOUNT_COUNT = 1000

const MEBIBYTE = 2 ** 20
// The unit of `stat`'s `blocks`.
const DISK_BLOCK_BYTES = 512

async function measureJoining(directory: string, scale: number, runs: number): Promise<Figures> {
  const snapshotInterval = Math.ceil(SNAPSHOT_INTERVAL * scale)
  const snapshotHeight = INTERVAL_COUNT * snapshotInterval
  const workload = {
    accountCount: Math.ceil(ACCOUNT_COUNT * scale),
    transferCount: Math.ceil(TRANSFER_COUNT * scale),
    blockCount: snapshotHeight + BLOCKS_AFTER_SNAPSHOT
  }
  await using peer = new ChildProcess(new URL('peer-process.ts', import.meta.url))
  const peerSetup: PeerSetup = { path: join(directory, 'peer'), workload, snapshotInterval, snapshotHeight, runs }
  const source = await peer.sendRequest<PeerReport>(peerSetup)
  assert.ok(source.entryCount >= workload.accountCount, `the state has only ${source.entryCount} entries`)
  console.error(`built ${workload.blockCount} blocks in ${Math.round(process.uptime())} s`)

  const setup = { path: join(directory, 'joiner'), genesis: createWorkloadGenesis(workload), address: source.address }
  const joinPeer = async (snapshot: Uint8Array | undefined): Promise<{ seconds: number }> => {
    await rm(setup.path, { recursive: true, force: true })
    await using joiner = new ChildProcess(new URL('joiner-process.ts', import.meta.url))
    const request: JoinerSetup = { ...setup, height: workload.blockCount, snapshot }
    const { durationMs, ...state } = await joiner.sendRequest<JoinerReport>(request)
    const { digest, entryCount, stateHash } = source
    assert.deepEqual(state, { digest, entryCount, stateHash, lowest: snapshot === undefined ? 0 : snapshotHeight })
    return { seconds: durationMs / 1000 }
  }
  // A replay takes minutes, over which load variation averages out.
  const { replay } = await runInterleaved(1, { replay: async () => joinPeer(undefined) })
  const { snapshot } = await runInterleaved(runs, { snapshot: async () => joinPeer(source.snapshot.id) })
  return {
    ...workload,
    remainingBlocks: workload.blockCount - source.snapshot.height,
    snapshotMiB: source.snapshot.bytes / MEBIBYTE,
    replaySeconds: replay.seconds,
    snapshotSeconds: snapshot.seconds,
    vsReplay: replay.seconds / snapshot.seconds,
    createMs: source.createMs,
    periodicStallMs: source.periodicStallMs,
    maxStallMs: source.maxStallMs
  }
}

/** Returns the reports of taking and of restoring. */
async function measureMemory(directory: string, accountCount: number): Promise<MemoryReport[]> {
  const getPath = (name: string): string => join(directory, `${name}-${accountCount}`)
  await createAccounts(getPath('take'), accountCount)
  const reports: MemoryReport[] = []
  for (const operation of ['take', 'restore'] as const) {
    await using child = new ChildProcess(new URL('memory-process.ts', import.meta.url))
    const setup: MemorySetup = { operation, directory: getPath(operation), snapshotPath: getPath('snapshot') }
    reports.push(await child.sendRequest(setup))
  }
  console.error(`${accountCount} accounts, taking and restoring: ${JSON.stringify(reports)}`)
  return reports
}

/** Each growth is the larger of that of taking and that of restoring. */
async function measureMemoryGrowth(directory: string, scale: number): Promise<Figures> {
  const accountCount = Math.ceil(ACCOUNT_COUNT * scale)
  const small = await measureMemory(directory, accountCount)
  const large = await measureMemory(directory, 10 * accountCount)
  const getGrowth = (field: keyof MemoryReport): number =>
    Math.max(...large.map((report, index) => report[field] / small[index]![field]))
  return {
    peakHeapMiB: Math.max(...large.map(({ heapBytes }) => heapBytes)) / MEBIBYTE,
    heapGrowth: getGrowth('heapBytes'),
    residentGrowth: getGrowth('residentBytes')
  }
}

/** Compares the largest size in the last `RETAIN_BLOCKS` with that of ten times as many blocks before. */
async function measureDirectoryGrowth(path: string, scale: number): Promise<Figures> {
  const blockCount = 12 * RETAIN_BLOCKS
  const transferCount = Math.ceil(blockCount * PRUNED_TRANSFERS_PER_BLOCK * scale)
  const workload = { accountCount: PRUNED_ACCOUNT_COUNT, transferCount, blockCount }
  const genesis = createWorkloadGenesis(workload)
  const ledger = await openLedger({
    path,
    genesis,
    retainBlocks: RETAIN_BLOCKS,
    snapshotInterval: PRUNED_SNAPSHOT_INTERVAL
  })
  const peakBytes: number[] = []
  try {
    await importWorkload(ledger.chain, workload, async height => {
      const index = Math.ceil(height / RETAIN_BLOCKS) - 1
      peakBytes[index] = Math.max(peakBytes[index] ?? 0, await getDirectoryBytes(path))
    })
  } finally {
    await ledger.close()
  }
  return { directoryMiB: peakBytes.at(-1)! / MEBIBYTE, directoryGrowth: peakBytes.at(-1)! / peakBytes[1]! }
}

async function getDirectoryBytes(path: string): Promise<number> {
  let bytes = 0
  for (const entry of (await readdir(path, { withFileTypes: true }).catch(ignoreMissingFile)) ?? []) {
    const entryPath = join(path, entry.name)
    if (entry.isDirectory()) bytes += await getDirectoryBytes(entryPath)
    else bytes += ((await stat(entryPath).catch(ignoreMissingFile))?.blocks ?? 0) * DISK_BLOCK_BYTES
  }
  return bytes
}

/** The store replaces snapshots in the background. */
function ignoreMissingFile(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
  return undefined
}

export const runBenchmark: Benchmark = async ({ runs, scale }) => {
  await using directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-bench-'))
  return {
    ...(await measureJoining(directory.path, scale, runs)),
    ...(await measureMemoryGrowth(directory.path, scale)),
    ...(await measureDirectoryGrowth(join(directory.path, 'pruned'), scale))
  }
}
