import { ChainmeshError } from '@chainmesh/core'
import { requirePositive, toPlainOptions } from '@chainmesh/core/internal'
import { parseEndpoint } from './endpoint.js'
import type { ZmqPublisherInit } from './types.js'

export interface PublisherSettings
  extends Required<Omit<ZmqPublisherInit, 'bind' | 'chain' | 'mempool'>>, Pick<ZmqPublisherInit, 'chain' | 'mempool'> {
  endpoints: string[]
}

// The full topics contain a block twice, in hex. This is enough for four maximum-size blocks in one head change.
const MAX_QUEUED_BYTES = 256 * 1024 * 1024

// Twice `MAX_QUEUED_BYTES`, so that one burst causes no overrun.
const MAX_BACKLOG_BYTES = 2 * MAX_QUEUED_BYTES

// Enough for a burst of 20,000 messages while as many are still being read.
const HIGH_WATER_MARK = 40_000

// Longer than a subscriber's pause for a garbage collection or a batch commit.
const STALL_TIMEOUT_MS = 20_000

// ZMQ's options and Node's timers have 32 bits.
const MAX_SOCKET_OPTION = 2 ** 31 - 1

/** TCP keepalive probes detect a dead peer in about a minute. The times are in seconds. */
export const KEEPALIVE_OPTIONS = {
  tcpKeepalive: 1,
  tcpKeepaliveIdle: 30,
  tcpKeepaliveInterval: 10,
  tcpKeepaliveCount: 3
} as const

export function resolvePublisherSettings(init: ZmqPublisherInit): PublisherSettings {
  const { chain, mempool, bodies = {}, sequence = false, maxBacklogBytes = MAX_BACKLOG_BYTES } = init
  const { maxQueuedBytes = MAX_QUEUED_BYTES, highWaterMark = HIGH_WATER_MARK, stallTimeoutMs = STALL_TIMEOUT_MS } = init
  requirePositive({ maxQueuedBytes, maxBacklogBytes })
  requireSocketOptions({ highWaterMark, stallTimeoutMs })
  const mempools = { ...init.mempools }
  const endpoints = [init.bind].flat().map(text => parseEndpoint(text, 'bind'))
  if (endpoints.length === 0) throw new ChainmeshError('BAD_OPTION', 'bind requires at least one endpoint, got 0')
  const limits = { maxQueuedBytes, maxBacklogBytes, highWaterMark, stallTimeoutMs }
  return { endpoints, chain, mempool, mempools, bodies: toPlainOptions(bodies), sequence, ...limits }
}

export function requireSocketOptions(options: Record<string, number>): void {
  for (const [name, value] of Object.entries(options)) {
    if (!Number.isInteger(value) || value < 1 || value > MAX_SOCKET_OPTION) {
      throw new ChainmeshError(
        'BAD_OPTION',
        `${name} must be an integer from 1 to ${MAX_SOCKET_OPTION}, got ${String(value)}`
      )
    }
  }
}
