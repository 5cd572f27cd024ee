import { join } from 'node:path'
import { equalBytes, refused, systemClock, toHex } from '@chainmesh/core'
import { getWallTime, requirePositive, toPlainOptions } from '@chainmesh/core/internal'
import { createMempool, openChain, readStoredGenesis } from '@chainmesh/store'
import { requireAmount } from './amount.js'
import { decodeHeader } from './block.js'
import { EquivocationDetector } from './equivocation/detector.js'
import { EquivocationExchange } from './equivocation/exchange.js'
import { decodeGenesis, encodeGenesis, genesisHash } from './genesis.js'
import { findBehindReason } from './head-status.js'
import { ManifestSigner, ManifestVerifier } from './manifest.js'
import { QUEUE_DIRECTORY, TransferOutbox } from './outbox/outbox.js'
import { NonceReservations } from './outbox/reservations.js'
import { createRpcMethods } from './rpc-methods.js'
import { readStateHash } from './rules/accounts.js'
import { createChainRules } from './rules/chain-rules.js'
import { followFinality } from './rules/finality.js'
import { createPoolRules } from './rules/pool-rules.js'
import { getBlockWeight } from './rules/weight.js'
import { createZmqBodies } from './zmq-bodies.js'
import type { Equivocation } from './equivocation/detector.js'
import type { EquivocationComponents } from './equivocation/exchange.js'
import type { Genesis } from './genesis.js'
import type { PeerServices } from './head-status.js'
import type { OutboxLimits } from './outbox/tracker.js'
import type { LedgerStatusFields } from './rpc-results.js'
import type { Schedule } from './schedule.js'
import type { Clock, RpcMethods, SnapshotInfo } from '@chainmesh/core'
import type { ChainRules, StoreChain, StoreMempool } from '@chainmesh/store'
import type { ZmqBodies } from '@chainmesh/zmq'

// About 80 minutes at the default block interval, so a new node replays few blocks and the state is seldom read in full.
const DEFAULT_SNAPSHOT_INTERVAL = 10_000

export interface LedgerInit {
  /** A directory, created if it is missing. */
  path: string
  /** Required the first time. A used directory has its own, and rejects another. */
  genesis?: Genesis
  /** The expected genesis hash of a used directory. */
  network?: Uint8Array
  /** Threads that check signatures. @default one for each core */
  workers?: number
  /** The pool's memory limit, including overhead. @default 256 MiB */
  maxPoolBytes?: number
  /** The pool refuses a transfer with a lower fee. Blocks may contain any fee. @default 1n */
  minFee?: bigint
  /** A snapshot is taken at each multiple of this height, once it is final. 0 takes none. @default 10000 */
  snapshotInterval?: number
  /** How many snapshots are kept. @default 2 */
  retainSnapshots?: number
  /** Prunes older blocks than the latest this many, if they are final and below every kept snapshot. @default none */
  retainBlocks?: number
  /** Called with each snapshot that this node has taken. */
  onSnapshot?: (snapshot: SnapshotInfo) => void
  /** The limits and delays of the queue that stores acknowledged transfers. */
  queue?: OutboxLimits
  /** Its wall time determines which slots are in the future. @default systemClock */
  clock?: Pick<Clock, 'now' | 'wallTime'>
  /** Receives the store's errors that no call reports, such as a damaged block. @default console.error */
  onError?: (error: Error) => void
  /** Called when an authority is found to have signed two blocks for one slot. @default a warning on the console */
  onEquivocation?: (equivocation: Equivocation) => void
}

/** Spread it into `createNode`. */
export interface Ledger {
  readonly path: string
  readonly genesis: Genesis
  readonly schedule: Schedule
  readonly blockIntervalMs: number
  readonly chain: StoreChain
  readonly mempool: StoreMempool
  readonly outbox: TransferOutbox
  readonly rpcMethods: RpcMethods
  readonly rpcParams: Record<string, string[]>
  readonly statusFields: (services?: PeerServices) => LedgerStatusFields
  readonly equivocations: EquivocationDetector
  /** Signs the manifests of this node's blocks, with the keys that its proposers add. */
  readonly manifestSigner: Pick<ManifestSigner, 'addKey' | 'removeKey'>
  readonly chainServices: { equivocations: (components: EquivocationComponents) => object }
  readonly zmqBodies: ZmqBodies
  /** How many times a transfer has been verified since opening, on any thread. */
  readonly transfersChecked: () => number
  /** Call it once the node has stopped. */
  readonly close: () => Promise<void>
}

const OWN_BLOCK = refused('OWN_BLOCK', "this node's own block is forwarded once it is stored")

/** Fails as `openChain` does: with `NO_GENESIS`, `FOREIGN_NETWORK`, `DIRECTORY_LOCKED` and the like. */
export async function openLedger(options: LedgerInit): Promise<Ledger> {
  const init = toPlainOptions(options)
  const { path, network, workers, maxPoolBytes, minFee = 1n, clock = systemClock } = init
  const { onError = console.error, onEquivocation = logEquivocation } = init
  requirePositive({ workers, maxPoolBytes })
  requireAmount(minFee, 'minFee')
  const { snapshotInterval = DEFAULT_SNAPSHOT_INTERVAL, retainSnapshots, retainBlocks, onSnapshot } = init
  const verifiedCount = new BigUint64Array(new SharedArrayBuffer(BigUint64Array.BYTES_PER_ELEMENT))
  const readWallTime = (): number => getWallTime(clock)
  let genesis!: Genesis
  let schedule!: Schedule
  let equivocations!: EquivocationDetector
  let manifestSigner!: ManifestSigner
  const readHeadSlot = (): number => decodeHeader(chain.get(chain.status().hash)!)?.slot ?? 0

  const proposedBlocks = new Set<Uint8Array>()

  const createRules = (storedBytes: Uint8Array): ChainRules => {
    const ledgerRules = createChainRules(storedBytes, { workers, verifiedCount, readWallTime })
    ;({ genesis, schedule } = ledgerRules)
    const networkContext = { network: genesisHash(storedBytes), schedule, readWallTime }
    manifestSigner = new ManifestSigner(networkContext.network, schedule)
    const manifestVerifier = new ManifestVerifier({ ...networkContext, readHeadSlot })
    equivocations = new EquivocationDetector(networkContext)
    equivocations.on('equivocation', onEquivocation)
    // `weight` is the only rule that receives every verified block, including those of side branches.
    const observeAndWeigh = (block: Uint8Array): bigint => {
      equivocations.observeBlock(block)
      return getBlockWeight(block)
    }
    return {
      ...ledgerRules.rules,
      weight: observeAndWeigh,
      precheckBlock: block =>
        proposedBlocks.values().some(proposedBlock => equalBytes(proposedBlock, block))
          ? OWN_BLOCK
          : ledgerRules.rules.precheckBlock!(block),
      signManifest: (block, manifestId) => manifestSigner.sign(block, manifestId),
      verifyManifest: (manifestId, signature) => manifestVerifier.verify(manifestId, signature)
    }
  }

  const genesisBytes = init.genesis && encodeGenesis(init.genesis)
  const chain = await openChain({
    directory: path,
    genesis: genesisBytes,
    network,
    rules: createRules,
    onError,
    snapshotInterval,
    retainSnapshots,
    retainBlocks,
    onSnapshot,
    // A confirmed transfer's nonce rejects it, so no pruned id is needed.
    maxPrunedTxIds: 0
  })
  // The blocks that a reorganisation drops may have been imported before a restart.
  chain.on('head', ({ disconnected }) => {
    for (const { block } of disconnected) equivocations.observeBlock(block)
  })
  const reservations = new NonceReservations(account => mempool.pending(account))
  const mempool: StoreMempool = createMempool({
    chain,
    rules: createPoolRules({ minFee, reservations }),
    maxBytes: maxPoolBytes
  })
  const stopFinality = followFinality(chain, schedule)
  const context = { chain, mempool, reservations, minFee, proposedBlocks, proposals: new Set<Promise<unknown>>() }
  const outbox = new TransferOutbox(join(path, QUEUE_DIRECTORY), context, toPlainOptions(init.queue) ?? {}, onError)
  const closeLedger = async (): Promise<void> => {
    stopFinality()
    await outbox.stop().finally(async () => chain.close())
  }
  await outbox.open().catch(async (error: unknown) => {
    await closeLedger()
    throw error
  })

  return {
    path,
    genesis,
    schedule,
    blockIntervalMs: schedule.intervalMs,
    chain,
    mempool,
    outbox,
    equivocations,
    manifestSigner,
    chainServices: { equivocations: components => new EquivocationExchange(components, equivocations) },
    rpcMethods: createRpcMethods(context, schedule, outbox),
    rpcParams: { account_get: ['address'] },
    statusFields: services => ({
      stateHash: toHex(readStateHash(chain.state)),
      queue: outbox.counts,
      minFee: String(minFee),
      equivocations: equivocations.count,
      behind: services && findBehindReason({ chain, schedule }, services, readWallTime())
    }),
    zmqBodies: createZmqBodies(chain, mempool, schedule),
    transfersChecked: () => Number(Atomics.load(verifiedCount, 0)),
    close: closeLedger
  }
}

function logEquivocation({ authority, slot }: Equivocation): void {
  console.warn(`the authority ${authority} signed two blocks for slot ${slot}: its key may run on two nodes`)
}

/** The genesis of a used directory that no node has open, or nothing if it is unused. */
export async function storedGenesis(path: string): Promise<Genesis | undefined> {
  const genesis = await readStoredGenesis(path)
  return genesis && decodeGenesis(genesis)
}
