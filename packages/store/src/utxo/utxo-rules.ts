import { ChainmeshError } from '@chainmesh/core'
import { requireUtxoRules } from '../rule-validation.js'
import { applyUtxoBlock } from './apply-block.js'
import { getOutput, listOutputs } from './output-set.js'
import { createUtxoPoolRules } from './pool-rules.js'
import type { UtxoInit, UtxoRules } from './types.js'

/** The state and pool rules of a UTXO chain, which supplies how to read a transaction and who may spend an output. */
export function createUtxoRules(init: UtxoInit): UtxoRules {
  const { coinbaseMaturity = 0 } = requireUtxoRules(init)
  if (!Number.isInteger(coinbaseMaturity) || coinbaseMaturity < 0)
    throw new ChainmeshError('BAD_RULES', `coinbaseMaturity must be a non-negative integer, not ${coinbaseMaturity}`)
  return {
    apply: (block, state) => applyUtxoBlock(init, block, state),
    pool: createUtxoPoolRules(init),
    getOutput,
    listOutputs
  }
}
