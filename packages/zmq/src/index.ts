/**
 * @packageDocumentation
 *
 * Publishes new blocks and transactions over ZMQ, in monerod's format, for explorers, mining pools and wallets. The
 * native module is loaded only when a subscriber is read.
 *
 * @example
 *
 * ```ts
 * const zmq = zmqPublisher({ bind: 'tcp://127.0.0.1:18083', chain, mempool })
 * const node = await createNode({ chain, mempool, services: { zmq } })
 *
 * for await (const { topic, body } of zmqSubscriber({ endpoint: 'tcp://127.0.0.1:18083', topics: ['json-minimal'] })) {
 *   if (topic === 'json-minimal-chain_main') console.log(body.first_height, body.ids)
 * }
 * ```
 */
import { PublisherService } from './publisher-service.js'
import { resolvePublisherSettings } from './settings.js'
import type { ZmqPublisher, ZmqPublisherInit } from './types.js'

export * from './messages/index.js'
export { followMempool } from './follow-mempool.js'
export type { FollowMempoolInit, MempoolSource } from './follow-mempool.js'
export type { MempoolChange } from './mempool-mirror.js'
export type { SequenceEvent, SequenceNotification } from './sequence.js'
export { zmqSubscriber } from './subscriber.js'
export type { ZmqSubscriber, ZmqSubscriberEvents, ZmqSubscriberInit } from './subscriber.js'
export type {
  SequencePosition,
  ZmqBodies,
  ZmqCounts,
  ZmqDrop,
  ZmqPublisher,
  ZmqPublisherEvents,
  ZmqPublisherInit,
  ZmqTopic,
  ZmqTxSummary
} from './types.js'

/** Throws `BAD_OPTION`. It needs no other service, so `zmqPublisher(init)()` also works without a host. */
export function zmqPublisher(init: ZmqPublisherInit): () => ZmqPublisher {
  const settings = resolvePublisherSettings(init)
  return () => new PublisherService(settings)
}
