import { asError, ChainmeshError, Channel, protocolViolation } from '@chainmesh/core'
import { MAX_ADDRESSES_BYTES } from '../discovery/peer-records.js'
import { decodeStatus, encodeStatus } from './messages.js'
import type { StatusMessage } from './messages.js'
import type { Clock, Head } from '@chainmesh/core'
import type { RateLimit } from '@chainmesh/core/internal'
import type { Stream } from '@libp2p/interface'

// The largest message is a goodbye with referrals.
const MAX_MESSAGE_BYTES = MAX_ADDRESSES_BYTES + 4096

// An honest peer sends at most 20 heads per second. The burst exceeds what flow control lets it queue while this node
// is busy.
export const STATUS_RATE_LIMIT: RateLimit = { perSecond: 50, burst: 2000 }

// A record requires a signature verification, so it counts as this many messages.
const RECORD_COST = 25

/** The status channel of one connection. */
export class StatusChannel {
  /** The most recent head received on this channel. */
  head: Head | undefined
  /** The most recent values, as is `head`. Release 0.1.0 sends neither. */
  peerCount: number | undefined
  /** Whether the peer claims to have had an inbound peer. */
  wasDialled: boolean = false
  protocols: readonly string[] | undefined
  readonly #channel: Channel
  readonly #tryConsumeTokens: (cost: number) => boolean
  #pendingMessage: StatusMessage | undefined
  #isWriting: boolean = false

  constructor(stream: Stream, clock: Clock, tryConsumeTokens: (cost: number) => boolean) {
    this.#channel = new Channel(stream, { clock, maxMessageBytes: MAX_MESSAGE_BYTES, maxWindowBytes: 64 * 1024 })
    this.#tryConsumeTokens = tryConsumeTokens
  }

  /** Merges `update` into the pending message, so at most one message is buffered for a peer that does not read. */
  send(update: StatusMessage): void {
    this.#pendingMessage = { ...this.#pendingMessage, ...update }
    if (!this.#isWriting) void this.#flushPending()
  }

  /** Throws when the channel is closed. */
  async read(): Promise<StatusMessage> {
    const bytes = await this.#channel.read()
    if (bytes === undefined) throw new ChainmeshError('CHANNEL_CLOSED', 'status channel closed by the peer')
    const message = decodeStatus(bytes)
    const cost = message.record === undefined ? 1 : RECORD_COST
    if (!this.#tryConsumeTokens(cost))
      throw protocolViolation(
        `status message rate is above the limit of ${STATUS_RATE_LIMIT.perSecond} per second, with a burst of ${STATUS_RATE_LIMIT.burst}`
      )
    this.head = message.head ?? this.head
    this.wasDialled = message.wasDialled ?? this.wasDialled
    this.peerCount = message.peerCount ?? this.peerCount
    this.protocols = message.protocols ?? this.protocols
    return message
  }

  abort(error: Error): void {
    this.#channel.abort(error)
  }

  async #flushPending(): Promise<void> {
    this.#isWriting = true
    try {
      while (this.#pendingMessage !== undefined) {
        const message = this.#pendingMessage
        this.#pendingMessage = undefined
        // `read` reports a closed channel, after it has returned any buffered goodbye.
        await this.#channel.write(encodeStatus(message)).catch(() => {})
      }
    } catch (error) {
      this.abort(asError(error))
    } finally {
      this.#isWriting = false
    }
  }
}
