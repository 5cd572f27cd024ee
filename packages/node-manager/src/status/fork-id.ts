/** Calls the chain's fork id callbacks: for the local hello, and to reject a peer with `WRONG_FORK`. */
import { asError, ChainmeshError } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { formatValue } from '../format-value.js'
import { MAX_FORK_ID_BYTES } from './hello.js'
import type { Hello } from './hello.js'
import type { Goodbye } from './messages.js'

/** Sent when a fork id callback fails. The reason omits the error, which may contain private data. */
export const INTERNAL_ERROR_GOODBYE: Goodbye = {
  code: 'INTERNAL_ERROR',
  reason: 'a fork id callback failed on the node that sent this goodbye'
}

export interface ForkIdInit {
  /** At most 256 chain-defined bytes for the peer's `checkForkId`, or a function that is called at each handshake. */
  forkId?: Uint8Array | (() => Uint8Array | undefined)
  /**
   * Returns nothing to accept a peer, or a reason to reject it with `WRONG_FORK`, which is not a ban. `forkId` is
   * undefined if the peer sent none. It is not called for a bootstrap node. By default, every fork id is accepted.
   */
  checkForkId?(forkId: Uint8Array | undefined): string | undefined | void
}

/** Throws `BAD_OPTION`. */
export function resolveForkIdSettings({ forkId, checkForkId }: ForkIdInit): ForkIdInit {
  if (checkForkId !== undefined && typeof checkForkId !== 'function')
    throw new ChainmeshError('BAD_OPTION', `checkForkId must be a function, not ${formatValue(checkForkId)}`)
  return { checkForkId, forkId: typeof forkId === 'function' ? forkId : copyForkId(forkId) }
}

/** Throws if the `forkId` callback throws, or returns an invalid value. */
export function getLocalForkId({ forkId }: ForkIdInit): Uint8Array | undefined {
  return typeof forkId === 'function' ? copyForkId(requireSynchronous(forkId())) : forkId
}

/** Returns a goodbye if `checkForkId` rejects the peer's fork id, or fails. */
export function validateForkId(
  settings: ForkIdInit,
  { network, forkId }: Hello,
  onFailure: (error: Error) => void
): Goodbye | undefined {
  // A bootstrap node has no chain, and so no fork.
  if (network === undefined) return undefined
  try {
    const reason: unknown = requireSynchronous(settings.checkForkId?.(forkId))
    if (reason === undefined || reason === null) return undefined
    if (typeof reason !== 'string')
      throw new TypeError(`the callback returned ${formatValue(reason)}, expected a string or undefined`)
    return { code: 'WRONG_FORK', reason }
  } catch (error) {
    onFailure(createForkIdFailure('checkForkId', error))
    return INTERNAL_ERROR_GOODBYE
  }
}

export function createForkIdFailure(optionName: keyof ForkIdInit, cause: unknown): ChainmeshError {
  return new ChainmeshError('FORK_ID_FAILURE', `${optionName} failed: ${asError(cause).message}`, { cause })
}

function copyForkId(forkId: unknown): Uint8Array | undefined {
  if (forkId === undefined) return undefined
  if (forkId instanceof Uint8Array && forkId.byteLength <= MAX_FORK_ID_BYTES) return Uint8Array.from(forkId)
  throw new ChainmeshError(
    'BAD_OPTION',
    `forkId must be a Uint8Array of at most ${MAX_FORK_ID_BYTES} bytes, not ${formatValue(forkId)}`
  )
}

function requireSynchronous(result: unknown): unknown {
  if (!isThenable(result)) return result
  // An unhandled rejection would terminate the process.
  result.then(undefined, () => {})
  throw new TypeError('the callback returned a promise, but must be synchronous')
}
