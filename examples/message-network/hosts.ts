/** Two kinds of host share one DHT: nodes, which run Chainmesh, and clients, which do not. */
import { identify } from '@libp2p/identify'
import { kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { noise } from '@libp2p/noise'
import { ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { chainmesh, createMempool, invalid, sha256 } from 'chainmesh'
import { createLibp2p } from 'libp2p'
import { LOOKUP_PROTOCOL, MAX_MESSAGE_BYTES, serveLookup } from './lookup.js'
import type { ChainlessServices, Clock, Invalid, StoreMempool } from 'chainmesh'
import type { Libp2p } from 'libp2p'

export const QUOTE_TTL_MS = 60_000

const NETWORK = sha256(Buffer.from('market'))

const HOST_OPTIONS = {
  addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
  transports: [tcp()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  // All hosts of this example share one address.
  connectionManager: { inboundConnectionThreshold: 100 }
}

const DHT_SERVICES = {
  identify: identify(),
  ping: ping(),
  // The default mapper drops private addresses.
  dht: kadDHT({
    protocol: '/market/kad/1.0.0',
    clientMode: false,
    peerInfoMapper: passthroughMapper,
    initialQuerySelfInterval: 1
  })
}

export interface MarketNode {
  host: Libp2p<ChainlessServices<'orders' | 'quotes', undefined>>
  orders: StoreMempool
  quotes: StoreMempool
}

/** A real application checks a signature here. A peer that sends an invalid message is banned. */
function createVerifier(pattern: RegExp): (message: Uint8Array) => Invalid | undefined {
  return message =>
    pattern.test(Buffer.from(message).toString())
      ? undefined
      : invalid('BAD_FORMAT', `the message does not match ${pattern}`)
}

export async function startNode(bootstrap: string[], clock?: Clock): Promise<MarketNode> {
  const orders = createMempool({ rules: { verifyTx: createVerifier(/^(buy|sell) \d+$/) }, clock })
  const quotes = createMempool({ rules: { verifyTx: createVerifier(/^price \d+$/) }, ttlMs: QUOTE_TTL_MS, clock })
  const host = await createLibp2p({
    ...HOST_OPTIONS,
    services: {
      ...DHT_SERVICES,
      ...chainmesh({
        network: NETWORK,
        mempools: { orders, quotes: { mempool: quotes, maxTxBytes: 32 } },
        maxTxBytes: MAX_MESSAGE_BYTES,
        bootstrap,
        identify: false
      })
    }
  })
  await host.handle(LOOKUP_PROTOCOL, async stream =>
    serveLookup(stream, async id => {
      const [order] = await orders.get([id])
      if (order === undefined) throw new Error('no pooled order has this id')
      return order
    })
  )
  return { host, orders, quotes }
}

export async function startClient(): Promise<Libp2p> {
  return createLibp2p({ ...HOST_OPTIONS, services: DHT_SERVICES })
}
