import { Buffer } from 'node:buffer'
import { asBuffer, keyOf, sha256 } from '@chainmesh/core'
import { PUBLIC_KEY_BYTES } from '../address.js'
import type { StateReader, StateWriter } from '@chainmesh/store'

export interface Account {
  balance: bigint
  nonce: bigint
}

// An account's state key is its public key. Every other key has another length.
const STATE_HASH_KEY = Buffer.from('state hash')

const HASH_BYTES = 32
const ACCOUNT_BYTES = 16

export function readAccount(publicKey: Uint8Array, state: StateReader): Account {
  const storedBytes = state.get(publicKey)
  if (storedBytes === undefined) return { balance: 0n, nonce: 0n }
  const bytes = asBuffer(storedBytes)
  return { balance: bytes.readBigUInt64BE(0), nonce: bytes.readBigUInt64BE(8) }
}

export function readStateHash(state: StateReader): Uint8Array {
  return state.get(STATE_HASH_KEY) ?? Buffer.alloc(HASH_BYTES)
}

/** The accounts that one block changes. Each is read, written and hashed once, however many transfers touch it. */
export class AccountChanges {
  readonly #state: StateWriter
  readonly #changedAccounts = new Map<string, Account>()

  constructor(state: StateWriter) {
    this.#state = state
  }

  /** Returns the account, for modification in place. */
  getMutable(publicKey: Uint8Array): Account {
    const key = keyOf(publicKey)
    let account = this.#changedAccounts.get(key)
    if (account === undefined) this.#changedAccounts.set(key, (account = readAccount(publicKey, this.#state)))
    return account
  }

  /** Writes the accounts, and a state hash over the previous one and these writes. */
  commit(): void {
    if (this.#changedAccounts.size === 0) return
    const record = Buffer.allocUnsafe(HASH_BYTES + this.#changedAccounts.size * (PUBLIC_KEY_BYTES + ACCOUNT_BYTES))
    record.set(readStateHash(this.#state))
    let offset = HASH_BYTES
    for (const [key, { balance, nonce }] of this.#changedAccounts) {
      const valueOffset = offset + record.write(key, offset, 'latin1')
      const endOffset = record.writeBigUInt64BE(nonce, record.writeBigUInt64BE(balance, valueOffset))
      this.#state.put(record.subarray(offset, valueOffset), record.subarray(valueOffset, endOffset))
      offset = endOffset
    }
    this.#state.put(STATE_HASH_KEY, sha256(record))
  }
}
