/** Each protocol between two nodes in this process, as plugins and through `createNode`. */
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { requestResponse } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { createNode } from '@chainmesh/node'
import { chainmesh } from '@chainmesh/node/plugins'
import { connect, loopbackHost, makeBranch, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { zmqPublisher, zmqSubscriber } from '@chainmesh/zmq'
import { gossipsub } from '@libp2p/gossipsub'
import { processBatches, createRandomTxs } from './feature.ts'
import type { AddTeardown, Feature } from './feature.ts'
import type { RequestResponse } from '@chainmesh/core'
import type { ChainmeshServices } from '@chainmesh/node'
import type { ZmqPublisher } from '@chainmesh/zmq'
import type { Libp2p, ServiceMap } from '@libp2p/interface'
import type { GossipSub } from '@libp2p/gossipsub'
import type { ServiceFactoryMap } from 'libp2p'

const TXS_PER_PUBLISH = 500
const BLOCK_BYTES = 1024
const TOPIC = 'txs'

// A gossipsub host drops messages that a slower reader leaves queued.
const MESSAGES_PER_BATCH = 100

// Longer than `settleMs`, during which mempool sync does not offer a transaction.
const SETTLED_MS = 3500

type Ports = { chain: MemoryChain; mempool: MemoryPool }
type Factories<Own> = { [Name in keyof Own]: (components: never) => Own[Name] }
type StartHost = (ports: Ports, services: ServiceFactoryMap<ServiceMap>) => Promise<Libp2p>

export const HOSTS: Record<'Plugin' | 'Node', StartHost> = {
  Plugin: async (ports, services) => loopbackHost({ ...chainmesh(ports), ...services }),
  Node: async (ports, services) => (await createNode<ServiceMap>({ ...ports, services })).host
}

export function createProtocolFeatures(startHost: StartHost): Record<string, Feature> {
  async function startNode<Own extends ServiceMap>(
    addTeardown: AddTeardown,
    createServices?: (ports: Ports) => Factories<Own>
  ): Promise<Ports & { host: Libp2p<ChainmeshServices & Own> }> {
    const ports = { chain: new MemoryChain(), mempool: new MemoryPool() }
    const host = (await startHost(ports, { ...createServices?.(ports) } as ServiceFactoryMap<ServiceMap>)) as Libp2p<
      ChainmeshServices & Own
    >
    addTeardown(async () => host.stop())
    return { ...ports, host }
  }

  const waitForPoolSize = async ({ mempool }: Ports, itemCount: number): Promise<void> =>
    until(mempool, 'added', () => mempool.size >= itemCount)
  const waitForHeight = async ({ chain }: Ports, height: number): Promise<void> =>
    until(chain, 'head', () => chain.status().height >= height)

  /** Starts a bridge, and a gossipsub host in its mesh. */
  async function startBridgedPair(
    addTeardown: AddTeardown
  ): Promise<{ node: Awaited<ReturnType<typeof startNode<{}>>>; pubsub: GossipSub }> {
    const node = await startNode(addTeardown, () => ({ bridge: gossipBridge({ topics: { txs: TOPIC } }) }))
    const gossipHost = await loopbackHost({ pubsub: gossipsub() })
    addTeardown(async () => gossipHost.stop())
    const { pubsub } = gossipHost.services
    pubsub.subscribe(TOPIC)
    await gossipHost.dial(node.host.getMultiaddrs())
    while (pubsub.getSubscribers(TOPIC).length === 0) await once(pubsub, 'subscription-change')
    // One heartbeat grafts the mesh, and by the next the graft has arrived.
    for (let heartbeatCount = 0; heartbeatCount < 2; heartbeatCount++) await once(pubsub, 'gossipsub:heartbeat')
    return { node, pubsub }
  }

  return {
    txRelay: {
      defaultCount: 20_000,
      async prepare(itemCount, addTeardown) {
        const [from, to, txs] = [await startNode(addTeardown), await startNode(addTeardown), createRandomTxs(itemCount)]
        await connect(from.host, to.host)
        return async () =>
          processBatches(txs, TXS_PER_PUBLISH, async (batch, sentCount) => {
            await from.host.services.txRelay.publish(batch)
            await waitForPoolSize(to, sentCount + batch.length)
          })
      }
    },

    blockRelay: {
      defaultCount: 200,
      async prepare(itemCount, addTeardown) {
        const [from, to] = [await startNode(addTeardown), await startNode(addTeardown)]
        const blocks = makeBranch(from.chain.network, itemCount, { blockBytes: BLOCK_BYTES })
        await connect(from.host, to.host)
        return async () =>
          processBatches(blocks, 1, async (batch, sentCount) => {
            await from.host.services.blockRelay.publish(batch)
            await waitForHeight(to, sentCount + 1)
          })
      }
    },

    blockSync: {
      defaultCount: 20_000,
      async prepare(itemCount, addTeardown) {
        const [from, to] = [await startNode(addTeardown), await startNode(addTeardown)]
        await from.chain.import(makeBranch(from.chain.network, itemCount, { blockBytes: BLOCK_BYTES }))
        return async () => Promise.all([connect(to.host, from.host), waitForHeight(to, itemCount)])
      }
    },

    mempoolSync: {
      defaultCount: 20_000,
      async prepare(itemCount, addTeardown) {
        const [from, to] = [await startNode(addTeardown), await startNode(addTeardown)]
        from.mempool.add(createRandomTxs(itemCount))
        await sleep(SETTLED_MS)
        return async () => Promise.all([connect(to.host, from.host), waitForPoolSize(to, itemCount)])
      }
    },

    requestResponse: {
      defaultCount: 1000,
      async prepare(itemCount, addTeardown) {
        const createEchoServices = (): Factories<{ createEchoServices: RequestResponse }> => ({
          createEchoServices: requestResponse({
            name: 'echo',
            handler: request => request,
            maxRequestsPerSecond: Infinity
          })
        })
        const [from, to, requests] = [
          await startNode(addTeardown, createEchoServices),
          await startNode(addTeardown, createEchoServices),
          createRandomTxs(itemCount)
        ]
        await connect(from.host, to.host)
        const peer = to.host.peerId.toString()
        return async () =>
          processBatches(requests, 1, async ([request]) =>
            from.host.services.createEchoServices.request(peer, request!)
          )
      }
    },

    gossipIn: {
      defaultCount: 500,
      async prepare(itemCount, addTeardown) {
        const [{ node, pubsub }, txs] = [await startBridgedPair(addTeardown), createRandomTxs(itemCount)]
        return async () =>
          processBatches(txs, MESSAGES_PER_BATCH, async (batch, sentCount) => {
            for (const tx of batch) await pubsub.publish(TOPIC, tx)
            await waitForPoolSize(node, sentCount + batch.length)
          })
      }
    },

    gossipOut: {
      defaultCount: 500,
      async prepare(itemCount, addTeardown) {
        const [{ node, pubsub }, txs] = [await startBridgedPair(addTeardown), createRandomTxs(itemCount)]
        const allReceived = Promise.withResolvers<void>()
        let receivedCount = 0
        pubsub.addEventListener('message', () => {
          if (++receivedCount === itemCount) allReceived.resolve()
        })
        return async () => Promise.all([node.host.services.txRelay.publish(txs), allReceived.promise])
      }
    },

    zmq: {
      defaultCount: 20_000,
      async prepare(itemCount, addTeardown) {
        const { host } = await startNode<{ zmq: ZmqPublisher }>(addTeardown, ports => ({
          zmq: zmqPublisher({ ...ports, bind: 'tcp://127.0.0.1:0' })
        }))
        const { zmq, txRelay } = host.services
        const txs = createRandomTxs(itemCount)
        const subscriptionPromise = new Promise(resolve => {
          zmq.on('wanted', resolve)
        })
        const allReceived = (async () => {
          let receivedCount = 0
          for await (const { topic, body } of zmqSubscriber({
            endpoint: zmq.endpoints[0]!,
            topics: ['json-minimal-txpool_add']
          })) {
            if (topic === 'json-minimal-txpool_add' && (receivedCount += body.length) >= itemCount) return
          }
        })()
        await subscriptionPromise
        return async () =>
          Promise.all([processBatches(txs, TXS_PER_PUBLISH, async batch => txRelay.publish(batch)), allReceived])
      }
    }
  }
}
