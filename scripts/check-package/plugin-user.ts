// A user's program on their own libp2p, which check-package.js compiles and runs where Chainmesh is installed.
import { noise } from '@chainsafe/libp2p-noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { chainmesh, createNode, requestResponse } from 'chainmesh'
import { makeBranch, MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import { createLibp2p } from 'libp2p'
import type { Libp2p } from 'libp2p'

const chain = new MemoryChain()
const node = await createNode({
  chain: new MemoryChain({ blocks: makeBranch(chain.network, 3) }),
  mempool: new MemoryPool(),
  services: { echo: requestResponse({ name: 'echo', handler: request => request }) }
})
const host = await createLibp2p({
  transports: [tcp()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: {
    ...chainmesh({ chain, mempool: new MemoryPool(), bootstrap: node.addresses }),
    echo: requestResponse({ name: 'echo', handler: request => request })
  }
})

await until(chain, 'head', () => chain.status().height === 3)
const [height] = await host.services.echo.request(node.peerId, Uint8Array.of(chain.status().height))
console.log(`synced to height ${height}`)

const hosts: Libp2p[] = [host, node.host]
await Promise.all([hosts[0]!.stop(), node.stop()])
