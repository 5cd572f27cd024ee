import { chainmesh } from '@chainmesh/node/plugins'
import { loopbackHost, MemoryChain, MemoryPool } from '@chainmesh/testkit'

const SHORT_INTERVALS = { mempoolSync: { intervalMs: 50, settleMs: 10 }, blockSync: { relayGraceMs: 10 } }

export async function startHost(t, services) {
  const host = await loopbackHost(services)
  t.teardown(async () => host.stop())
  return host
}

/**
 * Starts a host with the standard plugins and in-memory ports. A service set to `undefined` in `services` is omitted.
 */
export async function startPluginHost(t, init = {}, services = {}) {
  const { chain = new MemoryChain(), mempool = new MemoryPool({ chain }) } = init
  const serviceEntries = Object.entries({ ...chainmesh({ ...SHORT_INTERVALS, ...init, chain, mempool }), ...services })
  const host = await startHost(t, Object.fromEntries(serviceEntries.filter(([, factory]) => factory !== undefined)))
  return Object.assign(host, { chain, mempool })
}
