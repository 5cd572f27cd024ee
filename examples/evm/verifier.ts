/** The stateless checks. The store loads this module on each worker thread. */
import { createCustomCommon, Hardfork, Mainnet } from '@ethereumjs/common'
import { createTxFromRLP } from '@ethereumjs/tx'
import { equalBytes, invalid } from 'chainmesh'
import { verifyBody } from './encoding.js'
import { customCrypto } from './network.js'
import type { TypedTransaction } from '@ethereumjs/tx'
import type { Verifier } from 'chainmesh'

/** What `verifyTx` returns. With it, no other code recovers the sender, and `describe` decodes nothing. */
export interface VerifiedTx {
  publicKey: Uint8Array
  nonce: bigint
  gasLimit: bigint
  maxFeePerGas: bigint
  maxTipPerGas: bigint
  value: bigint
}

export default function createVerifier({ chainId }: { chainId: number }): Verifier {
  // Prague has every transaction type, and no cap on gas. `apply` enforces the rules of each block's own fork.
  const common = createCustomCommon({ chainId }, Mainnet, { hardfork: Hardfork.Prague, customCrypto })
  return {
    verifyBlock: verifyBody,
    verifyTx(bytes) {
      // These throw for a malformed transaction, another chain's id or a bad signature, which counts as `invalid`.
      const tx = createTxFromRLP(new Uint8Array(bytes), { common, allowUnlimitedInitCodeSize: true })
      if (!equalBytes(tx.serialize(), bytes)) return invalid('BAD_ENCODING', 'the transaction is not canonical RLP')
      const publicKey = tx.getSenderPublicKey()
      const { nonce, gasLimit, value } = tx
      const [maxFeePerGas, maxTipPerGas] =
        'gasPrice' in tx ? [tx.gasPrice, tx.gasPrice] : [tx.maxFeePerGas, tx.maxPriorityFeePerGas]
      return { publicKey, nonce, gasLimit, maxFeePerGas, maxTipPerGas, value } satisfies VerifiedTx
    }
  }
}

/** Fills the transaction's cache, so that the VM does not recover the sender again. */
export function setSender(tx: TypedTransaction, verified: unknown): TypedTransaction {
  tx.cache.senderPubKey = new Uint8Array((verified as VerifiedTx).publicKey)
  return tx
}
