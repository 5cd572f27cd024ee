/** The pool orders each sender's transactions by nonce, within its balance, and ranks them by their tip for each gas. */
import { createTxFromRLP, isBlob4844Tx } from '@ethereumjs/tx'
import { publicToAddress } from '@ethereumjs/util'
import { asError, refused } from 'chainmesh'
import { setSender } from './verifier.js'
import { readAccount, readHead } from './vm.js'
import type { Common } from '@ethereumjs/common'
import type { AsyncPoolRules } from 'chainmesh'
import type { VerifiedTx } from './verifier.js'

export function createPoolRules(common: Common): AsyncPoolRules {
  return {
    describe(tx, id, state, pool, verified) {
      const { publicKey, nonce, gasLimit, maxFeePerGas, maxTipPerGas, value } = verified as VerifiedTx
      const sender = { account: publicToAddress(publicKey), nonce, cost: value + gasLimit * maxFeePerGas }
      return { sender, fee: gasLimit * maxTipPerGas, size: Number(gasLimit) }
    },
    account: async (address, state) => readAccount(state, common, address),
    // These depend on the head, at which an honest peer may differ, so none is `invalid`.
    check(bytes, state, pool, verified) {
      const head = readHead(state, common)
      const { gasLimit, maxFeePerGas } = verified as VerifiedTx
      if (gasLimit > head.gasLimit) return refused('GAS_LIMIT', `gas ${gasLimit} exceeds a block's ${head.gasLimit}`)
      if (head.baseFeePerGas !== undefined && maxFeePerGas < head.calcNextBaseFee())
        return refused('BASE_FEE', `maxFeePerGas ${maxFeePerGas} is below the base fee ${head.calcNextBaseFee()}`)
      try {
        const tx = setSender(createTxFromRLP(new Uint8Array(bytes), { common: head.common }), verified)
        const [reason] = isBlob4844Tx(tx) ? ['this network does not carry blobs'] : tx.getValidationErrors()
        return reason === undefined ? undefined : refused('BAD_TX', reason)
      } catch (error) {
        return refused('BAD_TX', asError(error).message)
      }
    }
  }
}
