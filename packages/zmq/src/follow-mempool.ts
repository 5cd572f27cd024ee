/**
 * Follows a node's pool: subscribes to `sequence`, lists the pool over RPC, and applies the later events. It lists
 * again after a gap, and after each reconnection, because a restarted node's numbers may continue the old ones by
 * chance.
 */
import { ChainmeshError, hasCode, sleep, systemClock } from '@chainmesh/core'
import { parseEndpoint } from './endpoint.js'
import { MempoolMirror } from './mempool-mirror.js'
import { requireSocketOptions } from './settings.js'
import { zmqSubscriber } from './subscriber.js'
import type { MempoolChange } from './mempool-mirror.js'
import type { SequencePosition } from './types.js'

// One small call at this interval is negligible, and bounds how long the loss of the last message goes unnoticed.
const CHECK_INTERVAL_MS = 5000

// As the subscriber's longest reconnect delay.
const RETRY_DELAY_MS = 1000

const TRANSIENT_ERROR_CODES = ['RPC_UNREACHABLE', 'STARTING', 'BUSY', 'CURSOR_EXPIRED']

type ListedPosition = { [Field in keyof SequencePosition]?: SequencePosition[Field] | undefined }

/** The members of `RpcClient` that a follower uses. */
export interface MempoolSource {
  listMempool(options: { name?: string | undefined; signal?: AbortSignal }): Promise<ListedPosition & { ids: string[] }>
  call(
    method: 'mempool_list',
    params: { name?: string | undefined; limit: number },
    options: { signal?: AbortSignal }
  ): Promise<ListedPosition>
}

export interface FollowMempoolInit {
  /** An `RpcClient` for the node. */
  rpc: MempoolSource
  /** The same node's publisher, which must have `sequence` enabled. */
  endpoint: string
  /** The name of a named pool. */
  name?: string | undefined
  /** Ends the iteration. */
  signal?: AbortSignal
  /**
   * After this time without a message, the follower asks the node whether it has missed one.
   *
   * @default 5000
   */
  checkIntervalMs?: number
}

/**
 * Yields the whole pool first, and then each change. It waits for a node that is down or busy, and throws any other
 * RPC error, or `BAD_OPTION`.
 */
export function followMempool(init: FollowMempoolInit): AsyncGenerator<MempoolChange, void> {
  const { rpc, name, signal, checkIntervalMs = CHECK_INTERVAL_MS } = init
  requireSocketOptions({ checkIntervalMs })
  if (typeof rpc?.listMempool !== 'function') throw new ChainmeshError('BAD_OPTION', 'rpc must be an RpcClient')
  return followConnections({ rpc, name, signal, checkIntervalMs, endpoint: parseEndpoint(init.endpoint, 'connect') })
}

type FollowerSettings = FollowMempoolInit & { checkIntervalMs: number }

async function* followConnections(settings: FollowerSettings): AsyncGenerator<MempoolChange, void> {
  const { signal } = settings
  const mirror = new MempoolMirror(settings.name)
  const isAborted = (): boolean => signal?.aborted === true
  while (!isAborted()) {
    mirror.invalidate()
    try {
      yield* followConnection(settings, mirror)
    } catch (error) {
      if (isAborted()) return
      if (!TRANSIENT_ERROR_CODES.some(code => hasCode(error, code))) throw error
      // It rejects only if `signal` aborts, which ends the loop.
      await sleep(systemClock, RETRY_DELAY_MS, signal).catch(() => {})
    }
  }
}

/** Each connection has its own socket, so that no queued message of an earlier epoch is applied. */
async function* followConnection(
  settings: FollowerSettings,
  mirror: MempoolMirror
): AsyncGenerator<MempoolChange, void> {
  const { rpc, endpoint, name, signal, checkIntervalMs } = settings
  const subscriber = zmqSubscriber({ endpoint, topics: ['sequence'], signal })
  const messages = subscriber[Symbol.asyncIterator]()
  subscriber.on('disconnected', () => subscriber.close())
  const connected = new Promise<undefined>(resolve => subscriber.on('connected', () => resolve(undefined)))
  let nextMessage = messages.next()
  try {
    if ((await Promise.race([connected, nextMessage]))?.done === true) return
    for (;;) {
      if (mirror.needsListing) {
        const listing = await rpc.listMempool({ name, signal })
        yield mirror.applyListing(listing.ids, requirePosition(listing))
      }
      const message = await sleep(systemClock, checkIntervalMs, nextMessage)
      if (message === undefined) {
        mirror.checkPosition(requirePosition(await rpc.call('mempool_list', { name, limit: 0 }, { signal })))
        continue
      }
      if (message.done === true) return
      const change = message.value.topic === 'sequence' ? mirror.applyEvents(message.value.body) : undefined
      if (change !== undefined && change.added.length + change.removed.length > 0) yield change
      nextMessage = messages.next()
    }
  } finally {
    subscriber.close()
  }
}

function requirePosition({ epoch, seq }: ListedPosition): SequencePosition {
  if (epoch !== undefined && seq !== undefined) return { epoch, seq }
  throw new ChainmeshError(
    'BAD_OPTION',
    'the node does not publish the topic "sequence": start it with zmq.sequence, or --zmq-sequence'
  )
}
