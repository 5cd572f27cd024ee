/** The rules that a transaction follows both in a block and in the pool. */
import { ChainmeshError, invalid, keyOf } from '@chainmesh/core'
import { isHashLength } from '../chain/block-decoder.js'
import { parseRuleResult, requireSynchronous } from '../rule-results.js'
import { createMalformedVerdict } from '../verify/run-checks.js'
import { MAX_AMOUNT } from './output-set.js'
import type { Invalid } from '@chainmesh/core'
import type { Outpoint, TxOutput, UnspentOutput, UtxoInit, UtxoTx } from './types.js'

const MAX_OUTPUT_INDEX = 2 ** 32 - 1

export const MISPLACED_COINBASE: Invalid = invalid(
  'BAD_COINBASE',
  'a transaction with no inputs may only be the first of a block'
)

/** Decodes `tx`, and makes the checks that need no state. */
export function decodeUtxoTx(rules: UtxoInit, tx: Uint8Array): UtxoTx | Invalid {
  let result
  try {
    result = rules.decodeTx(tx)
  } catch (error) {
    return createMalformedVerdict('transaction', error)
  }
  const utxoTx = requireSynchronous('decodeTx', result)
  if (utxoTx === undefined) return createMalformedVerdict('transaction')
  const { inputs, outputs, id } = utxoTx
  if (outputs.some(({ amount }) => typeof amount !== 'bigint'))
    throw new ChainmeshError('BAD_RULES', 'decodeTx must return each amount as a bigint')
  if (outputs.some(({ amount }) => amount < 0n || amount > MAX_AMOUNT))
    return invalid('BAD_AMOUNT', 'an output amount is negative or exceeds 256 bits')
  if (!inputs.every(isValidOutpoint) || !isHashLength(id?.byteLength ?? 1))
    return invalid('MALFORMED', 'a transaction id must have 1 to 64 bytes, and an output index must fit 32 bits')
  if (inputs.length > 1 && new Set(inputs.map(({ txId, index }) => `${index} ${keyOf(txId)}`)).size < inputs.length)
    return invalid('DUPLICATE_INPUT', 'the transaction spends one output twice')
  return utxoTx
}

/** Returns `invalid` unless the transaction may spend `spentOutputs`, and they cover its outputs. */
export function checkSpend(
  rules: UtxoInit,
  tx: Uint8Array,
  { outputs }: UtxoTx,
  spentOutputs: readonly UnspentOutput[]
): Invalid | undefined {
  const [inputAmount, outputAmount] = [sumAmounts(spentOutputs), sumAmounts(outputs)]
  if (outputAmount > inputAmount)
    return invalid('OVERSPEND', `the outputs total ${outputAmount}, above the inputs' ${inputAmount}`)
  return parseRuleResult('authorize', rules.authorize(tx, spentOutputs), ['invalid'])
}

/** The lowest height of a block that may spend `output`. */
export function getSpendableHeight(
  { coinbaseMaturity = 0 }: UtxoInit,
  { isCoinbase, height = 0 }: UnspentOutput
): number {
  return isCoinbase && height > 0 && coinbaseMaturity > 0 ? height + coinbaseMaturity : 0
}

export function sumAmounts(outputs: readonly TxOutput[]): bigint {
  return outputs.reduce((sum, { amount }) => sum + amount, 0n)
}

function isValidOutpoint({ txId, index }: Outpoint): boolean {
  return isHashLength(txId.byteLength) && Number.isInteger(index) && index >= 0 && index <= MAX_OUTPUT_INDEX
}
