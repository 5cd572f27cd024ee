/** Ed25519 on libsodium. `browser.ts` has the same exports. A secret key is the seed followed by the public key. */
import { asBuffer } from '@chainmesh/core'
import sodium from 'sodium-native'

export function writeKeyPair(seed: Uint8Array, publicKey: Uint8Array, secretKey: Uint8Array): void {
  sodium.crypto_sign_seed_keypair(asBuffer(publicKey), asBuffer(secretKey), asBuffer(seed))
}

export function writeSignature(message: Uint8Array, secretKey: Uint8Array, signature: Uint8Array): void {
  sodium.crypto_sign_detached(asBuffer(signature), asBuffer(message), asBuffer(secretKey))
}

export function verifySignature(signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array): boolean {
  return sodium.crypto_sign_verify_detached(asBuffer(signature), asBuffer(message), asBuffer(publicKey))
}
