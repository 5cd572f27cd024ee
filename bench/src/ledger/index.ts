/**
 * Signed transfers on one node, against the bare verification of their signatures on every core. Each run has a new
 * process and an empty directory, and ends by comparing every balance.
 *
 * - `sync`: from the first block given to the chain until the last is flushed. Starting the worker threads counts.
 * - `rpc`: from the first `tx_send` until the last transfer is in a block. The client shares the node's cores.
 */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { toHex } from '@chainmesh/core'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { splitIntoBatches, runInterleaved } from '../benchmark.ts'
import { LedgerFixture } from '../ledger-fixture.ts'
import { verifyOnAllCores } from './bare-verify.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Setup } from './node-process.ts'
import type { AccountResult } from '@chainmesh/ledger'
import type { NodeStatus, TxSendResult } from '@chainmesh/node/rpc-client'

const TRANSFER_COUNT = 200_000
const ACCOUNT_COUNT = 1000
const TRANSFERS_PER_BLOCK = 1000

// Keeps the node busy while it waits for the disk and the client.
const CALLS_PER_BATCH = 1000
const BATCHES_IN_FLIGHT = 4

const POLL_MS = 20

// Many times the duration of a run.
const TIMEOUT_MS = 300_000

interface Rate {
  perSecond: number
}

interface RunningNode {
  client: RpcClient
  /** Sends the process a message, and resolves with its reply. */
  sendMessage: (message: object) => Promise<unknown>
}

/** `runWorkload` returns the milliseconds until every transfer was confirmed. */
async function measureRun(
  fixture: LedgerFixture,
  authoritySeed: Uint8Array | undefined,
  runWorkload: (node: RunningNode) => Promise<number>
): Promise<Rate> {
  const path = await mkdtemp(join(tmpdir(), 'chainmesh-bench-'))
  // The timer of `fork`'s `timeout` option outlives a disconnected child, and would keep this process alive.
  const signal = AbortSignal.timeout(TIMEOUT_MS)
  const child = fork(new URL('node-process.ts', import.meta.url), { serialization: 'advanced', signal })
  const exitPromise = once(child, 'exit')
  const exitFailure = exitPromise.then(([code, signalName]) => {
    throw new Error(`the node process exited early with ${code ?? signalName}`)
  })
  const sendMessage = async (message: object): Promise<unknown> => {
    child.send(message)
    return (await Promise.race([once(child, 'message'), exitFailure]))[0]
  }
  try {
    const client = new RpcClient(
      (await sendMessage({ path, genesis: fixture.genesis, authoritySeed } satisfies Setup)) as string
    )
    const durationMs = await runWorkload({ client, sendMessage })
    await checkBalances(client, fixture)
    return { perSecond: (TRANSFER_COUNT / durationMs) * 1000 }
  } finally {
    if (child.connected) child.disconnect()
    await exitPromise
    await rm(path, { recursive: true })
  }
}

async function checkBalances(client: RpcClient, { accounts }: LedgerFixture): Promise<void> {
  const results = await client.batch<AccountResult>(
    accounts.map(({ address }) => ({ method: 'account_get', params: { address } }))
  )
  accounts.forEach(({ address, balance }, index) => {
    const confirmedAccount = results[index]!.result?.confirmed
    if (
      confirmedAccount?.balance !== String(balance) ||
      Number(confirmedAccount.nonce) !== TRANSFER_COUNT / ACCOUNT_COUNT
    ) {
      throw new Error(`wrong final balance or nonce for ${address}: ${JSON.stringify(confirmedAccount)}`)
    }
  })
}

/** Each lane has its own senders, as a transfer that arrives before its sender's earlier nonces would be buffered. */
async function sendAllTransfers(client: RpcClient, lanes: string[][]): Promise<number> {
  const startedAt = performance.now()
  await Promise.all(
    lanes.map(async lane => {
      for (const batch of splitIntoBatches(lane, CALLS_PER_BATCH)) {
        for (const { result, error } of await client.batch<TxSendResult>(
          batch.map(tx => ({ method: 'tx_send', params: { tx } }))
        )) {
          if (result?.outcome !== 'accepted')
            throw error ?? new Error(`expected the outcome accepted, got ${result?.outcome}`)
        }
      }
    })
  )
  while ((await client.call<NodeStatus>('node_status')).mempool > 0) await sleep(POLL_MS)
  return performance.now() - startedAt
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const fixture = new LedgerFixture(ACCOUNT_COUNT)
  const transfers = fixture.createTransfers(TRANSFER_COUNT)
  const blocks = splitIntoBatches(transfers, TRANSFERS_PER_BLOCK).map(txs => fixture.createBlock(txs))
  const lanes = Array.from({ length: BATCHES_IN_FLIGHT }, (_, lane) =>
    transfers.filter((_tx, serial) => (serial % ACCOUNT_COUNT) % BATCHES_IN_FLIGHT === lane).map(toHex)
  )

  const { verify, sync, rpc } = await runInterleaved(runs, {
    verify: async () => ({ perSecond: (TRANSFER_COUNT / (await verifyOnAllCores(transfers, fixture.network))) * 1000 }),
    sync: async () => measureRun(fixture, undefined, async ({ sendMessage }) => (await sendMessage(blocks)) as number),
    rpc: async () =>
      measureRun(fixture, fixture.authority.exportSeed(), async ({ client }) => sendAllTransfers(client, lanes))
  })
  return {
    verifyPerSecond: verify.perSecond,
    syncPerSecond: sync.perSecond,
    rpcPerSecond: rpc.perSecond,
    syncVsVerify: sync.perSecond / verify.perSecond,
    rpcVsVerify: rpc.perSecond / verify.perSecond
  }
}
