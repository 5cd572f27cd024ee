import { readFile } from 'node:fs/promises'
import { asBuffer, asError, ChainmeshError, printable, toHex } from '@chainmesh/core'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import { decodeSecretJson } from '@chainmesh/core/internal/json'
import { asSecret, encodeSecret, parseSecretHex } from '@chainmesh/core/internal/secrets'
import { privateKeyFromProtobuf, privateKeyFromRaw } from '@libp2p/crypto/keys'
import sodium from 'sodium-native'
import type { PrivateKey } from '@libp2p/interface'

const FORMAT_VERSION = 1

// The header of libp2p's `PrivateKey` message: Type = Ed25519, and a data length of 64. libp2p's encoder would copy the
// key into Node's buffer pool.
const ED25519_PROTOBUF_PREFIX = '08011240'

/** Generates an Ed25519 key. libp2p's `generateKeyPair` would leave a copy in Node's buffer pool. */
export function generateIdentity(): PrivateKey {
  using secretKey = asSecret(new Uint8Array(sodium.crypto_sign_SECRETKEYBYTES))
  sodium.crypto_sign_keypair(asBuffer(new Uint8Array(sodium.crypto_sign_PUBLICKEYBYTES)), asBuffer(secretKey))
  return privateKeyFromRaw(secretKey)
}

/**
 * Loads the key in the file at `path`. A missing file is created with mode 0o600. An unreadable file is never replaced:
 * it throws `BAD_IDENTITY`.
 */
export async function loadIdentity(path: string): Promise<PrivateKey> {
  try {
    const contents = await readFile(path).catch(async (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT') throw error
      await createIdentityFile(path)
      return readFile(path)
    })
    return decodeSecretJson(contents, FORMAT_VERSION, decodePrivateKey)
  } catch (cause) {
    throw new ChainmeshError(
      'BAD_IDENTITY',
      printable(`cannot use the identity file ${path}: ${asError(cause).message}`, 1000),
      { cause }
    )
  }
}

async function createIdentityFile(path: string): Promise<void> {
  using secretKey = asSecret(generateIdentity().raw)
  const privateKey = ED25519_PROTOBUF_PREFIX + toHex(secretKey)
  using contents = encodeSecret(`${JSON.stringify({ version: FORMAT_VERSION, privateKey })}\n`)
  // `EEXIST` means that another process has just created the file, whose key is then used.
  await writeFileAtomically(path, contents).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error
  })
}

function decodePrivateKey(fields: Record<string, unknown>): PrivateKey {
  const message = parseSecretHex(String(fields.privateKey))
  const key = privateKeyFromProtobuf(message)
  // An Ed25519 key is copied out of the message, but a secp256k1 key is a view of it.
  if (key.raw.buffer !== message.buffer) message.fill(0)
  return key
}
