import type { MinimalChain, MinimalTx, MoneroBlock, MoneroMinerData, MoneroTransaction } from './monero.js'

export const TOPICS = [
  'json-minimal-chain_main',
  'json-minimal-txpool_add',
  'json-full-chain_main',
  'json-full-txpool_add',
  'json-full-miner_data'
] as const

export type Topic = (typeof TOPICS)[number]

/** A chain's body types for the three full topics. */
export interface FullBodies {
  block: object
  tx: object
  minerData: object
}

export interface MoneroBodies extends FullBodies {
  block: MoneroBlock
  tx: MoneroTransaction
  minerData: MoneroMinerData
}

/** One message. Every integer in it is a `bigint`. */
export type Notification<Bodies extends FullBodies = MoneroBodies> =
  | { topic: 'json-minimal-chain_main'; body: MinimalChain }
  | { topic: 'json-minimal-txpool_add'; body: MinimalTx[] }
  | { topic: 'json-full-chain_main'; body: Array<Bodies['block']> }
  | { topic: 'json-full-txpool_add'; body: Array<Bodies['tx']> }
  | { topic: 'json-full-miner_data'; body: Bodies['minerData'] }

/** A value as the encoder accepts it: an integer may also be a safe `number`. */
export type Encodable<Value> = Value extends bigint
  ? bigint | number
  : Value extends ReadonlyArray<infer Item>
    ? ReadonlyArray<Encodable<Item>>
    : Value extends object
      ? { [Key in keyof Value]: Encodable<Value[Key]> }
      : Value
