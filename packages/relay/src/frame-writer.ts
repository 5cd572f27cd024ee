import type { Channel } from '@chainmesh/core'

/** The write side of a channel. The router never awaits it, and writes no frame while `isBusy` is set. */
export interface FrameWriter {
  readonly isBusy: boolean
  /** Set it while `isBusy` to be called when the write completes. Most writes have nothing queued behind them. */
  isAwaited?: boolean
  write(frame: Uint8Array): void
  close(): void
}

/** After a write error, the writer stays busy, and the channel's reader receives the error. */
export function createFrameWriter(channel: Channel, onWritten: (frameBytes: number) => void): FrameWriter {
  const writer = {
    isBusy: false,
    isAwaited: false,
    write(frame: Uint8Array): void {
      writer.isBusy = true
      channel.write(frame).then(
        () => {
          writer.isBusy = false
          if (!writer.isAwaited) return
          writer.isAwaited = false
          onWritten(frame.length)
        },
        () => {}
      )
    },
    close(): void {
      writer.isBusy = true
      channel.close().catch(() => {})
    }
  }
  return writer
}
