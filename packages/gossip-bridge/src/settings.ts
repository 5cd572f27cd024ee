import { asError, ChainmeshError, printable, toHex } from '@chainmesh/core'
import { requirePositive, toPlainOptions } from '@chainmesh/core/internal'
import { peerIdFromString } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { PRIVATE_IP_SET } from './gossipsub-patch.js'
import type { GossipBridgeInit, GossipTopics } from './types.js'
import type { GossipsubOpts } from '@libp2p/gossipsub'
import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

const MIB = 1024 * 1024

// With these weights, one rejected message removes a peer from the mesh, and nine consecutive ones graylist it. Nothing
// else is scored: the defaults expect 20 messages per second from every mesh peer, which no block topic has.
const TOPIC_SCORE = {
  topicWeight: 1,
  timeInMeshWeight: 0,
  firstMessageDeliveriesWeight: 0,
  meshMessageDeliveriesWeight: 0,
  meshFailurePenaltyWeight: 0,
  invalidMessageDeliveriesWeight: -1,
  invalidMessageDeliveriesDecay: 0.9
}

// By default gossipsub retains disconnected peers for an hour, although it resets their score when they return.
const RETAIN_SCORE_MS = 10_000

// The send buffer of a peer holds this many of the largest messages, and is discarded above that.
const MAX_BUFFERED_MESSAGES = 4

export interface ConfiguredGossipPeer {
  id: PeerId
  address?: Multiaddr
}

/** The validated options, with defaults applied. */
export interface GossipBridgeSettings
  extends Required<Omit<GossipBridgeInit, 'peers' | 'messageId'>>, Pick<GossipBridgeInit, 'messageId'> {
  peers: ConfiguredGossipPeer[]
}

export function resolveBridgeSettings(options: GossipBridgeInit): GossipBridgeSettings {
  const init = toPlainOptions(options)
  const { signaturePolicy = 'StrictSign', messageId, peers = [], maxPeers = 50 } = init
  const topics = toPlainOptions(init.topics ?? {})
  const gossipsub = toPlainOptions(init.gossipsub ?? {})
  const { maxMessageBytes = 4 * MIB, maxMessagesPerSecond = 5000, maxQueuedBytes = 32 * MIB, holdMs = 5000 } = init
  const limits = { maxMessageBytes, maxMessagesPerSecond, maxQueuedBytes, holdMs }
  requirePositive(limits)
  if (!Number.isInteger(maxPeers) || maxPeers < 0)
    throw createOptionError(`maxPeers must be a non-negative integer, got ${maxPeers}`)
  if (signaturePolicy !== 'StrictSign' && signaturePolicy !== 'StrictNoSign') {
    throw createOptionError(
      `signaturePolicy must be StrictSign or StrictNoSign, got "${printable(String(signaturePolicy))}"`
    )
  }
  if (messageId !== undefined && typeof messageId !== 'function')
    throw createOptionError(`messageId must be a function, got ${typeof messageId}`)
  if (!Array.isArray(peers)) throw createOptionError(`peers must be an array, got ${typeof peers}`)
  for (const [kind, topic] of Object.entries(topics)) {
    if (kind !== 'txs' && kind !== 'blocks')
      throw createOptionError(`topics must be an object with txs, blocks or both, got the key "${printable(kind)}"`)
    if (topic !== undefined && (typeof topic !== 'string' || topic.trim() === ''))
      throw createOptionError(`topics.${kind} must be a non-empty string, got "${printable(String(topic))}"`)
  }
  if (topics.txs !== undefined && topics.txs === topics.blocks)
    throw createOptionError(
      `topics.txs and topics.blocks must be different topics, but both are "${printable(topics.txs)}"`
    )
  return {
    ...limits,
    topics,
    signaturePolicy,
    messageId,
    maxPeers,
    gossipsub,
    peers: peers.map(peer => parsePeer(String(peer).trim()))
  }
}

export function resolveTopics({ topics }: GossipBridgeSettings, network: Uint8Array): GossipTopics {
  const topicPrefix = `/chainmesh/${toHex(network)}`
  return { txs: topics.txs ?? `${topicPrefix}/txs`, blocks: topics.blocks ?? `${topicPrefix}/blocks` }
}

export function createGossipsubOptions(
  settings: GossipBridgeSettings,
  { txs, blocks }: GossipTopics
): Partial<GossipsubOpts> {
  const { gossipsub, maxMessageBytes } = settings
  const scoredTopics = { [txs]: TOPIC_SCORE, [blocks]: TOPIC_SCORE } as NonNullable<
    GossipsubOpts['scoreParams']['topics']
  >
  return {
    // A bridge publishes a whole network's traffic, so flood publishing to every peer would use too much bandwidth.
    floodPublish: false,
    batchPublish: true,
    maxOutboundBufferSize: MAX_BUFFERED_MESSAGES * Math.max(maxMessageBytes, 4 * MIB),
    ...gossipsub,
    scoreParams: {
      retainScore: RETAIN_SCORE_MS,
      topics: scoredTopics,
      // Gossipsub penalises more than 10 peers on one IP address, which all peers share on one machine or behind a
      // proxy.
      IPColocationFactorWhitelist: PRIVATE_IP_SET,
      ...toPlainOptions(gossipsub.scoreParams)
    },
    scoreThresholds: toPlainOptions(gossipsub.scoreThresholds),
    globalSignaturePolicy: settings.signaturePolicy,
    msgIdFn: settings.messageId,
    allowedTopics: [txs, blocks],
    maxInboundDataLength: maxMessageBytes,
    asyncValidation: false,
    awaitRpcHandler: false,
    awaitRpcMessageHandler: false,
    directPeers: [],
    emitSelf: false
  }
}

function parsePeer(text: string): ConfiguredGossipPeer {
  try {
    if (!text.startsWith('/')) return { id: peerIdFromString(text) }
    const address = multiaddr(text)
    const parts = address.getComponents()
    if (parts.at(-1)?.name !== 'p2p') throw new Error('the last component is not /p2p/<id>')
    return { id: peerIdFromString(parts.at(-1)!.value!), address: parts.length > 1 ? address : undefined }
  } catch (cause) {
    const problem = `the gossip peer "${printable(text)}" is neither a peer id nor a multiaddr that ends in /p2p/<id>`
    throw new ChainmeshError('BAD_MULTIADDR', `${problem}: ${printable(asError(cause).message)}`, { cause })
  }
}

function createOptionError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_OPTION', message)
}
