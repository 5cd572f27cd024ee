import type { Stream } from '@libp2p/interface'

/** The private members of `@libp2p/yamux`'s stream that control its receive window, for which it has no public API. */
interface YamuxStream extends Stream {
  recvWindow: number
  maxStreamWindowSize: number
  sendWindowUpdate(): void
}

/**
 * Grows a yamux stream's receive window so that it never delays `creditBytes` of a channel's credit, which bounds
 * memory by itself. By default the window doubles once per round trip from 256 KiB. The update is an ordinary yamux
 * frame, so any peer accepts it. It does nothing on another muxer, and respects the host's `maxStreamWindowSize`.
 */
export function openMuxerWindow(stream: Stream, creditBytes: number): void {
  if (!isYamuxStream(stream) || stream.status !== 'open') return
  // yamux replenishes its window only once half of it is used.
  const windowBytes = Math.min(2 * Math.ceil(creditBytes), stream.maxStreamWindowSize)
  if (!(windowBytes > stream.recvWindow)) return
  stream.recvWindow = windowBytes
  // yamux shrinks the window to this. A channel reads all data on arrival, so that buffer stays empty.
  stream.maxReadBufferLength = Math.max(stream.maxReadBufferLength, windowBytes)
  stream.sendWindowUpdate()
}

function isYamuxStream(stream: Partial<YamuxStream>): stream is YamuxStream {
  return typeof stream.recvWindow === 'number' && typeof stream.sendWindowUpdate === 'function'
}
