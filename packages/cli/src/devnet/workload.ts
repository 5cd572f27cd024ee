import { toHex } from '@chainmesh/core'
import { generateKey, signTransfer, getTransferId } from '@chainmesh/ledger/client'
import { INITIAL_BALANCE } from '../defaults.js'
import type { KeyPair } from '@chainmesh/ledger/client'

const FEE = 1n
/** Amounts vary from 1 to this value, so that a duplicated or lost transfer changes the final balances. */
const MAX_AMOUNT = 100

interface Wallet {
  key: KeyPair
  address: string
  nonce: bigint
  balance: bigint
}

/** Funded accounts that send transfers to each other, with their expected final balances. */
export class Workload {
  readonly wallets: readonly Wallet[]
  /** The hex ids of all signed transfers. */
  readonly ids = new Set<string>()

  constructor(accountCount: number) {
    this.wallets = Array.from({ length: accountCount }, () => {
      const key = generateKey()
      return { key, address: key.address, nonce: 0n, balance: INITIAL_BALANCE }
    })
  }

  /** Signs `transferCount` transfers, round-robin over `senders`, and returns them in hex. */
  signTransfers(network: Uint8Array, senders: readonly Wallet[], transferCount: number): string[] {
    return Array.from({ length: transferCount }, () => {
      const txIndex = this.ids.size
      const sender = senders[txIndex % senders.length]!
      const recipient = this.wallets[(txIndex + Number(sender.nonce)) % this.wallets.length]!
      const amount = BigInt(1 + (txIndex % MAX_AMOUNT))
      const tx = signTransfer(sender.key, {
        network,
        to: recipient.key.publicKey,
        amount,
        fee: FEE,
        nonce: sender.nonce++
      })
      sender.balance -= amount + FEE
      recipient.balance += amount
      this.ids.add(toHex(getTransferId(tx)))
      return toHex(tx)
    })
  }
}
