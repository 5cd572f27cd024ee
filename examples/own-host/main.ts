/** The plugins on a host of your own, with libp2p's default settings, and a chain and a pool of your own. */
import { once } from 'node:events'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { chainmesh, isRejection } from 'chainmesh/plugins'
import { createLibp2p } from 'libp2p'
import { makeBlock, NoteChain, NotePool } from './notes.js'
import type { ChainmeshServices } from 'chainmesh/plugins'
import type { Libp2p } from 'libp2p'

async function startPeer(
  bootstrap: string[]
): Promise<{ host: Libp2p<ChainmeshServices>; chain: NoteChain; mempool: NotePool }> {
  const chain = new NoteChain()
  const mempool = new NotePool(chain)
  const host = await createLibp2p({
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: { ...chainmesh({ chain, mempool, bootstrap }) }
  })
  return { host, chain, mempool }
}

const author = await startPeer([])

/** A local block is validated like a peer's, and then relayed. */
async function proposeBlock(): Promise<void> {
  const notes = author.mempool.get(author.mempool.ids()).filter(note => note !== undefined)
  await author.host.services.blockRelay.publish([makeBlock(author.chain.status().hash, notes)])
}

for (let count = 0; count < 200; count++) await proposeBlock()

const reader = await startPeer(author.host.getMultiaddrs().map(String))
while (reader.chain.status().height < 200) await once(reader.chain, 'head')
console.log(`the reader synced to height ${reader.chain.status().height}`)

const verdicts = await reader.host.services.txRelay.publish([Buffer.from('hello'), Buffer.from('long '.repeat(50))])
for (const verdict of verdicts)
  console.log(`the reader's note is ${verdict.outcome}${isRejection(verdict) ? `: ${verdict.reason}` : ''}`)
while (author.mempool.size === 0) await once(author.mempool, 'added')

reader.chain.once('head', ({ head, connected }) => {
  console.log(`block ${head.height} reached the reader, holding "${connected.flatMap(block => block.txs).join()}"`)
})
await Promise.all([once(reader.chain, 'head'), proposeBlock()])
console.log(`the pools hold ${author.mempool.size} and ${reader.mempool.size} notes`)

await Promise.all([author.host.stop(), reader.host.stop()])
