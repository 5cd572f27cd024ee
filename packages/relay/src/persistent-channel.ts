import { hasCode } from '@chainmesh/core'
import { getBackoffMs } from '@chainmesh/core/internal'
import type { Cancel, Channel, ChannelOptions, Clock, PeerChannels } from '@chainmesh/core'

const REOPEN_BACKOFF = { initialMs: 250, maxMs: 30_000 }

// A channel of this age resets the back-off. It equals the longest delay, so a peer gains nothing by breaking channels.
const STABLE_CHANNEL_MS = REOPEN_BACKOFF.maxMs

export interface PersistentChannelInit {
  readonly channels: Pick<PeerChannels, 'open' | 'fail'>
  readonly clock: Clock
  readonly options: ChannelOptions
  onOpen(channel: Channel): void
  /** Throwing closes the channel. */
  onFrame(frame: Uint8Array): void
  /** Called when a channel that was open has ended. */
  onClose(result: { hasFailed: boolean; willReopen: boolean }): void
  /** Called if the peer does not support the protocol, as a bootstrap node does not. */
  onUnsupported(): void
}

/** An outbound channel to one peer, which is reopened with back-off when it ends. */
export class PersistentChannel {
  readonly #peer: string
  readonly #init: PersistentChannelInit
  #channel: Channel | undefined
  #closePromise: Promise<void> = Promise.resolve()
  #cancelReopen: Cancel | undefined
  #failureCount: number = 0
  #shouldReopen: boolean = true

  constructor(peer: string, init: PersistentChannelInit) {
    this.#peer = peer
    this.#init = init
  }

  /** Set while a channel is open. */
  get channel(): Channel | undefined {
    return this.#channel
  }

  open(): void {
    this.#closePromise = this.#runChannel()
  }

  /** Resolves when the current channel has ended. */
  async waitForClose(): Promise<void> {
    await this.#closePromise
  }

  /** Disables reopening of channels that end after this call. A reopen that is already scheduled still runs. */
  disableReopen(): void {
    this.#shouldReopen = false
  }

  stop(): void {
    this.disableReopen()
    this.#cancelReopen?.()
  }

  async #runChannel(): Promise<void> {
    const { channels, clock, options } = this.#init
    let channel: Channel | undefined
    let openedAt = Infinity
    let hasFailed = false
    try {
      channel = this.#channel = await channels.open(this.#peer, options)
      openedAt = clock.now()
      this.#init.onOpen(channel)
      for await (const frame of channel) this.#init.onFrame(frame)
      await channel.close()
    } catch (error) {
      hasFailed = true
      if (channel !== undefined) channels.fail(channel, this.#peer, error)
      if (hasCode(error, 'UNSUPPORTED_PROTOCOL')) return this.#init.onUnsupported()
    }
    this.#channel = undefined
    if (channel !== undefined) this.#init.onClose({ hasFailed, willReopen: this.#shouldReopen })
    if (!this.#shouldReopen) return
    if (clock.now() - openedAt >= STABLE_CHANNEL_MS) this.#failureCount = 0
    this.#cancelReopen = clock.after(getBackoffMs(REOPEN_BACKOFF, ++this.#failureCount), () => this.open())
  }
}
