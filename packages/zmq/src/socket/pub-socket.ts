/** The main thread's handle on the publisher's I/O thread. */
import { Buffer } from 'node:buffer'
import { Worker } from 'node:worker_threads'
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import type { ZmqDrop, ZmqTopic } from '../types.js'
import type { SocketEvent, SocketRequest, SocketSettings, SocketWorkerData } from './worker-messages.js'

export interface PubSocketListener {
  onTopicsChanged(topics: ZmqTopic[]): void
  onDropped(drop: ZmqDrop): void
  onOverrun(backlogBytes: number): void
  /** The thread has failed, and nothing more is published. */
  onFailure(error: Error): void
}

export class PubSocket {
  /** Resolves with the endpoints as bound. Rejects with `ZMQ_BIND_FAILED`. */
  readonly boundEndpoints: Promise<string[]>
  readonly #worker: Worker
  readonly #exitPromise: Promise<unknown>
  readonly #maxQueuedBytes: number
  readonly #listener: PubSocketListener
  #batch: (SocketRequest & { type: 'publish' }) | undefined
  readonly #distributedBytes = new BigUint64Array(new SharedArrayBuffer(BigUint64Array.BYTES_PER_ELEMENT))
  #acceptedBytes = 0

  constructor(settings: SocketSettings, maxQueuedBytes: number, listener: PubSocketListener) {
    this.#maxQueuedBytes = maxQueuedBytes
    this.#listener = listener
    const workerData: SocketWorkerData = { settings, distributedBytes: this.#distributedBytes }
    // Some of the application's flags, such as --input-type, are errors in a worker.
    this.#worker = new Worker(new URL('worker.js', import.meta.url), { workerData, execArgv: [] })
    this.#exitPromise = new Promise(resolve => this.#worker.once('exit', resolve))
    this.boundEndpoints = new Promise((resolve, reject) => {
      const rejectBind = (endpoint: string, reason: string): void => {
        reject(new ChainmeshError('ZMQ_BIND_FAILED', printable(`cannot publish on ${endpoint}: ${reason}`, 1000)))
      }
      let isBound = false
      this.#worker.on('error', error => {
        if (isBound) listener.onFailure(asError(error))
        else rejectBind(settings.endpoints.join(', '), asError(error).message)
      })
      this.#worker.on('message', (event: SocketEvent) => {
        if (event.type === 'bindFailed') return rejectBind(event.endpoint, event.reason)
        if (event.type !== 'bound') return this.#handleEvent(event)
        isBound = true
        resolve(event.endpoints)
      })
    })
  }

  /** Returns false, and reports a drop, if `text` would exceed `maxQueuedBytes`. Texts of one tick share a request. */
  send(topic: ZmqTopic, text: string): boolean {
    const byteLength = Buffer.byteLength(text)
    const queuedBytes = this.#acceptedBytes - Number(Atomics.load(this.#distributedBytes, 0))
    if (queuedBytes + byteLength > this.#maxQueuedBytes) {
      const reason = `a message of ${byteLength} bytes would exceed maxQueuedBytes (${this.#maxQueuedBytes}): ${queuedBytes} bytes are queued`
      this.#listener.onDropped({ topic, code: 'QUEUE_FULL', reason })
      return false
    }
    if (this.#batch === undefined) {
      this.#batch = { type: 'publish', texts: [], byteLength: 0 }
      queueMicrotask(() => {
        this.#postBatch()
      })
    }
    this.#batch.texts.push(text)
    this.#batch.byteLength += byteLength
    this.#acceptedBytes += byteLength
    return true
  }

  /** Resolves once the last messages have been written and the endpoints are unbound. */
  async close(): Promise<void> {
    this.#postBatch()
    this.#worker.postMessage({ type: 'close' } satisfies SocketRequest)
    await this.#exitPromise
  }

  #postBatch(): void {
    if (this.#batch !== undefined) this.#worker.postMessage(this.#batch)
    this.#batch = undefined
  }

  #handleEvent(event: Exclude<SocketEvent, { type: 'bound' | 'bindFailed' }>): void {
    if (event.type === 'topicsChanged') this.#listener.onTopicsChanged(event.topics)
    else if (event.type === 'overrun') this.#listener.onOverrun(event.backlogBytes)
    else for (let index = 0; index < event.count; index++) this.#listener.onDropped(event.drop)
  }
}
