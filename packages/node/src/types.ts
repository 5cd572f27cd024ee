import type { HostInit, RunningHost } from './host.js'
import type { PeersFileInit } from './peers-file.js'
import type {
  AnyInit,
  AnyServices,
  ChainlessInit,
  ChainlessServices,
  ChainmeshInit,
  ChainmeshServices,
  ServicesWithMempools
} from './plugin-types.js'
import type { ChainlessStatus, NodeStatus } from './rpc/messages.js'
import type { RpcParams } from './rpc/positional-params.js'
import type { RpcInit } from './rpc/settings.js'
import type { StartupServer } from './startup-server.js'
import type { Chain, MaybePromise, Mempool, RpcMethods, Verdict } from '@chainmesh/core'
import type { ZmqBodies, ZmqPublisher, ZmqPublisherInit } from '@chainmesh/zmq'
import type { ServiceMap } from '@libp2p/interface'
import type { ServiceFactoryMap } from 'libp2p'

/** The components that libp2p passes to a service factory. */
type HostComponents = Parameters<ServiceFactoryMap<{ any: unknown }>['any']>[0]

/**
 * Stores the transactions that `tx_send` acknowledges, and passes them to the relay. The ledger's is a durable
 * broadcast queue.
 */
export interface Outbox {
  /** Called after the host has started, and before the RPC server starts. */
  start(node: { services: Pick<ChainmeshServices, 'txRelay'> }, onError: (error: Error) => void): MaybePromise<void>
  /**
   * Replaces the relay's `publish`. `ids` are the pool's ids, and `options` has each call's `replace` parameter. A
   * verdict's `replaced` is included in the response.
   */
  submit(
    txs: Uint8Array[],
    ids: Uint8Array[],
    options: Array<{ replace?: boolean | undefined }>
  ): Promise<Array<Verdict & { replaced?: string }>>
  /** Called after the RPC server has stopped, and before the host stops. */
  stop(): MaybePromise<void>
  /** The entry count of each status, for the metrics and the status page. */
  readonly counts?: Record<string, number> | undefined
}

/** The options that `createNode` adds to those of `chainmesh()`. */
export interface NodeExtensions<Own extends ServiceMap, Services, Node> extends HostInit, PeersFileInit {
  /** Additional libp2p services, such as a chain's own `relay`. They may depend on the built-in ones. */
  services?: { [Name in keyof Own]: (components: HostComponents & Services) => Own[Name] }
  /**
   * Services that the chain's rules provide. They are separate from `services`, so that spreading a ledger overwrites
   * neither.
   */
  chainServices?: Record<string, (components: HostComponents & Services) => unknown>
  /** Enables the HTTP server for RPC, metrics and the status page. `{}` listens on a free port of 127.0.0.1. */
  rpc?: RpcInit
  /** Replaces `rpc`: the node takes over this server, with its options, port and connections. */
  startupServer?: StartupServer
  /** Additional RPC methods. One with the name of a built-in method overrides it. */
  rpcMethods?: RpcMethods | ((node: Node) => RpcMethods)
  /** For each of `rpcMethods` that also takes its parameters by position, their names in order. */
  rpcParams?: RpcParams
  /** If omitted, `tx_send` passes a transaction to the pool and the relay, and a crash may lose it. */
  outbox?: Outbox
  /** Enables the ZMQ publisher. If omitted, its native module is not loaded. */
  zmq?: Omit<ZmqPublisherInit, 'chain' | 'mempool' | 'mempools' | 'bodies'>
  /** The chain's fees and full topics, for `zmq`. */
  zmqBodies?: ZmqBodies
  /** Additional fields for `status()` and `node_status`. */
  statusFields?: (services: Services) => Record<string, unknown>
  /**
   * Receives exceptions from RPC methods, whose callers get no detail, from ports during validation, from saving the
   * peers, and from the fork id callbacks.
   *
   * @default console.error
   */
  onError?: (error: Error) => void
}

export interface NodeInit<Own extends ServiceMap = {}>
  extends ChainmeshInit, NodeExtensions<Own, ChainmeshServices, ChainmeshNode<Own>> {}

export interface ChainlessNodeInit<
  Own extends ServiceMap = {},
  Name extends string = never,
  Pool extends Mempool | undefined = Mempool
>
  extends
    ChainlessInit<Name, Pool>,
    NodeExtensions<Own, NoInfer<ChainlessServices<Name, Pool>>, NoInfer<ChainlessNode<Own, Name, Pool>>> {}

export interface AnyNodeInit extends AnyInit, NodeExtensions<ServiceMap, AnyServices, AnyNode> {}

/** A node with any options. */
export interface AnyNode<Services extends ServiceMap = AnyServices> extends RunningHost<Services> {
  /** The node closes neither `chain` nor a pool: close them after `stop()`. */
  readonly chain: Chain | undefined
  /** Undefined if the node has only named pools. */
  readonly mempool: Mempool | undefined
  /** The named pools. */
  readonly mempools: Readonly<Record<string, Mempool>>
  /** Such as `http://127.0.0.1:8645`. */
  readonly rpcUrl: string | undefined
  /** The publisher, if the option `zmq` was given. */
  readonly zmq: ZmqPublisher | undefined
  status(): NodeStatus | ChainlessStatus
  /** Replaces `rpc.token` for later requests. Throws `BAD_OPTION` for a token that the option would reject. */
  setRpcToken(token: string): void
}

export interface ChainmeshNode<Own extends ServiceMap = {}> extends AnyNode<ChainmeshServices & Own> {
  readonly chain: Chain
  readonly mempool: Mempool
  status(): NodeStatus
}

export interface ChainlessNode<
  Own extends ServiceMap = {},
  Name extends string = never,
  Pool extends Mempool | undefined = Mempool
> extends AnyNode<ChainlessServices<Name, Pool> & Own> {
  readonly chain: undefined
  readonly mempool: Pool
  readonly mempools: Readonly<Record<Name, Mempool>>
  status(): ChainlessStatus
}

/** A node with a chain and named pools. */
export interface NodeWithMempools<
  Own extends ServiceMap,
  Name extends string,
  Pool extends Mempool | undefined = Mempool
> extends AnyNode<ServicesWithMempools<Name, Pool> & Own> {
  readonly chain: Chain
  readonly mempool: Pool
  readonly mempools: Readonly<Record<Name, Mempool>>
  status(): NodeStatus
}
