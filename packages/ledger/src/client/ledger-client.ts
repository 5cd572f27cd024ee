import { ChainmeshError, equalBytes, parseHex, sha256, sleep, systemClock, toHex } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { retryCall } from '@chainmesh/node/internal/rpc/follow-chain'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { parseAmount } from '../amount.js'
import { createChangeDecoder } from './decode-change.js'
import { sendPayment } from './send-payment.js'
import { UncertainPaymentError } from './uncertain-payment.js'
import { requireWaitLevel, waitForTransfer } from './wait-for-transfer.js'
import type { KeyPair } from '../keys/key-pair.js'
import type { AccountResult, AccountView, LedgerBlockResult, LedgerStatusFields } from '../rpc-results.js'
import type { LedgerChange } from './decode-change.js'
import type { Payment } from './send-payment.js'
import type { WaitLevel, WaitOptions, WaitResult } from './wait-for-transfer.js'
import type { FollowChainOptions, NodeStatus, RpcClientInit, TxSendResult } from '@chainmesh/node/rpc-client'

/** A node that has just started usually reaches its peers' height within this time. */
const CATCH_UP_TIMEOUT_MS = 5000
const CATCH_UP_POLL_MS = 100

const NETWORK_BYTES = 32

export interface LedgerClientInit extends RpcClientInit {
  /** The genesis hash, as bytes or hex. Nothing is signed for another. @default the one that the node first reports */
  network?: string | Uint8Array | undefined
}

export interface AccountBalance {
  balance: bigint
  /** The nonce of the account's next transfer. */
  nonce: bigint
}

interface AbortOptions {
  signal?: AbortSignal | undefined
}

/** A wallet's or an indexer's view of one ledger node. It trusts that node, and never sends it a key. */
export class LedgerClient {
  readonly rpc: RpcClient
  #network: Uint8Array | undefined
  /** An account's payments are sent in call order, so that they do not compete for one nonce. */
  readonly #sendQueues = new WeakMap<KeyPair, SerialQueue>()

  constructor(rpc: string | RpcClient, { network, ...rpcInit }: LedgerClientInit = {}) {
    this.rpc = rpc instanceof RpcClient ? rpc : new RpcClient(rpc, rpcInit)
    this.#network = typeof network === 'string' ? parseHex(network, 'network', NETWORK_BYTES) : network
  }

  /** `pending` includes all that the node has pooled or acknowledged. */
  async getAccount(address: string, options?: AbortOptions): Promise<Record<'confirmed' | 'pending', AccountBalance>> {
    const { confirmed, pending } = await this.rpc.call<AccountResult>('account_get', { address }, options)
    return { confirmed: parseAccountView(confirmed), pending: parseAccountView(pending) }
  }

  /** Throws `FOREIGN_NETWORK`, or `NODE_BEHIND` if the nonces that the node reports may be used already. */
  async getCurrentStatus({ signal }: AbortOptions = {}): Promise<NodeStatus & LedgerStatusFields> {
    const deadline = performance.now() + CATCH_UP_TIMEOUT_MS
    for (;;) {
      const status = await this.rpc.call<NodeStatus & LedgerStatusFields>('node_status', undefined, { signal })
      this.#requireNetwork(parseHex(String(status.network), "the node's network"))
      if (status.behind === undefined) return status
      if (performance.now() > deadline)
        throw new ChainmeshError('NODE_BEHIND', `the node is behind, so nothing was signed: ${status.behind}`)
      await sleep(systemClock, CATCH_UP_POLL_MS, signal)
    }
  }

  /** Resolves once the node has stored the transfer. After any error but `UncertainPaymentError`, nothing was sent. */
  async send(key: KeyPair, payment: Payment): Promise<TxSendResult> {
    return this.#sendQueues
      .getOrInsertComputed(key, () => new SerialQueue())
      .run(async () => {
        await this.getCurrentStatus(payment)
        return sendPayment(this.rpc, this.#network!, key, payment)
      })
  }

  /** Throws `REPLACED`, `FAILED`, `NEEDS_ATTENTION` or `DROPPED` if the node no longer expects it to be confirmed. */
  async waitForTransfer<Level extends WaitLevel = 'confirmed'>(
    id: string,
    options: WaitOptions<Level> = {}
  ): Promise<WaitResult<Level>> {
    return waitForTransfer(this.rpc, id, options) as Promise<WaitResult<Level>>
  }

  /** `send`, and then `waitForTransfer`. Any failure of the second is an `UncertainPaymentError`. */
  async pay<Level extends WaitLevel = 'confirmed'>(
    key: KeyPair,
    payment: Payment & WaitOptions<Level>
  ): Promise<WaitResult<Level> & Pick<TxSendResult, 'replaced'>> {
    requireWaitLevel(payment.until)
    const { id, replaced } = await this.send(key, payment)
    try {
      return { ...(await this.waitForTransfer(id, payment)), replaced }
    } catch (error) {
      throw new UncertainPaymentError(id, error, payment.signal)
    }
  }

  /** As `RpcClient.followChain`, with decoded blocks and their effect on the balances. */
  async *followChain(options: FollowChainOptions = {}): AsyncGenerator<LedgerChange, void> {
    const { block } = await retryCall(
      async () => this.rpc.call<LedgerBlockResult>('block_get', { height: 0 }, options),
      options
    )
    const genesisBlock = parseHex(block, "the node's genesis")
    this.#requireNetwork(sha256(genesisBlock))
    const decodeChange = createChangeDecoder(genesisBlock)
    for await (const change of this.rpc.followChain(options)) yield decodeChange(change)
  }

  #requireNetwork(nodeNetwork: Uint8Array): void {
    if (equalBytes((this.#network ??= nodeNetwork), nodeNetwork)) return
    const message = `the node at ${this.rpc.origin} is on the network ${toHex(nodeNetwork)}, not ${toHex(this.#network)}`
    throw new ChainmeshError('FOREIGN_NETWORK', message)
  }
}

function parseAccountView({ balance, nonce }: AccountView): AccountBalance {
  return { balance: parseAmount(balance, "the node's balance"), nonce: parseAmount(nonce, "the node's nonce") }
}
