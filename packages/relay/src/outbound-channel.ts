import { PersistentChannel } from './persistent-channel.js'
import { MAX_DEMAND_BYTES } from './wire.js'
import type { FrameWriter } from './frame-writer.js'
import type { PersistentChannelInit } from './persistent-channel.js'
import type { RelayLink } from './relay-link.js'
import type { Channel } from '@chainmesh/core'

export interface OutboundChannelInit extends Pick<PersistentChannelInit, 'channels' | 'clock'> {
  createWriter(channel: Channel): FrameWriter
  /** Called when frames may have become due. */
  scheduleWrite(): void
  /** Called when an open channel has ended, so that `peer` may have missed items. */
  onMissed(peer: string): void
  onUnsupported(peer: string): void
}

/** The channel that carries offers to one peer and its demands back. */
export class OutboundChannel extends PersistentChannel {
  readonly link: RelayLink

  constructor(link: RelayLink, init: OutboundChannelInit) {
    super(link.peer, {
      channels: init.channels,
      clock: init.clock,
      options: { maxMessageBytes: MAX_DEMAND_BYTES, maxWindowBytes: 8 * MAX_DEMAND_BYTES },
      onOpen: channel => {
        link.openSender(init.createWriter(channel))
        init.scheduleWrite()
      },
      onFrame: frame => {
        link.sender.handleDemand(frame)
        init.scheduleWrite()
      },
      onClose: ({ hasFailed, willReopen }) => {
        if (hasFailed) link.sender.sizeLimit.recordReset(init.clock.now())
        link.closeSender()
        if (willReopen) init.onMissed(link.peer)
      },
      onUnsupported: () => init.onUnsupported(link.peer)
    })
    this.link = link
  }

  /** The channel, once the offer with its salt has been written. */
  get readyChannel(): Channel | undefined {
    return this.link.sender.isOpen ? this.channel : undefined
  }
}
