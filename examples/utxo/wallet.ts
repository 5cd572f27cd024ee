/**
 * A wallet with no state of its own. Its coins and locks are derived from the chain, the pool and the queue's entries,
 * so they are correct after a crash or a reorganisation with no recovery code.
 */
import { DurableQueue, equalBytes, getOutpointKey, parseHex, toHex } from 'chainmesh'
import { utxo } from './chain.js'
import { decodeTx, getPublicKey, signTx } from './transaction.js'
import type { KeyObject } from 'node:crypto'
import type { WalletHooks } from 'chainmesh'
import type { UtxoNode } from './chain.js'
import type { Input, Transaction } from './transaction.js'

export interface Coin extends Input {
  amount: bigint
}

export interface WalletInit extends Pick<WalletHooks, 'rollback'> {
  /** The directory of the queue. */
  path: string
  privateKey: KeyObject
}

const getCoinId = (input: Input): string => toHex(getOutpointKey(input))

export class Wallet {
  /** Emits `confirmed`, `unconfirmed`, `final` and `needsAttention`. Close it before the node. */
  readonly queue: DurableQueue
  readonly address: Uint8Array
  readonly #host: UtxoNode
  readonly #privateKey: KeyObject

  constructor(host: UtxoNode, { path, privateKey, rollback }: WalletInit) {
    this.#host = host
    this.#privateKey = privateKey
    this.address = getPublicKey(privateKey)
    this.queue = new DurableQueue({ path, node: host.node, rollback })
  }

  /** The confirmed coins and the unconfirmed change that are not locked. */
  getCoins(): Coin[] {
    const { chain, mempool } = this.#host
    const coins = new Map<string, Coin>()
    for (const coin of utxo.listOutputs(chain.state, this.address)) coins.set(getCoinId(coin), coin)

    const payments = this.queue
      .entries()
      .filter(({ result }) => !result.finished)
      .map(({ result, payload }) => Object.assign(decodeTx(payload.tx)!, result))
      .toArray()
    const livePayments = payments.filter(({ status }) => status !== 'replaced' && status !== 'failed')
    // Of two payments that spend one coin, the later is the replacement.
    const spenders = new Map(livePayments.flatMap(({ txid, inputs }) => inputs.map(input => [getCoinId(input), txid])))
    for (const { txid, inputs, outputs } of livePayments) {
      if (!inputs.map(getCoinId).every(id => coins.has(id) && spenders.get(id) === txid)) continue
      for (const [index, { amount, owner }] of outputs.entries()) {
        const coin = { txId: parseHex(txid, 'txid'), index, amount }
        if (equalBytes(owner, this.address)) coins.set(getCoinId(coin), coin)
      }
    }

    // A replaced payment locks its inputs until its replacement is final, as it may still confirm until then.
    for (const { inputs } of payments) for (const input of inputs) coins.delete(getCoinId(input))
    // Another holder of the key may have spent a coin too.
    return [...coins.values()].filter(coin => mempool.getSpender(getOutpointKey(coin)) === undefined)
  }

  getBalance(): bigint {
    return this.getCoins().reduce((sum, { amount }) => sum + amount, 0n)
  }

  /** Resolves with the txid once the payment is on disk. Its inputs are locked before this call returns. */
  async pay(owner: Uint8Array, amount: bigint, fee: bigint): Promise<string> {
    if (owner.length !== 32 || amount <= 0n || fee < 0n)
      throw new RangeError('expected a 32-byte owner, a positive amount and a non-negative fee')
    const inputs: Coin[] = []
    let change = -amount - fee
    for (const coin of this.getCoins()) {
      if (change >= 0n) break
      inputs.push(coin)
      change += coin.amount
    }
    if (change < 0n) throw new RangeError(`insufficient funds: ${-change} more required`)
    const outputs = [{ owner, amount }]
    if (change > 0n) outputs.push({ owner: this.address, amount: change })
    return this.#send({ inputs, outputs })
  }

  /** Spends the payment's change with `fee`, so that a miner gains by confirming both. */
  async raiseFeeByChild(txid: string, fee: bigint): Promise<string> {
    const change = this.#requireChange(txid, fee)
    return this.#send({ inputs: [change], outputs: [{ owner: this.address, amount: change.amount - fee }] })
  }

  /** Signs the payment again, with `extraFee` taken from its change. */
  async raiseFeeByReplacement(txid: string, extraFee: bigint): Promise<string> {
    const change = this.#requireChange(txid, extraFee)
    const { inputs, outputs } = decodeTx(this.queue.peek(txid)!.payload.tx)!
    outputs[change.index]!.amount -= extraFee
    return this.#send({ inputs, outputs })
  }

  /** The change must be unspent, since replacing a payment would also cancel the payments that are chained on it. */
  #requireChange(txid: string, fee: bigint): Coin {
    const change = this.getCoins().findLast(({ txId }) => toHex(txId) === txid)
    if (change === undefined || fee <= 0n || fee >= change.amount)
      throw new RangeError(`expected a positive fee below the unspent change of ${txid}, got ${fee}`)
    return change
  }

  async #send(transaction: Transaction): Promise<string> {
    const tx = signTx(transaction, this.#privateKey)
    const txid = toHex(this.#host.mempool.id(tx))
    // With one `orderKey`, a payment is sent after those whose change it spends, and fails with them.
    const { status, error } = await this.queue.enqueue({ txid, tx, orderKey: 'wallet' })
    // Ed25519 is deterministic, so repeating a failed payment gives the same txid.
    if (status === 'failed') throw new Error(`payment ${txid} has failed before: ${error?.reason}`)
    return txid
  }
}
