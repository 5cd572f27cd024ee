import { genesisFetcher } from '@chainmesh/block-sync'
import { ChainmeshError, equalBytes } from '@chainmesh/core'
import { guardListener, toPlainOptions } from '@chainmesh/core/internal'
import { nodeManager } from '@chainmesh/node-manager'
import { identify } from '@libp2p/identify'
import { parseAddresses } from './addresses.js'
import { startHost } from './host.js'
import { resolveNodeManagerOptions } from './peers-file.js'
import { getStartupInternals } from './startup-server.js'
import type { HostInit } from './host.js'
import type { PeersFileInit } from './peers-file.js'
import type { ChainmeshInit } from './plugins.js'
import type { StartupServer } from './startup-server.js'
import type { NodeManager } from '@chainmesh/node-manager'
import type { AbortOptions, PrivateKey } from '@libp2p/interface'

export interface FetchGenesisInit
  extends AbortOptions, PeersFileInit, Pick<HostInit, 'libp2p'>, Pick<ChainmeshInit, 'maxBlockBytes'> {
  /** The hash of the genesis. */
  network: Uint8Array
  bootstrap: readonly string[]
  /** The node's identity, which a network with an allowlist must list. The default is a new key. */
  privateKey?: PrivateKey
  /** Returns a block's hash. It may throw or return undefined for bytes that are not a block. */
  hashOf: (block: Uint8Array) => Uint8Array | undefined
  /** Receives the host's node manager, whose events report failed dials and rejections. */
  onStart?: (nodeManager: NodeManager) => void
  /** Reports the search over HTTP. */
  startupServer?: StartupServer
}

/**
 * Fetches a network's genesis by its hash, on a temporary host with no listen address. Retries until `signal` aborts.
 */
export async function fetchGenesis(options: FetchGenesisInit): Promise<Uint8Array> {
  const init = toPlainOptions(options)
  const { network, hashOf, maxBlockBytes, signal } = init
  const bootstrap = parseAddresses('bootstrap', init.bootstrap, init.libp2p).map(String)
  if (bootstrap.length === 0 && init.nodeManager?.trustedPeers?.some(peer => String(peer).includes('/')) !== true) {
    throw new ChainmeshError(
      'BAD_OPTION',
      'fetching the genesis requires a bootstrap address, or an address in nodeManager.trustedPeers'
    )
  }
  const monitor = init.startupServer && getStartupInternals(init.startupServer).monitor
  signal?.throwIfAborted()

  const isGenesis = (block: Uint8Array): boolean => {
    try {
      const hash = hashOf(block)
      return hash !== undefined && equalBytes(hash, network)
    } catch {
      return false
    }
  }
  const { services, peerId, stop } = await startHost(
    { listen: [], privateKey: init.privateKey, libp2p: init.libp2p },
    {
      identify: identify(),
      nodeManager: nodeManager({ ...resolveNodeManagerOptions(init), network, bootstrap }),
      genesis: genesisFetcher({ maxBlockBytes })
    }
  )
  let genesis: Uint8Array | undefined
  try {
    monitor?.beginSearch(services.nodeManager, peerId)
    if (init.onStart !== undefined) guardListener('onStart', init.onStart)(services.nodeManager)
    genesis = await services.genesis.fetch(isGenesis, { signal })
    return genesis
  } finally {
    monitor?.endSearch(genesis !== undefined)
    await stop()
  }
}
