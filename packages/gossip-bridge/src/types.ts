import type { Emits, MaybePromise, Peers } from '@chainmesh/core'
import type { Intake } from '@chainmesh/intake'
import type { GossipSubComponents, GossipsubOpts, Message } from '@libp2p/gossipsub'
import type { Multiaddr } from '@multiformats/multiaddr'

export interface GossipTopics {
  txs: string
  blocks: string
}

export interface GossipBridgeInit {
  /** @default `/chainmesh/<network in hex>/txs` and `/chainmesh/<network in hex>/blocks` */
  topics?: Partial<GossipTopics>
  /**
   * Must match the gossipsub network's policy.
   *
   * @default 'StrictSign'
   */
  signaturePolicy?: 'StrictSign' | 'StrictNoSign'
  /**
   * Must match the gossipsub network's function. The default is gossipsub's: author and sequence number if signed, and
   * otherwise the SHA-256 of the data.
   */
  messageId?: (message: Message) => MaybePromise<Uint8Array>
  /**
   * Gossipsub peers that do not count towards `maxPeers`. A multiaddr that ends in `/p2p/<id>` is dialled and
   * redialled; a bare peer id must dial this node.
   */
  peers?: ReadonlyArray<string | Multiaddr>
  /**
   * The maximum number of other gossipsub peers. With 0, only `peers` are admitted.
   *
   * @default 50
   */
  maxPeers?: number
  /**
   * The largest frame that the network's peers accept. A larger item is not published.
   *
   * @default 4 MiB
   */
  maxMessageBytes?: number
  /**
   * The rate limit for new messages read, and separately for messages published. Gossipsub caches each id for two
   * minutes.
   *
   * @default 5000
   */
  maxMessagesPerSecond?: number
  /**
   * The size limit of each topic's publish queue. Above it, the oldest item is dropped.
   *
   * @default 32 MiB
   */
  maxQueuedBytes?: number
  /**
   * How long a message whose item is `early` or `stored` waits for acceptance, before it is ignored.
   *
   * @default 5000
   */
  holdMs?: number
  /** Further options for gossipsub, such as `D`, `dataTransform` or `scoreParams`. */
  gossipsub?: Partial<Omit<GossipsubOpts, ReservedGossipsubOption>>
}

/** The bridge sets these from its own options, or depends on their defaults. */
type ReservedGossipsubOption =
  | 'globalSignaturePolicy'
  | 'msgIdFn'
  | 'allowedTopics'
  | 'maxInboundDataLength'
  | 'asyncValidation'
  | 'awaitRpcHandler'
  | 'awaitRpcMessageHandler'
  | 'directPeers'
  | 'emitSelf'

export interface GossipBridgeComponents extends GossipSubComponents {
  nodeManager: Peers
  intake: Intake
}

/** Cumulative counters since the service was created. */
export interface GossipCounts {
  /** `accepted`, `ignored` and `rejected` count messages from gossipsub. */
  accepted: number
  ignored: number
  rejected: number
  /** `published` and `dropped` count items from Chainmesh, while some peer was subscribed. */
  published: number
  dropped: number
}

export interface GossipBridgeEvents {
  /** A gossipsub peer subscribed to one of the topics, and can receive its items from now on. */
  subscribed: [subscription: { peer: string; topic: string }]
  /** A message from gossipsub was validated. */
  judged: [judgement: { peer: string; topic: string; result: 'accept' | 'ignore' | 'reject' }]
  /** An item could not be published. */
  dropped: [drop: { topic: string; code: 'TOO_LARGE' | 'QUEUE_FULL' | 'NOT_PUBLISHED'; reason: string }]
  /** The bridge disconnected a gossipsub peer. */
  turnedAway: [drop: { peer: string; reason: string }]
  /** Dialling one of `peers` failed, and will be retried. */
  unreachable: [failure: { address: string; reason: string }]
}

export interface GossipBridge extends Emits<GossipBridgeEvents> {
  readonly topics: GossipTopics
  readonly counts: Readonly<GossipCounts>
  /** The ids of the gossipsub peers that subscribe to a topic. */
  subscribers(topic: string): string[]
}
