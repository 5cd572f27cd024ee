import { Alarm, hasCode, packItems } from '@chainmesh/core'
import { PeerRateLimiter, sumByteLengths } from '@chainmesh/core/internal'
import { MAX_BATCH_BYTES, MESSAGES_CAPABILITY } from './message-wire.js'
import { ReplaySchedule } from './replay-schedule.js'
import type { MessageClient } from './message-client.js'
import type { MessageStatus } from './message-wire.js'
import type { RetainedMessage, RetentionStore } from './retention-store.js'
import type { Peer, Peers } from '@chainmesh/core'

// Connected peers normally get a new message from the relay within this time, plus its transfer at the assumed rate.
const FIRST_OFFER_DELAY_MS = 750
const ASSUMED_BYTES_PER_MS = 1000

// After a burst of one full store, this is all that a peer can get by reconnecting or by requesting bodies repeatedly.
const REPLAY_BYTES_PER_SECOND = 1024 * 1024

interface ReplayLink {
  readonly peer: string
  readonly schedule: ReplaySchedule
  readonly timer: Alarm
  isSending: boolean
}

/** Offers the retained messages to each peer, and sends the requested ones, until it has a final verdict on each. */
export class ReplaySender {
  readonly #peers: Peers
  readonly #store: RetentionStore
  readonly #client: MessageClient
  readonly #sentBytes: PeerRateLimiter
  readonly #links = new Map<string, ReplayLink>()

  constructor(peers: Peers, store: RetentionStore, client: MessageClient) {
    this.#peers = peers
    this.#store = store
    this.#client = client
    const burst = store.limits.maxBytes + REPLAY_BYTES_PER_SECOND
    this.#sentBytes = new PeerRateLimiter(peers.clock, { perSecond: REPLAY_BYTES_PER_SECOND, burst })
  }

  start(): void {
    this.#peers.on('join', this.#onJoin)
    this.#peers.on('leave', this.#onLeave)
    this.#peers.list().forEach(this.#onJoin)
  }

  stop(): void {
    this.#peers.off('join', this.#onJoin)
    this.#peers.off('leave', this.#onLeave)
    for (const id of this.#links.keys()) this.#onLeave({ id })
  }

  addMessage(message: RetainedMessage): void {
    const dueAt = this.#peers.clock.now() + FIRST_OFFER_DELAY_MS + message.item.length / ASSUMED_BYTES_PER_MS
    for (const { schedule, timer, isSending } of this.#links.values()) {
      schedule.addMessage(message, dueAt)
      if (!isSending) timer.scheduleBy(dueAt)
    }
  }

  deleteMessage(message: RetainedMessage): void {
    for (const { schedule } of this.#links.values()) schedule.deleteMessage(message)
  }

  readonly #onJoin = ({ id, capabilities }: Peer): void => {
    this.#onLeave({ id })
    if (!capabilities.has(MESSAGES_CAPABILITY)) return
    const { clock } = this.#peers
    const timer = new Alarm(clock, () => void this.#runReplay(link))
    const link: ReplayLink = { peer: id, schedule: new ReplaySchedule(), timer, isSending: false }
    this.#links.set(id, link)
    for (const message of this.#store.listAccepted()) link.schedule.addMessage(message, clock.now())
    this.#scheduleReplay(link)
  }

  readonly #onLeave = ({ id }: Pick<Peer, 'id'>): void => {
    this.#links.get(id)?.timer.clear()
    this.#links.delete(id)
  }

  #scheduleReplay({ peer, schedule, timer }: ReplayLink): void {
    const { dueAt } = schedule
    if (dueAt < Infinity) timer.scheduleBy(Math.max(dueAt, this.#peers.clock.now() + this.#sentBytes.getDelayMs(peer)))
  }

  /** A request has no timeout: it resumes after a partition, or fails when the node manager drops the peer. */
  async #runReplay(link: ReplayLink): Promise<void> {
    const isCurrent = (): boolean => this.#links.get(link.peer) === link
    link.isSending = true
    try {
      const requestedMessages = await this.#sendOffer(link)
      while (requestedMessages.length > 0 && isCurrent() && this.#sentBytes.getTokenCount(link.peer) >= 0)
        await this.#sendBodies(link, takeBatch(requestedMessages))
    } catch (error) {
      // After any other failure the messages are still scheduled.
      if (hasCode(error, 'UNSUPPORTED_PROTOCOL') && isCurrent()) this.#onLeave({ id: link.peer })
    }
    link.isSending = false
    if (isCurrent()) this.#scheduleReplay(link)
  }

  /** Returns the messages whose bodies the peer requests. */
  async #sendOffer({ peer, schedule }: ReplayLink): Promise<RetainedMessage[]> {
    if (this.#sentBytes.getTokenCount(peer) < 0) return []
    const messages = schedule.takeOffer(this.#peers.clock.now())
    if (messages.length === 0) return []
    const offered = packItems(messages.map(({ id }) => id))
    this.#sentBytes.charge(peer, offered.length)
    const { statuses, maxItemBytes } = await this.#client.sendQuery(peer, { offered }, messages.length)
    return messages.filter((message, index) => {
      const isSettled = isFinalStatus(statuses[index]!) || message.item.length > maxItemBytes
      if (isSettled) schedule.deleteMessage(message)
      return !isSettled && statuses[index] === 'requested'
    })
  }

  async #sendBodies({ peer, schedule }: ReplayLink, batch: RetainedMessage[]): Promise<void> {
    const messages = batch.filter(({ keys }) => keys.size > 0)
    if (messages.length === 0) return
    const items = messages.map(({ item }) => item)
    this.#sentBytes.charge(peer, sumByteLengths(items))
    const { statuses } = await this.#client.sendQuery(peer, { retained: packItems(items) }, messages.length)
    for (const [index, message] of messages.entries())
      if (isFinalStatus(statuses[index]!)) schedule.deleteMessage(message)
  }
}

function isFinalStatus(status: MessageStatus): boolean {
  return status !== 'early' && status !== 'refused' && status !== 'requested'
}

/** Removes and returns the first messages, up to `MAX_BATCH_BYTES` but at least one. */
function takeBatch(messages: RetainedMessage[]): RetainedMessage[] {
  let byteCount = 0
  const endIndex = messages.findIndex(({ item }) => (byteCount += item.length) > MAX_BATCH_BYTES)
  return messages.splice(0, endIndex < 0 ? messages.length : Math.max(endIndex, 1))
}
