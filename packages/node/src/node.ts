import { EventEmitter } from 'node:events'
import { asError, ChainmeshError } from '@chainmesh/core'
import { guardErrorReporter, isThenable, toPlainOptions } from '@chainmesh/core/internal'
import { IntakeService } from '@chainmesh/intake/internal'
import { MessageRelayService } from '@chainmesh/relay/internal'
import { parseAddresses } from './addresses.js'
import { startHost } from './host.js'
import { listMessageTypes } from './message-types.js'
import { meterQueue, meterZmq } from './monitoring/metrics.js'
import { NodeMonitor } from './monitoring/monitor.js'
import { createPageRoutes, createProbeRoutes } from './monitoring/routes.js'
import { resolveNodeManagerOptions } from './peers-file.js'
import { chainmesh } from './plugins.js'
import { createBuiltInMethods } from './rpc/methods.js'
import { requireRpcParams } from './rpc/positional-params.js'
import { startRpcServer } from './rpc/server.js'
import { resolveRpcSettings } from './rpc/settings.js'
import { getStartupInternals } from './startup-server.js'
import { readStatus } from './status.js'
import type { AnyServices, ChainmeshInit, InitWithMempools, ServicesWithMempools } from './plugin-types.js'
import type { RpcServer } from './rpc/server.js'
import type {
  AnyNode,
  AnyNodeInit,
  ChainlessNode,
  ChainlessNodeInit,
  ChainmeshNode,
  NodeInit,
  NodeExtensions,
  NodeWithMempools
} from './types.js'
import type { Mempool } from '@chainmesh/core'
import type { PoolIntake } from '@chainmesh/intake'
import type { ZmqPublisher } from '@chainmesh/zmq'
import type { ServiceMap } from '@libp2p/interface'
import type { ServiceFactoryMap } from 'libp2p'

// A node's services alone can exceed Node's default of 10, above which it warns of a memory leak.
const MIN_CHAIN_LISTENER_LIMIT = 32

/**
 * Starts a full node, or with `network` and no `chain` one without blocks.
 * If that fails, nothing is left running. An invalid option or address throws a one-line error with
 * the code `BAD_OPTION`, `BAD_MULTIADDR`, `BAD_CERTIFICATE`, `BAD_PEERS_FILE`, `ADDRESS_IN_USE`, `CANNOT_LISTEN`,
 * `CANNOT_WRITE_COOKIE` or `ZMQ_BIND_FAILED`.
 */
export function createNode<
  Own extends ServiceMap = {},
  Name extends string = never,
  Pool extends Mempool | undefined = undefined
>(options: ChainlessNodeInit<Own, Name, Pool>): Promise<ChainlessNode<Own, Name, Pool>>
export function createNode<
  Own extends ServiceMap = {},
  Name extends string = string,
  Pool extends Mempool | undefined = undefined
>(
  options: InitWithMempools<Name, Pool> &
    NodeExtensions<Own, NoInfer<ServicesWithMempools<Name, Pool>>, NoInfer<NodeWithMempools<Own, Name, Pool>>>
): Promise<NodeWithMempools<Own, Name, Pool>>
export function createNode<Own extends ServiceMap = {}>(options: NodeInit<Own>): Promise<ChainmeshNode<Own>>
export async function createNode(options: object): Promise<object> {
  const init = toPlainOptions(options as AnyNodeInit)
  const { chain, mempool, outbox, rpcMethods, rpcParams, statusFields } = init
  const onError = guardErrorReporter(init.onError ?? console.error)
  const bootstrap = parseAddresses('bootstrap', init.bootstrap ?? [], init.libp2p).map(String)
  const startup = init.startupServer && getStartupInternals(init.startupServer)
  if (startup !== undefined && init.rpc !== undefined)
    throw new ChainmeshError('BAD_OPTION', 'rpc and startupServer are mutually exclusive')
  requireRpcParams(rpcParams)
  const rpcInit = startup?.rpc ?? init.rpc
  const rpc = rpcInit === undefined ? undefined : resolveRpcSettings(rpcInit, bootstrap.length > 0)
  // Imported lazily, because a node without an HTTP server exposes no metrics.
  const prometheus = rpc && new (await import('./monitoring/prometheus-patch.js')).PrometheusExporter(onError)
  const services = {
    ...chainmesh({ ...(init as ChainmeshInit), bootstrap, nodeManager: resolveNodeManagerOptions(init) }),
    ...toPlainOptions(init.chainServices),
    ...toPlainOptions(init.services)
  } as unknown as ServiceFactoryMap<AnyServices>
  if (mempool === undefined && outbox !== undefined) throw new ChainmeshError('BAD_OPTION', 'outbox requires a mempool')
  if (chain instanceof EventEmitter && chain.getMaxListeners() > 0)
    chain.setMaxListeners(Math.max(chain.getMaxListeners(), MIN_CHAIN_LISTENER_LIMIT))
  const mempools = Object.fromEntries(listMessageTypes(init.mempools).map(([name, type]) => [name, type.mempool]))
  const zmq = await startZmqPublisher(init, mempools)
  const runningHost = await startHost(init, services, init.nodeManager?.maxPeers, prometheus?.createComponent).catch(
    async (error: unknown) => {
      await zmq?.stop()
      throw error
    }
  )
  for (const { txs, blocks } of listIntakes(runningHost.services))
    for (const validationQueue of [txs, blocks]) validationQueue?.on('failure', onError)
  for (const service of Object.values(runningHost.services))
    if (service instanceof MessageRelayService) service.on('failure', onError)
  runningHost.services.snapshotSync?.on('failure', onError)
  runningHost.services.nodeManager.on('saveFailed', onError)
  runningHost.services.nodeManager.on('failure', onError)
  let server: RpcServer | undefined
  let monitor: NodeMonitor | undefined
  let stopPromise: Promise<void> | undefined

  const node: AnyNode = {
    ...runningHost,
    chain,
    mempool,
    mempools,
    zmq,
    get rpcUrl() {
      return server?.url
    },

    setRpcToken(token) {
      if (server === undefined)
        throw new ChainmeshError('BAD_OPTION', 'setRpcToken requires the rpc option, which is undefined')
      server.setToken(token)
    },

    status: () => ({
      ...readStatus(node, chain?.network ?? init.network!),
      ...readStatusFields(statusFields, runningHost.services, onError)
    }),

    // The server stops first, so that every transaction that it acknowledged is queued before the relays flush.
    stop: async () =>
      (stopPromise ??= Promise.resolve(server?.stop())
        .finally(() => monitor?.stop())
        .finally(async () => outbox?.stop())
        .finally(runningHost.stop)
        .finally(async () => zmq?.stop()))
  }

  try {
    await outbox?.start(node as ChainmeshNode, onError)
    if (rpc !== undefined && prometheus !== undefined) {
      if (outbox !== undefined) meterQueue(runningHost.host.metrics!, () => outbox.counts ?? {})
      if (zmq !== undefined) meterZmq(runningHost.host.metrics!, zmq)
      monitor = new NodeMonitor(node, outbox, rpc.minReadyPeers)
      monitor.start()
      const customMethods = typeof rpcMethods === 'function' ? rpcMethods(node) : rpcMethods
      // A class instance may also have fields that are not functions.
      const methods = Object.entries({
        ...createBuiltInMethods(node, outbox),
        ...toPlainOptions(customMethods)
      }).filter(([, method]) => typeof method === 'function')
      const handlers = {
        methods: new Map(methods),
        rpcParams,
        routes: { ...createPageRoutes(monitor), ...createProbeRoutes(monitor, prometheus) }
      }
      startup?.server.setHandlers(handlers)
      server = startup?.server ?? (await startRpcServer(handlers, rpc, onError))
    }
  } catch (error) {
    await node.stop()
    throw error
  }
  return node
}

/** Includes those among the caller's own `services`. */
function listIntakes(services: AnyServices): Set<PoolIntake> {
  const isIntake = (service: unknown): service is PoolIntake => service instanceof IntakeService
  return new Set([services.intake, ...Object.values<unknown>(services).filter(isIntake)])
}

/** An exception from `statusFields` must not fail `status()`, on which `/ready` depends. */
function readStatusFields(
  statusFields: AnyNodeInit['statusFields'],
  services: AnyServices,
  onError: (error: Error) => void
): object | undefined {
  try {
    const fields = statusFields?.(services)
    if (!isThenable(fields)) return toPlainOptions(fields)
    fields.then(undefined, onError)
    throw new TypeError('statusFields must return an object, not a promise')
  } catch (error) {
    onError(asError(error))
    return undefined
  }
}

/**
 * The publisher starts before the host and stops after it, so it misses no block, and a bind failure occurs before any
 * peer connects.
 */
async function startZmqPublisher(
  { zmq, zmqBodies: bodies, chain, mempool }: Pick<AnyNodeInit, 'zmq' | 'zmqBodies' | 'chain' | 'mempool'>,
  mempools: Record<string, Mempool>
): Promise<ZmqPublisher | undefined> {
  if (zmq === undefined) return undefined
  const { zmqPublisher } = await import('@chainmesh/zmq')
  const publisher = zmqPublisher({ ...toPlainOptions(zmq), chain, mempool, mempools, bodies })()
  await publisher.start()
  return publisher
}
