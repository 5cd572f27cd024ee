import type { Invalid, MaybePromise } from '@chainmesh/core'

/** Data that `structuredClone` copies. A boolean, `null` or an `Error` is rejected, as it may have meant a failure. */
export type VerifiedValue = object | string | number | bigint

/**
 * The stateless checks, which depend only on the bytes, and so run in any order, on any thread. Each returns
 * `undefined` for valid bytes, and only `verifyBlock` may be asynchronous. An exception counts as `invalid`.
 */
export interface Verifier {
  /**
   * Such as a signature check. It runs once for a transaction, whether it is first received by the pool or in a block.
   * It may return a value, such as the sender, for `apply` and the pool's rules: for every valid transaction, or for none.
   */
  verifyTx?(tx: Uint8Array): Invalid | VerifiedValue | undefined | void
  /** Such as proof of work and a merkle root. It runs before `verifyTx` does on the block's transactions. */
  verifyBlock?(block: Uint8Array): MaybePromise<Invalid | undefined | void>
}

/** The default export of a `VerifierModule`. It is called once on each thread, the main one included. */
export type VerifierFactory<Params = unknown> = (params: Params) => MaybePromise<Verifier>

/** A verifier that runs on worker threads. */
export interface VerifierModule {
  /** A module whose default export is a `VerifierFactory`, such as `new URL('./verify.js', import.meta.url)`. */
  module: URL | string
  /** Anything that `structuredClone` copies. A `Buffer` arrives as a plain `Uint8Array`. */
  params?: unknown
  /** @default os.availableParallelism() */
  threads?: number
}
