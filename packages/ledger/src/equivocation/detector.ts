/** Detects two blocks that one authority signed for one slot, as happens when its key runs on two nodes. */
import { EventEmitter } from 'node:events'
import { emitGuarded, fromKey, invalid, keyOf, toHex } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { formatAddress } from '../address.js'
import { decodeHeader, HEADER_BYTES, getBlockLink, verifyHeader } from '../block.js'
import { MAX_CLOCK_SKEW_MS } from '../rules/apply.js'
import type { Schedule } from '../schedule.js'
import type { Invalid } from '@chainmesh/core'

// Over an hour of slots at the default interval, in about 2 MB. Nodes that share a key conflict in the latest slots
// too.
const MAX_CACHED_HEADERS = 10_000

/** A proof is the two headers, concatenated. */
export const PROOF_BYTES: number = 2 * HEADER_BYTES

export interface Equivocation {
  /** The authority's address. */
  authority: string
  slot: number
  /** The hashes of the two blocks, in hex. */
  blocks: string[]
}

export interface EquivocationEvents {
  equivocation: [equivocation: Equivocation]
}

export interface DetectorInit {
  network: Uint8Array
  schedule: Schedule
  readWallTime: () => number
}

export class EquivocationDetector extends EventEmitter<EquivocationEvents> {
  readonly #init: DetectorInit
  readonly #headersBySlot = new LRUCache<number, string>({ max: MAX_CACHED_HEADERS })
  /** Each authority's latest equivocation. Only a later slot replaces it, so a proof crosses the network once. */
  readonly #latestProofs = new Map<string, { slot: number; proof: string }>()
  #equivocationCount = 0

  constructor(init: DetectorInit) {
    super()
    this.#init = init
  }

  /** How many equivocations have been emitted since opening. */
  get count(): number {
    return this.#equivocationCount
  }

  /** The latest slot for which the authority is known to have signed two blocks. */
  getLatestSlot(authority: string): number | undefined {
    return this.#latestProofs.get(authority)?.slot
  }

  /** One for each authority that has equivocated. */
  getProofs(): Uint8Array[] {
    return this.#latestProofs
      .values()
      .map(({ proof }) => fromKey(proof))
      .toArray()
  }

  /** Records a block of any branch, whose signature has been verified. */
  observeBlock(block: Uint8Array): void {
    const slot = decodeHeader(block)?.slot
    if (slot === undefined) return
    const header = keyOf(block.subarray(0, HEADER_BYTES))
    const cachedHeader = this.#headersBySlot.get(slot)
    if (cachedHeader === undefined) this.#headersBySlot.set(slot, header)
    else if (cachedHeader !== header && this.#isNew(slot)) this.#recordProof(slot, cachedHeader + header)
  }

  /** Verifies and records a peer's proof, of `PROOF_BYTES`. */
  addProof(proof: Uint8Array): Invalid | undefined {
    const { network, schedule } = this.#init
    const headers = splitProof(proof)
    const [slot, otherSlot] = headers.map(header => decodeHeader(header)?.slot)
    if (slot === undefined || slot !== otherSlot || keyOf(headers[0]) === keyOf(headers[1])) {
      return invalid('BAD_PROOF', 'a proof of equivocation must be two different headers of one slot')
    }
    if (!this.#isNew(slot)) return undefined
    const rejection = verifyHeader(headers[0], network, schedule) ?? verifyHeader(headers[1], network, schedule)
    if (rejection === undefined) this.#recordProof(slot, keyOf(proof))
    return rejection
  }

  /** A slot in the future is ignored, as it would hide every equivocation until then. */
  #isNew(slot: number): boolean {
    const { schedule, readWallTime } = this.#init
    const latestSlot = this.getLatestSlot(formatAddress(schedule.getAuthority(slot))) ?? -1
    return slot > latestSlot && schedule.getStartTime(slot) <= readWallTime() + MAX_CLOCK_SKEW_MS
  }

  #recordProof(slot: number, proof: string): void {
    const authority = formatAddress(this.#init.schedule.getAuthority(slot))
    const blocks = splitProof(fromKey(proof)).map(header => toHex(getBlockLink(header)!.hash))
    this.#latestProofs.set(authority, { slot, proof })
    this.#equivocationCount++
    emitGuarded<EquivocationEvents, 'equivocation'>(this, 'equivocation', [{ authority, slot, blocks }])
  }
}

function splitProof(proof: Uint8Array): [Uint8Array, Uint8Array] {
  return [proof.subarray(0, HEADER_BYTES), proof.subarray(HEADER_BYTES)]
}
