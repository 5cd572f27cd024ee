/** Helpers that the limits tests of several packages share. */
import { ChainmeshError, isRejection } from '@chainmesh/core'

/** Creates `bytes` bytes that are distinct for each `index`. */
export const createNumberedBytes = (index, bytes = 8) => Buffer.alloc(bytes, `${index} `.padStart(8))

/** Throws the first rejection in `verdicts` as a `ChainmeshError`. */
export function throwIfRejected(verdicts) {
  for (const verdict of verdicts) if (isRejection(verdict)) throw new ChainmeshError(verdict.code, verdict.reason)
}

/** Arguments of `unshare` that run the command after them in a new network namespace, which has only loopback. */
export const NAMESPACE_ARGS = ['--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh']
