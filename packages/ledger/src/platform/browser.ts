/** The exports of `node.ts`, for a page or a worker. WebCrypto is asynchronous, and absent without HTTPS. */
import { ed25519 } from '@noble/curves/ed25519.js'

export function writeKeyPair(seed: Uint8Array, publicKey: Uint8Array, secretKey: Uint8Array): void {
  publicKey.set(ed25519.getPublicKey(seed))
  secretKey.set(seed)
  secretKey.set(publicKey, seed.byteLength)
}

export function writeSignature(message: Uint8Array, secretKey: Uint8Array, signature: Uint8Array): void {
  signature.set(ed25519.sign(message, secretKey.subarray(0, secretKey.byteLength / 2)))
}

export function verifySignature(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean {
  return ed25519.verify(signature, message, publicKey, { zip215: false })
}
