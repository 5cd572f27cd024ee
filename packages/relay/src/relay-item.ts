import { mix32 } from '@chainmesh/core/internal'

const NO_HOLDERS: readonly string[] = []

/** The state of a received item, until it is accepted or evicted. */
export class RelayItem {
  /** The first four bytes of the id, and of the short id on every link. */
  readonly prefix: number
  // The remaining bytes of the id, XOR-folded into three words.
  readonly idWord0: number = 0
  readonly idWord1: number = 0
  readonly idWord2: number = 0

  /** The outgoing label, which identifies the item's path to peers. */
  label: number = 0
  /** The earliest time at which any link delivered the item, or could have pushed it. */
  earliestArrivalAt: number = Infinity
  /** The time of the first verdict other than `accepted`. */
  rejectedAt: number = Infinity
  /** From this time on, an announcement of the item causes a pull again. */
  retryAt: number = Infinity
  wasPulled: boolean = false
  /** Whether the item is pushed regardless of the routes. */
  isFlooded: boolean = false
  /** The peers known to have the item. */
  holders: readonly string[] = NO_HOLDERS
  /** The next item in the collision chain of `UnacceptedItems`. */
  nextWithPrefix: RelayItem | undefined

  constructor(id: Uint8Array) {
    this.prefix = readInt32LE(id, 0)
    for (let offset = 4; offset < id.byteLength; offset += 12) {
      this.idWord0 ^= readInt32LE(id, offset)
      this.idWord1 ^= readInt32LE(id, offset + 4)
      this.idWord2 ^= readInt32LE(id, offset + 8)
    }
  }

  getChecksum(salt: number): number {
    return computeChecksum(salt, this.idWord0, this.idWord1, this.idWord2)
  }

  addHolder(peer: string): void {
    // Most items have one holder, and `push` would reserve capacity for 17.
    if (this.holders.length === 0) this.holders = [peer]
    else if (!this.holders.includes(peer)) this.holders = [...this.holders, peer]
  }
}

/**
 * The second half of a short id. Only the two ends of a link know `salt`, so no attacker can cause a collision on all
 * links.
 */
export function computeChecksum(salt: number, idWord0: number, idWord1: number, idWord2: number): number {
  return mix32(mix32(mix32(salt ^ idWord0) ^ idWord1) ^ idWord2)
}

/** The result is signed, so that V8 stores it as a small integer. Bytes past the end read as zero. */
export function readInt32LE(bytes: Uint8Array, offset: number): number {
  return offset + 4 <= bytes.length
    ? bytes[offset]! | (bytes[offset + 1]! << 8) | (bytes[offset + 2]! << 16) | (bytes[offset + 3]! << 24)
    : (bytes[offset] ?? 0) | ((bytes[offset + 1] ?? 0) << 8) | ((bytes[offset + 2] ?? 0) << 16)
}
