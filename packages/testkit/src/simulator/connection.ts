import { asError } from '@chainmesh/core'
import { ConnectionClosedError, UnsupportedProtocolError } from '@libp2p/interface'
import { AbstractStream } from '@libp2p/utils'
import type { Pipe } from './pipe.js'
import type { PeerConnection } from '@chainmesh/node-manager'
import type { AbortOptions, ConnectionStatus, Logger, MessageStreamDirection, PeerId } from '@libp2p/interface'
import type { SendResult } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Uint8ArrayList } from 'uint8arraylist'

export type SimulatedStreamHandler = (stream: SimulatedStream, connection: SimulatedConnection) => void | Promise<void>

/** libp2p's own stream logic, over a pipe. */
export class SimulatedStream extends AbstractStream {
  other!: SimulatedStream
  readonly #pipe: Pipe

  constructor(pipe: Pipe, protocol: string, direction: MessageStreamDirection, log: Logger) {
    super({ id: protocol, protocol, direction, log })
    this.#pipe = pipe
  }

  sendData(data: Uint8ArrayList): SendResult {
    this.#pipe.write(data.slice(), segment => {
      if (this.other.status === 'open') this.other.onData(segment)
    })
    return { sentBytes: data.byteLength, canSendMore: true }
  }

  sendReset(): void {
    this.#pipe.writeControl(() => {
      if (this.other.status === 'open') this.other.onRemoteReset()
    })
  }

  async sendCloseWrite(): Promise<void> {
    this.#pipe.writeControl(() => {
      this.other.onRemoteCloseWrite()
    })
  }

  // Chainmesh grants credit instead of using these.
  async sendCloseRead(): Promise<void> {}
  sendPause(): void {}
  sendResume(): void {}
}

export interface ConnectionEnd {
  remotePeer: PeerId
  remoteAddr: Multiaddr
  direction: MessageStreamDirection
  /** The pipe to the remote end. */
  pipe: Pipe
  log: Logger
  getHandler(protocol: string): SimulatedStreamHandler | undefined
  onClosed(): void
}

/** One end of a connection. */
export class SimulatedConnection implements PeerConnection {
  readonly remotePeer: PeerId
  readonly remoteAddr: Multiaddr
  readonly direction: MessageStreamDirection
  status: ConnectionStatus = 'open'
  streams: SimulatedStream[] = []
  other!: SimulatedConnection
  readonly #end: ConnectionEnd
  readonly #closed = new AbortController()

  constructor(end: ConnectionEnd) {
    this.remotePeer = end.remotePeer
    this.remoteAddr = end.remoteAddr
    this.direction = end.direction
    this.#end = end
  }

  /** Takes one round trip, as protocol negotiation does. */
  async newStream(protocols: string | string[], { signal }: AbortOptions = {}): Promise<SimulatedStream> {
    const protocol = [protocols].flat()[0]!
    const { other } = this
    return createAbortablePromise([signal, this.#closed.signal], (resolve, reject) => {
      this.#end.pipe.writeControl(() => {
        if (other.status !== 'open') return
        const handler = other.#end.getHandler(protocol)
        if (handler === undefined)
          return other.#end.pipe.writeControl(() => {
            reject(new UnsupportedProtocolError(`no handler for ${protocol}`))
          })
        const localEnd = this.#addStream(protocol, 'outbound')
        const remoteEnd = other.#addStream(protocol, 'inbound')
        localEnd.other = remoteEnd
        remoteEnd.other = localEnd
        other.#end.pipe.writeControl(() => {
          if (signal?.aborted === true) localEnd.abort(asError(signal.reason))
          resolve(localEnd)
        })
        Promise.resolve()
          .then(async () => handler(remoteEnd, other))
          .catch((error: unknown) => {
            remoteEnd.abort(asError(error))
          })
      })
    })
  }

  /** Bytes that were already written are still delivered. */
  async close(): Promise<void> {
    if (this.status !== 'open') return
    this.#end.pipe.writeControl(() => {
      this.other.closeSilently()
    })
    this.#markClosed()
  }

  abort(): void {
    if (this.status === 'open') this.#end.pipe.dropUnsent()
    void this.close()
  }

  /** Closes this end without notifying the remote end. */
  closeSilently(): void {
    if (this.status !== 'open') return
    this.#end.pipe.dropUnsent()
    this.#markClosed()
  }

  #markClosed(): void {
    this.status = 'closed'
    this.#closed.abort(new ConnectionClosedError())
    this.#end.onClosed()
    for (const stream of this.streams) stream.onTransportClosed()
  }

  #addStream(protocol: string, direction: MessageStreamDirection): SimulatedStream {
    const stream = new SimulatedStream(this.#end.pipe, protocol, direction, this.#end.log)
    this.streams = [...this.streams, stream]
    stream.addEventListener('close', () => {
      this.streams = this.streams.filter(otherStream => otherStream !== stream)
    })
    return stream
  }
}

/** A promise that also rejects when any of the signals aborts. */
export async function createAbortablePromise<Value>(
  signals: Array<AbortSignal | undefined>,
  executor: (resolve: (value: Value) => void, reject: (error: unknown) => void) => void
): Promise<Value> {
  const { promise, resolve, reject } = Promise.withResolvers<Value>()
  const onAbort = ({ target }: Event): void => {
    reject((target as AbortSignal).reason)
  }
  for (const signal of signals) signal?.throwIfAborted()
  for (const signal of signals) signal?.addEventListener('abort', onAbort)
  executor(resolve, reject)
  return promise.finally(() => {
    for (const signal of signals) signal?.removeEventListener('abort', onAbort)
  })
}
