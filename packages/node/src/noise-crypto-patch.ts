import { Buffer } from 'node:buffer'
import { defaultCrypto } from '@libp2p/noise/crypto'
import sodium from 'sodium-native'
import type { ICryptoInterface } from '@libp2p/noise'

// The published types of sodium-native omit these two functions.
declare module 'sodium-native' {
  type Bytes = Uint8Array
  function crypto_aead_chacha20poly1305_ietf_encrypt(
    output: Bytes,
    plaintext: Bytes,
    ad: Bytes,
    unused: null,
    nonce: Bytes,
    key: Bytes
  ): number
  function crypto_aead_chacha20poly1305_ietf_decrypt_detached(
    output: Bytes,
    unused: null,
    ciphertext: Bytes,
    tag: Bytes,
    ad: Bytes,
    nonce: Bytes,
    key: Bytes
  ): void
}

const TAG_BYTES = 16

// OpenSSL, which Noise uses for large packets, is faster per byte but has a higher setup cost. They break even near
// this size.
const MAX_SODIUM_BYTES = 8 * 1024

// The size of the largest Noise packet.
const scratchBuffer = Buffer.allocUnsafe(64 * 1024)

/**
 * Noise's cipher with fewer socket writes and allocations, which cost more than the encryption. It relies on
 * undocumented behaviour of `@libp2p/noise`: that encryption is synchronous and copies its input, and that decryption
 * may write to the output buffer that Noise passes. `test/noise.test.js` fails if that changes.
 */
export const noiseCrypto: ICryptoInterface = {
  ...defaultCrypto,

  chaCha20Poly1305Encrypt(plaintext, nonce, ad, key) {
    // The default encrypts and writes each chunk of a list separately.
    const contiguousPlaintext = scratchBuffer.subarray(0, plaintext.byteLength)
    copyChunks(plaintext, contiguousPlaintext)
    if (contiguousPlaintext.byteLength > MAX_SODIUM_BYTES && 'sublist' in plaintext) {
      // For a list, unlike a `Uint8Array`, Noise appends the tag without copying the ciphertext.
      const plaintextList = plaintext.sublist(0, 0)
      plaintextList.append(contiguousPlaintext)
      return defaultCrypto.chaCha20Poly1305Encrypt(plaintextList, nonce, ad, key)
    }
    const ciphertext = Buffer.allocUnsafe(contiguousPlaintext.byteLength + TAG_BYTES)
    sodium.crypto_aead_chacha20poly1305_ietf_encrypt(ciphertext, contiguousPlaintext, ad, null, nonce, key)
    return ciphertext
  },

  // Decrypts in place at any size, which only libsodium supports. Noise passes an output buffer after the handshake.
  chaCha20Poly1305Decrypt(
    ciphertext,
    nonce,
    ad,
    key,
    plaintext = Buffer.allocUnsafe(ciphertext.byteLength - TAG_BYTES)
  ) {
    const tag = ciphertext.subarray(plaintext.byteLength)
    copyChunks(ciphertext, plaintext)
    sodium.crypto_aead_chacha20poly1305_ietf_decrypt_detached(plaintext, null, plaintext, tag, ad, nonce, key)
    return plaintext
  }
}

/** Fills `target` from the start of `source`. */
function copyChunks(source: Uint8Array | Iterable<Uint8Array>, target: Uint8Array): void {
  let offset = 0
  for (const chunk of source instanceof Uint8Array ? [source] : source) {
    const truncatedChunk = chunk.subarray(0, target.byteLength - offset)
    target.set(truncatedChunk, offset)
    offset += truncatedChunk.byteLength
  }
}
