/** Fuzzes the real services in the simulator, which also act on the decoded messages. Each input gets a new node. */
import { ChainmeshError, PeerChannels } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import { blocks, createBytes, txs } from './fixtures.js'
import { mutateProtobuf } from './mutators.js'

const CHANNEL_LIMITS = { maxMessageBytes: 2 ** 24 }

/** Long enough for a round of mempool sync, and for a pull to time out. */
const SESSION_MS = 3000

export const createServiceTarget = (samples, runInput) => ({ samples, mutateInput: mutateProtobuf, runInput })

/**
 * Connects a mock peer to a new node. The node first publishes `publishedBlock`, if given. The peer then sends
 * `messages` on a channel of `protocolName`, and passes each channel that the node opens to `serveChannel`.
 *
 * Returns false if the node logged a `PROTOCOL_VIOLATION`. The services catch their own exceptions, so this rethrows
 * any logged error that is neither a `ChainmeshError` nor a transport error.
 */
export async function runPeerSession(protocolName, { messages, publishedBlock, serveChannel = async () => {} }) {
  const loggedErrors = []
  const recordErrors = (...args) => {
    loggedErrors.push(...args.filter(argument => argument instanceof Error))
  }
  const logger = Object.assign(recordErrors, { error: recordErrors, trace: recordErrors, newScope: () => logger })
  await simulate(1, async simulation => {
    const chain = new MemoryChain({ blocks })
    const mempool = new MemoryPool()
    mempool.add(txs.slice(4))
    const node = await simulation.addHost({
      components: { logger: { forComponent: () => logger } },
      services: environment => chainmesh({ chain, mempool, nodeManager: environment })
    })
    const peer = await simulation.addHost({
      services: environment => ({
        nodeManager: nodeManager({ ...environment, chain: new MemoryChain({ blocks }), bootstrap: [node.address] }),
        channels: components =>
          new PeerChannels(components, { name: protocolName, inbound: CHANNEL_LIMITS, serve: serveChannel })
      })
    })
    await simulation.until(() => peer.services.nodeManager.get(node.id) !== undefined)
    if (publishedBlock !== undefined) await simulation.settle(node.services.blockRelay.publish([publishedBlock]))
    if (messages !== undefined) {
      const channel = await simulation.settle(peer.services.channels.open(node.id, CHANNEL_LIMITS))
      // The node may close the channel before it has read all messages.
      for (const message of messages) channel.write(message).catch(() => {})
    }
    await simulation.settle(node.services.txRelay.publish([createBytes(30)]))
    await simulation.run(SESSION_MS)
  })
  const unexpectedError = loggedErrors.find(
    error => !(error instanceof ChainmeshError) && !/^(Stream|Connection|Abort)/.test(error.name)
  )
  if (unexpectedError !== undefined) throw unexpectedError
  return !loggedErrors.some(({ code }) => code === 'PROTOCOL_VIOLATION')
}
