/** The program of a page: a peer, and the wallet's exports. The tests drive it through `globalThis`. */
import { noise } from '@libp2p/noise'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import * as wallet from 'chainmesh/ledger-client'
import * as plugins from 'chainmesh/plugins'
import { createMempool } from 'chainmesh/pool'
import { RpcClient } from 'chainmesh/rpc-client'
import { MemoryChain, until } from 'chainmesh/testkit'
import { createLibp2p } from 'libp2p'

async function startPeer(bootstrap) {
  const chain = new MemoryChain()
  // The value passes through the pool's cache of verified values.
  const rules = {
    verifyTx: tx => ({ fee: BigInt(tx.byteLength) }),
    describe: (tx, id, state, pool, verified) => ({ fee: verified.fee })
  }
  const mempool = createMempool({ chain, rules })
  const storage = {
    load: () => localStorage.peers && Uint8Array.fromBase64(localStorage.peers),
    save: bytes => void (localStorage.peers = bytes.toBase64())
  }
  const host = await createLibp2p({
    transports: [webSockets()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    connectionGater: { denyDialMultiaddr: () => false },
    services: plugins.chainmesh({ chain, mempool, bootstrap, nodeManager: { storage } })
  })
  Object.assign(globalThis, { chain, mempool, services: host.services })
  return host.peerId.toString()
}

Object.assign(globalThis, { plugins, RpcClient, startPeer, until, wallet })
