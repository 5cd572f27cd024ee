import { allocateZeroed, writeLatin1 } from '@chainmesh/core/internal'
import { verifySignature } from '#platform'
import { SIGNATURE_BYTES } from './keys/key-pair.js'
import type { KeyPair } from './keys/key-pair.js'

/**
 * Signs and verifies records that end in their signature. The signed message starts with `purpose` and the network, so
 * that a signature cannot be replayed for another purpose or network.
 */
export class SignedRecord {
  // Reused for every record, as checking signatures is the ledger's hottest path.
  readonly #message: Uint8Array
  readonly #networkOffset: number
  readonly #bodyOffset: number
  readonly #bodyBytes: number

  constructor(purpose: string, recordBytes: number) {
    this.#networkOffset = purpose.length
    this.#bodyOffset = this.#networkOffset + 32
    this.#bodyBytes = recordBytes - SIGNATURE_BYTES
    this.#message = allocateZeroed(this.#bodyOffset + this.#bodyBytes)
    writeLatin1(purpose, this.#message)
  }

  /** Fills in the record's signature. */
  sign(record: Uint8Array, network: Uint8Array, key: KeyPair): void {
    record.set(key.sign(this.#buildMessage(record, network)), this.#bodyBytes)
  }

  verify(record: Uint8Array, network: Uint8Array, publicKey: Uint8Array): boolean {
    const signature = record.subarray(this.#bodyBytes, this.#bodyBytes + SIGNATURE_BYTES)
    return verifySignature(signature, this.#buildMessage(record, network), publicKey)
  }

  #buildMessage(record: Uint8Array, network: Uint8Array): Uint8Array {
    this.#message.set(network, this.#networkOffset)
    this.#message.set(record.subarray(0, this.#bodyBytes), this.#bodyOffset)
    return this.#message
  }
}
