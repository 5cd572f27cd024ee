/** Catches type errors from plain JavaScript, which would otherwise appear only after a peer has connected. */
import { ChainmeshError } from '@chainmesh/core'
import type { Chain, Mempool } from '@chainmesh/core'

export function requireChain(chain: Chain): void {
  requireMethods('chain', chain, ['on', 'off', 'status', 'link', 'hashAt', 'get', 'read', 'import'])
  for (const name of ['precheckBlock', 'signManifest', 'verifyManifest'] as const) {
    if (chain[name] !== undefined && typeof chain[name] !== 'function')
      throw new ChainmeshError(
        'BAD_OPTION',
        `chain.${name} must be a function, not a value of type ${typeof chain[name]}`
      )
  }
  if (chain.headers !== undefined) requireMethods('chain.headers', chain.headers, ['getHeader', 'link', 'openBranch'])
  if (chain.minimumWeight !== undefined && typeof chain.minimumWeight !== 'bigint')
    throw new ChainmeshError(
      'BAD_OPTION',
      `chain.minimumWeight must be a bigint, not a value of type ${typeof chain.minimumWeight}`
    )
  const { weight } = chain.status()
  if (typeof weight !== 'bigint')
    throw new ChainmeshError(
      'BAD_OPTION',
      `chain.status().weight must be a bigint, not a value of type ${typeof weight}`
    )
}

export function requireMempool(optionName: string, mempool: Mempool | undefined): void {
  requireMethods(optionName, mempool, ['on', 'off', 'id', 'add', 'get', 'ids'])
  const id: unknown = mempool!.id(new Uint8Array(1))
  if (!(id instanceof Uint8Array))
    throw new ChainmeshError(
      'BAD_OPTION',
      `${optionName}.id must return a Uint8Array, not a value of type ${typeof id}`
    )
}

function requireMethods<Port>(name: string, port: Port | undefined, methods: Array<keyof Port & string>): void {
  const missingMethod = methods.find(method => typeof port?.[method] !== 'function')
  if (missingMethod !== undefined)
    throw new ChainmeshError('BAD_OPTION', `${name} is missing, or has no method "${missingMethod}"`)
}
