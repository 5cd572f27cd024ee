/** Gives names to the parameters of a call that lists them by position. */
import { ChainmeshError } from '@chainmesh/core'

/** For each method, the names of its parameters in order. */
export type RpcParams = Readonly<Record<string, readonly string[]>>

const BUILT_IN_PARAMS: RpcParams = {
  node_status: [],
  node_peers: [],
  tx_send: ['tx', 'replace', 'name'],
  tx_status: ['id', 'name'],
  tx_get: ['id', 'name'],
  mempool_list: ['cursor', 'limit', 'name'],
  block_get: ['height', 'hash'],
  chain_changes: ['hash', 'height', 'limit', 'waitMs'],
  snapshot_list: [],
  snapshot_create: [],
  peers_add: ['address'],
  peers_drop: ['peer', 'reason'],
  peers_ban: ['peer', 'durationMs', 'reason'],
  peers_unban: ['peer']
}

// The digits of the highest height. No hash is this short.
const MAX_HEIGHT_LENGTH = 16

/** Throws `BAD_OPTION`. */
export function requireRpcParams(rpcParams: RpcParams = {}): void {
  for (const [method, names] of Object.entries(rpcParams)) {
    if (!Array.isArray(names) || !names.every(name => typeof name === 'string'))
      throw new ChainmeshError('BAD_OPTION', `rpcParams.${method} must be an array of parameter names`)
  }
}

/** A `null` omits its parameter. Throws `BAD_PARAMS`. */
export function nameParams(method: string, values: unknown[], customParams: RpcParams = {}): Record<string, unknown> {
  if (values.length === 0) return {}
  const names = [customParams, BUILT_IN_PARAMS].find(table => Object.hasOwn(table, method))?.[method]
  if (names === undefined) throw new ChainmeshError('BAD_PARAMS', '"params" must be an object of named parameters')
  if (values.length > names.length) {
    const expectedNames = names.length === 0 ? 'no parameters' : `at most [${names.join(', ')}]`
    throw new ChainmeshError('BAD_PARAMS', `${method} takes ${expectedNames}, and "params" has ${values.length}`)
  }
  const [firstValue] = values
  const isBlockHash = names === BUILT_IN_PARAMS.block_get && typeof firstValue === 'string'
  if (isBlockHash && values.length === 1 && firstValue.trim().length > MAX_HEIGHT_LENGTH) return { hash: firstValue }
  const params: Record<string, unknown> = {}
  for (const [index, value] of values.entries()) if (value !== null) params[names[index]!] = value
  return params
}
