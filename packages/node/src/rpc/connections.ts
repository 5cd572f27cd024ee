/** Limits the server's connections and pipelined requests, evicts connections, and times out stalled writes. */
import type { IncomingMessage, Server, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'

// Far above the needs of a node's wallets and indexers, and below the usual limit of 1,024 open files.
const MAX_CONNECTIONS = 512

// Node runs every pipelined request that it has read, and buffers their responses until the earlier ones are written.
const MAX_PIPELINED_REQUESTS = 32

// Longer than a client's garbage collection pause, or its processing of an earlier response.
const WRITE_TIMEOUT_MS = 20_000

/** One request and its response. */
export class HttpExchange {
  /** While its calls run, closing the connection would lose their outcome. */
  isExecuting = false
  /** Resolves once the response is written, or the connection has closed. */
  readonly closed: Promise<void>
  readonly #socket: Socket
  #resolveClosed!: () => void
  #writeTimer: NodeJS.Timeout | undefined
  #isClosed = false

  constructor(socket: Socket) {
    this.#socket = socket
    this.closed = new Promise(resolve => {
      this.#resolveClosed = resolve
    })
  }

  /** Call it when the response starts, and after each chunk. */
  readonly restartWriteTimeout = (): void => {
    if (this.#isClosed) return
    this.#writeTimer = this.#writeTimer?.refresh() ?? setTimeout(() => this.#socket.destroy(), WRITE_TIMEOUT_MS)
  }

  close(): void {
    this.#isClosed = true
    clearTimeout(this.#writeTimer)
    this.#resolveClosed()
  }
}

export class HttpConnectionTracker {
  /** Ordered by the time of the last request, oldest first. */
  readonly #exchangesBySocket = new Map<Socket, Set<HttpExchange>>()
  readonly #exchangesByRequest = new WeakMap<IncomingMessage, HttpExchange>()

  constructor(server: Server) {
    server.on('connection', socket => {
      this.#addConnection(socket)
    })
    server.prependListener('request', (request, response) => {
      this.#addRequest(request, response)
    })
  }

  getExchange(request: IncomingMessage): HttpExchange {
    return this.#exchangesByRequest.get(request)!
  }

  hasTooManyRequests(socket: Socket): boolean {
    return (this.#exchangesBySocket.get(socket)?.size ?? 0) > MAX_PIPELINED_REQUESTS
  }

  #addConnection(socket: Socket): void {
    const evictedSocket = this.#exchangesBySocket.size < MAX_CONNECTIONS ? undefined : (this.#findEvictable() ?? socket)
    const exchanges = new Set<HttpExchange>()
    this.#exchangesBySocket.set(socket, exchanges)
    socket.once('close', () => {
      this.#exchangesBySocket.delete(socket)
      // A pipelined response that is still queued has no `close` event of its own.
      for (const exchange of exchanges) exchange.close()
    })
    if (evictedSocket === undefined) return
    this.#exchangesBySocket.delete(evictedSocket)
    evictedSocket.destroy()
  }

  /** The least recently used connection that is idle, or else that only sends a request or reads a response. */
  #findEvictable(): Socket | undefined {
    let transferringSocket: Socket | undefined
    for (const [socket, exchanges] of this.#exchangesBySocket) {
      if (exchanges.size === 0) return socket
      if (!exchanges.values().some(({ isExecuting }) => isExecuting)) transferringSocket ??= socket
    }
    return transferringSocket
  }

  #addRequest(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request
    const exchange = new HttpExchange(socket)
    this.#exchangesByRequest.set(request, exchange)
    const exchanges = this.#exchangesBySocket.get(socket)
    if (exchanges === undefined) return exchange.close()
    this.#exchangesBySocket.delete(socket)
    this.#exchangesBySocket.set(socket, exchanges.add(exchange))
    response.once('close', () => {
      exchanges.delete(exchange)
      exchange.close()
    })
  }
}
