import { Buffer } from 'node:buffer'
import { asBuffer, sha256 } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { loopbackHost, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { gossipsub, StrictNoSign } from '@libp2p/gossipsub'
import { yamux } from '@libp2p/yamux'
import { SIGNED_RULES } from '../block-spread/chain.ts'
import { waitForMesh } from '../relay/contenders.ts'
import { TX_BYTES } from '../relay/traffic.ts'
import type { Contender } from '../relay/contenders.ts'
import type { GossipsubOpts } from '@libp2p/gossipsub'

const TOPIC = 'blocks'

// A gossipsub message starts with its block's number, its own index and the block's message count, 2 bytes each.
const PART_HEADER_BYTES = 6

// Above two blocks, so that gossipsub never waits for yamux's window to grow. Chainmesh opens its own windows.
const MUXER_WINDOW_BYTES = 8 * 1024 * 1024

/** All of Chainmesh's services, with their defaults. A block is delivered, as its last transaction, once imported. */
export const startChainmeshNode: Contender = async deliver => {
  const chain = Object.assign(new MemoryChain(), SIGNED_RULES)
  chain.on('head', ({ connected }) => {
    for (const { block } of connected) deliver(block.subarray(-TX_BYTES))
  })
  const host = await loopbackHost(chainmesh({ chain, mempool: new MemoryPool(), nodeManager: { minPeers: 0 } }))
  const { nodeManager, blockRelay } = host.services
  return {
    host,
    publish: async blocks => blockRelay.publish(blocks),
    waitForPeers: async peers => until(nodeManager, 'join', () => nodeManager.list().length >= peers)
  }
}

export interface GossipsubTuning {
  /** A larger block is cut into several messages. */
  messageBytes: number
  options: Partial<GossipsubOpts>
}

/** Gossipsub 1.2, which sends IDONTWANT for every message here. It verifies no signature and imports nothing. */
export function createGossipsubContender({ messageBytes, options }: GossipsubTuning): Contender {
  let blockCount = 0
  return async deliver => {
    const host = await loopbackHost(
      {
        pubsub: gossipsub({
          Dscore: 1,
          Dout: 0,
          globalSignaturePolicy: StrictNoSign,
          msgIdFn: ({ data }) => sha256(data),
          fastMsgIdFn: ({ data }) => asBuffer(data!).readUInt32LE(0),
          batchPublish: true,
          floodPublish: false,
          // All the hosts share one address, and a response to IWANT is often late on a full link.
          scoreParams: { IPColocationFactorWeight: 0, behaviourPenaltyWeight: 0 },
          ...options
        })
      },
      {
        streamMuxers: [
          yamux({
            streamOptions: { initialStreamWindowSize: MUXER_WINDOW_BYTES, maxStreamWindowSize: MUXER_WINDOW_BYTES }
          })
        ],
        connectionMonitor: { abortConnectionOnPingFailure: false }
      }
    )
    const { pubsub } = host.services
    const partsByBlock = new Map<number, Map<number, Uint8Array>>()
    pubsub.addEventListener('message', ({ detail }) => {
      const message = asBuffer(detail.data)
      const parts = partsByBlock.getOrInsert(message.readUInt16LE(0), new Map())
      parts.set(message.readUInt16LE(2), message.subarray(PART_HEADER_BYTES))
      if (parts.size < message.readUInt16LE(4)) return
      partsByBlock.delete(message.readUInt16LE(0))
      deliver(Buffer.concat(Array.from({ length: parts.size }, (_, index) => parts.get(index)!)).subarray(-TX_BYTES))
    })
    pubsub.subscribe(TOPIC)
    return {
      host,
      async publish(blocks) {
        for (const block of blocks) {
          deliver(block.subarray(-TX_BYTES))
          for (const message of splitBlock(block, blockCount++, messageBytes)) await pubsub.publish(TOPIC, message)
        }
      },
      waitForPeers: async peers => waitForMesh(pubsub, TOPIC, peers)
    }
  }
}

function splitBlock(block: Uint8Array, blockNumber: number, messageBytes: number): Uint8Array[] {
  const messageCount = Math.ceil(block.length / messageBytes)
  return Array.from({ length: messageCount }, (_, index) => {
    const header = Buffer.alloc(PART_HEADER_BYTES)
    header.writeUInt16LE(blockNumber, 0)
    header.writeUInt16LE(index, 2)
    header.writeUInt16LE(messageCount, 4)
    return Buffer.concat([header, block.subarray(index * messageBytes, (index + 1) * messageBytes)])
  })
}
