import { emitGuarded, EventEmitter, sleep, TokenBucket } from '@chainmesh/core'
import { guardListener, NODE_MANAGER_CAPABILITY, Timeout } from '@chainmesh/core/internal'
import { INTAKE_CAPABILITY, requireChain } from '@chainmesh/intake/internal'
import { serviceCapabilities, serviceDependencies, setMaxListeners, start, stop } from '@libp2p/interface'
import { TopicBridge } from './topic-bridge.js'
import { GossipPeerGate } from './gossip-peer-gate.js'
import { GossipLinkMonitor } from './gossip-link-monitor.js'
import { PublishQueue } from './publish-queue.js'
import { PublishProbe } from './publish-probe.js'
import { maintainConnection } from './redialler.js'
import { createGossipsubOptions, resolveTopics } from './settings.js'
import type { GossipResult } from './topic-bridge.js'
import type { GossipBridge, GossipBridgeComponents, GossipBridgeEvents, GossipCounts, GossipTopics } from './types.js'
import type { GossipBridgeSettings } from './settings.js'
import type { HeadChange, Peer } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'
import type { GossipSub, TopicValidatorResult } from '@libp2p/gossipsub'
import type { Startable } from '@libp2p/interface'

// Gossipsub retains each message's whole frame for 5 s. This limit is many times its throughput in practice.
const MAX_READ_BYTES_PER_SECOND = 32 * 1024 * 1024

// The most blocks gossiped per head change, enough for a reorganisation or a few blocks that the relay missed. A longer
// change is historical data, and is not gossiped.
const MAX_BLOCKS_PER_HEAD = 32

// The timeout for each of two steps, publishing the queue and waiting for peers to read it. The sum equals the relay's
// default `flushTimeoutMs`.
const FLUSH_TIMEOUT_MS = 1500

const COUNTER_BY_RESULT = { accept: 'accepted', ignore: 'ignored', reject: 'rejected' } as const

interface BridgeSession {
  pubsub: GossipSub
  peerGate: GossipPeerGate
  publishQueue: PublishQueue
  txs: TopicBridge
  blocks: TopicBridge
  probe: PublishProbe
  linkMonitor: GossipLinkMonitor
  /** Shared by all gossipsub peers. */
  readLimits: { messages: TokenBucket; bytes: TokenBucket }
  stopController: AbortController
}

/**
 * Connects gossipsub to intake: `GossipPeerGate` admits peers, and one `TopicBridge` per topic passes items both ways.
 */
export class GossipBridgeService extends EventEmitter<GossipBridgeEvents> implements GossipBridge, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/gossip-bridge'
  readonly [serviceCapabilities]: string[] = ['@chainmesh/gossip-bridge']
  readonly [serviceDependencies]: string[] = ['@libp2p/identify', NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY]
  readonly counts: GossipCounts = { accepted: 0, ignored: 0, rejected: 0, published: 0, dropped: 0 }
  readonly #components: GossipBridgeComponents
  readonly #settings: GossipBridgeSettings
  #session: BridgeSession | undefined
  #startPromise: Promise<void> | undefined

  constructor(components: GossipBridgeComponents, settings: GossipBridgeSettings) {
    super()
    this.#components = components
    this.#settings = settings
  }

  get topics(): GossipTopics {
    return resolveTopics(this.#settings, this.#components.intake.chain.network)
  }

  subscribers(topic: string): string[] {
    return this.#session?.pubsub.getSubscribers(topic).map(String) ?? []
  }

  beforeStart(): void {
    requireChain(this.#components, 'gossipBridge')
  }

  async start(): Promise<void> {
    this.#startPromise = this.#startSession().finally(() => {
      this.#startPromise = undefined
    })
    await this.#startPromise
  }

  async #startSession(): Promise<void> {
    const { pubsub, peerGate, publishQueue, txs, blocks, probe, linkMonitor, stopController } = (this.#session =
      await this.#createSession())
    const { topics } = this
    pubsub.addEventListener('gossipsub:heartbeat', () => {
      if (!stopController.signal.aborted) peerGate.reopenStreams()
    })
    pubsub.addEventListener('subscription-change', ({ detail: { peerId, subscriptions } }) => {
      publishQueue.clearRecipients()
      for (const { topic, subscribe } of subscriptions)
        if (subscribe) this.#emitEvent('subscribed', { peer: peerId.toString(), topic })
    })
    await start(pubsub)
    for (const [topic, topicBridge] of [
      [topics.txs, txs],
      [topics.blocks, blocks]
    ] as const) {
      pubsub.topicValidators.set(
        topic,
        async (peer, { data }) =>
          (await this.#validateMessage(peer.toString(), topic, topicBridge, data)) as TopicValidatorResult
      )
      pubsub.subscribe(topic)
    }
    this.#setListeners('on')
    linkMonitor.start()
    this.#components.intake.deliveries.addProbe(probe)
  }

  /** Dialling starts here, after every service has registered its protocols. */
  afterStart(): void {
    const { signal } = this.#session!.stopController
    setMaxListeners(0, signal)
    for (const { address } of this.#settings.peers) {
      if (address === undefined) continue
      const onUnreachable = (reason: string): void => {
        this.#emitEvent('unreachable', { address: address.toString(), reason })
      }
      void maintainConnection(this.#components, address, { signal, onUnreachable })
    }
  }

  async beforeStop(): Promise<void> {
    // If a host fails to start, it stops without awaiting this service's `start`, which would leave gossipsub's
    // heartbeat running.
    if (this.#startPromise !== undefined) await Promise.allSettled([this.#startPromise])
    if (this.#session === undefined) return
    const { stopController, publishQueue, peerGate } = this.#session
    stopController.abort()
    await publishQueue.stop(FLUSH_TIMEOUT_MS)
    using timeout = new Timeout(this.#components.nodeManager.clock, FLUSH_TIMEOUT_MS)
    setMaxListeners(0, timeout.signal)
    // `flushStreams` never rejects, so this ignores only the timeout.
    await timeout.race(peerGate.flushStreams(timeout.signal)).catch(() => {})
  }

  async stop(): Promise<void> {
    if (this.#session === undefined) return
    const { pubsub, txs, blocks, probe, linkMonitor } = this.#session
    linkMonitor.stop()
    this.#session = undefined
    this.#setListeners('off')
    this.#components.intake.deliveries.removeProbe(probe)
    txs.stop()
    blocks.stop()
    await stop(pubsub)
  }

  async #createSession(): Promise<BridgeSession> {
    // Imported lazily, so that importing Chainmesh does not load gossipsub.
    const { gossipsub } = await import('@libp2p/gossipsub')
    const {
      privateKey,
      peerId,
      peerStore,
      connectionManager,
      logger,
      intake,
      nodeManager: { clock }
    } = this.#components
    const settings = this.#settings
    const { topics } = this
    const peerGate = new GossipPeerGate(this.#components, {
      settings,
      waitForReadPermit: async (peer, lastBytes) => this.#waitForReadPermit(peer, lastBytes),
      onTurnedAway: (peer, reason) => {
        this.#emitEvent('turnedAway', { peer, reason })
      }
    })
    const pubsub = gossipsub(createGossipsubOptions(settings, topics))({
      privateKey,
      peerId,
      peerStore,
      connectionManager,
      logger,
      registrar: peerGate.registrar
    })
    const publishQueue = new PublishQueue({
      clock,
      settings,
      topics: [topics.blocks, topics.txs],
      publishItem: async (topic, item) => (await pubsub.publish(topic, item)).recipients,
      getBacklogBytes: peer => peerGate.getBacklogBytes(peer),
      onPublished: () => {
        this.counts.published++
      },
      onDropped: drop => {
        this.counts.dropped++
        this.#emitEvent('dropped', drop)
      }
    })
    const createTopicBridge = (topicKind: keyof GossipTopics): TopicBridge => {
      const topic = topics[topicKind]
      return new TopicBridge({
        topic,
        queue: intake[topicKind],
        publishQueue,
        clock,
        holdMs: settings.holdMs,
        hasSubscribers: () => pubsub.getSubscribers(topic).length > 0
      })
    }
    const createBucket = (perSecond: number): TokenBucket => new TokenBucket(perSecond, perSecond, clock.now())
    const readLimits = {
      messages: createBucket(settings.maxMessagesPerSecond),
      bytes: createBucket(MAX_READ_BYTES_PER_SECOND)
    }
    const hasSubscribers = (): boolean => pubsub.getSubscribers(topics.txs).length > 0
    const probe = new PublishProbe({ topic: topics.txs, publishQueue, peerGate, clock, hasSubscribers })
    const linkMonitor = new GossipLinkMonitor({
      clock,
      listPeers: () => peerGate.listActivity(),
      onDead: (connection, reason) => {
        connection.abort(new Error(reason))
        this.#emitEvent('turnedAway', { peer: connection.remotePeer.toString(), reason })
      }
    })
    const stopController = new AbortController()
    return {
      pubsub,
      peerGate,
      publishQueue,
      txs: createTopicBridge('txs'),
      blocks: createTopicBridge('blocks'),
      probe,
      linkMonitor,
      readLimits,
      stopController
    }
  }

  #setListeners(method: 'on' | 'off'): void {
    const { intake, nodeManager } = this.#components
    intake.txs[method]('accepted', this.#onTxs)
    intake.txs[method]('withdrawn', this.#onWithdrawn)
    intake.blocks[method]('accepted', this.#onBlocks)
    intake.chain[method]('head', this.#onHead)
    nodeManager[method]('join', this.#onJoin)
  }

  async #validateMessage(
    peer: string,
    topic: string,
    topicBridge: TopicBridge,
    item: Uint8Array
  ): Promise<GossipResult> {
    const {
      intake,
      nodeManager: { clock }
    } = this.#components
    const session = this.#session
    if (session === undefined) return 'ignore'
    session.readLimits.messages.charge(1, clock.now())
    const result =
      topicBridge === session.txs && intake.behind ? 'ignore' : await topicBridge.validateMessage(peer, item)
    this.counts[COUNTER_BY_RESULT[result]]++
    this.#emitEvent('judged', { peer, topic, result })
    return result
  }

  /** Each peer waits for the shared rate limits once per chunk, so that no peer can starve the others. */
  async #waitForReadPermit(peer: string, lastBytes: number): Promise<void> {
    const { clock } = this.#components.nodeManager
    // When this wait ends, gossipsub has passed the previous chunk's messages to the validator.
    await sleep(clock, 0)
    if (this.#session === undefined) return
    const {
      readLimits: { messages, bytes },
      txs,
      blocks,
      stopController
    } = this.#session
    bytes.charge(lastBytes, clock.now())
    const delayMs = stopController.signal.aborted
      ? 0
      : Math.max(messages.getDelayMs(0, clock.now()), bytes.getDelayMs(0, clock.now()))
    await Promise.all([
      txs.waitForVerdicts(peer),
      blocks.waitForVerdicts(peer),
      delayMs > 0 ? sleep(clock, delayMs) : undefined
    ])
  }

  readonly #onTxs = (arrivals: Arrival[]): void => {
    for (const { id, item } of arrivals) this.#session?.txs.bridgeItem(id, item)
  }

  readonly #onWithdrawn = (id: Uint8Array): void => {
    this.#session?.txs.withdrawItem(id)
  }

  readonly #onBlocks = (arrivals: Arrival[]): void => {
    for (const { id, item } of arrivals) this.#session?.blocks.bridgeItem(id, item)
  }

  /**
   * Intake emits neither synced blocks nor a side branch that becomes the best, and a gossipsub peer cannot request
   * them.
   */
  readonly #onHead = guardListener('head', ({ connected }: HeadChange): void => {
    const { intake } = this.#components
    if (intake.behind || connected.length > MAX_BLOCKS_PER_HEAD) return
    for (const { block } of connected) this.#session?.blocks.bridgeItem(intake.blocks.id(block), block)
  })

  readonly #onJoin = ({ id }: Peer): void => {
    this.#session?.peerGate.removePeer(id)
  }

  #emitEvent<Name extends keyof GossipBridgeEvents>(name: Name, ...args: GossipBridgeEvents[Name]): void {
    emitGuarded(this, name, args)
  }
}
