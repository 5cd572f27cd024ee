import { ChainmeshError } from '@chainmesh/core'
import { guardErrorReporter, toPlainOptions } from '@chainmesh/core/internal'
import { nodeManager } from '@chainmesh/node-manager'
import { identify } from '@libp2p/identify'
import { parseAddresses } from './addresses.js'
import { startHost } from './host.js'
import { registerPeerMetrics } from './monitoring/metrics.js'
import { createProbeRoutes } from './monitoring/routes.js'
import { resolveNodeManagerOptions } from './peers-file.js'
import { createPeerMethods } from './rpc/peer-methods.js'
import { startRpcServer } from './rpc/server.js'
import { resolveRpcSettings } from './rpc/settings.js'
import type { HostInit, RunningHost } from './host.js'
import type { Readiness } from './monitoring/overview.js'
import type { PrometheusExporter } from './monitoring/prometheus-patch.js'
import type { PeersFileInit } from './peers-file.js'
import type { ChainmeshInit, ChainmeshServices } from './plugins.js'
import type { BootstrapNodeStatus } from './rpc/messages.js'
import type { RpcHandlers, RpcServer } from './rpc/server.js'
import type { RpcInit } from './rpc/settings.js'

export interface BootstrapNodeInit extends HostInit, PeersFileInit, Pick<ChainmeshInit, 'bootstrap'> {
  /** Enables the HTTP server for metrics, probes and the peer methods. `minReadyPeers` is 0 by default. */
  rpc?: RpcInit
  /**
   * Receives exceptions from the HTTP server and from metrics.
   *
   * @default console.error
   */
  onError?: (error: Error) => void
}

type BootstrapHost = RunningHost<Pick<ChainmeshServices, 'identify' | 'nodeManager'>>

export interface BootstrapNode extends BootstrapHost {
  /** Such as `http://127.0.0.1:8647`. */
  readonly rpcUrl: string | undefined
  /** Replaces `rpc.token` for later requests. Throws `BAD_OPTION` for a token that the option would reject. */
  setRpcToken(token: string): void
}

/**
 * Starts a node without a chain, which serves peer addresses for any network. Throws the same errors as `createNode`.
 */
export async function createBootstrapNode(options: BootstrapNodeInit = {}): Promise<BootstrapNode> {
  const init = toPlainOptions(options)
  const onError = guardErrorReporter(init.onError ?? console.error)
  const bootstrap = parseAddresses('bootstrap', init.bootstrap ?? [], init.libp2p).map(String)
  const rpc = init.rpc === undefined ? undefined : resolveRpcSettings(init.rpc, false)
  const prometheus = rpc && new (await import('./monitoring/prometheus-patch.js')).PrometheusExporter(onError)
  const runningHost: BootstrapHost = await startHost(
    init,
    { identify: identify(), nodeManager: nodeManager({ ...resolveNodeManagerOptions(init), bootstrap }) },
    init.nodeManager?.maxPeers,
    prometheus?.createComponent
  )
  let server: RpcServer | undefined
  try {
    if (rpc !== undefined && prometheus !== undefined) {
      registerPeerMetrics(runningHost.host.metrics!, () => runningHost.services.nodeManager)
      server = await startRpcServer(createHandlers(runningHost, rpc.minReadyPeers, prometheus), rpc, onError)
    }
  } catch (error) {
    await runningHost.stop()
    throw error
  }
  return {
    ...runningHost,
    rpcUrl: server?.url,
    setRpcToken(token) {
      if (server === undefined)
        throw new ChainmeshError('BAD_OPTION', 'setRpcToken requires the rpc option, which is undefined')
      server.setToken(token)
    },
    stop: async () => Promise.resolve(server?.stop()).finally(runningHost.stop)
  }
}

function createHandlers(
  runningHost: BootstrapHost,
  minReadyPeers: number,
  prometheus: PrometheusExporter
): RpcHandlers {
  const { services, peerId, addresses } = runningHost
  const getStatus = (): BootstrapNodeStatus => {
    return { role: 'bootstrap', peers: services.nodeManager.list().length, peerId, addresses }
  }
  const getReadiness = (): Readiness =>
    getStatus().peers < minReadyPeers ? { ready: false, reason: 'too few peers' } : { ready: true }
  return {
    methods: new Map(
      Object.entries({
        node_status: getStatus,
        ...createPeerMethods(
          () => services.nodeManager,
          () => peerId
        )
      })
    ),
    routes: createProbeRoutes({ getReadiness }, prometheus)
  }
}
