/** The HTTP server of a node that has no chain yet. `createNode` takes it over without closing the port. */
import { ChainmeshError, toHex } from '@chainmesh/core'
import { guardErrorReporter, toPlainOptions } from '@chainmesh/core/internal'
import { defaultLogger } from '@libp2p/logger'
import { registerPeerMetrics, registerStateMetrics } from './monitoring/metrics.js'
import { createPageRoutes, createProbeRoutes } from './monitoring/routes.js'
import { StartupMonitor } from './monitoring/startup-monitor.js'
import { createPeerMethods } from './rpc/peer-methods.js'
import { startRpcServer } from './rpc/server.js'
import { resolveRpcSettings } from './rpc/settings.js'
import type { MethodWithContext } from './rpc/dispatch.js'
import type { RpcServer } from './rpc/server.js'
import type { RpcInit } from './rpc/settings.js'

export interface StartupServerInit {
  /** The hash of the genesis. */
  network: Uint8Array
  /** The id that the node will have. By default it is unknown until `fetchGenesis` has started. */
  peerId?: string
  rpc: RpcInit
  /** @default console.error */
  onError?: (error: Error) => void
}

/** Pass it as `startupServer` to `fetchGenesis`, and then to `createNode`, whose `stop()` stops it too. */
export interface StartupServer {
  /** Such as `http://127.0.0.1:8645`. */
  readonly rpcUrl: string
  setRpcToken(token: string): void
  /** Every call resolves when the server has stopped. */
  stop(): Promise<void>
}

interface StartupServerInternals {
  rpc: RpcInit
  server: RpcServer
  monitor: StartupMonitor
}

const internalsByServer = new WeakMap<StartupServer, StartupServerInternals>()

/**
 * Serves the status page, the probes, the metrics, `node_status` and the peer methods, with the state `starting`. Any
 * other method fails with `STARTING`.
 */
export async function createStartupServer(init: StartupServerInit): Promise<StartupServer> {
  const { network, peerId = '', rpc, onError: errorReporter = console.error } = toPlainOptions(init)
  const onError = guardErrorReporter(errorReporter)
  const settings = resolveRpcSettings(rpc, false)
  const monitor = new StartupMonitor(toHex(network), peerId)
  const prometheus = new (await import('./monitoring/prometheus-patch.js')).PrometheusExporter(onError)
  const metrics = prometheus.createComponent({ logger: defaultLogger() })
  registerStateMetrics(metrics, () => monitor.getReport())
  registerPeerMetrics(metrics, () => monitor.nodeManager)

  const throwStarting = (): never => {
    throw new ChainmeshError('STARTING', `the node is starting: ${monitor.getReport().reason}`)
  }
  const methods = new Map<string, MethodWithContext>([
    ['node_status', () => monitor.getStatus()],
    ...Object.entries(
      createPeerMethods(
        () => monitor.nodeManager ?? throwStarting(),
        () => monitor.getStatus().peerId
      )
    )
  ])
  const handlers = {
    methods: { get: (name: string) => methods.get(name) ?? throwStarting },
    routes: { ...createPageRoutes(monitor), ...createProbeRoutes(monitor, prometheus) }
  }
  const server = await startRpcServer(handlers, settings, onError)
  const startupServer = { rpcUrl: server.url, setRpcToken: server.setToken, stop: server.stop }
  internalsByServer.set(startupServer, { rpc, server, monitor })
  return startupServer
}

export function getStartupInternals(startupServer: StartupServer): StartupServerInternals {
  const internals = internalsByServer.get(startupServer)
  if (internals !== undefined) return internals
  throw new ChainmeshError('BAD_OPTION', 'startupServer must be the result of createStartupServer()')
}
