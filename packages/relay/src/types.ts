import type { RelaySettings } from './settings.js'
import type { Emits, MaybePromise, ProtocolComponents, RequestOptions, Verdict } from '@chainmesh/core'
import type { Arrival, Intake, PoolIntake, Source, WaitingLimits } from '@chainmesh/intake'

export interface RelayCounts {
  /** Items accepted and forwarded. */
  forwarded: number
  /** Bodies received, duplicates included. */
  bodies: number
  duplicates: number
  pulls: number
}

export interface RelayEvents {
  /** Emitted once for each item, whether received or published. */
  accepted: [arrivals: Arrival[]]
  /** `peer` may have missed items, as it lagged behind the log or its channel failed. */
  missed: [peer: string]
  /**
   * Only on a `relay()`: `validate` threw (`PORT_FAILURE`), and peers' messages are retried for two minutes. For
   * transactions and blocks, intake emits it.
   */
  failure: [error: Error]
  /** Only on a `relay()`: `validate` has accepted a message that `source.peer` sent with `send`. Without a listener, the node takes no such message. */
  direct: [arrival: Arrival]
}

export interface Relay extends Emits<RelayEvents> {
  /** Validates `items` like those from a peer, forwards the accepted ones, and returns one verdict for each. */
  publish(items: readonly Uint8Array[], ids?: readonly Uint8Array[]): Promise<Verdict[]>
  /** Cumulative counters since the relay started. */
  readonly counts: RelayCounts
}

export interface TxRelay extends Relay {
  /**
   * Returns whether a peer or a block has the accepted transaction `tx`: false after `timeoutMs`, or immediately if
   * there is no peer. With a `timeoutMs` of 0 it sends nothing, and reports a confirmation received since an earlier
   * call.
   */
  waitForDelivery(tx: Uint8Array, timeoutMs: number): Promise<boolean>
  /** Returns whether the local pool has `tx`. */
  isPooled(tx: Uint8Array): Promise<boolean>
  /** Stops this node from sending a transaction that is early or has left the pool. Returns false if `tx` is pooled. */
  withdraw(tx: Uint8Array): Promise<boolean>
}

/** A number and a bigint of equal value are one key. */
export type RetentionKey = string | number | bigint | Uint8Array

export interface RetentionLimits {
  /**
   * The number of retained messages. A message counts once for each of its keys.
   *
   * @default 16384
   */
  maxCount: number
  /** @default 32 MiB, or `maxItemBytes` if that is larger */
  maxBytes: number
}

export interface MessageRelay extends Relay {
  /**
   * Publishes `items`, and adds the `accepted` and `known` ones to those retained under `key`. Until `release(key)`,
   * they are offered to every peer that lacks them. Past a limit, an item is `refused` as `RETENTION_FULL`, and is
   * neither published nor retained. For items that this node has accepted, it does not validate, and does not reject.
   */
  retain(key: RetentionKey, items: readonly Uint8Array[]): Promise<Verdict[]>
  /** Ends the retention of every message under `key`, unless it has another key. Returns their number. */
  release(key: RetentionKey): number
  /** What counts towards the retention limits. */
  readonly retained: { count: number; bytes: number }
  /**
   * Sends `item` to `peer` alone, and returns the outcome of its `validate`. It is not deduplicated or forwarded.
   * Rejects with `NOT_CONNECTED`, `UNSUPPORTED_PROTOCOL`, `TOO_LARGE`, `NOT_RUNNING`, or as `RequestResponse.request`.
   */
  send(peer: string, item: Uint8Array, options?: RequestOptions): Promise<Verdict['outcome']>
  /**
   * Retries the `early` items whose last missing dependency keys are among `keys`. An accepted item provides its own
   * id.
   */
  provide(keys: readonly Uint8Array[]): void
}

export interface RelayInit extends Partial<RelaySettings> {
  /** The `<name>` in the protocol's id, `/<prefix>/<name>/1.0.0`. */
  name: string
  /**
   * Returns one verdict for each item; `sources[i]` sent `items[i]`. Recently accepted items are not validated again.
   */
  validate: (items: Uint8Array[], sources: Source[]) => MaybePromise<Verdict[]>
  /**
   * A hash of every byte of an item, 8 bytes long or more.
   *
   * @default SHA-256
   */
  id?: (item: Uint8Array) => Uint8Array
  /**
   * A larger item is refused. Peers are told the limit.
   *
   * @default 1 MiB
   */
  maxItemBytes?: number
  early?: Partial<WaitingLimits>
  retention?: Partial<RetentionLimits>
}

export interface TxRelayInit extends Partial<RelaySettings> {
  /** The message type, as given to its `intake`. The protocol's id is then `/<prefix>/tx-relay/<name>/1.0.0`. */
  name?: string
}

export interface TxRelayComponents extends ProtocolComponents {
  /** The intake of the relay's message type may have any key. */
  intake?: PoolIntake
}

export interface ChainRelayComponents extends ProtocolComponents {
  intake: Intake
}
