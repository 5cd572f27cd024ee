import { Buffer } from 'node:buffer'
import { createBadNotificationError, formatFrame } from './frame.js'
import { TOPICS } from './notification.js'
import type { MinimalTx } from './monero.js'
import type { Encodable, FullBodies, Notification } from './notification.js'

/**
 * The exact inverse of `decodeNotification`. Fields are written in the order in which they are given. It does not
 * validate the body's shape, and throws `BAD_NOTIFICATION` for a value that would not round-trip.
 */
export function encodeNotification(notification: Encodable<Notification<FullBodies>>): Buffer {
  return Buffer.from(formatNotification(notification))
}

/** The frame of `encodeNotification`, as a string. */
export function formatNotification({ topic, body }: Encodable<Notification<FullBodies>>): string {
  if (!TOPICS.includes(topic)) throw createBadNotificationError(`"${String(topic)}" is not one of the five topics`)
  // The busiest topic uses `JSON.stringify` without a replacer, which is several times faster, if all integers are
  // safe.
  const plainTxs = topic === 'json-minimal-txpool_add' && Array.isArray(body) ? body.map(toPlainTx) : undefined
  if (plainTxs === undefined || plainTxs.includes(undefined)) return formatFrame(topic, body)
  return `${topic}:${JSON.stringify(plainTxs)}`
}

/** Returns `undefined` unless `tx` has exactly the four fields, in wire order, and each integer is a safe `number`. */
function toPlainTx(tx: Encodable<MinimalTx>): Encodable<MinimalTx> | undefined {
  if (typeof tx?.id !== 'string') return undefined
  const keys = Object.keys(tx)
  if (keys.length !== 4 || keys[0] !== 'id' || keys[1] !== 'blob_size' || keys[2] !== 'weight') return undefined
  const [size, weight, fee] = [toNumber(tx.blob_size), toNumber(tx.weight), toNumber(tx.fee)]
  const isSafe = Number.isSafeInteger(size) && Number.isSafeInteger(weight) && Number.isSafeInteger(fee)
  return isSafe ? { id: tx.id, blob_size: size, weight, fee } : undefined
}

function toNumber(value: bigint | number): number {
  return typeof value === 'bigint' ? Number(value) : value
}
