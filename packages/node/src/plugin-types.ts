/** The options and the services of `chainmesh()`. */
import type { MessageType, MessageTypeServices, NamedMempools } from './message-types.js'
import type { BlockSync, BlockSyncInit } from '@chainmesh/block-sync'
import type { Chain, Mempool } from '@chainmesh/core'
import type { Intake, IntakeInit, PoolIntake } from '@chainmesh/intake'
import type { MempoolSync, MempoolSyncInit } from '@chainmesh/mempool-sync'
import type { NodeManager, NodeManagerInit } from '@chainmesh/node-manager'
import type { NodeState } from '@chainmesh/node-state'
import type { Relay, RelaySettings, TxRelay } from '@chainmesh/relay'
import type { SnapshotSync, SnapshotSyncInit } from '@chainmesh/snapshot-sync'
import type { Identify } from '@libp2p/identify'

export const BLOCK_OPTIONS = [
  'maxBlockBytes',
  'blockIntervalMs',
  'blockRelay',
  'blockSync',
  'snapshot',
  'snapshotSync'
] as const

export interface ChainmeshInit {
  chain: Chain
  /** If given, it must equal `chain.network`. */
  network?: Uint8Array
  mempool: Mempool
  /** Further message types, by name. The services of each are in `services.messageTypes`. */
  mempools?: NamedMempools
  /** The multiaddrs to dial first. */
  bootstrap?: readonly string[]
  /** @default 1 MiB */
  maxTxBytes?: number
  /** @default 16 MiB */
  maxBlockBytes?: number
  /** The expected time between blocks. Without it, a chain that makes no blocks is idle, and never `stalled`. */
  blockIntervalMs?: number
  nodeManager?: Omit<NodeManagerInit, 'chain' | 'network' | 'bootstrap'>
  intake?: Omit<
    IntakeInit,
    'chain' | 'network' | 'name' | 'mempool' | 'maxTxBytes' | 'maxBlockBytes' | 'blockIntervalMs'
  >
  txRelay?: Partial<RelaySettings>
  blockRelay?: Partial<RelaySettings>
  blockSync?: Omit<BlockSyncInit, 'maxBlockBytes'>
  mempoolSync?: Omit<MempoolSyncInit, 'name'>
  /** The id of the snapshot to start from, as bytes or hex. It is short for `snapshotSync.id`. */
  snapshot?: Uint8Array | string | undefined
  snapshotSync?: SnapshotSyncInit
}

/** The options of a node without blocks. It needs `mempool`, `mempools` or both. */
export interface ChainlessInit<
  Name extends string = string,
  Pool extends Mempool | undefined = Mempool | undefined
> extends Omit<ChainmeshInit, 'chain' | 'mempool' | (typeof BLOCK_OPTIONS)[number]> {
  chain?: undefined
  /** The id of the network: 1 to 64 bytes. */
  network: Uint8Array
  mempool?: Pool
  mempools?: NamedMempools<Name>
}

// A type alias, because libp2p's `ServiceMap` requires an index signature, which an interface lacks.
export type ChainmeshServices = {
  identify: Identify
  nodeManager: NodeManager
  intake: Intake
  /** The same object as `intake.nodeState`. */
  nodeState: NodeState
  txRelay: TxRelay
  blockRelay: Relay
  blockSync: BlockSync
  mempoolSync: MempoolSync
  /** It exists if the chain has `snapshots`. */
  snapshotSync?: SnapshotSync
  /** Registers the other services' metrics, if the host has a metrics component. */
  chainmeshMetrics: object
}

export type CommonServices = Pick<ChainmeshServices, 'identify' | 'nodeManager' | 'nodeState' | 'chainmeshMetrics'> & {
  intake: PoolIntake
}

/** `txRelay` and `mempoolSync` exist with `mempool`, and `messageTypes` with `mempools`. */
export type ChainlessServices<
  Name extends string = never,
  Pool extends Mempool | undefined = Mempool
> = CommonServices &
  ([Pool] extends [Mempool] ? Pick<ChainmeshServices, 'txRelay' | 'mempoolSync'> : {}) &
  MessageTypeServices<Name>

/** The options of a node with a chain and named pools, for which `mempool` is optional. */
export interface InitWithMempools<Name extends string, Pool extends Mempool | undefined> extends Omit<
  ChainmeshInit,
  'mempool'
> {
  mempool?: Pool
  mempools: NamedMempools<Name>
}

export type ServicesWithMempools<Name extends string, Pool extends Mempool | undefined = Mempool> = ChainlessServices<
  Name,
  Pool
> &
  Pick<ChainmeshServices, 'intake' | 'blockRelay' | 'blockSync' | 'snapshotSync'>

/** The services of a node with any options. */
export type AnyServices = CommonServices &
  Partial<Omit<ChainmeshServices, keyof CommonServices>> & { messageTypes?: Readonly<Record<string, MessageType>> }

export type AnyInit = Partial<ChainmeshInit>
