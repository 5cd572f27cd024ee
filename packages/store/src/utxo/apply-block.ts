import { invalid, toHex } from '@chainmesh/core'
import { deleteOutput, getOutput, putOutput, setHeadHeight } from './output-set.js'
import { checkSpend, decodeUtxoTx, getSpendableHeight, MISPLACED_COINBASE, sumAmounts } from './tx-validation.js'
import type { Invalid } from '@chainmesh/core'
import type { AppliedBlock } from '../chain/types.js'
import type { StateWriter } from '../state.js'
import type { UnspentOutput, UtxoInit, UtxoTx } from './types.js'

/** Spends and creates the outputs of each transaction in order. The genesis may create any amount, in any transaction. */
export function applyUtxoBlock(
  rules: UtxoInit,
  { txs, txIds, height }: Pick<AppliedBlock, 'txs' | 'txIds' | 'height'>,
  state: StateWriter
): Invalid | undefined {
  // The fees, less the coinbase's outputs.
  let balance = 0n
  for (const [txIndex, tx] of txs.entries()) {
    const utxoTx = decodeUtxoTx(rules, tx)
    if ('outcome' in utxoTx) return utxoTx
    const isCoinbase = utxoTx.inputs.length === 0
    if (isCoinbase && txIndex > 0 && height > 0) return MISPLACED_COINBASE
    const spentOutputs = spendInputs(rules, utxoTx, height, state)
    if ('outcome' in spentOutputs) return spentOutputs
    const failure = isCoinbase ? undefined : checkSpend(rules, tx, utxoTx, spentOutputs)
    if (failure !== undefined) return failure
    balance += sumAmounts(spentOutputs) - sumAmounts(utxoTx.outputs)

    const txId = utxoTx.id ?? txIds[txIndex]!
    for (const [index, { amount, owner }] of utxoTx.outputs.entries()) {
      if (getOutput(state, { txId, index }) !== undefined)
        return invalid('DUPLICATE_OUTPUT', `an unspent transaction already has the id ${toHex(txId)}`)
      putOutput(state, { txId, index, amount, owner, height, isCoinbase })
    }
  }
  setHeadHeight(state, height)
  if (height === 0) return undefined
  const excessAmount = -balance - (rules.getSubsidy?.(height) ?? 0n)
  return excessAmount > 0n
    ? invalid('BAD_COINBASE', `the coinbase exceeds the subsidy and the fees by ${excessAmount}`)
    : undefined
}

function spendInputs(
  rules: UtxoInit,
  { inputs }: UtxoTx,
  height: number,
  state: StateWriter
): UnspentOutput[] | Invalid {
  const spentOutputs: UnspentOutput[] = []
  for (const input of inputs) {
    const output = getOutput(state, input)
    if (output === undefined)
      return invalid('MISSING_INPUT', `output ${input.index} of ${toHex(input.txId)} is spent or does not exist`)
    const spendableHeight = getSpendableHeight(rules, output)
    if (height < spendableHeight)
      return invalid('IMMATURE_COINBASE', `a coinbase output cannot be spent before height ${spendableHeight}`)
    deleteOutput(state, output)
    spentOutputs.push(output)
  }
  return spentOutputs
}
