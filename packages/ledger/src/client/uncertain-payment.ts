import { asError, ChainmeshError } from '@chainmesh/core'

/** The transfer `id` may still be paid, so sending the payment again could pay twice. `code` is that of `cause`. */
export class UncertainPaymentError extends ChainmeshError {
  readonly id: string
  declare readonly cause: ChainmeshError

  constructor(id: string, error: unknown, signal: AbortSignal | undefined) {
    const cause = toChainmeshError(error, signal)
    super(cause.code, `${cause.message}; the transfer may still be paid, so look up ${id} before sending it again`, {
      cause
    })
    this.id = id
  }
}

function toChainmeshError(error: unknown, signal: AbortSignal | undefined): ChainmeshError {
  if (signal?.aborted === true) return new ChainmeshError('INTERRUPTED', 'interrupted', { cause: signal.reason })
  if (error instanceof ChainmeshError) return error
  return new ChainmeshError('BAD_RPC_RESPONSE', asError(error).message, { cause: error })
}
