/** The eight peers, which share one chain in memory. Each announces only its proxy's address. */
import { createNode } from '@chainmesh/node'
import { badPeer, loopbackHost, makeBranch, MemoryChain, MemoryPool, misbehave } from '@chainmesh/testkit'
import { hashBlocks } from '../sync/contender.ts'
import { BLOCK_BYTES, BLOCK_COUNT, LINKS, STALL_AFTER_BYTES } from './topology.ts'
import type { Link } from './topology.ts'

export interface Serving {
  /** In the order of `LINKS`. */
  peers: Array<{ peerId: string; listening: string }>
  digest: string
}

const proxies = process.argv.slice(2)
const chain = new MemoryChain().setMaxListeners(0)
const blocks = makeBranch(chain.network, BLOCK_COUNT, { blockBytes: BLOCK_BYTES })
await chain.import(blocks)

/** With `minPeers` at 0 they do not dial, so their links carry only the download. */
async function startPeer({ behaviour }: Link, index: number): Promise<Serving['peers'][number]> {
  const announce = [proxies[index]!]
  if (behaviour === 'honest') {
    const { peerId, listening } = await createNode({
      chain,
      mempool: new MemoryPool(),
      announce,
      nodeManager: { minPeers: 0 }
    })
    return { peerId, listening: listening[0]! }
  }
  const script = behaviour === 'stalls' ? misbehave.stall({ afterBytes: STALL_AFTER_BYTES }) : misbehave.wrongBlocks()
  const host = await loopbackHost(badPeer({ chain, script, minPeers: 0 }), {
    start: false,
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'], announce }
  })
  let listenAddress!: string
  host.addEventListener('transport:listening', ({ detail }) => {
    listenAddress = String(detail.getAddrs()[0])
  })
  await host.start()
  return { peerId: host.peerId.toString(), listening: listenAddress }
}

console.log(
  JSON.stringify({ peers: await Promise.all(LINKS.map(startPeer)), digest: await hashBlocks(blocks) } satisfies Serving)
)
