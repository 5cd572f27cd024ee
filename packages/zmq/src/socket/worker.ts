/**
 * The publisher's I/O thread, which continues to write while the main thread is busy.
 *
 * It implements ZMTP itself. libzmq's PUB socket bounds a subscriber's queue only in messages, does not report drops,
 * and cannot disconnect a single subscriber, so a byte limit could not be enforced without affecting fast subscribers.
 */
import { on } from 'node:events'
import { createServer } from 'node:net'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { parentPort, workerData } from 'node:worker_threads'
import { asError } from '@chainmesh/core/internal/errors'
import { MessageDistributor } from './message-distributor.js'
import { bindEndpoint } from './listen.js'
import type { SocketEvent, SocketRequest, SocketWorkerData } from './worker-messages.js'
import type { Server } from 'node:net'

// The time for the last messages to be written after a stop, and the longest that a stalled subscriber can delay it.
const LINGER_MS = 250

// A burst is distributed in slices of about one socket buffer, between which a fast subscriber can read.
const SLICE_BYTES = 128 * 1024

const port = parentPort!
const { settings, distributedBytes }: SocketWorkerData = workerData
const distributor = new MessageDistributor(settings, emitEvent)
const servers: Server[] = []

function emitEvent(event: SocketEvent): void {
  port.postMessage(event)
}

async function bindEndpoints(): Promise<boolean> {
  const endpoints: string[] = []
  for (const endpoint of settings.endpoints) {
    // A failed accept, as when the process is out of file descriptors, leaves the server listening.
    const server = createServer(socket => {
      distributor.acceptSocket(socket)
    }).on('error', () => {})
    servers.push(server)
    try {
      endpoints.push(await bindEndpoint(server, endpoint))
    } catch (error) {
      emitEvent({ type: 'bindFailed', endpoint, reason: asError(error).message })
      return false
    }
  }
  emitEvent({ type: 'bound', endpoints })
  return true
}

async function serveRequests(): Promise<void> {
  let [sliceBytes, sliceMessageCount] = [0, 0]
  let flushImmediate: NodeJS.Immediate | undefined
  const endSlice = (): void => {
    distributor.flush()
    sliceBytes = sliceMessageCount = 0
    flushImmediate = undefined
  }
  for await (const [request] of on(port, 'message') as AsyncIterable<[SocketRequest]>) {
    if (request.type === 'close') return
    for (const text of request.texts) {
      if (sliceBytes >= SLICE_BYTES || 2 * sliceMessageCount >= settings.highWaterMark) await yieldToEventLoop()
      distributor.distributeMessage(text)
      sliceBytes += text.length
      sliceMessageCount++
      flushImmediate ??= setImmediate(endSlice)
    }
    Atomics.add(distributedBytes, 0, BigInt(request.byteLength))
  }
}

if (await bindEndpoints()) await serveRequests()
// The thread exits when the last connection closes.
for (const server of servers) server.close()
distributor.end(LINGER_MS)
