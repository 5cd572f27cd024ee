import { toPlainOptions } from '@chainmesh/core/internal'
import { noise } from '@libp2p/noise'
import { identify } from '@libp2p/identify'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { createLibp2p } from 'libp2p'
import type { ServiceMap } from '@libp2p/interface'
import type { Libp2p, Libp2pOptions, ServiceFactoryMap } from 'libp2p'

// Dozens of hosts share one event loop in a test, where a healthy handshake can exceed libp2p's 6 s.
const HANDSHAKE_TIMEOUT_MS = 60_000

/**
 * Starts a host on 127.0.0.1 with TCP, Noise, yamux, identify and `services`. It keeps libp2p's defaults, except for
 * the handshake timeout and the per-address limits, which all loopback peers share.
 */
export async function loopbackHost<Services extends ServiceMap>(
  services: ServiceFactoryMap<Services>,
  options: Omit<Libp2pOptions, 'services'> = {}
): Promise<Libp2p<Services>> {
  return createLibp2p<Services>({
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    connectionManager: {
      inboundConnectionThreshold: 1000,
      maxIncomingPendingConnections: 1000,
      dialTimeout: HANDSHAKE_TIMEOUT_MS,
      addressDialTimeout: HANDSHAKE_TIMEOUT_MS,
      inboundUpgradeTimeout: HANDSHAKE_TIMEOUT_MS
    },
    ...toPlainOptions(options),
    services: { identify: identify(), ...services }
  })
}
