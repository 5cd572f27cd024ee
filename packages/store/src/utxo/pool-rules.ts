import { obsolete, refused, toHex } from '@chainmesh/core'
import { getHeadHeight, getOutpointKey, getOutput } from './output-set.js'
import { checkSpend, decodeUtxoTx, getSpendableHeight, MISPLACED_COINBASE, sumAmounts } from './tx-validation.js'
import type { Early, Rejection } from '@chainmesh/core'
import type { PoolReader, PoolRules, RuleState, TxTerms } from '../pool/types.js'
import type { Outpoint, UnspentOutput, UtxoInit, UtxoTx } from './types.js'

/** A transaction with the outputs that it spends, each `undefined` if it was not found. */
interface ResolvedTx {
  utxoTx: UtxoTx
  spentOutputs: Array<UnspentOutput | undefined>
}

/**
 * `describe` gives the terms even if an input is missing, as a block's transaction must still remove its conflicts.
 * `check` gives the verdict.
 */
export function createUtxoPoolRules(rules: UtxoInit): PoolRules {
  /** From `describe` to `check`, which are given the same `pool` object for one transaction. */
  let lastResult: { pool: PoolReader; resolvedTx: ResolvedTx } | undefined

  function resolveTx(tx: Uint8Array, state: RuleState, pool: PoolReader): ResolvedTx | Rejection {
    const utxoTx = decodeUtxoTx(rules, tx)
    if ('outcome' in utxoTx) return utxoTx
    const parents = new Map<string, UtxoTx>()
    const findPooledOutput = (input: Outpoint): UnspentOutput | undefined => {
      const parentTx = pool.provider(getOutpointKey(input))
      if (parentTx === undefined) return undefined
      // A parent with many outputs is decoded once, however many of them the transaction spends.
      const parent = parents.getOrInsertComputed(toHex(input.txId), () => rules.decodeTx(parentTx)!)
      const { amount, owner } = parent.outputs[input.index]!
      return { txId: input.txId, index: input.index, amount, owner, height: undefined, isCoinbase: false }
    }
    return { utxoTx, spentOutputs: utxoTx.inputs.map(input => findPooledOutput(input) ?? getOutput(state, input)) }
  }

  return {
    describe(tx, id, state, pool): TxTerms | Rejection {
      const resolvedTx = resolveTx(tx, state, pool)
      if ('outcome' in resolvedTx) return resolvedTx
      lastResult = { pool, resolvedTx }
      const { utxoTx, spentOutputs } = resolvedTx
      const { inputs, outputs, size, id: txId = id } = utxoTx
      const hasFee = inputs.length > 0 && spentOutputs.every(output => output !== undefined)
      return {
        fee: hasFee ? sumAmounts(spentOutputs) - sumAmounts(outputs) : undefined,
        size,
        spends: inputs.map(getOutpointKey),
        provides: outputs.map((_, index) => getOutpointKey({ txId, index }))
      }
    },

    check(tx, state, pool): Early | Rejection | undefined {
      const resolvedTx = lastResult?.pool === pool ? lastResult.resolvedTx : resolveTx(tx, state, pool)
      lastResult = undefined
      if ('outcome' in resolvedTx) return resolvedTx
      const { utxoTx, spentOutputs } = resolvedTx
      if (utxoTx.inputs.length === 0) return MISPLACED_COINBASE
      if (!spentOutputs.every(output => output !== undefined))
        return getMissingInputVerdict(
          utxoTx.inputs.filter((_, index) => spentOutputs[index] === undefined),
          pool
        )
      const spendableHeight = spentOutputs.reduce((max, output) => Math.max(max, getSpendableHeight(rules, output)), 0)
      if (spendableHeight > 0 && getHeadHeight(state) + 1 < spendableHeight)
        return refused('IMMATURE_COINBASE', `a coinbase output cannot be spent before height ${spendableHeight}`)
      return checkSpend(rules, tx, utxoTx, spentOutputs)
    }
  }
}

function getMissingInputVerdict(missingInputs: Outpoint[], pool: PoolReader): Early | Rejection {
  const spentInput = missingInputs.find(({ txId }) => pool.isConfirmed(txId))
  if (spentInput === undefined) return { outcome: 'early', needs: missingInputs.map(getOutpointKey) }
  return obsolete('INPUT_SPENT', `output ${spentInput.index} of ${toHex(spentInput.txId)} is spent or does not exist`)
}
