import type { BlockValidationQueue } from './block-validation-queue.js'
import type { DeliveryTracker } from './delivery-tracker.js'
import type { WaitingLimits } from './orphan-pool.js'
import type { ValidationQueue } from './validation-queue.js'
import type { Chain, Emits, Mempool, Peers } from '@chainmesh/core'
import type { ImportPause, NodeState } from '@chainmesh/node-state'
import type { ComponentLogger } from '@libp2p/interface'

export interface IntakeEvents {
  /** Emitted when `behind` changes. */
  behind: [behind: boolean]
  /** Emitted when block imports are paused or resumed. */
  importPause: [isPaused: boolean]
  /** Accepted transactions may not have reached `peer`. */
  missed: [peer: string]
}

/** The intake of one message type. It may have no chain. */
export interface PoolIntake extends Emits<IntakeEvents> {
  /** Undefined for the unnamed type. */
  readonly name?: string | undefined
  readonly chain: Chain | undefined
  readonly mempool: Mempool | undefined
  readonly txs: ValidationQueue
  readonly blocks: BlockValidationQueue | undefined
  /** Collects the protocol services' confirmations that a peer has a transaction. */
  readonly deliveries: DeliveryTracker
  /** Intake holds it, because every kind of node has an intake. A host's intakes share one. */
  readonly nodeState: NodeState
  /**
   * Whether the node is too far behind the network to validate new transactions. It is based on imported blocks, not on
   * peers' claims.
   */
  readonly behind: boolean
  /** Called by block sync, or its replacement. */
  setBehind(isBehind: boolean): void
  /** Emits `missed`. Called by the transaction relay, or its replacement. */
  reportMissed(peer: string): void
}

export interface Intake extends PoolIntake {
  readonly chain: Chain
  readonly blocks: BlockValidationQueue
  /** While a pause is set, submitted blocks are refused, block sync waits, and `syncing` is true. Called by snapshot sync. */
  setImportPause(pause: ImportPause | undefined): void
}

export interface IntakeInit {
  chain: Chain
  /** If given, it must equal the node manager's. */
  network?: Uint8Array
  /** Names a further message type, for the `txRelay` and `mempoolSync` with the same `name`. */
  name?: string
  /** Without a mempool, every transaction is refused. */
  mempool?: Mempool
  /**
   * A larger transaction is refused. Peers are told the limit, and send nothing larger.
   *
   * @default 1 MiB
   */
  maxTxBytes?: number
  /**
   * A larger block is refused, so a node cannot follow a chain that contains one.
   *
   * @default 16 MiB
   */
  maxBlockBytes?: number
  /** The expected time between blocks. Without it, a chain that makes no blocks is idle, and never `stalled`. */
  blockIntervalMs?: number
  earlyTxs?: Partial<WaitingLimits>
  earlyBlocks?: Partial<WaitingLimits>
}

export interface ChainlessIntakeInit extends Pick<
  IntakeInit,
  'network' | 'name' | 'mempool' | 'maxTxBytes' | 'earlyTxs'
> {
  chain?: undefined
}

export interface IntakeComponents {
  /** A replacement for the node manager may lack `network`. */
  nodeManager: Peers & { readonly network?: Uint8Array | undefined }
  logger: ComponentLogger
}
