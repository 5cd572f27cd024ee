/** JSON-RPC's error responses. */
import { ChainmeshError } from '@chainmesh/core'
import type { RpcFailure } from './messages.js'

// The specification's error codes. `SERVER_ERROR` is the first of its range for implementation-defined errors.
const JSON_RPC_CODES = new Map([
  ['BAD_JSON', -32700],
  ['BAD_REQUEST', -32600],
  ['UNKNOWN_METHOD', -32601],
  ['BAD_PARAMS', -32602],
  ['BAD_HEX', -32602],
  ['INTERNAL_ERROR', -32603]
])
const SERVER_ERROR = -32000

/** An error whose `details` are added to the response's `error.data`. */
export class DetailedError extends ChainmeshError {
  readonly details: Record<string, unknown>

  constructor(code: string, message: string, details: Record<string, unknown>) {
    super(code, message)
    this.details = details
  }
}

/** A chain's own method reports how far back its blocks go by the property `lowest` of its error. */
export function getErrorDetails(error: ChainmeshError): Record<string, unknown> | undefined {
  if (error instanceof DetailedError) return error.details
  return 'lowest' in error && typeof error.lowest === 'number' ? { lowest: error.lowest } : undefined
}

export function formatErrorResponse(
  id: unknown,
  code: string,
  message: string,
  details?: Record<string, unknown>
): string {
  const error: RpcFailure = { code: JSON_RPC_CODES.get(code) ?? SERVER_ERROR, message, data: { code, ...details } }
  return JSON.stringify({ jsonrpc: '2.0', id, error })
}
