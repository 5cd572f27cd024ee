import { ChainmeshError, equalBytes, toHex } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { checkTypeName } from './message-types.js'
import type { IntakeComponents, IntakeInit } from './types.js'

export type IntakeSettings = Partial<IntakeInit>

/** Throws `BAD_OPTION`. */
export function checkSettings(init: IntakeSettings): void {
  const { chain, mempool, network, name, maxTxBytes, maxBlockBytes, blockIntervalMs } = init
  requirePositive({ maxTxBytes, maxBlockBytes, blockIntervalMs })
  checkTypeName(name)
  if (network !== undefined && !(network instanceof Uint8Array))
    throw createOptionError(`network must be a Uint8Array, not a value of type ${typeof network}`)
  if (name !== undefined && mempool === undefined) throw createOptionError(`intake "${name}" requires a mempool`)
  if (chain !== undefined) return requireSameNetwork(network, chain.network, 'chain.network')
  if (mempool === undefined && network === undefined) throw createOptionError('intake requires a chain or a mempool')
  for (const optionName of ['maxBlockBytes', 'blockIntervalMs', 'earlyBlocks'] as const)
    if (init[optionName] !== undefined) throw createOptionError(`${optionName} requires a chain`)
}

/** A node manager without a network is a bootstrap node's, which admits the peers of any network. */
export function checkNetwork({ chain, network }: IntakeSettings, nodeManager: IntakeComponents['nodeManager']): void {
  if (!('network' in nodeManager)) return
  if (nodeManager.network !== undefined) requireSameNetwork(network, nodeManager.network, "the node manager's")
  else if (chain === undefined) throw createOptionError('intake without a chain requires nodeManager({ network })')
}

function requireSameNetwork(network: Uint8Array | undefined, expected: Uint8Array, expectedName: string): void {
  if (network !== undefined && !equalBytes(network, expected))
    throw createOptionError(`intake's network is ${toHex(network)}, but ${expectedName} is ${toHex(expected)}`)
}

function createOptionError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_OPTION', message)
}
