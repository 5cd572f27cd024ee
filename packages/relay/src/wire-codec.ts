import type { TransferProgress } from './transfer-progress.js'
import type { Arrival, Source } from '@chainmesh/intake'
import type { Startable } from '@libp2p/interface'

export interface EncodedItem {
  body: Uint8Array
  /** If set, only these peers are offered the body, even if the item has been forwarded before. */
  recipients?: ReadonlySet<string> | undefined
}

export interface DecodedItem {
  /**
   * Undefined if the body describes an item above the local limit, or one that will arrive by another protocol. Then
   * `id` is set, but is not verified.
   */
  item: Uint8Array | undefined
  /** Set if decoding has verified the id, which avoids hashing the item again. */
  id?: Uint8Array
}

/** Converts between an item and the body that represents it in an offer. */
export interface WireCodec extends Startable {
  /** The maximum number of bytes that `encode` adds to an item. */
  readonly overheadBytes: number
  /** Encodes an accepted item. Never rejects. */
  encode(arrival: Arrival): Promise<EncodedItem>
  /**
   * May request more data from peers, and records that in `progress`. A rejection closes the channel of `peer`, and the
   * items that it announced are pulled from other peers.
   */
  decode(body: Uint8Array, peer: string, progress: TransferProgress): Promise<DecodedItem>
  /** The source under which the items of `peer` are validated. */
  getSource(peer: string): Source
  /** Resolves once peers need nothing more from the codec's own protocols. */
  flush(): Promise<void>
}
