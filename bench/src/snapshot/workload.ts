/** A ledger's history. Each transfer is a function of its index, so that threads can sign any range of them. */
import { availableParallelism } from 'node:os'
import { on } from 'node:events'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { sha256, toHex } from '@chainmesh/core'
import { createGenesis, KeyPair, signBlock, signTransfer } from '@chainmesh/ledger'
import type { Genesis } from '@chainmesh/ledger'
import type { StoreChain } from '@chainmesh/store'

export interface Workload {
  accountCount: number
  transferCount: number
  blockCount: number
}

interface SignerInit {
  workload: Workload
  network: Uint8Array
}

// The genesis funds one account in this many. They send every transfer, and so create the other accounts.
const ACCOUNTS_PER_SENDER = 100
const BALANCE = 1_000_000_000n

// Small against the ledger's finality depth, so that finality and pruning advance as on a live node.
const BLOCKS_PER_BATCH = 100

const deriveBytes = (purpose: string, index: number): Uint8Array => sha256(Buffer.from(`${purpose} ${index}`))
const createAuthority = (): KeyPair => new KeyPair(deriveBytes('authority', 0))

function createSenders({ accountCount }: Workload): KeyPair[] {
  const length = Math.ceil(accountCount / ACCOUNTS_PER_SENDER)
  return Array.from({ length }, (_, index) => new KeyPair(deriveBytes('sender', index)))
}

export function createWorkloadGenesis(workload: Workload): Genesis {
  const accounts = createSenders(workload).map(({ address }) => ({ address, balance: BALANCE }))
  return createGenesis({ authorities: [createAuthority().address], accounts })
}

/** Imports the whole history into a new ledger's chain. `onBatch` receives the height after each batch. */
export async function importWorkload(
  chain: StoreChain,
  workload: Workload,
  onBatch?: (height: number) => Promise<void>
): Promise<void> {
  const { network } = chain
  const authority = createAuthority()
  const signerInit: SignerInit = { workload, network }
  const signers = Array.from({ length: availableParallelism() }, () => {
    const worker = new Worker(import.meta.filename, { workerData: signerInit })
    return { worker, replies: on(worker, 'message') }
  })
  const batchCount = Math.ceil(workload.blockCount / BLOCKS_PER_BATCH)
  const requestBatch = (index: number): void => {
    if (index < batchCount) signers[index % signers.length]!.worker.postMessage(index, [])
  }
  try {
    signers.forEach((_, index) => requestBatch(index))
    let [parent, slot] = [chain.genesis, 0]
    for (let index = 0; index < batchCount; index++) {
      const [bodies] = (await signers[index % signers.length]!.replies.next()).value as [Uint8Array[]]
      requestBatch(index + signers.length)
      const blocks = bodies.map(body => (parent = signBlock(authority, { network, parent, slot: ++slot, txs: [body] })))
      const verdict = (await chain.import(blocks)).at(-1)!
      if (verdict.outcome !== 'accepted') throw new Error(`expected accepted, got ${JSON.stringify(verdict)}`)
      await onBatch?.(slot)
    }
  } finally {
    await Promise.all(signers.map(async ({ worker }) => worker.terminate()))
  }
}

/** A hash of every entry of the state, which includes each balance, each nonce and the ledger's state hash. */
export function digestState({ state }: StoreChain): { digest: string; entryCount: number } {
  let [digest, entryCount] = [sha256(new Uint8Array()), 0]
  for (const [key, value] of state.entries()) {
    digest = sha256(Buffer.concat([digest, key, value]))
    entryCount++
  }
  return { digest: toHex(digest), entryCount }
}

/** Responds to a batch's index with the concatenated transfers of each of its blocks. */
function runSigner({ workload, network }: SignerInit): void {
  const { accountCount, transferCount, blockCount } = workload
  const senders = createSenders(workload)
  const signTransferAt = (index: number): Uint8Array =>
    signTransfer(senders[index % senders.length]!, {
      network,
      to: deriveBytes('recipient', index % (accountCount - senders.length)),
      amount: BigInt(1 + (index % 97)),
      fee: BigInt(1 + (index % 7)),
      nonce: BigInt(Math.floor(index / senders.length))
    })
  const getFirstTransfer = (blockIndex: number): number => Math.floor((blockIndex * transferCount) / blockCount)
  const signBody = (blockIndex: number): Uint8Array => {
    const [start, end] = [getFirstTransfer(blockIndex), getFirstTransfer(blockIndex + 1)]
    // A copy, as a message would include all of a pooled buffer.
    return new Uint8Array(
      Buffer.concat(Array.from({ length: end - start }, (_, index) => signTransferAt(start + index)))
    )
  }
  parentPort!.on('message', (batchIndex: number) => {
    const start = batchIndex * BLOCKS_PER_BATCH
    const length = Math.min(BLOCKS_PER_BATCH, blockCount - start)
    parentPort!.postMessage(
      Array.from({ length }, (_, index) => signBody(start + index)),
      []
    )
  })
}

if (!isMainThread) runSigner(workerData as SignerInit)
