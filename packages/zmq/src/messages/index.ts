/**
 * @packageDocumentation
 *
 * monerod's five ZMQ messages, and their lossless encoding. It loads no native module.
 *
 * @example
 *
 * ```ts
 * const notification = decodeNotification(frame)
 * if (notification.topic === 'json-full-miner_data') console.log(notification.body.already_generated_coins) // a bigint
 * encodeNotification(notification) // the same bytes as `frame`
 * ```
 */
export { decodeNotification } from './decode.js'
export { encodeNotification } from './encode.js'
export type {
  MinimalChain,
  MinimalTx,
  MoneroBlock,
  MoneroInput,
  MoneroMinerData,
  MoneroOutput,
  MoneroRingCt,
  MoneroTransaction
} from './monero.js'
export type { Encodable, FullBodies, MoneroBodies, Notification, Topic } from './notification.js'
