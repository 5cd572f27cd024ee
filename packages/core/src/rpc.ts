import type { MaybePromise } from './ports.js'

/**
 * A JSON-RPC method, from named parameters to a JSON value. Up to 64 calls of a batch start in one tick, so a method
 * can batch them. To reject a call, throw a `ChainmeshError`: the client receives its code and message. `BAD_PARAMS`
 * and `BAD_HEX` map to JSON-RPC's "invalid params".
 */
export type RpcMethod = (params: Record<string, unknown>) => MaybePromise<unknown>

export type RpcMethods = Record<string, RpcMethod>
