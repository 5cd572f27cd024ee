import { createGenesis, encodeGenesis, genesisHash, generateKey, signBlock, signTransfer } from '@chainmesh/ledger'
import type { Genesis, KeyPair } from '@chainmesh/ledger'

const BALANCE = 1_000_000_000n

/** A network with one authority, whose funded accounts pay each other in round-robin order. */
export class LedgerFixture {
  readonly authority: KeyPair = generateKey()
  readonly genesis: Genesis
  readonly network: Uint8Array
  readonly #wallets: Array<{ key: KeyPair; balance: bigint; nonce: bigint }>
  #signedCount = 0
  #head: Uint8Array
  #slot = 0

  constructor(accountCount: number) {
    this.#wallets = Array.from({ length: accountCount }, () => ({ key: generateKey(), balance: BALANCE, nonce: 0n }))
    this.genesis = createGenesis({ authorities: [this.authority.address], accounts: this.accounts })
    this.network = genesisHash(this.genesis)
    this.#head = encodeGenesis(this.genesis)
  }

  /** The expected balances once every created transfer is confirmed. */
  get accounts(): Array<{ address: string; balance: bigint }> {
    return this.#wallets.map(({ key, balance }) => ({ address: key.address, balance }))
  }

  createTransfers(transferCount: number): Uint8Array[] {
    const wallets = this.#wallets
    return Array.from({ length: transferCount }, () => {
      const serial = this.#signedCount++
      const sender = wallets[serial % wallets.length]!
      const recipient = wallets[(serial + Number(sender.nonce) + 1) % wallets.length]!
      // The values vary, so that a transfer that is applied twice or never changes the balances.
      const [amount, fee] = [BigInt(1 + (serial % 97)), BigInt(1 + (serial % 7))]
      sender.balance -= amount + fee
      recipient.balance += amount
      return signTransfer(sender.key, {
        network: this.network,
        to: recipient.key.publicKey,
        amount,
        fee,
        nonce: sender.nonce++
      })
    })
  }

  /** Signs a child of the previously created block. */
  createBlock(txs: Uint8Array[]): Uint8Array {
    return (this.#head = signBlock(this.authority, {
      network: this.network,
      parent: this.#head,
      slot: ++this.#slot,
      txs
    }))
  }
}
