import { ChainmeshError } from '@chainmesh/core'
import { allocateZeroed } from '@chainmesh/core/internal'
import { asSecret } from '@chainmesh/core/internal/secrets'
import { writeKeyPair, writeSignature } from '#platform'
import { formatAddress, PUBLIC_KEY_BYTES } from '../address.js'

export const SEED_BYTES = 32
export const SIGNATURE_BYTES = 64

/**
 * An Ed25519 key of an account or an authority. Logging or serialising it does not reveal the secret. Declare it with
 * `using` to zero the secret at the end of the scope.
 */
export class KeyPair implements Disposable {
  readonly publicKey: Uint8Array = allocateZeroed(PUBLIC_KEY_BYTES)
  readonly #secretKey = allocateZeroed(SEED_BYTES + PUBLIC_KEY_BYTES)
  #isDisposed = false

  /** The same 32 bytes always give the same key. */
  constructor(seed: Uint8Array) {
    if (seed.byteLength !== SEED_BYTES)
      throw new ChainmeshError('BAD_SEED', `a seed has ${SEED_BYTES} bytes, not ${seed.byteLength}`)
    writeKeyPair(seed, this.publicKey, this.#secretKey)
  }

  get address(): string {
    return formatAddress(this.publicKey)
  }

  sign(message: Uint8Array): Uint8Array {
    // Unpooled: cloning a pooled `Buffer` copies its whole `ArrayBuffer`, including uninitialised memory.
    const signature = allocateZeroed(SIGNATURE_BYTES)
    writeSignature(message, this.#getSecretKey(), signature)
    return signature
  }

  /** A copy of the secret, outside Node's buffer pool. Zero it after use. */
  exportSeed(): Uint8Array {
    const seed = allocateZeroed(SEED_BYTES)
    seed.set(this.#getSecretKey().subarray(0, SEED_BYTES))
    return seed
  }

  /** Zeroes the secret. `sign` and `exportSeed` then throw `KEY_DISPOSED`. */
  [Symbol.dispose](): void {
    this.#secretKey.fill(0)
    this.#isDisposed = true
  }

  #getSecretKey(): Uint8Array {
    if (this.#isDisposed) throw new ChainmeshError('KEY_DISPOSED', `the key of ${this.address} is disposed`)
    return this.#secretKey
  }
}

export function generateKey(): KeyPair {
  using seed = asSecret(crypto.getRandomValues(new Uint8Array(SEED_BYTES)))
  return new KeyPair(seed)
}
