import type { ZmqTopic } from './types.js'

export const SUBSCRIBE = 1
export const UNSUBSCRIBE = 0

/** Whether a subscription to `prefix` can match a message of `topic`. */
export function canPrefixMatch(prefix: string, topic: ZmqTopic): boolean {
  const topicPrefix = `${topic}:`
  return topicPrefix.startsWith(prefix) || prefix.startsWith(topicPrefix)
}

/** One subscriber's prefixes, by the topics that they match. */
export class SubscriptionSet {
  /** Sets, not counters, because a subscriber may repeat a subscription and cancel it only once. */
  readonly #prefixes: Map<ZmqTopic, Set<string>>

  constructor(topics: readonly ZmqTopic[]) {
    this.#prefixes = new Map(topics.map(topic => [topic, new Set()]))
  }

  get subscribedTopics(): ZmqTopic[] {
    return [...this.#prefixes.keys()].filter(topic => this.isSubscribed(topic))
  }

  isSubscribed(topic: ZmqTopic): boolean {
    return (this.#prefixes.get(topic)?.size ?? 0) > 0
  }

  get prefixCount(): number {
    return new Set(this.#prefixes.values().flatMap(prefixes => prefixes)).size
  }

  /** `text` is a whole message of `topic`. */
  matchesMessage(topic: ZmqTopic, text: string): boolean {
    for (const prefix of this.#prefixes.get(topic)!) if (text.startsWith(prefix)) return true
    return false
  }

  /** Applies any message from the subscriber, and returns whether `subscribedTopics` changed. */
  applyFrame(frame: Buffer): boolean {
    const previousTopicCount = this.subscribedTopics.length
    const prefix = frame.toString('utf8', 1)
    for (const [topic, prefixes] of this.#prefixes) {
      if (frame[0] === SUBSCRIBE && canPrefixMatch(prefix, topic)) prefixes.add(prefix)
      else if (frame[0] === UNSUBSCRIBE) prefixes.delete(prefix)
    }
    return this.subscribedTopics.length !== previousTopicCount
  }
}
