/**
 * Manifest signatures, which let nodes forward a large block's chunks before they have the whole block. A signature is
 * the slot, followed by the signature of that slot's authority.
 */
import { Buffer } from 'node:buffer'
import { asBuffer, equalBytes, invalid, keyOf, obsolete } from '@chainmesh/core'
import { COUNTER_BYTES, decodeHeader, verifyBlock } from './block.js'
import { SIGNATURE_BYTES } from './keys/key-pair.js'
import { refuseFutureSlot } from './rules/apply.js'
import { SignedRecord } from './signature.js'
import type { KeyPair } from './keys/key-pair.js'
import type { Schedule } from './schedule.js'
import type { Rejection } from '@chainmesh/core'

const MANIFEST_ID_BYTES = 32
const MANIFEST_SIGNATURE_BYTES = COUNTER_BYTES + SIGNATURE_BYTES

// An honest authority signs one. The second lets both blocks of an equivocation spread, so that it is detected.
const MAX_MANIFESTS_PER_SLOT = 2

// Far above the time that a manifest takes to cross a network, plus the clock skew by which the newest slot may lead.
const MAX_SLOT_AGE_MS = 10_000

/** The record is the manifest's id, followed by the manifest signature. */
const signedManifest = new SignedRecord('chainmesh manifest', MANIFEST_ID_BYTES + MANIFEST_SIGNATURE_BYTES)

/** Signs the manifests of blocks that were signed by one of this node's keys. */
export class ManifestSigner {
  readonly #network: Uint8Array
  readonly #schedule: Schedule
  readonly #keys = new Set<KeyPair>()

  constructor(network: Uint8Array, schedule: Schedule) {
    this.#network = network
    this.#schedule = schedule
  }

  /** A proposer adds its key while it runs. The secret is not copied, so the caller still disposes of it. */
  addKey(key: KeyPair): void {
    this.#keys.add(key)
  }

  removeKey(key: KeyPair): void {
    this.#keys.delete(key)
  }

  /** The `signManifest` rule. */
  sign(block: Uint8Array, manifestId: Uint8Array): Uint8Array | undefined {
    const slot = decodeHeader(block)?.slot
    if (slot === undefined || manifestId.byteLength !== MANIFEST_ID_BYTES) return undefined
    const authority = this.#schedule.getAuthority(slot)
    const key = this.#keys.values().find(({ publicKey }) => equalBytes(publicKey, authority))
    if (key === undefined || verifyBlock(block, this.#network, this.#schedule) !== undefined) return undefined
    // Unpooled, as the result is a view of it.
    const record = Buffer.alloc(MANIFEST_ID_BYTES + MANIFEST_SIGNATURE_BYTES)
    record.set(manifestId)
    record.writeUIntBE(slot, MANIFEST_ID_BYTES, COUNTER_BYTES)
    signedManifest.sign(record, this.#network, key)
    return record.subarray(MANIFEST_ID_BYTES)
  }
}

export interface ManifestVerifierInit {
  network: Uint8Array
  schedule: Schedule
  readWallTime: () => number
  readHeadSlot: () => number
}

/**
 * Passes at most `MAX_MANIFESTS_PER_SLOT` manifests for each recent slot. A slot's age is measured from the head or the
 * newest manifest, not from the local clock, so a node whose clock is ahead still receives blocks.
 */
export class ManifestVerifier {
  readonly #init: ManifestVerifierInit
  readonly #maxAgeSlots: number
  /** The ids that passed, for at most `#maxAgeSlots + 1` slots. */
  readonly #idsBySlot = new Map<number, string[]>()
  #oldestSlot = 0

  constructor(init: ManifestVerifierInit) {
    this.#init = init
    this.#maxAgeSlots = Math.ceil(MAX_SLOT_AGE_MS / init.schedule.intervalMs)
  }

  /** The `verifyManifest` rule. Only a bad signature is `invalid`: all else depends on this node's clock and history. */
  verify(manifestId: Uint8Array, signature: Uint8Array): Rejection | undefined {
    const { network, schedule, readWallTime } = this.#init
    if (manifestId.byteLength !== MANIFEST_ID_BYTES || signature.byteLength !== MANIFEST_SIGNATURE_BYTES) {
      return invalid(
        'BAD_ENCODING',
        `expected a manifest id of ${MANIFEST_ID_BYTES} bytes and a signature of ${MANIFEST_SIGNATURE_BYTES}, ` +
          `got ${manifestId.byteLength} and ${signature.byteLength}`
      )
    }
    const slot = asBuffer(signature).readUIntBE(0, COUNTER_BYTES)
    if (!signedManifest.verify(Buffer.concat([manifestId, signature]), network, schedule.getAuthority(slot))) {
      return invalid('WRONG_AUTHORITY', `the manifest is not signed by the authority of slot ${slot} on this network`)
    }
    return refuseFutureSlot(slot, schedule, readWallTime()) ?? this.#admitManifest(slot, keyOf(manifestId))
  }

  #admitManifest(slot: number, id: string): Rejection | undefined {
    const ids = this.#idsBySlot.get(slot) ?? []
    if (ids.includes(id)) return undefined
    if (ids.length >= MAX_MANIFESTS_PER_SLOT)
      return obsolete('TOO_MANY_MANIFESTS', `slot ${slot} already has ${MAX_MANIFESTS_PER_SLOT} manifests`)
    // Reading the head copies a block, which a replayed manifest must not cause.
    if (slot >= this.#oldestSlot) this.#advanceWindow(Math.max(slot, this.#init.readHeadSlot()))
    if (slot < this.#oldestSlot)
      return obsolete('STALE_SLOT', `slot ${slot} is before ${this.#oldestSlot}, the oldest that takes manifests`)
    this.#idsBySlot.set(slot, [...ids, id])
    return undefined
  }

  #advanceWindow(newestSlot: number): void {
    this.#oldestSlot = Math.max(this.#oldestSlot, newestSlot - this.#maxAgeSlots)
    for (const slot of this.#idsBySlot.keys()) if (slot < this.#oldestSlot) this.#idsBySlot.delete(slot)
  }
}
