import { ChainmeshError, keyOf } from '@chainmesh/core'
import type { RetentionKey, RetentionLimits } from '../types.js'

export interface RetainedMessage {
  readonly id: Uint8Array
  readonly item: Uint8Array
  /** The encoded keys that retain it. It is deleted with the last. */
  readonly keys: Set<string>
  /** It is offered to peers only once the local node has accepted it. */
  isAccepted: boolean
}

/** Throws `BAD_PARAMS`. */
export function encodeRetentionKey(key: RetentionKey): string {
  if (key instanceof Uint8Array) return `bytes:${keyOf(key)}`
  if (typeof key === 'string') return `string:${key}`
  if (typeof key === 'number' || typeof key === 'bigint') return `number:${key}`
  throw new ChainmeshError('BAD_PARAMS', `key must be a string, number, bigint or Uint8Array, got ${typeof key}`)
}

/** The retained messages, by key. A message under several keys is stored once, and counts once for each in `maxCount`. */
export class RetentionStore {
  readonly limits: RetentionLimits
  readonly #messagesById = new Map<string, RetainedMessage>()
  readonly #messagesByKey = new Map<string, Set<RetainedMessage>>()
  #entryCount: number = 0
  #byteCount: number = 0

  constructor(limits: RetentionLimits) {
    this.limits = limits
  }

  get usage(): { count: number; bytes: number } {
    return { count: this.#entryCount, bytes: this.#byteCount }
  }

  /** Oldest first. */
  listAccepted(): RetainedMessage[] {
    return [...this.#messagesById.values()].filter(({ isAccepted }) => isAccepted)
  }

  listMessages(key: string): RetainedMessage[] {
    return [...(this.#messagesByKey.get(key) ?? [])]
  }

  /** Copies `id` and `item`. Returns `undefined` if that would exceed a limit. */
  addMessage(key: string, id: Uint8Array, item: Uint8Array): RetainedMessage | undefined {
    let message = this.#messagesById.get(keyOf(id))
    if (message?.keys.has(key) === true) return message
    if (this.#entryCount >= this.limits.maxCount) return undefined
    if (message === undefined) {
      if (this.#byteCount + item.length > this.limits.maxBytes) return undefined
      message = { id: new Uint8Array(id), item: new Uint8Array(item), keys: new Set(), isAccepted: false }
      this.#messagesById.set(keyOf(id), message)
      this.#byteCount += item.length
    }
    message.keys.add(key)
    this.#messagesByKey.getOrInsertComputed(key, () => new Set()).add(message)
    this.#entryCount++
    return message
  }

  removeMessage(key: string, message: RetainedMessage): void {
    if (!message.keys.delete(key)) return
    const messages = this.#messagesByKey.get(key)!
    messages.delete(message)
    if (messages.size === 0) this.#messagesByKey.delete(key)
    this.#entryCount--
    if (message.keys.size > 0) return
    this.#messagesById.delete(keyOf(message.id))
    this.#byteCount -= message.item.length
  }
}
