/** The messages between the publisher and its I/O thread. */
import type { ZmqDrop, ZmqTopic } from '../types.js'

export interface SocketSettings {
  endpoints: readonly string[]
  topics: readonly ZmqTopic[]
  highWaterMark: number
  maxBacklogBytes: number
  stallTimeoutMs: number
}

export interface SocketWorkerData {
  settings: SocketSettings
  /**
   * A counter in shared memory, so that a request stops counting against `maxQueuedBytes` before a subscriber can have
   * read all of it.
   */
  distributedBytes: BigUint64Array
}

export type SocketRequest =
  /** Each text is a whole message: a topic, a colon and JSON. */
  { type: 'publish'; texts: string[]; byteLength: number } | { type: 'close' }

export type SocketEvent =
  | { type: 'bound'; endpoints: string[] }
  | { type: 'bindFailed'; endpoint: string; reason: string }
  | { type: 'topicsChanged'; topics: ZmqTopic[] }
  | { type: 'dropped'; drop: ZmqDrop; count: number }
  | { type: 'overrun'; backlogBytes: number }
