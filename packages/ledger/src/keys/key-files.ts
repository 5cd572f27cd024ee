import assert from 'node:assert'
import { Buffer } from 'node:buffer'
import { randomBytes } from 'node:crypto'
import { stat } from 'node:fs/promises'
import { promisify } from 'node:util'
import { asBuffer, asError, ChainmeshError, parseHex, printable, toHex } from '@chainmesh/core'
import { asSecret, encodeSecret, parseSecretHex } from '@chainmesh/core/internal/secrets'
import sodium from 'sodium-native'
import { formatAddress, parseAddress } from '../address.js'
import { readPrivateFile, writePrivateFile } from '../private-file.js'
import { KeyPair, SEED_BYTES } from './key-pair.js'
import type { SecretBytes } from '@chainmesh/core/internal/secrets'

// Argon2id as RFC 9106 recommends for constrained memory. The parameters are part of the file format.
const ARGON2_PASSES = 3
const ARGON2_MEMORY_BYTES = 64 * 1024 * 1024

const BOX_BYTES = SEED_BYTES + sodium.crypto_secretbox_MACBYTES

/** Encrypts the key into a new file. Fails with `EMPTY_PASSPHRASE`, `KEY_EXISTS` or `BAD_KEY_FILE`. */
export async function saveAccountKey(path: string, key: KeyPair, passphrase: string): Promise<void> {
  if (passphrase === '') throw new ChainmeshError('EMPTY_PASSPHRASE', 'passphrase must not be empty')
  const salt = randomBytes(sodium.crypto_pwhash_SALTBYTES)
  const nonce = randomBytes(sodium.crypto_secretbox_NONCEBYTES)
  const box = Buffer.alloc(BOX_BYTES)
  using seed = asSecret(key.exportSeed())
  using boxKey = await deriveBoxKey(passphrase, salt)
  sodium.crypto_secretbox_easy(box, asBuffer(seed), nonce, asBuffer(boxKey))
  const fields = { kind: 'account', address: key.address, salt: toHex(salt), nonce: toHex(nonce), box: toHex(box) }
  await withKeyFile(path, async () => writePrivateFile(path, fields))
}

/**
 * Tries `passphrase` as given, then without trailing white space.
 * Fails with `WRONG_PASSPHRASE`, `NO_KEY` or `BAD_KEY_FILE`.
 */
export async function loadAccountKey(path: string, passphrase: string): Promise<KeyPair> {
  return withKeyFile(path, async () => {
    const { address, salt, nonce, box } = await readPrivateFile(path, decodeAccountFile)
    using seed = asSecret(Buffer.alloc(SEED_BYTES))
    for (const candidate of new Set([passphrase, passphrase.trimEnd()])) {
      using boxKey = await deriveBoxKey(candidate, salt)
      if (sodium.crypto_secretbox_open_easy(asBuffer(seed), box, nonce, asBuffer(boxKey)))
        return createVerifiedKey(address, seed)
    }
    throw new ChainmeshError('WRONG_PASSPHRASE', `the passphrase does not unlock ${address}`)
  })
}

/** Needs no passphrase. Fails with `NO_KEY` or `BAD_KEY_FILE`. */
export async function readAccountAddress(path: string): Promise<string> {
  return withKeyFile(path, async () => (await readPrivateFile(path, decodeAccountFile)).address)
}

/** Not encrypted, so that a node can start unattended. Fails with `KEY_EXISTS` or `BAD_KEY_FILE`. */
export async function saveAuthorityKey(path: string, key: KeyPair): Promise<void> {
  using seed = asSecret(key.exportSeed())
  const fields = { kind: 'authority', address: key.address, seed: toHex(seed) }
  await withKeyFile(path, async () => writePrivateFile(path, fields))
}

/** Fails with `NO_KEY` or `BAD_KEY_FILE`, the latter also if others can read the file. */
export async function loadAuthorityKey(path: string): Promise<KeyPair> {
  return withKeyFile(path, async () => {
    const key = await readPrivateFile(path, fields => {
      using seed = parseSecretHex(String(fields.seed))
      return createVerifiedKey(String(fields.address), seed)
    })
    // Windows has no such permission bits.
    if (process.platform !== 'win32' && ((await stat(path)).mode & 0o077) !== 0) {
      key[Symbol.dispose]()
      throw new Error('other users have access to the file; run chmod 600 on it')
    }
    return key
  })
}

function decodeAccountFile(fields: Record<string, unknown>): {
  address: string
  salt: Buffer
  nonce: Buffer
  box: Buffer
} {
  const readHexField = (name: string, length: number): Buffer => asBuffer(parseHex(String(fields[name]), name, length))
  return {
    address: formatAddress(parseAddress(String(fields.address))),
    salt: readHexField('salt', sodium.crypto_pwhash_SALTBYTES),
    nonce: readHexField('nonce', sodium.crypto_secretbox_NONCEBYTES),
    box: readHexField('box', BOX_BYTES)
  }
}

function createVerifiedKey(address: string, seed: Uint8Array): KeyPair {
  const key = new KeyPair(seed)
  assert(key.address === formatAddress(parseAddress(address)), 'the seed does not match the address field')
  return key
}

async function deriveBoxKey(passphrase: string, salt: Buffer): Promise<SecretBytes> {
  const boxKey = Buffer.alloc(sodium.crypto_secretbox_KEYBYTES)
  // Keyboards encode the same accented letter in different normal forms.
  using password = encodeSecret(passphrase.normalize('NFC'))
  const hashPassword = promisify(sodium.crypto_pwhash_async)
  await hashPassword(
    boxKey,
    asBuffer(password),
    salt,
    ARGON2_PASSES,
    ARGON2_MEMORY_BYTES,
    sodium.crypto_pwhash_ALG_ARGON2ID13
  )
  return asSecret(boxKey)
}

/** Converts each failure of `operation` to a coded error that names the file. */
async function withKeyFile<T>(path: string, operation: () => Promise<T>): Promise<T> {
  try {
    return await operation()
  } catch (cause) {
    if (cause instanceof ChainmeshError) throw cause
    const file = printable(path, 500)
    const { code, syscall } = cause as NodeJS.ErrnoException
    if (code === 'ENOENT') throw new ChainmeshError('NO_KEY', `there is no key file ${file}`, { cause })
    if (code === 'EEXIST' && syscall === 'link')
      throw new ChainmeshError('KEY_EXISTS', `${file} already exists, and was not overwritten`, { cause })
    throw new ChainmeshError('BAD_KEY_FILE', `cannot use the key file ${file}: ${printable(asError(cause).message)}`, {
      cause
    })
  }
}
